from decimal import Decimal

import pytest
from msgspec import Raw

from shared.datasets.key_schema import normalize_key_value


@pytest.mark.parametrize("value", ["10", 10, 10.0, Decimal("10.00"), Raw(b"1e1"), Raw(b'"10"')])
def test_normalize_key_value_formats_integer_as_digits(value):
    assert normalize_key_value(value) == "10"


def test_normalize_key_value_preserves_exact_digits():
    assert [normalize_key_value(value) for value in ("007", Raw(b"9007199254740993.0"))] == ["007", "9007199254740993"]


@pytest.mark.parametrize(
    "value", [True, None, 1.5, 2.0**53, float("nan"), [1], {}, Raw(b"1e999999"), Raw(b"1e" + b"9" * 30), Raw(b"true")]
)
def test_normalize_key_value_returns_none_for_other_values(value):
    assert normalize_key_value(value) is None
