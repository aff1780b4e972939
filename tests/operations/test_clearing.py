"""Clearing failed files, rejected rows and dead letters with `FailureCleaner`."""

import pytest

from shared.errors import ConflictError
from tests.operations.harness import (
    CSV_WITH_INVALID_ROW,
    INVALID_CSV,
    SECONDS_PER_DAY,
    get_document_status,
    store_dead_letters,
)

ALL_CATEGORIES = ("files", "rejected", "letters")


def clear_failures(harness, categories=ALL_CATEGORIES, *, delete=False, **filters):
    """Clear the matching failures of "plant", and return the category of each."""
    cleaner = harness.app.create_failure_cleaner()
    entries = cleaner.find_failures("plant", categories, **filters)
    return [entry.category for entry in cleaner.clear_failures("plant", entries, delete=delete)]


@pytest.mark.parametrize("delete", [False, True])
def test_clear_moves_or_deletes_originals(ingestion_harness, delete):
    failed_receipt = ingestion_harness.ingest_file(INVALID_CSV)
    partial_receipt = ingestion_harness.ingest_file(CSV_WITH_INVALID_ROW, "b.csv")
    store_dead_letters(ingestion_harness, "plant", b"1")
    expected_cleared_paths = [
        path.replace("failed/", "cleared/")
        for path in ingestion_harness.list_paths("failed")
        if path != partial_receipt.rejected_file
    ]

    assert clear_failures(ingestion_harness, delete=delete) == list(ALL_CATEGORIES)
    assert ingestion_harness.list_paths("failed") == []
    assert ingestion_harness.list_paths("cleared") == ([] if delete else expected_cleared_paths)
    assert ingestion_harness.read_file(partial_receipt.original) == CSV_WITH_INVALID_ROW
    assert [(receipt.original, receipt.rejected_file) for receipt in ingestion_harness.list_receipts()] == [
        (None if delete else f"cleared/plant/{failed_receipt.id}/a.csv", None),
        (partial_receipt.original, None),
    ]
    assert get_document_status(ingestion_harness).state == "ok"


def test_clear_filters_by_category_name_and_age(local_harness):
    local_harness.ingest_file(INVALID_CSV, "old.csv")
    local_harness.ingest_file(CSV_WITH_INVALID_ROW, "partly.csv")
    local_harness.clock.advance(SECONDS_PER_DAY)
    cutoff_time = local_harness.clock.now()
    local_harness.ingest_file(INVALID_CSV, "new.csv")
    local_harness.ingest_file(INVALID_CSV, "newer.csv")

    assert clear_failures(local_harness, ["files"], before=cutoff_time) == ["files"]
    assert clear_failures(local_harness, file_name_or_id="partly.csv") == ["rejected"]
    assert clear_failures(local_harness, file_name_or_id="newer.csv") == ["files"]
    remaining_entries = local_harness.app.create_failure_cleaner().find_failures("plant", ALL_CATEGORIES)
    assert [entry.run.name for entry in remaining_entries] == ["new.csv"]


def test_clear_excludes_runs_and_replays_in_progress(local_harness):
    partial_receipt = local_harness.ingest_file(CSV_WITH_INVALID_ROW)
    local_harness.file_store.write(partial_receipt.run.work_path, CSV_WITH_INVALID_ROW)
    assert clear_failures(local_harness) == []

    store_dead_letters(local_harness, "plant", b"1")
    with local_harness.app.get_dead_letter_store().acquire_lease("plant"), pytest.raises(ConflictError):
        clear_failures(local_harness)
    assert len(local_harness.list_paths("failed")) == 2


def test_clear_retains_original_named_like_rejected_rows(local_harness):
    failed_receipt = local_harness.ingest_file(INVALID_CSV, "a.rejected.csv")
    local_harness.file_store.delete(f"{failed_receipt.original}.reason.txt")

    assert clear_failures(local_harness) == []
    assert local_harness.read_file(failed_receipt.original) == INVALID_CSV
