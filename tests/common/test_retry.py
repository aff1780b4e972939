"""Backoff, timeout and error classification of `call_with_retry`."""

from unittest.mock import Mock

import pytest

from shared.common.retry import RETRY_TIMEOUT_SECONDS, call_with_retry
from shared.errors import ConfigurationError, ConflictError, InvalidInputError, RetryableError
from tests.support.clock import FakeClock, create_deadline_when


def test_retry_backs_off_and_honors_retry_after():
    clock = FakeClock()
    errors = [RetryableError("down")] * 3 + [RetryableError("busy", retry_after_seconds=9)]
    operation = Mock(side_effect=[*errors, "result"])
    assert call_with_retry(operation, clock) == "result"
    assert clock.sleep_durations == sorted(clock.sleep_durations)
    assert clock.sleep_durations[-1] == 9


@pytest.mark.parametrize(
    "error",
    [
        ConfigurationError("table"),
        InvalidInputError("value"),
        ConflictError("etag"),
        RetryableError("busy", retry_after_seconds=3600),
    ],
)
def test_retry_raises_non_transient_error_immediately(error):
    clock = FakeClock()
    with pytest.raises(type(error)):
        call_with_retry(Mock(side_effect=error), clock)
    assert clock.sleep_durations == []


def test_retry_raises_last_error_within_timeout():
    clock = FakeClock()
    with pytest.raises(RetryableError, match="down"):
        call_with_retry(Mock(side_effect=RetryableError("down")), clock)
    assert RETRY_TIMEOUT_SECONDS / 2 < clock.monotonic() <= RETRY_TIMEOUT_SECONDS


def test_retry_stops_when_deadline_expires():
    operation = Mock(side_effect=RetryableError("down"))
    with pytest.raises(RetryableError):
        call_with_retry(operation, FakeClock(), create_deadline_when(lambda: operation.call_count == 2))
    assert operation.call_count == 2
