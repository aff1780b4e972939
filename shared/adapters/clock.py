"""The `Clock` implementation that is used outside tests."""

import time

from shared.ports import Ticks


class SystemClock:
    """A `Clock` that reads the operating system's time."""

    def now(self) -> Ticks:
        return time.time_ns() // 100

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
