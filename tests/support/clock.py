"""A fake clock and a fake deadline, which let tests control time."""

import threading

from shared.common.time import TICKS_PER_SECOND, Deadline, parse_ticks

DEFAULT_START_TIME = parse_ticks("2025-06-01T00:00:00.0000000Z")


def create_deadline_when(condition):
    """Return a deadline that is expired whenever `condition()` is true, and earlier than any on a `FakeClock`."""
    return Deadline(0, lambda: 0 if condition() else -1)


class FakeClock:
    """A `Clock` that advances only through `advance` and `sleep`, and never blocks."""

    def __init__(self, now=DEFAULT_START_TIME):
        self._start_ticks = now
        self._current_ticks = now
        self._lock = threading.Lock()
        self.sleep_durations = []

    def now(self):
        return self._current_ticks

    def monotonic(self):
        return (self._current_ticks - self._start_ticks) / TICKS_PER_SECOND

    def sleep(self, seconds):
        self.sleep_durations.append(seconds)
        self.advance(seconds)

    def advance(self, seconds):
        with self._lock:
            self._current_ticks += round(seconds * TICKS_PER_SECOND)
