"""Source runs, watermarks and scheduling, tested through the Cosmos DB SDK."""

import pytest

from shared.errors import ConflictError, InvalidInputError
from shared.services import documents
from shared.services.messages import replay_pipeline_dead_letters
from tests.sources.harness import DATASET_DESTINATION, INCREMENTAL_WHERE, format_minute
from tests.support.clock import create_deadline_when
from tests.support.fake_server import HttpError

INITIAL_WATERMARK = "1970-01-01T00:00:00Z"
FIVE_ITEMS = {item_id: format_minute(1) for item_id in "abcde"}
REPLACE_DESTINATION = DATASET_DESTINATION | {"replace": True}


def test_consecutive_runs_deliver_each_document_once(source_harness, small_pages):
    source_harness.upsert_items(
        old="1971-01-01T00:00:00Z",
        a=format_minute(1),
        b=format_minute(4),
        c=format_minute(6),
        d=format_minute(12),
        later=format_minute(16),
    )
    source_harness.apply_pipeline()

    actual_ids = [source_harness.pull_ids(format_minute(minute)) for minute in (5, 10, 15)]
    assert actual_ids == [["a", "b", "old"], ["c"], ["d"]]
    assert source_harness.pull_ids(format_minute(5)) == []
    assert source_harness.get_watermark() == format_minute(15)


def test_pull_rejects_future_scheduled_time(source_harness):
    source_harness.apply_pipeline()
    with pytest.raises(InvalidInputError, match="future"):
        source_harness.pull_source("2024-01-01T00:59:01Z")


def test_source_restarts_after_query_change_destination_change_or_deletion(source_harness):
    source_harness.upsert_items(a=format_minute(1))
    source_harness.apply_pipeline()
    assert source_harness.pull_ids() == ["a"]
    source_harness.apply_pipeline(schedule="0 * * * *", stages=[{"type": "filter", "expression": ".payload.id"}])
    assert source_harness.pull_ids(format_minute(59)) == []
    source_harness.apply_pipeline(where=f"{INCREMENTAL_WHERE} and id != 'b'")
    assert source_harness.pull_ids(format_minute(5)) == ["a"]
    source_harness.apply_pipeline(destination=DATASET_DESTINATION)
    assert source_harness.pull_source(format_minute(5)).delivered == 1
    documents.delete_document(source_harness.app, "Pipeline", "p")
    source_harness.apply_pipeline()
    assert source_harness.pull_ids(format_minute(5)) == ["a"]


def test_failed_run_retains_watermark_and_next_run_resumes(source_harness, cosmos_proxy, small_pages):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(endpoint=cosmos_proxy.url)
    cosmos_proxy.inject_error(403, method="POST", after=1, times=None)

    assert source_harness.pull_source(format_minute(5)).status == "failed"
    first_run_ids = [payload["id"] for payload in source_harness.payloads]
    assert len(first_run_ids) == 2
    assert source_harness.get_watermark() == INITIAL_WATERMARK

    cosmos_proxy.clear_faults()
    source_harness.upsert_items(f=format_minute(7))
    assert sorted(source_harness.pull_ids(format_minute(10)) + first_run_ids) == list("abcdef")


def test_destination_outage_loses_no_documents(source_harness, tmp_path):
    source_harness.upsert_items(a=format_minute(1))
    source_harness.apply_pipeline(destination={"type": "eventHub", "hub": "out"})
    # A file at the path of the hub directory makes every send fail.
    hub_directory = tmp_path / ".twinmapper" / "hubs"
    hub_directory.touch()

    assert source_harness.pull_source(format_minute(5)).status == "failed"
    assert source_harness.get_watermark() == INITIAL_WATERMARK
    hub_directory.unlink()
    assert source_harness.pull_source(format_minute(5)).delivered == 1
    assert (hub_directory / "out.jsonl").read_text().count('"id":"a"') == 1


