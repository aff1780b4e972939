"""Type aliases and vectorized helpers for Arrow arrays, used by parsing, reading, mapping and delivery."""

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import ceil
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# pyarrow has no type stubs, so these aliases only document the element type.
type StringArray = Any
type Int64Array = Any
type Float64Array = Any
type BooleanArray = Any
type ArrowTable = Any

ByteMoves = Iterable[tuple[int, int]]
"""Pairs of byte offsets within a row: the offset in the target, and the offset in the source."""

MAX_GROUP_CELLS = 40_000
NULL_INT64 = pa.scalar(None, pa.int64())
_ASCII_WHITESPACE = b" \t\n\v\f\r\x1c\x1d\x1e\x1f"

# Freeing one large buffer raises glibc's mmap threshold. Otherwise glibc returns each block's memory to the kernel,
# and the next block incurs the page faults again.
bytes(16 << 20)


def to_string_array(values: Iterable[str | None]) -> StringArray:
    return pa.array(values, pa.string())


def to_int64_array(values: Iterable[int | None]) -> Int64Array:
    return pa.array(values, pa.int64())


@lru_cache(4096, typed=True)
def to_scalar(value: str | int) -> Any:
    """Return `value` as a cached Arrow scalar. The conversion costs more than most kernels do on a small batch."""
    return pa.scalar(value, pa.string() if isinstance(value, str) else None)


def make_range(start: int, count: int) -> Int64Array:
    return pa.arange(start, start + count)


def round_up_to_power_of_two(count: int) -> int:
    """Round `count` up, so that an array cached for one block's size also fits blocks of a similar size."""
    return 1 << max(count - 1, 0).bit_length()


def floor_divide(numbers: Int64Array, divisor: int) -> Int64Array:
    """Divide and round down. Arrow's division rounds towards zero, which is wrong for times before 1970."""
    if (pc.min(numbers).as_py() or 0) < 0:
        numbers = pc.if_else(pc.less(numbers, to_scalar(0)), pc.subtract(numbers, to_scalar(divisor - 1)), numbers)
    return pc.divide(numbers, to_scalar(divisor))


def map_distinct_values(cells: Any, function: Callable[[Any], Any]) -> Any:
    """Apply the vectorized `function` to the distinct values of `cells`, and return its result for each cell."""
    encoded = pc.dictionary_encode(cells)
    return function(encoded.dictionary).take(encoded.indices)


def nullify_unless(mask: BooleanArray, cells: Any) -> Any:
    """Return `cells` with null wherever `mask` is false or null."""
    return pc.if_else(mask, cells, pa.scalar(None, cells.type))


def make_exclusion_mask(excluded_indices: Iterable[int], length: int) -> BooleanArray:
    """Return a mask of `length` elements that is false only at `excluded_indices`."""
    return pc.invert(pc.is_in(make_range(0, length), to_int64_array(excluded_indices)))


def get_true_indices(mask: BooleanArray) -> list[int]:
    indices: list[int] = pc.indices_nonzero(mask).to_pylist()
    return indices


def group_columns[T](columns: Sequence[T], row_count: int) -> Iterator[Sequence[T]]:
    """Split `columns` into groups of similar size, each within `MAX_GROUP_CELLS` unless it is a single column.

    A group is processed as one array, because the overhead of a kernel call equals the work for a thousand cells.
    """
    max_group_size = max(MAX_GROUP_CELLS // max(row_count, 1), 1)
    # Equal sizes let consecutive groups reuse cached index arrays.
    group_size = ceil(len(columns) / ceil(len(columns) / max_group_size)) if columns else 1
    return (columns[start : start + group_size] for start in range(0, len(columns), group_size))


def concatenate_columns(columns: Sequence[StringArray]) -> StringArray:
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns)


def get_data_bytes(cells: StringArray) -> memoryview:
    """Return the concatenated bytes of `cells`, without copying them."""
    _, offset_buffer, data_buffer = cells.buffers()
    if not len(cells) or data_buffer is None:
        return memoryview(b"")
    offsets = memoryview(offset_buffer).cast("i")
    return memoryview(data_buffer).cast("B")[offsets[cells.offset] : offsets[cells.offset + len(cells)]]


def get_max_byte_length(cells: StringArray) -> int:
    """Return an upper bound on the length of each cell, in bytes."""
    if not len(cells):
        return 0
    # Offsets have no nulls, so subtracting them is several times faster than `binary_length`.
    offsets = _get_offsets(cells)
    return int(pc.max(pc.subtract(offsets[1:], offsets[:-1])).as_py())


def drop_null_strings(cells: StringArray) -> StringArray:
    """Return `cells.drop_null()`, without copying the data if the null cells are exactly the zero-length ones."""
    if not cells.null_count:
        return cells
    offsets = _get_offsets(cells)
    valid_mask = cells.is_valid()
    start_offsets = offsets[:-1]
    if not pc.not_equal(start_offsets, offsets[1:]).equals(valid_mask):
        return cells.drop_null()
    valid_offsets = pa.concat_arrays([start_offsets.filter(valid_mask), offsets[-1:]])
    buffers = [None, valid_offsets.buffers()[1], cells.buffers()[2]]
    return pa.Array.from_buffers(pa.string(), len(valid_offsets) - 1, buffers)


