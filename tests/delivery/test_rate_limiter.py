"""The request rates that `TwinRateLimiter` allows."""

import pytest

from shared.delivery.clients import TwinRateLimiter
from tests.support.clock import FakeClock


@pytest.mark.parametrize(
    ("acquire_slot", "requests_per_second"),
    [
        pytest.param(lambda limiter, _: limiter.acquire_patch_slot("pump"), 10, id="patch one twin"),
        pytest.param(lambda limiter, index: limiter.acquire_patch_slot(f"pump-{index % 2000}"), 1000, id="patch"),
        pytest.param(lambda limiter, index: limiter.acquire_create_slot(f"pump-{index}"), 500, id="create"),
        pytest.param(lambda limiter, _: limiter.acquire_read_slot(), 1000, id="read"),
    ],
)
def test_rate_limiter_stays_just_below_quota(acquire_slot, requests_per_second):
    clock = FakeClock()
    rate_limiter = TwinRateLimiter(clock)
    clock.advance(3600)
    request_times = []
    for request_index in range(11_000):
        acquire_slot(rate_limiter, request_index)
        request_times.append(clock.monotonic())
    windows = zip(request_times, request_times[requests_per_second:], strict=False)
    assert all(1 < end_time - start_time < 1.1 for start_time, end_time in windows)
