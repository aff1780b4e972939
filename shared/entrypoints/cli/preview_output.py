"""Prints a file preview as tables, for `twinmapper map --preview`."""

from collections.abc import Sequence

from shared.entrypoints.cli.output import (
    escape_control_characters,
    format_dialect,
    format_row_counts,
    print_table,
    write_stdout,
)
from shared.mapping.preview import DEFAULT_PREVIEW_LIMIT, FilePreview
from shared.mapping.rejections import MappingSummary

_MAX_COLUMN_COUNT = 12
_MAX_CELL_CHARACTERS = 60


def print_preview(preview: FilePreview) -> None:
    """Print the result, the dialect, the first readings, and the skipped and rejected rows of `preview`."""
    results = ["rejected"] if preview.error else []
    if preview.summary:
        results.append(format_row_counts(preview.summary))
    _print_line(f"{preview.file}: {', '.join(results)}")
    if preview.dialect:
        _print_line(f"Dialect: {format_dialect(preview.dialect)}")
    if preview.error:
        _print_first_rows(preview)
    reading_rows = [
        (reading.line, reading.time, reading.id, reading.key, _truncate_cell(reading.value))
        for reading in preview.readings
    ]
    _print_section("First readings", ("Line", "TimeStamp", "Id", "Key", "Value"), reading_rows)
    if preview.summary:
        _print_excluded_rows(preview, preview.summary)
    write_stdout("\n")


def _print_first_rows(preview: FilePreview) -> None:
    rows = [(row.line, *map(_truncate_cell, row.cells[:_MAX_COLUMN_COUNT])) for row in preview.rows]
    # The file's header is printed as a data row, because Rich parses brackets in a table header as markup.
    header_row = ("Line", *map(_truncate_cell, preview.header[:_MAX_COLUMN_COUNT]))
    _print_section("First rows", [""] * len(header_row), [header_row, *rows] if rows else [])


def _print_excluded_rows(preview: FilePreview, summary: MappingSummary) -> None:
    skipped_rows = [(row.line, _truncate_cell(row.text), row.reason) for row in preview.skipped]
    skipped_title = _format_title("Skipped", len(skipped_rows), summary.skipped)
    _print_section(skipped_title, ("Line", "Row", "Reason"), skipped_rows)
    rejected_rows = [
        (rejection.line, _truncate_cell(rejection.column), _truncate_cell(rejection.value), rejection.reason)
        for rejection in summary.first_rejections[:DEFAULT_PREVIEW_LIMIT]
    ]
    rejected_title = _format_title("Rejected", len(rejected_rows), summary.rejection_count)
    _print_section(rejected_title, ("Line", "Column", "Value", "Reason"), rejected_rows)


def _print_line(text: str) -> None:
    write_stdout(escape_control_characters(text) + "\n")


def _print_section(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        write_stdout(f"\n{title}\n")
        print_table(headers, rows, right_aligned=["Line"])


def _format_title(title: str, listed_count: int, total_count: int) -> str:
    return title if listed_count == total_count else f"{title}, the first {listed_count} of {total_count:,}"


def _truncate_cell(text: str) -> str:
    return text if len(text) <= _MAX_CELL_CHARACTERS else f"{text[: _MAX_CELL_CHARACTERS - 3]}..."
