"""Time ranges, write batches and the selection of each property's newest reading, under small limits."""

from collections import Counter, defaultdict
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.delivery import twin_batches
from shared.delivery.twin_batches import (
    WriteBatchPlan,
    iter_latest_readings_by_twin,
    read_time_range,
    split_patch_groups_by_twin,
)
from tests.delivery.harness import make_batch_factory


def make_row_strategy(twin_ids, max_second, keys):
    """Generate lists of (twin id, second, key, value) in which each value is the index of its row."""
    coordinates = st.tuples(st.sampled_from(twin_ids), st.integers(0, max_second), st.sampled_from(keys))
    return st.lists(coordinates, max_size=50).map(lambda rows: [(*row, index) for index, row in enumerate(rows)])


def sort_by_time(rows):
    return sorted(rows, key=lambda row: row[1])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(rows=make_row_strategy("pqr", 6, "ab"), batch_size=st.integers(1, 20), max_range_readings=st.integers(2, 60))
def test_write_batches_contain_each_reading_once_in_order(rows, batch_size, max_range_readings):
    create_batches = make_batch_factory(rows, batch_size)
    actual = defaultdict(list)
    start = None
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(twin_batches, "MAX_TIME_RANGE_READINGS", max_range_readings)
        monkeypatch.setattr(twin_batches, "MAX_BATCH_PATCHES_PER_TWIN", 3)
        monkeypatch.setattr(twin_batches, "MAX_BATCH_PATCHES", 5)
        while True:
            time_range = read_time_range(create_batches, start)
            assert len(time_range.readings) <= max_range_readings
            assert time_range.preceding_count == sum(map(len, actual.values()))
            for write_batch in WriteBatchPlan(time_range.readings) if len(time_range.readings) else ():
                patch_groups_by_twin = split_patch_groups_by_twin(write_batch)
                assert max(map(len, patch_groups_by_twin.values())) <= 3
                assert sum(map(len, patch_groups_by_twin.values())) <= 5
                for patch_group in chain.from_iterable(patch_groups_by_twin.values()):
                    assert len({(reading.id, reading.time) for reading in patch_group}) == 1
                    assert max(Counter(reading.key for reading in patch_group).values()) == 1
                    for reading in patch_group:
                        actual[reading.id, reading.key].append(int(reading.value))
            if not (start := time_range.end):
                break
    expected = defaultdict(list)
    for twin_id, _, key, value in sort_by_time(rows):
        expected[twin_id, key].append(value)
    assert actual == expected


def test_write_batch_spreads_over_all_twins(monkeypatch):
    monkeypatch.setattr(twin_batches, "MAX_BATCH_PATCHES", 20)
    rows = [(f"p{twin_index}", second, "a", 1) for twin_index in range(10) for second in range(6)]
    plan = WriteBatchPlan(read_time_range(make_batch_factory(rows), None).readings)
    assert [len(split_patch_groups_by_twin(write_batch)) for write_batch in plan] == [10, 10, 10]


def test_reading_limit_ends_batch_at_patch_group_boundary(monkeypatch):
    monkeypatch.setattr(twin_batches, "MAX_BATCH_READINGS", 6)
    rows = [("pump", second, key, 1) for second in range(5) for key in "abcd"]
    plan = WriteBatchPlan(read_time_range(make_batch_factory(rows), None).readings)
    assert [len(write_batch) for write_batch in plan] == [8, 8, 4]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(rows=make_row_strategy("pqré", 4, "abcd"), batch_size=st.integers(1, 20), buffer_size=st.integers(2, 20))
def test_latest_readings_are_found_at_any_buffer_size(rows, batch_size, buffer_size):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(twin_batches, "MAX_BUFFERED_READINGS", buffer_size)
        reading_groups = list(iter_latest_readings_by_twin(make_batch_factory(rows, batch_size), None))
    expected = {(twin_id, key): value for twin_id, _, key, value in sort_by_time(rows)}
    actual = [((reading.id, reading.key), int(reading.value)) for reading in chain.from_iterable(reading_groups)]
    assert actual == sorted(expected.items())
    assert all(len(readings) <= buffer_size for readings in reading_groups)
    # From this buffer size on, a page has capacity for all four keys of a twin, so no twin is split.
    assert buffer_size < 6 or len(reading_groups) == len({twin_id for twin_id, _ in expected})
