"""Tests cell conversion, and that the vectorized paths of `convert_column` agree with `CellRule`."""

import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.common.arrow import to_string_array
from shared.parsing.cells import DECIMAL_COMMA_FORMAT, DECIMAL_POINT_FORMAT, CellRule, ConversionError, NumberFormat
from shared.parsing.columns import convert_column

CONVERSION_ERROR = object()
EDGE_CASE_CELLS = [
    "1,234",
    "1.234,5",
    "12,345,678.9",
    "192.168.100.200",
    "0,123",
    "True",
    "NULL",
    "n/a",
    "a ",
    'a"b',
    "a\\b",
    "é",
    "12.5 kW",
    "+0012.50",
    "012,5",
    "007.",
    "0" * 300 + "1.5",
    "\uff11\uff12",
    "(2.25)",
    "2\u202f345",
    "Störung\u00a0",
    "\u3000Störung",
    "Störung\x85",
    "UNGÜLTIG",
    "nu\u212a",
    "a\x7f\u2028b",
    "a\x1c",
]


def convert_vectorized(cells, **rule):
    values, errors = convert_column(to_string_array(cells), CellRule(**rule), None, lambda values: values)
    return [CONVERSION_ERROR if row_index in errors else value for row_index, value in enumerate(values.to_pylist())]


def convert_individually(cells, **rule):
    def convert_cell(cell):
        try:
            return CellRule(**rule).convert_cell(cell or "", {}.get)
        except ConversionError:
            return CONVERSION_ERROR

    return [convert_cell(cell) for cell in cells]


@pytest.mark.parametrize(
    ("rule", "expected_by_cell"),
    [
        ({}, {"+5.30": "5.30", "05.30": "5.30", " .5 ": "0.5", "5.": "5", "-0": "-0", "\u22123": "-3", "1E5": "1E5"}),
        ({}, {"007": '"007"', "0": "0", "1e999": '"1e999"', "1.2.3": '"1.2.3"', "-": '"-"', "inf": '"inf"'}),
        ({}, {"TRUE": "true", "False": "false", "NaN": None, "NULL": None, " ": None, 'a"\t': '"a\\""'}),
        ({}, {"48,210.5": "48210.5", "1'234": "1234", "1,23": '"1,23"', "9007199254740993": "9007199254740993"}),
        (
            {"number_format": DECIMAL_COMMA_FORMAT},
            {"6,25": "6.25", "1.234,5": "1234.5", "1\u00a0234,5": "1234.5", "a,b.": '"a,b."'},
        ),
        (
            {"number_format": DECIMAL_COMMA_FORMAT},
            {"1.269": "1269", "1.5": '"1.5"', "192.168.100.200": '"192.168.100.200"'},
        ),
        ({"null_values": ("-9999", "n/a")}, {"-9999.0": None, "-9.999e3": None, "N/A": None, "9999": "9999"}),
        ({"null_values": ("9007199254740992",)}, {"9007199254740993": "9007199254740993"}),
        (
            {"number_format": DECIMAL_COMMA_FORMAT, "null_values": ("1,000",)},
            {"1,000": None, "1": None, "1000": "1000", "1.000": "1000"},
        ),
        (
            {"number_format": DECIMAL_COMMA_FORMAT, "null_values": ("-9.999",)},
            {"-9,999": None, "-9.999": None, "-9999": "-9999"},
        ),
        ({"null_values": ("1,000",)}, {"1,000": None, "1000": None, "1": "1"}),
        ({"null_values": ("0",)}, {"0.0": None, "-0": None}),
        (
            {"number_format": DECIMAL_COMMA_FORMAT, "null_values": ("-999,999",)},
            {"-999,999": None, "999,999": "999.999"},
        ),
        (
            {"type": "integer"},
            {"007": "7", "5.0": "5", "5.5": CONVERSION_ERROR, "2147483648": CONVERSION_ERROR, "1e3": "1000"},
        ),
        ({"type": "long"}, {"9223372036854775807": "9223372036854775807", "9223372036854775808": CONVERSION_ERROR}),
        ({"type": "float"}, {"1e38": "1e38", "1e39": CONVERSION_ERROR, "true": CONVERSION_ERROR}),
        ({"type": "boolean"}, {"1": "true", "OFF": "false", "2": CONVERSION_ERROR}),
        ({"type": "string"}, {"5": '"5"', "true": '"true"', "x" * 100_001: CONVERSION_ERROR}),
        ({"type": "date"}, {"31.12.2024": '"2024-12-31"', "03/04/2024": CONVERSION_ERROR}),
        (
            {"type": "dateTime"},
            {"2024-01-10 10:00+01:00": '"2024-01-10T09:00:00.0000000Z"', "2024-01-10": CONVERSION_ERROR},
        ),
        ({"type": "duration"}, {"PT5M": '"PT5M"', "P": CONVERSION_ERROR}),
        ({"scale": Decimal("0.1")}, {"3": "0.3", "1000": "100", "0": "0", "x": CONVERSION_ERROR}),
        ({"scale": Decimal(2), "offset": Decimal(-1), "null_values": ("-9",)}, {"-9": None, "-4": "-9"}),
    ],
)
def test_convert_column_applies_cell_rule(rule, expected_by_cell):
    assert convert_vectorized(list(expected_by_cell), **rule) == list(expected_by_cell.values())


