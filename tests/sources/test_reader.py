"""The documents that a query window selects, tested through the Cosmos DB SDK."""

import pytest

from shared.adapters.clock import SystemClock
from shared.common.time import TICKS_PER_SECOND, format_ticks
from shared.parsing.timestamps import parse_instant
from tests.sources.harness import CURRENT_RUN_VARIABLE, INCREMENTAL_WHERE, LAST_RUN_VARIABLE, format_minute

START_EPOCH_SECONDS = 1_704_067_200


@pytest.mark.parametrize(
    "where",
    [
        "course = 49.5845184",
        "user_id = 'pete1234'",
        "road_type = 'asphalt'",
        "yourISO8601StringTimestampField > '$analytic.AnalyticLastSuccessfulRunScheduledStartTime' and "
        "yourISO8601StringTimestampField <= '$analytic.AnalyticScheduledStartTime' and "
        "yourISO8601StringTimestampField > '2021-06-04T12:01:01.0Z'",
        "value between 4 and 6 and site.tags[0] in ('x and y', 'course')",
        "STARTSWITH(LOWER(user_id), 'pete') and not (value = -1) and ARRAY_CONTAINS(site.tags, 'course')",
    ],
)
def test_where_clause_selects_matching_documents(source_harness, where):
    time_field = "yourISO8601StringTimestampField"
    matching = {
        "course": 49.5845184,
        "user_id": "pete1234",
        "road_type": "asphalt",
        time_field: "2021-06-06T12:00:00.0Z",
    }
    nonmatching = {"course": 49.5, "user_id": "user_id", "road_type": "gravel", time_field: "2021-06-01T12:00:00.0Z"}
    source_harness.upsert_items(
        yes=matching | {"value": 5, "site": {"tags": ["course"]}}, no=nonmatching | {"value": 7}
    )
    source_harness.apply_pipeline(where=where)

    assert source_harness.pull_ids() == ["yes"]


def test_reader_removes_system_fields_and_preserves_values(source_harness):
    fields = {"id": "a", "name": "Liège ☃", "big": 2**53, "fraction": 0.1, "inner": {"_rid": 1}}
    source_harness.upsert_items(a=fields)
    source_harness.apply_pipeline(where=None)

    assert source_harness.pull_ids() == source_harness.pull_ids() == ["a"]
    assert source_harness.payloads == [fields | {"_ts": source_harness.payloads[0]["_ts"]}]


@pytest.mark.parametrize("where", [INCREMENTAL_WHERE, f"t >= {LAST_RUN_VARIABLE} and t < {CURRENT_RUN_VARIABLE}"])
def test_window_boundary_value_is_read_once_at_any_precision(source_harness, where):
    suffixes = [f"{fraction}{zone}" for fraction in ("", ".0", ".000", ".0000001", ".5") for zone in ("", "Z", "+0000")]
    documents = {f"d{index:02}": f"2024-01-01T00:05:00{suffix}" for index, suffix in enumerate(suffixes)}
    source_harness.upsert_items(**documents)
    source_harness.apply_pipeline(where=where)

    assert source_harness.pull_ids("2024-01-01T00:04:59Z") == []
    actual_ids = source_harness.pull_ids(format_minute(5)) + source_harness.pull_ids(format_minute(10))
    assert sorted(actual_ids) == list(documents)


@pytest.mark.parametrize(
    ("fields", "first_window_value", "second_window_value"),
    [
        ({"whereFormat": "epochSeconds"}, START_EPOCH_SECONDS + 300, START_EPOCH_SECONDS + 301),
        ({"whereFormat": "epochMillis"}, START_EPOCH_SECONDS * 1000 + 300_000, START_EPOCH_SECONDS * 1000 + 300_001),
        ({"whereFormat": "spaced"}, "2024-01-01 00:05:00", "2024-01-01 00:05:00.435"),
        ({"whereFormat": "zoneless", "timeZone": "-05:00"}, "2023-12-31T19:05:00", "2023-12-31T19:05:01"),
    ],
)
def test_where_format_determines_query_parameter_format(
    source_harness, fields, first_window_value, second_window_value
):
    source_harness.upsert_items(a=first_window_value, b=second_window_value, null=None, blank="", missing={})
    source_harness.apply_pipeline(**fields)

    assert [source_harness.pull_ids(format_minute(5)), source_harness.pull_ids(format_minute(10))] == [["a"], ["b"]]