def test_rejected_cursor_restarts_window(source_harness, cosmos_proxy, small_pages):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(endpoint=cosmos_proxy.url)
    cosmos_proxy.inject_error(400, method="POST", after=1)

    assert "source.where" in source_harness.pull_source(format_minute(5)).reason
    assert source_harness.pull_ids(format_minute(5)) == list(FIVE_ITEMS)


def test_run_retries_throttled_requests(source_harness, cosmos_proxy, small_pages):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(endpoint=cosmos_proxy.url)
    forward_request = cosmos_proxy.handle_request

    def throttle_request(request):
        # 50 responses exceed the SDK's built-in retry limit.
        if request.headers.get("x-ms-continuation") and cosmos_proxy.count_requests(status=429) < 50:
            raise HttpError(429, "TooManyRequests", "Slow down.", {"x-ms-retry-after-ms": "1"})
        return forward_request(request)

    cosmos_proxy.handle_request = throttle_request

    assert source_harness.pull_ids(format_minute(5)) == list(FIVE_ITEMS)
    assert cosmos_proxy.count_requests(status=429) == 50
    assert source_harness.app.clock.sleep_durations


@pytest.mark.parametrize("field", ["database", "collection", "masterKey"])
def test_failure_reason_names_invalid_source_field(source_harness, field):
    source_harness.apply_pipeline(**{field: "wrong"})

    assert f"source.{field}" in source_harness.pull_source().reason


def test_authentication_failure_names_master_key(source_harness, cosmos_proxy):
    source_harness.apply_pipeline(endpoint=cosmos_proxy.url)
    cosmos_proxy.inject_error(401, times=None)

    assert "source.masterKey" in source_harness.pull_source().reason


def test_scheduled_run_waits_for_settle_and_merges_missed_windows(source_harness):
    source_harness.upsert_items(a=format_minute(1), b=format_minute(54), c=format_minute(58))
    source_harness.apply_pipeline(destination=DATASET_DESTINATION)

    assert [result.delivered for _, result in source_harness.run_due_sources()] == [2]
    source_harness.app.clock.advance(119)
    assert source_harness.run_due_sources() == []
    source_harness.app.clock.advance(1)
    assert [result.delivered for _, result in source_harness.run_due_sources()] == [1]
    assert set(source_harness.get_records()) == set("abc")
    assert source_harness.get_watermark() == "2024-01-01T01:00:00Z"


def test_failing_source_does_not_block_other_sources(source_harness):
    source_harness.upsert_items(a=format_minute(1))
    source_harness.apply_pipeline("broken", DATASET_DESTINATION, collection="absent")
    source_harness.apply_pipeline("p", DATASET_DESTINATION)
    source_harness.apply_pipeline("printing")
    source_harness.apply_pipeline("unscheduled", DATASET_DESTINATION, schedule=None)
    source_harness.app.get_document_store().put("Pipeline", "", "damaged", {"format": 99})

    actual = {name: result.status for name, result in source_harness.run_due_sources()}
    assert actual == {"broken": "failed", "damaged": "failed", "p": "done"}
    assert "source.collection" in source_harness.app.create_source_service().get_state("broken").last_result.reason


def test_leased_source_is_not_run(source_harness):
    source_harness.apply_pipeline(destination=DATASET_DESTINATION)
    with source_harness.app.get_file_store().acquire_lease("sources/p"):
        assert source_harness.run_due_sources() == []
        with pytest.raises(ConflictError, match="already"):
            source_harness.pull_source()


@pytest.mark.parametrize("where", [INCREMENTAL_WHERE, None])
def test_paused_run_resumes_until_complete(source_harness, small_pages, where):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(destination=DATASET_DESTINATION, where=where)

    def run_one_page():
        initial_record_count = len(source_harness.get_records())
        deadline = create_deadline_when(lambda: len(source_harness.get_records()) > initial_record_count)
        return [(result.status, result.read) for _, result in source_harness.run_due_sources(deadline)]

    assert [run_one_page() for _ in range(4)] == [[("paused", 2)], [("paused", 2)], [("done", 1)], []]


