"""Tests that floating-point scaling agrees with decimal arithmetic wherever it reports an exact result."""

from decimal import Decimal

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from shared.common.arrow import to_string_array
from shared.parsing.cells import scale_number
from shared.parsing.scaling import ScaleFactors, compute_scale_factors, scale_column_exactly

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,12})(\.[0-9]{1,12})?(e-?[0-9])?", fullmatch=True)
FACTORS = st.none() | st.from_regex(r"-?[0-9]{1,4}(\.[0-9]{1,7})?(e-?[0-9])?", fullmatch=True).map(Decimal)


def scale_if_exact(number, scale, offset):
    scale_factors = ScaleFactors(*(pa.array([factor], pa.float64()) for factor in compute_scale_factors(scale, offset)))
    results, exact_mask = scale_column_exactly(to_string_array([number]), scale_factors, pa.array([False]))
    return results.cast(pa.string())[0].as_py() if exact_mask[0].as_py() else None


@given(NUMBERS, FACTORS, FACTORS)
@example("-0.0", Decimal(2), None)
@example("0.0000011", None, None)
@example("1999999999.5", None, None)
def test_scale_column_exactly_matches_decimal_arithmetic(number, scale, offset):
    assert scale_if_exact(number, scale, offset) in (None, scale_number(number, scale, offset))


def test_scale_column_exactly_accepts_typical_numbers():
    assert scale_if_exact("3", Decimal("0.1"), None) == "0.3"
    assert scale_if_exact("-293.150", Decimal("1.8"), Decimal("-459.67")) == "-987.34"
