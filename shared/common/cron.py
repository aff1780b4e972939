"""Validates and evaluates the cron expressions of scheduled sources. Schedules are in UTC."""

import re

from cronsim import CronSim, CronSimError

from shared.common.time import TICKS_PER_SECOND, datetime_to_ticks, ticks_to_datetime
from shared.ports import Ticks

_FIELD_NAMES = ("minute", "hour", "day-of-month", "month", "day-of-week")
_SYNTAX_HINT = "Write minute, hour, day of month, month and day of week, as in '*/5 * * * *'"


def validate_schedule(schedule: str) -> None:
    """Check that `schedule` is a five-field cron expression that matches at least one date.

    Raises:
        ValueError: If it is not. The message has the one-based position of the error.
    """
    field_positions = [match.start() + 1 for match in re.finditer(r"\S+", schedule)]
    field_count = len(field_positions)
    if field_count != len(_FIELD_NAMES):
        position = field_positions[5] if field_count > 5 else len(schedule) + 1
        raise ValueError(f"at position {position}, a schedule has 5 fields, not {field_count}. {_SYNTAX_HINT}")
    try:
        next(CronSim(schedule, ticks_to_datetime(0)))
    except CronSimError as error:
        field_name = str(error).removeprefix("Bad ")
        position = field_positions[_FIELD_NAMES.index(field_name)]
        raise ValueError(f"at position {position}, the {field_name} is not valid. {_SYNTAX_HINT}") from None
    except StopIteration:
        raise ValueError(f"at position {field_positions[2]}, the schedule matches no date. {_SYNTAX_HINT}") from None


def get_last_scheduled_time(schedule: str, now: Ticks) -> Ticks:
    """Return the latest time at or before `now` that `schedule` matches."""
    next_second = ticks_to_datetime(now - now % TICKS_PER_SECOND + TICKS_PER_SECOND)
    return datetime_to_ticks(next(CronSim(schedule, next_second, reverse=True)))
