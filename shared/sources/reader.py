"""The Cosmos DB queries of one source run."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from shared.common.retry import call_with_retry
from shared.common.time import (
    TICKS_PER_MINUTE,
    TICKS_PER_SECOND,
    Deadline,
    parse_ticks,
)
from shared.config.cosmos_source import CosmosSource
from shared.errors import ConfigurationError, mark_sensitive
from shared.pipelines.models import truncate_message_text
from shared.ports import Clock, Json, QueryPage, SourceCollection
from shared.sources.state import SourceWatermark
from shared.sources.where_format import build_format_mismatch_condition, build_where_format_hint, format_query_time

SOURCE_PAGE_SIZE = 1000
"""The maximum number of documents per page. Cosmos DB also ends a page at 4 MB."""

_EXCLUDED_SYSTEM_FIELDS = ("_rid", "_self", "_etag", "_attachments")
_MAX_CLOCK_SKEW_TICKS = 15 * TICKS_PER_MINUTE


@dataclass(frozen=True)
class SourceReader:
    """Reads the documents of `source` as JSON text. Transient errors are retried until `deadline`."""

    source: CosmosSource
    collection: SourceCollection
    clock: Clock
    deadline: Deadline

    def read_page(
        self, watermark: SourceWatermark, window: SourceWatermark, cursor: str | None
    ) -> tuple[list[bytes], str | None]:
        """Return one page of the documents between `watermark` and the end of `window`, and the next page's cursor.

        Raises:
            InvalidInputError: Cosmos DB rejected the query or `cursor`.
            ConfigurationError: A document has a time that does not match `whereFormat`.
        """
        source = self.source
        clause = source.where_clause
        columns = ["c AS document"]
        conditions = [clause.format_window_sql("@last", "@scheduled")]
        if source.is_incremental and watermark.settled_time < watermark.end_time:
            # Selects the documents that were written into the previous window after it was read.
            conditions.append(f"{clause.format_window_sql('@settled', '@last')} AND c._ts >= @readAt")
        # A window silently omits a value in another format, so the query also selects each such value that was written
        # since the previous run. The column aliases must not change: a stored cursor resumes this exact query.
        operand_text_by_sql = {bound.operand_sql: bound.operand_text for bound in clause.bounds}
        for index, operand_sql in enumerate(operand_text_by_sql):
            mismatch_condition = build_format_mismatch_condition(operand_sql, source)
            columns += [f"{mismatch_condition} AS misspelt{index}", f"{operand_sql} AS compared{index}"]
            conditions.append(f"c._ts >= @checked AND {clause.format_unbounded_sql()} AND {mismatch_condition}")
        query = f"SELECT {', '.join(columns)} FROM c WHERE {' OR '.join(conditions)}"
        read_at = parse_ticks(watermark.read_at)
        parameters = {
            "@last": format_query_time(parse_ticks(watermark.end_time), source, is_window_start=True),
            "@scheduled": format_query_time(parse_ticks(window.end_time), source),
            "@settled": format_query_time(parse_ticks(watermark.settled_time), source, is_window_start=True),
            "@readAt": read_at // TICKS_PER_SECOND,
            "@checked": (read_at - _MAX_CLOCK_SKEW_TICKS) // TICKS_PER_SECOND if source.is_incremental else 0,
        }
        used_parameters = {name: value for name, value in parameters.items() if name in query}
        page = self._query_page(query, used_parameters, SOURCE_PAGE_SIZE, cursor)
        for index, operand_text in enumerate(operand_text_by_sql.values()):
            if mismatched_row := next((row for row in page.items if row.get(f"misspelt{index}")), None):
                document_id = json.dumps(mismatched_row["document"]["id"])
                value = mismatched_row[f"compared{index}"]
                details = mark_sensitive(f"{truncate_message_text(json.dumps(value))} in document {document_id}")
                hint = build_where_format_hint(value, source)
                raise ConfigurationError(f"{operand_text} has an unexpected time format: {details}.\n{hint}")
        return [_encode_document(row["document"]) for row in page.items], page.cursor

    def read_current_documents(self, document_ids: Collection[str]) -> Iterator[bytes]:
        """Yield the documents that have one of `document_ids`, from all partitions."""
        query = "SELECT c AS document FROM c WHERE ARRAY_CONTAINS(@ids, c.id)"
        cursor = None
        while True:
            page = self._query_page(query, {"@ids": sorted(document_ids)}, SOURCE_PAGE_SIZE, cursor)
            yield from (_encode_document(row["document"]) for row in page.items)
            if not (cursor := page.cursor):
                return

    def check_where_fields_exist(self) -> None:
        """Detect a mistyped time field in `source.where`, which makes every window empty.

        Raises:
            ConfigurationError: Documents satisfy the other conditions, but none has a compared field.
        """
        clause = self.source.where_clause
        query = f"SELECT c.id FROM c WHERE {clause.format_unbounded_sql()}"
        is_defined = " OR ".join(f"IS_DEFINED({bound.operand_sql})" for bound in clause.bounds)
        if self._query_page(query, {}).items and not self._query_page(f"{query} AND ({is_defined})", {}).items:
            field_names = " or ".join(dict.fromkeys(bound.operand_text for bound in clause.bounds))
            raise ConfigurationError(
                f"No document has {field_names}. Correct source.where, in which field names are case-sensitive."
            )

    def _query_page(
        self, query: str, parameters: Mapping[str, Json], page_size: int = 1, cursor: str | None = None
    ) -> QueryPage:
        return call_with_retry(
            lambda: self.collection.query_page(query, parameters, page_size=page_size, cursor=cursor),
            self.clock,
            self.deadline,
        )


def _encode_document(document: Json) -> bytes:
    fields = {name: value for name, value in document.items() if name not in _EXCLUDED_SYSTEM_FIELDS}
    # backslashreplace turns a lone surrogate back into its JSON escape.
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