def test_repeated_daylight_saving_hour_is_read(source_harness):
    source_harness.upsert_items(first="2023-10-29 02:50:00")
    source_harness.apply_pipeline(whereFormat="spaced", timeZone="Europe/Brussels")
    assert source_harness.pull_ids("2023-10-29T00:55:00Z") == ["first"]
    source_harness.upsert_items(second="2023-10-29 02:02:00")

    assert source_harness.pull_ids("2023-10-29T01:05:00Z") == ["second"]


@pytest.mark.parametrize(
    ("fields", "value", "expected_hint"),
    [
        ({}, START_EPOCH_SECONDS, "to epochSeconds"),
        ({}, "2024-01-01 00:06:00", "to spaced"),
        ({}, "2023-12-31T19:06:00-05:00", "compare _ts"),
        ({}, "2024-01-01", "compare _ts"),
        ({"timeZone": "America/New_York"}, "2023-12-31T19:06:00", "to zoneless"),
        ({"whereFormat": "spaced"}, format_minute(6), "to iso"),
        ({"whereFormat": "epochSeconds"}, START_EPOCH_SECONDS * 1000, "to epochMillis"),
        ({"whereFormat": "epochSeconds"}, str(START_EPOCH_SECONDS), "compare _ts"),
        ({"whereFormat": "epochMillis"}, START_EPOCH_SECONDS, "to epochSeconds"),
    ],
)
def test_format_mismatch_outside_window_fails_run(source_harness, fields, value, expected_hint):
    source_harness.apply_pipeline(**fields)
    assert source_harness.pull_ids(format_minute(5)) == []
    source_harness.upsert_items(odd=value)

    result = source_harness.pull_source(format_minute(10))

    assert result.status == "failed"
    assert all(expected in result.reason for expected in ('"odd"', "whereFormat", expected_hint))
    assert source_harness.payloads == []
    assert source_harness.get_watermark() == format_minute(5)


def test_format_check_ignores_documents_excluded_by_where(source_harness):
    source_harness.upsert_items(a={"kind": "asset", "t": format_minute(1)}, b={"kind": "log", "t": 5})
    source_harness.apply_pipeline(where=f"kind = 'asset' and {INCREMENTAL_WHERE}")

    assert source_harness.pull_ids() == ["a"]


def test_mistyped_where_field_is_reported(source_harness):
    source_harness.upsert_items(a={"T": format_minute(1)})
    source_harness.apply_pipeline()

    assert "No document has t." in source_harness.pull_source().reason


def test_pull_within_settle_time_reads_late_write_once(source_harness):
    source_harness.app.clock = SystemClock()
    recent_time = format_ticks(source_harness.app.clock.now() - 5 * TICKS_PER_SECOND)
    source_harness.upsert_items(prompt=recent_time)
    source_harness.apply_pipeline()
    assert source_harness.pull_ids() == ["prompt"]
    source_harness.upsert_items(slow=recent_time)

    assert [source_harness.pull_ids(), source_harness.pull_ids()] == [["slow"], []]


def test_date_fields_normalize_five_timestamp_formats(source_harness):
    cases = {
        "a": (1616673883, "12:04:43.0000000"),
        "b": (1616673883000, "12:04:43.0000000"),
        "c": ("2021-03-25T12:05:34", "11:05:34.0000000"),
        "d": ("2021-03-25T12:05:34+0000", "12:05:34.0000000"),
        "e": ("2021-03-25 12:05:34.123456789", "11:05:34.1234567"),
    }
    source_harness.upsert_items(
        **{item_id: {"on": {"day": value}} for item_id, (value, _) in cases.items()}, f={"on": {"day": None}}, g={}
    )
    source_harness.apply_pipeline(where=None, dateFields=["on.day"], timeZone="Europe/Brussels")

    assert source_harness.pull_source().rejected == 0
    actual = {payload["id"]: payload.get("on") for payload in source_harness.payloads}
    expected = {item_id: {"day": f"2021-03-25T{utc_time}Z"} for item_id, (_, utc_time) in cases.items()}
    assert actual == expected | {"f": {"day": None}, "g": None}
    assert parse_instant(actual["a"]["day"]) == 1616673883 * TICKS_PER_SECOND
