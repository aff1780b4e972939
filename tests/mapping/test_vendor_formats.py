"""Conventions of vendor exports: time ranges, zone abbreviations and spreadsheet artifacts."""

import pytest

from tests.inference.harness import InferenceHarness
from tests.mapping.harness import get_mapping_error, map_content

pytestmark = pytest.mark.usefixtures("any_block_size")


def make_csv(*times):
    return "time,a\n" + "".join(f"{time},{index}\n" for index, time in enumerate(times))


def map_timestamps(data, **timestamp):
    """Return the timestamps of the readings from `make_csv` data, in file order."""
    readings = map_content(data, timestamp=timestamp).readings
    return [reading.time for reading in sorted(readings, key=lambda reading: reading.value)]


@pytest.mark.parametrize("time_ranges", [["09:00-10:00"], ["06:00-08:00", "08:00-16:00"], ["23:00-00:00"]])
def test_time_range_is_rejected_with_format_hint(time_ranges):
    data = make_csv(*(f"13.01.2024 {time_range}" for time_range in time_ranges))
    assert '"%d.%m.%Y %H:%M-%*"' in get_mapping_error(data)
    assert map_timestamps(data, format="%d.%m.%Y %H:%M-%*") == [
        f"2024-01-13T{time_range[:5]}" for time_range in time_ranges
    ]


def test_constant_suffix_is_parsed_as_utc_offset():
    data = make_csv("2024-01-13 04:00-05:00", "2024-01-13 04:30-05:00")
    assert map_timestamps(data) == ["2024-01-13T09:00", "2024-01-13T09:30"]
    assert map_timestamps(make_csv("2024-01-13 09:00-10:00"), format="%F %R%z") == ["2024-01-13T19:00"]


@pytest.mark.parametrize(
    "time_range",
    ["13.01.2024 09:00-09:15", "13.01.2024 09:00 - 13.01.2024 10:00", "2024-01-13T09:00:00.0/2024-01-13T09:01:00.0"],
)
def test_inference_uses_start_of_time_range(time_range):
    assert InferenceHarness(make_csv(time_range)).map_readings(timeZone="UTC") == ["2024-01-13T09:00 a=0"]


def test_zone_abbreviation_resolves_repeated_hour():
    data = make_csv("2024-10-27 01:30 CEST", "2024-10-27 02:10 CEST", "2024-10-27 02:30 CET", "2024-10-27 03:00 CET")
    expected = ["2024-10-26T23:30", "2024-10-27T00:10", "2024-10-27T01:30", "2024-10-27T02:00"]
    assert map_timestamps(data, format="%F %R %Z", timeZone="Europe/Berlin") == expected


def test_spreadsheet_text_formula_is_unwrapped():
    data = 'id;time;a;b\n="0054";="2024-01-13 09:00";"=""007""";"x;="";y"\n'
    assert [reading[1:] for reading in map_content(data, id={"from": "id"}).readings] == [
        ("0054", "a", '"007"'),
        ("0054", "b", r'"x;=\";y"'),
    ]


def test_twin_id_rounded_by_spreadsheet_is_rejected():
    data = "id,time,a\n5.41449E+17,2024-01-13,1\n12E3,2024-01-13,2\nA+B,2024-01-13,3\n"
    result = map_content(data, id={"from": "id"})
    assert result.values == ["2", "3"]
    assert result.rejected_locations == [(2, "id")]


def test_inference_detects_long_layout_in_utility_export():
    data = "MPRN,Read Value,Read Type,Time\n17,0.5,In,2024-01-13T09:00Z\n17,0.25,Out,2024-01-13T09:00Z\n"
    assert InferenceHarness(data).map_readings() == ["2024-01-13T09:00 17 In=0.5", "2024-01-13T09:00 17 Out=0.25"]
