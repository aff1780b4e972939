from copy import copy

import pytest

from shared.common.time import NO_DEADLINE, TICKS_PER_SECOND, Deadline, format_duration, parse_duration
from tests.support.clock import FakeClock


@pytest.mark.parametrize(("text", "seconds"), [("1h10m30s", 4230), ("500ms", 0.5), ("7d", 604_800), ("1.5h", 5400)])
def test_parse_duration_returns_ticks(text, seconds):
    assert parse_duration(text) == seconds * TICKS_PER_SECOND


@pytest.mark.parametrize("text", ["", "5", "-1h", "1 hour", "1M"])
def test_parse_duration_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_format_duration_uses_two_largest_units():
    actual = [format_duration(seconds * TICKS_PER_SECOND) for seconds in (0, 61, 3601, 93_784)]
    assert actual == ["0s", "1m1s", "1h", "1d2h"]


def test_deadline_expires_exactly_at_timeout():
    clock = FakeClock()
    deadline = Deadline.from_timeout(clock, 10)
    clock.advance(9)
    assert (deadline.remaining_seconds, deadline.has_expired()) == (1, False)
    clock.advance(1)
    assert deadline.has_expired()


def test_shorten_to_keeps_earliest_expiry_and_its_clock():
    clock = FakeClock()
    deadline = copy(NO_DEADLINE)
    deadline.shorten_to(Deadline.from_timeout(clock, 10))
    deadline.shorten_to(Deadline.from_timeout(clock, 20))
    assert deadline.remaining_seconds == 10
    assert not NO_DEADLINE.has_expired()