def test_sources_pause_after_each_time_slice(source_harness, small_pages, monkeypatch):
    monkeypatch.setattr("shared.sources.service.SOURCE_TIME_SLICE_SECONDS", 0)
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline("p", DATASET_DESTINATION)
    source_harness.apply_pipeline("q", DATASET_DESTINATION)

    assert [result.status for _, result in source_harness.run_due_sources()] == ["paused"] * 4 + ["done"] * 2


def test_replace_loads_all_pages_in_single_load(source_harness, small_pages):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(destination=REPLACE_DESTINATION, where=None)
    source_harness.pull_source()
    source_harness.container.delete_item("a", "a")

    assert source_harness.pull_source().removed == 1
    assert set(source_harness.get_records()) == set("bcde")
    for item_id in "bcd":
        source_harness.container.delete_item(item_id, item_id)
    assert "pull --force" in source_harness.pull_source().reason
    assert len(source_harness.get_records()) == 4
    assert source_harness.pull_source(force=True).removed == 3
    assert set(source_harness.get_records()) == {"e"}


@pytest.mark.parametrize("invalid_fields", [{"t": "soon"}, {"site": [1]}])
def test_replace_removes_no_records_when_document_is_rejected(source_harness, small_pages, invalid_fields):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(destination=REPLACE_DESTINATION, where=None, dateFields=["t"])
    source_harness.pull_source()
    source_harness.upsert_items(d=invalid_fields)

    result = source_harness.pull_source()

    assert (result.delivered, result.rejected) == (4, 1)
    assert set(source_harness.get_records()) == set(FIVE_ITEMS)
    dead_letters = source_harness.app.get_dead_letter_store().list("p")
    assert [dead_letter.body[:9] for dead_letter in dead_letters] == [b'{"id":"d"']


def test_replace_changes_nothing_when_deadline_expires(source_harness, cosmos_proxy, small_pages):
    source_harness.upsert_items(**FIVE_ITEMS)
    source_harness.apply_pipeline(destination=REPLACE_DESTINATION, where=None, endpoint=cosmos_proxy.url)
    deadline = create_deadline_when(lambda: cosmos_proxy.count_requests("POST") > 0)

    ((_, result),) = source_harness.run_due_sources(deadline)

    assert "Use pull" in result.reason
    assert source_harness.get_records() == {}


@pytest.mark.parametrize(
    "fields", [{"destination": DATASET_DESTINATION}, {"destination": REPLACE_DESTINATION, "where": None}]
)
def test_invalid_date_becomes_replayable_dead_letter(source_harness, fields):
    source_harness.upsert_items(a={"t": format_minute(1), "installed": "03/04/2021"}, b=format_minute(1))
    source_harness.apply_pipeline(dateFields=["installed"], **fields)

    assert source_harness.pull_source(format_minute(5)).rejected == 1
    assert source_harness.get_watermark() == format_minute(5)
    (dead_letter,) = source_harness.app.get_dead_letter_store().list("p")
    assert '"installed"' in dead_letter.reason
    assert "source.format" in dead_letter.reason

    source_harness.apply_pipeline(dateFields=["installed"], format="%d/%m/%Y", **fields)
    assert replay_pipeline_dead_letters(source_harness.app, "p").matched == 1
    assert source_harness.get_records()["a"]["installed"] == "2021-04-03T00:00:00.0000000Z"
    assert set(source_harness.get_records()) == {"a", "b"}


def test_format_1_watermark_is_loaded(source_harness):
    source_harness.apply_pipeline(destination=DATASET_DESTINATION, endpoint="https://erp.example", database="erp")
    state = {"format": 1, "body": {"watermark": {"until": "2024-01-01T00:05:00.0000000Z"}}}
    source_harness.app.get_document_store().put("Source", "p", "59e011c77de1a582f862598640453ab3", state)

    assert source_harness.get_watermark() == format_minute(5)
