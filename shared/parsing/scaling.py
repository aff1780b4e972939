"""Applies a scale and an offset to a column of numbers exactly, with vectorized integer arithmetic."""

from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shared.common.arrow import (
    BooleanArray,
    Float64Array,
    StringArray,
    contains_any_byte,
    nullify_unless,
    to_scalar,
)

_MAX_EXACT_DIGITS = 15
_MAX_EXACT_DIGITS_SCALAR = pa.scalar(_MAX_EXACT_DIGITS, pa.int32())
_POWERS_OF_TEN = pa.array([float(10**exponent) for exponent in range(_MAX_EXACT_DIGITS + 1)])
_EXACT_INTEGER_LIMIT = pa.scalar(1e15)
# Between these magnitudes, a double is formatted without an exponent, and an integer fits every numeric type.
_MIN_SCALED_MAGNITUDE = pa.scalar(1e-6)
_MAX_SCALED_MAGNITUDE = pa.scalar(2e9)
_ZERO = pa.scalar(0.0)
_HALF = pa.scalar(0.5)


class ScaleFactors(NamedTuple):
    """A scale and an offset as integer numerators over the denominator `unit`. Each is a float or an array."""

    scale: Float64Array
    offset: Float64Array
    unit: Float64Array


@lru_cache(4096)
def compute_scale_factors(scale: Decimal | None, offset: Decimal | None) -> ScaleFactors:
    """Return the factors for `scale_column_exactly`. All are None if there are too many decimal places."""
    scale = Decimal(1) if scale is None else scale
    offset = offset or Decimal(0)
    fraction_digits = max(0, -int(scale.as_tuple().exponent), -int(offset.as_tuple().exponent))
    if fraction_digits > _MAX_EXACT_DIGITS // 2 + 2:
        return ScaleFactors(None, None, None)
    return ScaleFactors(
        float(scale.scaleb(fraction_digits)), float(offset.scaleb(fraction_digits)), float(10**fraction_digits)
    )


def scale_column_exactly(
    numbers: StringArray, scale_factors: ScaleFactors, integer_mask: BooleanArray
) -> tuple[Float64Array, BooleanArray]:
    """Scale each of the JSON `numbers` by its own row of `scale_factors`, in floating-point arithmetic.

    An integer below 10^15 is exact as a double, and its quotient by a power of ten is formatted as the exact decimal.

    Returns:
        The results, and a mask of those that are exact. Where `integer_mask` is true, the mask excludes fractions.
    """
    if contains_any_byte(numbers, b"eE"):
        numbers = nullify_unless(pc.invert(pc.match_substring(numbers, "e", ignore_case=True)), numbers)
    lengths = pc.binary_length(numbers)
    point_offsets = pc.find_substring(numbers, ".")
    # Without a point the offset is -1, which makes the product negative. It is clamped to 0 below.
    fraction_digits = pc.multiply(
        pc.subtract(pc.subtract(lengths, point_offsets), to_scalar(1)), pc.min_element_wise(point_offsets, 1)
    )
    powers = _POWERS_OF_TEN.take(pc.min_element_wise(pc.max_element_wise(fraction_digits, 0), _MAX_EXACT_DIGITS_SCALAR))
    significands = pc.floor(pc.add(pc.multiply(numbers.cast(pa.float64()), powers), _HALF))
    products = pc.multiply(significands, scale_factors.scale)
    offsets = pc.multiply(scale_factors.offset, powers)
    divisors = pc.multiply(powers, scale_factors.unit)
    # Adding zero converts -0 to 0.
    results = pc.add(pc.divide(pc.add(products, offsets), divisors), _ZERO)

    magnitudes = pc.abs(results)
    operand_bounds = pc.add(pc.add(pc.abs(products), pc.abs(offsets)), divisors)
    is_exact = pc.and_(pc.less_equal(lengths, _MAX_EXACT_DIGITS_SCALAR), pc.less(operand_bounds, _EXACT_INTEGER_LIMIT))
    is_in_range = pc.and_(
        pc.less(magnitudes, _MAX_SCALED_MAGNITUDE),
        pc.or_(pc.greater(magnitudes, _MIN_SCALED_MAGNITUDE), pc.equal(magnitudes, _ZERO)),
    )
    is_exact = pc.and_(is_exact, is_in_range)
    if integer_mask.true_count:
        is_exact = pc.and_(is_exact, pc.or_(pc.invert(integer_mask), pc.equal(results, pc.floor(results))))
    return results, is_exact.fill_null(False)
