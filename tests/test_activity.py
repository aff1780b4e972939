"""Tests of how `ActivityRecorder` buffers and stores activity."""

import threading

import pytest

from shared import activity
from shared.activity import ActivityRecorder
from shared.adapters.embedded.sqlite import SqliteDatabase, SqliteDocumentStore
from shared.common.time import format_ticks
from tests.support.clock import FakeClock


class SpyDocumentStore(SqliteDocumentStore):
    """A document store that counts and signals its writes. Writes fail while `is_unavailable` is true."""

    def __init__(self, path):
        super().__init__(SqliteDatabase(path))
        self.put_count = 0
        self.is_unavailable = False
        self.put_semaphore = threading.Semaphore(0)

    def put(self, *args, **kwargs):
        if self.is_unavailable:
            raise RuntimeError
        self.put_count += 1
        etag = super().put(*args, **kwargs)
        self.put_semaphore.release()
        return etag


@pytest.fixture
def document_store(tmp_path):
    return SpyDocumentStore(tmp_path / "state.db")


def load_history(document_store):
    return ActivityRecorder(lambda: document_store, FakeClock()).load_histories()["Product", "p"]


def load_total_volume(document_store):
    return sum(load_history(document_store).volume["day"].values())


def test_recorder_coalesces_writes_and_sums_across_instances(document_store):
    clock = FakeClock()
    first_recorder = ActivityRecorder(lambda: document_store, clock)
    second_recorder = ActivityRecorder(lambda: document_store, clock)
    for _ in range(1000):
        first_recorder.record_activity("Product", "p", 2)
    assert document_store.put_count == 1

    clock.advance(5)
    second_recorder.record_activity("Product", "p", 1)
    first_recorder.flush()
    assert load_history(document_store).last_data_at == format_ticks(clock.now())
    assert load_total_volume(document_store) == 2001


def test_recorder_flushes_last_batch_on_timer(document_store, monkeypatch):
    monkeypatch.setattr(activity, "WRITE_INTERVAL_SECONDS", 0.01)
    recorder = ActivityRecorder(lambda: document_store, FakeClock())
    for _ in range(2):
        recorder.record_activity("Product", "p", 1)

    assert all(document_store.put_semaphore.acquire(timeout=60) for _ in range(2))
    assert load_total_volume(document_store) == 2


def test_recorder_suppresses_store_error_and_retains_count(document_store):
    recorder = ActivityRecorder(lambda: document_store, FakeClock())
    document_store.is_unavailable = True
    recorder.record_activity("Product", "p", 3)
    recorder.flush()
    document_store.is_unavailable = False
    recorder.flush()

    assert load_total_volume(document_store) == 3
