import pytest

from shared.common.batching import MessageBatch, bisect_batch


def test_select_messages_selects_from_each_present_column():
    batch = MessageBatch([b"a", b"b"], None, [{"n": 0}, {"n": 1}])
    assert batch.select_messages([1, 1, 0]) == MessageBatch([b"b", b"b", b"a"], None, [{"n": 1}, {"n": 1}, {"n": 0}])


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("", [("", 0)]),
        ("abc", [("abc", 0)]),
        ("abxde", [("ab", 0), ("x", 1), ("de", 0)]),
        ("xx", [("x", 1), ("x", 1)]),
    ],
)
def test_bisect_batch_isolates_failing_items_in_order(items, expected):
    assert list(bisect_batch(items, lambda sub_batch: sub_batch.count("x"), bool)) == expected


def test_bisect_batch_processes_sub_batches_lazily():
    processed = []
    next(bisect_batch("abcd", processed.append, lambda _: len(processed) == 1))
    assert processed == ["abcd", "ab"]
