"""Instants, durations, time zones and deadlines.

An instant is an integer count of ticks since 1970 UTC. A tick is 100 ns, the precision of Azure Data Explorer.
"""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from shared.errors import format_hint
from shared.ports import Clock, Ticks

TICKS_PER_SECOND = 10_000_000
TICKS_PER_MINUTE = 60 * TICKS_PER_SECOND
TICKS_PER_HOUR = 60 * TICKS_PER_MINUTE
TICKS_PER_DAY = 24 * TICKS_PER_HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_EPOCH_SECONDS = 253_402_300_799  # 9999-12-31T23:59:59
_MAX_DURATION_TICKS = 3_650_000 * TICKS_PER_DAY
_TICKS_PER_UNIT = {
    "d": TICKS_PER_DAY,
    "h": TICKS_PER_HOUR,
    "m": TICKS_PER_MINUTE,
    "s": TICKS_PER_SECOND,
    "ms": TICKS_PER_SECOND // 1000,
}
_DURATION_COMPONENT_PATTERN = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) *(ms|d|h|m|s) *")
_UTC_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)?([+-])([01]?[0-9]|2[0-3])(?::?([0-5][0-9]))?", re.IGNORECASE)


def datetime_to_ticks(value: datetime) -> Ticks:
    return (value - _EPOCH) // timedelta(microseconds=1) * 10


def ticks_to_datetime(ticks: Ticks) -> datetime:
    return _EPOCH + timedelta(microseconds=ticks // 10)


def format_ticks(ticks: Ticks) -> str:
    """Format `ticks` as `2024-01-10T09:00:00.0000000Z`. The width is fixed, so the results sort chronologically."""
    return f"{ticks_to_datetime(ticks).isoformat()[:19]}.{ticks % TICKS_PER_SECOND:07}Z"


def parse_ticks(text: str) -> Ticks:
    """Parse a result of `format_ticks`. For user input, use `shared.parsing.timestamps`."""
    return datetime_to_ticks(datetime.fromisoformat(text[:19] + "Z")) + int(text[20:27])


def format_compact_ticks(ticks: Ticks) -> str:
    """Format `ticks` as `20240110T090000.0000000Z`, for paths and ids."""
    return format_ticks(ticks).replace("-", "").replace(":", "")


def parse_compact_ticks(text: str) -> Ticks:
    """Parse the result of `format_compact_ticks` at the start of `text`, ignoring any suffix."""
    return datetime_to_ticks(datetime.fromisoformat(text[:15] + "Z")) + int(text[16:23])


def parse_duration(text: str) -> int:
    """Convert a duration such as `12h`, `1h10m30s` or `500ms` to ticks.

    Raises:
        ValueError: If `text` is not a duration, or exceeds 10,000 years.
    """
    components = _DURATION_COMPONENT_PATTERN.findall(text)
    if not components or _DURATION_COMPONENT_PATTERN.sub("", text).strip():
        raise ValueError(f'"{text}" is not a duration. Write it like 12h, 1h10m30s, 500ms or 7d')
    ticks = int(sum(Decimal(amount) * _TICKS_PER_UNIT[unit] for amount, unit in components))
    if ticks > _MAX_DURATION_TICKS:
        raise ValueError(f'"{text}" is longer than 10,000 years')
    return ticks


def format_duration(ticks: int) -> str:
    """Format a duration for display, truncated to its two largest units, as in `1h10m`."""
    components: list[str] = []
    for unit in ("d", "h", "m", "s"):
        amount, ticks = divmod(ticks, _TICKS_PER_UNIT[unit])
        if amount or components:
            components.append(f"{amount}{unit}" if amount else "")
    return "".join(components[:2]) or "0s"


@lru_cache(256)
def parse_time_zone(name: str) -> tzinfo:
    """Parse an IANA zone name, `UTC`, `Z` or a fixed offset such as `-05:00`.

    Raises:
        ValueError: If `name` is not a time zone.
    """
    if name.upper() in ("UTC", "Z"):
        return UTC
    if offset_match := _UTC_OFFSET_PATTERN.fullmatch(name):
        sign, hours, minutes = offset_match.groups()
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + (minutes or "0"))))
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        matches = [zone for zone in available_timezones() if f"/{zone.lower()}".endswith(f"/{name.lower()}")]
        hint = format_hint(min(matches, default=None), "Write it like Europe/Brussels, UTC or -05:00")
        raise ValueError(f'"{name}" is not a time zone. {hint}') from None


@lru_cache(16_384)
def get_utc_offsets(zone: tzinfo, local_seconds: int) -> tuple[int, int]:
    """Return the UTC offsets of `zone`, in seconds, for fold 0 and fold 1 of a local time.

    The first offset is larger in the hour that repeats when daylight saving time ends, and smaller in the hour that
    is skipped when it starts.
    """
    local_time = _EPOCH + timedelta(seconds=min(local_seconds, _MAX_EPOCH_SECONDS))
    first_offset, second_offset = (zone.utcoffset(local_time.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return int(first_offset.total_seconds()), int(second_offset.total_seconds())


@dataclass(eq=False)
class Deadline:
    """A time on a monotonic clock. Deadlines sort by expiry, so `min` returns the earliest."""

    expires_at: float
    get_time: Callable[[], float]

    @classmethod
    def from_timeout(cls, clock: Clock, timeout_seconds: float) -> Self:
        """Return the deadline that expires `timeout_seconds` from now."""
        return cls(clock.monotonic() + timeout_seconds, clock.monotonic)

    def __lt__(self, other: Deadline) -> bool:
        return self.expires_at < other.expires_at

    @property
    def remaining_seconds(self) -> float:
        """The time until expiry, which is negative afterwards."""
        return self.expires_at - self.get_time()

    def has_expired(self) -> bool:
        return self.remaining_seconds <= 0

    def shorten_to(self, other: Deadline) -> None:
        """Expire no later than `other`. This affects every holder of this object, so copy a shared one first."""
        if other < self:
            self.get_time = other.get_time
            self.expires_at = other.expires_at


NO_DEADLINE = Deadline(math.inf, time.monotonic)
