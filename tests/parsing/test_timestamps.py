from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.common.arrow import to_int64_array, to_string_array
from shared.common.time import datetime_to_ticks, format_ticks, parse_ticks, parse_time_zone
from shared.mapping.readings import format_timestamp_column
from shared.parsing.time_formats import infer_time_format, validate_time_format
from shared.parsing.timestamps import describe_timestamp_error, parse_instant, parse_instants

EXPECTED_INSTANT = "2024-01-13T09:00:00.0000000Z"
EQUIVALENT_TIMESTAMPS = [
    "2024-01-13T09:00:00Z",
    "2024-01-13t09:00z",
    " 2024-01-13 9:00 ",
    "2024-01-13 10:00:00+01:00",
    "2024-01-13T10:00+0100",
    "2024-01-13 04:00:00 -05",
    "2024-01-13 09:00:00,000000099 UTC",
    "2024/1/13 9:00 AM",
    "20240113090000",
    "202401130900",
    "20240113T090000Z",
    "13.01.2024 09:00",
    "13.1.24 9.00",
    "13/01/2024 09:00",
    "1/13/2024, 9:00:00\u202fAM",
    "1/13/24 9 a.m.",
    "13-01-2024 09:00",
    "13-Jan-24 09:00",
    "13JAN2024 09:00",
    "January 13th, 2024 9:00",
    "13. Jänner 2024 09:00",
    "Sat, 13 Jan 2024 09:00:00 GMT",
    "Sat Jan 13 09:00:00 2024",
    "Sat Jan 13 2024 10:00:00 GMT+0100 (Central European Standard Time)",
    "2024-01-13T10:00:00+01:00[Europe/Paris]",
    "2024-01-13 10:00:00 +0100 CET",
    "'2024-01-13 09:00:00'",
    "9:00:00 AM 13/01/2024",
    "2024年1月13日 09:00",
    "2024-01-13T04:00-05:00",
    "1705136400",
    "1705136400.0",
    "1705136400000",
    "1705136400000000",
    "1705136400000000099",
]


def normalize_timestamp(text, format=None, zone="UTC"):
    ticks = parse_instant(text, format, parse_time_zone(zone))
    return None if ticks is None else format_ticks(ticks)


@pytest.mark.parametrize("text", EQUIVALENT_TIMESTAMPS)
def test_parse_instant_detects_common_formats(text):
    assert normalize_timestamp(text) == EXPECTED_INSTANT


@pytest.mark.parametrize("text", EQUIVALENT_TIMESTAMPS)
def test_infer_time_format_matches_automatic_detection(text):
    format = infer_time_format(text, "md" if text.startswith("1/") else "dm")
    assert normalize_timestamp(text, format) == EXPECTED_INSTANT


def test_parse_instants_accepts_mixed_formats():
    actual = parse_instants(to_string_array(["soon", *EQUIVALENT_TIMESTAMPS, None]), zone=UTC).to_pylist()
    assert actual == [None, *[parse_ticks(EXPECTED_INSTANT)] * len(EQUIVALENT_TIMESTAMPS), None]


@pytest.mark.parametrize(
    ("text", "format", "expected"),
    [
        ("2024-02-28 24:00", None, "2024-02-29T00:00:00.0000000Z"),
        ("2024-02-28 12:05 AM", None, "2024-02-28T00:05:00.0000000Z"),
        ("2024-02-28 12:05 PM", None, "2024-02-28T12:05:00.0000000Z"),
        ("2024-02-28 1:05 pm", None, "2024-02-28T13:05:00.0000000Z"),
        ("2024-02-28T23:59:59.999999999Z", None, "2024-02-28T23:59:59.9999999Z"),
        ("1969-12-31T23:59:59.5Z", None, "1969-12-31T23:59:59.5000000Z"),
        ("9999-12-31", None, "9999-12-31T00:00:00.0000000Z"),
        ("20000101 24", "%Y%m%d %H", "2000-01-02T00:00:00.0000000Z"),
        ("2024 366 930", "%Y %j %H%M", "2024-12-31T09:30:00.0000000Z"),
        ("03/04/24", "%m/%d/%y", "2024-03-04T00:00:00.0000000Z"),
        ("86400", "epochSeconds", "1970-01-02T00:00:00.0000000Z"),
        ("1500", "epochMillis", "1970-01-01T00:00:01.5000000Z"),
        ("99", "epochNanos", "1970-01-01T00:00:00.0000000Z"),
    ],
)
def test_parse_instant_handles_boundary_values(text, format, expected):
    assert normalize_timestamp(text, format) == expected