@pytest.mark.parametrize(("cell", "zone"), [("0001-01-01 00:00", "Asia/Tokyo"), ("9999-12-31 23:59", "America/Lima")])
def test_convert_column_rejects_time_outside_supported_years(cell, zone):
    cells = to_string_array([cell, "2024-01-10T09:00Z"])
    values, errors = convert_column(cells, CellRule(type="dateTime"), ZoneInfo(zone), lambda values: values)
    assert (values.to_pylist(), list(errors)) == ([None, '"2024-01-10T09:00:00.0000000Z"'], [0])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(st.text("00159..,--+eE ", max_size=6) | st.none(), min_size=1, max_size=4),
    st.sampled_from([DECIMAL_POINT_FORMAT, DECIMAL_COMMA_FORMAT]),
    st.sampled_from([None, "integer", "double"]),
    st.sampled_from([(), ("1",), ("1,5",)]),
)
def test_convert_column_matches_cell_rule_for_few_values(cells, number_format, dtdl_type, null_values):
    rule = {"number_format": number_format, "type": dtdl_type, "null_values": null_values}
    actual = convert_vectorized(cells, **rule)
    assert actual == convert_individually(cells, **rule)
    assert all(json.loads(value) is not None for value in actual if isinstance(value, str))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.text("0012..,,-eEa[] \t", max_size=9) | st.sampled_from(EDGE_CASE_CELLS) | st.none(), max_size=8),
    st.sampled_from([DECIMAL_POINT_FORMAT, DECIMAL_COMMA_FORMAT, NumberFormat(".", " ")]),
    st.sampled_from([None, "string", "integer", "double"]),
    st.sampled_from([(), ("N/A",), ("12",), ("ungültig", "nuk")]),
    st.sampled_from([None, Decimal("0.1")]),
)
def test_convert_column_matches_cell_rule_for_many_values(cells, number_format, dtdl_type, null_values, scale):
    cells = [
        *cells,
        *EDGE_CASE_CELLS,
        *(f"{prefix}{number}" for prefix in ("", "pump ", "-00.", "00") for number in range(60)),
    ]
    rule = {
        "number_format": number_format,
        "type": dtdl_type,
        "null_values": null_values,
        "scale": None if dtdl_type == "string" else scale,
    }

    assert convert_vectorized(cells, **rule) == convert_individually(cells, **rule)


def test_convert_column_ignores_data_of_null_cell():
    # The null cell has the data "5", which would complete "1." if the cells were read as one buffer.
    buffers = [to_string_array(["1.", None]).buffers()[0], *to_string_array(["1.", "5"]).buffers()[1:]]
    cells = pa.Array.from_buffers(pa.string(), 2, buffers)
    assert convert_column(cells, CellRule(), None, lambda values: values).values.to_pylist() == ["1", None]


@pytest.mark.parametrize("thousands", [None, "", " ", "'", "other"])
@pytest.mark.parametrize("decimal", ".,")
def test_convert_column_matches_cell_rule_for_grouped_numbers(decimal, thousands):
    number_format = NumberFormat(decimal, {".": ",", ",": "."}[decimal] if thousands == "other" else thousands)
    separators = ".,' \u00a0\u202f\u2019"
    templates = ["1{a}234", "-12{a}345{b}678", " 1{a}234{b}5", "0{a}123", "1{a}23{b}456", "1{a}234{a}567{b}50"]
    cells = [
        template.format(a=first, b=second) for template in templates for first in separators for second in separators
    ]

    expected = [CellRule(number_format).convert_cell(cell, {}.get) for cell in cells]
    assert convert_vectorized(cells, number_format=number_format) == expected