def contains_any_byte(cells: StringArray, byte_values: bytes) -> bool:
    """Return whether any cell may contain one of `byte_values`. A false result lets the caller skip a slower kernel."""
    data = get_data_bytes(cells).tobytes()
    return any(map(data.__contains__, byte_values))


def trim_whitespace(cells: StringArray) -> StringArray:
    """Remove leading and trailing whitespace. Most columns contain none, which a byte scan detects faster."""
    data = get_data_bytes(cells).tobytes()
    may_contain_whitespace = not data.isascii() or any(map(data.__contains__, _ASCII_WHITESPACE))
    return pc.utf8_trim_whitespace(cells) if may_contain_whitespace else cells


def translate_bytes(cells: StringArray, table: bytes) -> StringArray:
    """Apply `bytes.translate` to each cell. `table` may only map ASCII bytes to ASCII bytes."""
    if cells.offset:
        cells = pa.concat_arrays([cells])
    validity, offsets, data = cells.buffers()
    # A bytearray translates twice as fast as a bytes object.
    translated_data = pa.py_buffer(bytearray(data).translate(table)) if data else data
    return pa.Array.from_buffers(pa.string(), len(cells), [validity, offsets, translated_data])


def fill_fixed_width_rows(
    buffer: bytearray, row_count: int, sources: Iterable[tuple[bytes | memoryview, ByteMoves]]
) -> StringArray:
    """Copy bytes from `sources` into each row of `buffer`, without a loop over rows, and return the rows as an array.

    `buffer` and each source contain `row_count` fixed-width rows.
    """
    row_width = len(buffer) // max(row_count, 1)
    for source, moves in sources if row_count else ():
        source_data = bytearray(source)
        source_width = len(source) // row_count
        for target_offset, source_offset in moves:
            buffer[target_offset::row_width] = source_data[source_offset::source_width]
    offsets = _make_fixed_width_offsets(row_width, round_up_to_power_of_two(row_count))
    return pa.Array.from_buffers(pa.string(), row_count, [None, offsets, pa.py_buffer(buffer)])


def extract_digits(cells: StringArray, offsets: Sequence[int | None]) -> StringArray:
    """Return the bytes at `offsets` of each of the fixed-width `cells`. An offset of None produces the digit 0."""
    moves = [(target_offset, offset) for target_offset, offset in enumerate(offsets) if offset is not None]
    buffer = bytearray(b"0") * (len(offsets) * len(cells))
    return fill_fixed_width_rows(buffer, len(cells), [(get_data_bytes(cells), moves)])


def dictionary_encode_digits(digits: StringArray) -> tuple[StringArray, Int64Array]:
    """Return the distinct values of an array of eight-digit strings, and each row's index into those values."""
    # Eight bytes hash faster as an integer than as a string.
    encoded = pc.dictionary_encode(pa.Array.from_buffers(pa.int64(), len(digits), [None, digits.buffers()[2]]))
    return encoded.dictionary.view(pa.binary(8)).cast(pa.string()), encoded.indices


def look_up_digit_pairs(pairs: StringArray, lookup_table: Sequence[int | None]) -> Int64Array:
    """Return `lookup_table[int(pair)]` for each two-digit string, or null if there is no such entry.

    Indexing by the two raw bytes is faster than parsing them. `lookup_table` must be hashable.
    """
    pair_codes = pa.Array.from_buffers(pa.uint16(), len(pairs), [None, pairs.buffers()[2]])
    values = _make_digit_pair_table(lookup_table).take(pair_codes)
    has_missing_entries = (pc.min(values).as_py() or 0) < 0
    return nullify_unless(pc.greater_equal(values, to_scalar(0)), values) if has_missing_entries else values


def _get_offsets(cells: StringArray) -> Int64Array:
    """Return the start offset of each cell, followed by the end offset of the last."""
    return pa.Array.from_buffers(pa.int32(), len(cells) + 1, [None, cells.buffers()[1]], offset=cells.offset)


@lru_cache(16)
def _make_fixed_width_offsets(row_width: int, row_capacity: int) -> pa.Buffer:
    # Offsets beyond the caller's last row may overflow, but they are never read.
    return pc.multiply(pa.arange(0, row_capacity + 1), to_scalar(row_width)).cast(pa.int32(), safe=False).buffers()[1]


@lru_cache(16)
def _make_digit_pair_table(lookup_table: Sequence[int | None]) -> Int64Array:
    """Index `lookup_table` by the raw bytes of each digit pair. Missing entries are -1, as `take` is slow on nulls."""
    table = array("q", [-1]) * (int.from_bytes(b"99") + 1)
    for number, value in enumerate(lookup_table):
        table[int.from_bytes(b"%02d" % number, sys.byteorder)] = -1 if value is None else value
    return pa.Array.from_buffers(pa.int64(), len(table), [None, pa.py_buffer(table)])