@pytest.mark.parametrize(
    "text",
    [
        *["", "12:00", "42", "86400", "1.7E+09", "45301.375", "13012024", "2024-02-30", "2023-02-29", "0000-01-01"],
        *["2024-01-13 24:01", "2024-01-13 09:60", "2024-01-13 13:00 AM", "2024-01-13 09:00-09:15", "٢٠٢٤-01-13"],
        *[
            "2024-01-13 09:00-10:00",
            "2024-01-13 09:00 CET",
            "13 Ju 2024",
            "03/04/2024",
            "13/01/24",
            "2024-01-13T09:00:00+25:00",
        ],
    ],
)
def test_parse_instant_returns_none_for_invalid_or_ambiguous_text(text):
    assert normalize_timestamp(text) is None


@pytest.mark.parametrize(
    ("text", "zone", "expected_fragment"),
    [
        ("soon", "UTC", "not a time"),
        ("2024-01-13 09:00", None, "timeZone"),
        ("03/04/2024 09:00", "UTC", '"%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'),
        ("2024-03-31 02:30", "Europe/Berlin", "skip"),
        ("2024-10-27 02:30", "Europe/Berlin", "twice"),
    ],
)
def test_describe_timestamp_error_names_cause(text, zone, expected_fragment):
    zone = zone and parse_time_zone(zone)
    assert parse_instant(text, None, zone) is None
    assert expected_fragment in describe_timestamp_error(text, None, zone)


@pytest.mark.parametrize(
    "format", ["dd.MM.yyyy", "%H:%M", "%Y-%m-%d %Q", "%Y-%m-%d %I:%M", "%Y-%m-%d %H:%m", "%", "%*%F"]
)
def test_validate_time_format_rejects_invalid_pattern(format):
    with pytest.raises(ValueError, match="%"):
        validate_time_format(format)


LOCAL_TIME_LISTS = st.lists(st.datetimes(datetime(1971, 1, 1), datetime(2090, 1, 1)), min_size=1, max_size=20)  # noqa: DTZ001


@settings(derandomize=True, deadline=None, max_examples=50)
@given(LOCAL_TIME_LISTS, st.integers(-720, 840))
def test_parse_instants_matches_datetime_for_fixed_offsets(local_times, offset_minutes):
    times = [local_time.replace(tzinfo=timezone(timedelta(minutes=offset_minutes))) for local_time in local_times]
    actual = parse_instants(to_string_array(time.isoformat() for time in times)).to_pylist()
    assert actual == [*map(datetime_to_ticks, times)]


@pytest.mark.parametrize("zone_name", ["Europe/Dublin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Chatham"])
def test_parse_instants_matches_zoneinfo_across_transitions(zone_name):
    zone = parse_time_zone(zone_name)
    local_times = [datetime(2024, 1, 1, tzinfo=zone) + timedelta(minutes=25 * index) for index in range(21_000)]
    expected = [
        datetime_to_ticks(local_time) if local_time.utcoffset() == local_time.replace(fold=1).utcoffset() else None
        for local_time in local_times
    ]
    assert None in expected
    cells = to_string_array(f"{local_time:%F %T}" for local_time in local_times)
    assert parse_instants(cells, zone=zone).to_pylist() == expected


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(-621_355_968_000_000_000, 2_534_023_007_999_999_999), min_size=1, max_size=10))
def test_format_timestamp_column_round_trips(ticks):
    texts = format_timestamp_column(to_int64_array(ticks))
    assert texts.to_pylist() == [*map(format_ticks, ticks)]
    assert parse_instants(texts).to_pylist() == ticks == [*map(parse_ticks, texts.to_pylist())]
