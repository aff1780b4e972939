"""A `PipelineRunner` over the SQLite stores, with a fake clock and a fake Event Hub producer."""

import json

from shared.adapters.embedded.sqlite import SqliteDatabase, SqliteDocumentStore
from shared.adapters.embedded.sqlite_records import SqliteRecordStore
from shared.common.batching import MessageBatch
from shared.config.catalog import DocumentCatalog
from shared.config.loader import validate_document_data
from shared.datasets.service import DatasetService
from shared.pipelines.runner import PipelineRunner
from tests.support.clock import FakeClock

ASSET_DATASET_FIELDS = {"keys": {"id": {"path": ".id", "primaryKey": True}, "site": {"path": ".site"}}}
MATCH_BY_ID = {"type": "keyMatch", "inputPath": ".payload.id", "key": "id"}
MATCH_BY_SITE = {"type": "keyMatch", "inputPath": ".payload.site", "key": "site"}
MATCH_PAST_NEAREST = {"type": "pastNearest", "inputPath": ".payload.at"}


def make_enrich_stage(*conditions, output_path=".payload.ref", **fields):
    return {"type": "enrich", "dataset": "ref", "outputPath": output_path, "conditions": list(conditions), **fields}


def encode_payload(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload).encode()


def make_batch(*payloads, **properties):
    return MessageBatch(list(map(encode_payload, payloads)), **properties)


class CallRecordingProxy:
    """Forwards attribute access to `target`, and appends each attribute's name to `calls`."""

    def __init__(self, target, calls):
        self._target = target
        self._calls = calls

    def __getattr__(self, name):
        self._calls.append(name)
        return getattr(self._target, name)


class FakeEventHubProducer:
    """Records the events that are sent, after raising each of `injected_errors` once."""

    max_event_bytes = 100

    def __init__(self):
        self.sent_events = []
        self.injected_errors = []

    def send(self, hub_name, bodies):
        if self.injected_errors:
            raise self.injected_errors.pop()
        self.sent_events += [(hub_name, json.loads(body)) for body in bodies]


class PipelineHarness:
    """Applies documents and runs batches. The default dataset is "ref", and the default pipeline is "p"."""

    def __init__(self, directory, jq_runner):
        self.clock = FakeClock()
        self.event_hub_producer = FakeEventHubProducer()
        self.store_calls = []
        self.jq_calls = []
        database = SqliteDatabase(directory / "test.db")
        jq_proxy = CallRecordingProxy(jq_runner, self.jq_calls)
        self.catalog = DocumentCatalog(CallRecordingProxy(SqliteDocumentStore(database), self.store_calls))
        record_store = CallRecordingProxy(SqliteRecordStore(database, self.clock), self.store_calls)
        self.dataset_service = DatasetService(self.catalog, record_store, jq_proxy, self.clock)
        self.runner = PipelineRunner(
            self.catalog,
            get_dataset_service=lambda: self.dataset_service,
            get_jq_runner=lambda: jq_proxy,
            get_event_hub_producer=lambda: self.event_hub_producer,
            get_deliverer=None,
            clock=self.clock,
            source_hub="in",
        )

    def apply_dataset(self, *records, name="ref", **fields):
        self.catalog.apply(
            [validate_document_data({"kind": "Dataset", "name": name, **ASSET_DATASET_FIELDS, **fields}, "test")]
        )
        self.load_records(*records, name=name)

    def load_records(self, *records, name="ref"):
        assert not self.dataset_service.load_records(name, enumerate(map(encode_payload, records))).rejections

    def list_records(self, name="ref"):
        return [json.loads(record.body) for record in self.dataset_service.list_records(name).records]

    def apply_pipeline(self, *stages, name="p", **fields):
        self.catalog.apply(
            [validate_document_data({"kind": "Pipeline", "name": name, "stages": list(stages), **fields}, "test")]
        )
        self.runner.invalidate_caches()
        self.jq_calls.clear()

    def run_pipeline(self, *payloads, **options):
        return self.runner.run("p", make_batch(*payloads), **options)

    def get_outputs(self, *payloads):
        """Run the pipeline and return its decoded outputs, with None for a dropped or rejected message."""
        return [payload and json.loads(payload) for payload in self.run_pipeline(*payloads).payloads]
