"""The stored state of a Cosmos DB source: its watermark and the result of its last run.

Times are stored as fixed-width UTC text, so they compare chronologically as strings.
"""

import copy
import hashlib
import json
from typing import Any, Literal

import msgspec

from shared.common.serialization import deserialize_envelope, serialize_envelope
from shared.common.time import format_ticks
from shared.config.cosmos_source import CosmosSource
from shared.config.pipeline import Pipeline
from shared.errors import TwinMapperError
from shared.ports import DocumentStore

INITIAL_WATERMARK_TIME = format_ticks(0)
LOCAL_TIME_FORMATS = ("zoneless", "spaced")
"""The `whereFormat` values that represent a local time in the source's `timeZone`."""

_DOCUMENT_KIND = "Source"


class SourceWatermark(msgspec.Struct, frozen=True, rename="camel"):
    """The end of a query window, which becomes the start of the next window."""

    end_time: str = msgspec.field(default=INITIAL_WATERMARK_TIME, name="until")
    settled_time: str = msgspec.field(default=INITIAL_WATERMARK_TIME, name="settled")
    """Earlier than `end_time` if the window was read before `settle` elapsed and can still get late writes."""
    read_at: str = INITIAL_WATERMARK_TIME
    """The time at which reading the window started."""


class SourceRunResult(msgspec.Struct, rename="camel"):
    """The result of one run. `removed` counts dataset records, and the other counters count source documents."""

    time: str
    status: Literal["done", "paused", "failed"] = "done"
    reason: str | None = None
    read: int = 0
    delivered: int = 0
    unmatched: int = 0
    dropped: int = 0
    rejected: int = 0
    removed: int = 0


class SourceState(msgspec.Struct, rename="camel"):
    """The state that a source keeps between runs."""

    watermark: SourceWatermark = SourceWatermark()
    """The end of the last window that was delivered completely."""
    pending_window: SourceWatermark | None = msgspec.field(default=None, name="underWay")
    """An incomplete window, of which the pages before `cursor` are delivered."""
    cursor: str | None = None
    last_result: SourceRunResult | None = msgspec.field(default=None, name="outcome")
    last_data_at: str | None = msgspec.field(default=None, name="lastData")
    """The time of the last run that read a document."""


class SourceStateStore:
    """Loads and saves the state of one source, with optimistic concurrency."""

    def __init__(self, document_store: DocumentStore, pipeline: Pipeline, source: CosmosSource) -> None:
        self._document_store = document_store
        self._document_key = (_DOCUMENT_KIND, pipeline.name, _compute_state_id(pipeline, source))
        stored = document_store.get(*self._document_key)
        self._etag = stored.etag if stored else ""
        self.state = (
            deserialize_envelope(stored.body, SourceState, f'The state of Pipeline "{pipeline.name}"')
            if stored
            else SourceState()
        )

    def save(self, **changes: Any) -> None:
        """Store `state` with the fields in `changes` replaced.

        Raises:
            ConflictError: The pipeline was deleted, or another run saved the state after it was loaded.
        """
        state = copy.replace(self.state, **changes)
        self._etag = self._document_store.put(*self._document_key, serialize_envelope(state), if_match=self._etag)
        self.state = state

    def save_run_result(self, result: SourceRunResult) -> None:
        """Store `result`. For a failed run, a storage error is suppressed so that it does not mask the reason."""
        last_data_at = result.time if result.read else self.state.last_data_at
        self.state = copy.replace(self.state, last_result=result, last_data_at=last_data_at)
        try:
            self.save()
        except TwinMapperError:
            if result.status != "failed":
                raise


def delete_source_state(document_store: DocumentStore, pipeline_name: str) -> None:
    """Delete the states of all source configurations that the pipeline has had."""
    for stored in list(document_store.list(_DOCUMENT_KIND, pipeline_name)):
        document_store.delete(_DOCUMENT_KIND, pipeline_name, stored.id)


def _compute_state_id(pipeline: Pipeline, source: CosmosSource) -> str:
    """Hash the settings that determine which documents are read and where they are delivered.

    The hash is part of the stored format: changing its input makes every source restart from the beginning.
    """
    time_zone = source.time_zone if source.where_format in LOCAL_TIME_FORMATS else None
    destination = pipeline.destination.model_dump() if pipeline.destination else {}
    destination_names = [destination.get(field) for field in ("dataset", "hub", "product")]
    where = (source.where or "").strip()
    query_settings = [
        source.normalized_endpoint,
        source.database,
        source.collection,
        where,
        source.where_format,
        time_zone,
    ]
    return hashlib.sha256(json.dumps([*query_settings, *destination_names]).encode()).hexdigest()[:32]
