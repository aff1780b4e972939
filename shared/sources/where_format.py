"""A source's `whereFormat`: how `SourceReader` formats query times, and detects values that cannot be compared to them.

Cosmos DB has no date type. It compares strings with strings and numbers with numbers, and a comparison of different
types matches nothing. Windows are contiguous in that sort order, so a value that sorts within a second of its actual
time is still read exactly once.
"""

import json
import re
from datetime import UTC, timedelta

from shared.common.time import (
    TICKS_PER_HOUR,
    TICKS_PER_SECOND,
    format_ticks,
    parse_ticks,
    parse_time_zone,
    ticks_to_datetime,
)
from shared.config.cosmos_source import CosmosSource, WhereFormat
from shared.ports import Json, Ticks
from shared.sources.state import LOCAL_TIME_FORMATS

_EPOCH_UNITS_PER_SECOND: dict[WhereFormat, int] = {"epochSeconds": 1, "epochMillis": 1000}
_STRING_FORMATS: tuple[WhereFormat, ...] = ("iso", "zoneless", "spaced")
_PLAUSIBLE_EPOCH_SECONDS = (631_152_000, 4_133_980_800)
"""The half-open range of the years 1990 to 2100."""

_DATE_PATTERN = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME_PATTERN = "[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?"
_UTC_OFFSET_PATTERN = "(Z|[+-]00(:?00)?)"


def format_query_time(time: Ticks, source: CosmosSource, *, is_window_start: bool = False) -> Json:
    """Format `time` as a query parameter in the `whereFormat` of `source`."""
    where_format = source.where_format
    if where_format in _EPOCH_UNITS_PER_SECOND:
        return time * _EPOCH_UNITS_PER_SECOND[where_format] // TICKS_PER_SECOND
    if where_format not in LOCAL_TIME_FORMATS:
        return f"{format_ticks(time)[:23]}Z"
    zone = parse_time_zone(source.time_zone)
    # In the hour before daylight saving time ends, a window starts an hour early. Otherwise, it would miss the
    # documents of the repeated hour.
    instants = [time, time + TICKS_PER_HOUR] if is_window_start else [time]
    offset = min(ticks_to_datetime(instant).astimezone(zone).utcoffset() or timedelta() for instant in instants)
    local_text = format_ticks(time + int(offset.total_seconds()) * TICKS_PER_SECOND)[:23]
    return local_text.replace("T", " ") if where_format == "spaced" else local_text


def build_format_mismatch_condition(expression: str, source: CosmosSource) -> str:
    """Return a SQL condition that is true if `expression` has a value that does not match `whereFormat`.

    Null, "" and 0 count as an absent time, not as a mismatch.
    """
    is_number = f"IS_NUMBER({expression})"
    string_mismatch = f"IS_STRING({expression}) AND {expression} != ''"
    if source.where_format in _EPOCH_UNITS_PER_SECOND:
        min_value, max_value = _get_epoch_range(source.where_format)
        number_mismatch = (
            f"{is_number} AND {expression} > 0 AND {expression} < {min_value} "
            f"OR {is_number} AND {expression} >= {max_value}"
        )
    else:
        number_mismatch = f"{is_number} AND {expression} != 0"
        pattern = _build_timestamp_pattern(source.where_format, source)
        string_mismatch += f" AND NOT RegexMatch({expression}, '^{pattern}$')"
    type_mismatch = f"IS_BOOL({expression}) OR IS_ARRAY({expression}) OR IS_OBJECT({expression})"
    return f"({number_mismatch} OR {string_mismatch} OR {type_mismatch})"


def build_where_format_hint(value: Json, source: CosmosSource) -> str:
    """Explain why `value` cannot be compared, and suggest a `whereFormat` that matches it, if there is one."""
    matching_formats: list[WhereFormat] = []
    if isinstance(value, str):
        matching_formats = [
            candidate
            for candidate in _STRING_FORMATS
            if re.fullmatch(_build_timestamp_pattern(candidate, source), value)
        ]
    elif isinstance(value, int | float):
        matching_formats = [
            candidate
            for candidate in _EPOCH_UNITS_PER_SECOND
            if _get_epoch_range(candidate)[0] <= value < _get_epoch_range(candidate)[1]
        ]
    example = json.dumps(format_query_time(parse_ticks("2024-01-01T00:05:00.0000000Z"), source))
    remedy = (
        f"Set source.whereFormat to {matching_formats[0]} if all documents use that format"
        if matching_formats
        else "Correct the document"
    )
    return (
        f"With whereFormat {source.where_format}, times are compared with values such as {example}, so documents would "
        f"be missed. {remedy}, or compare _ts with whereFormat epochSeconds."
    )


def _get_epoch_range(where_format: WhereFormat) -> list[int]:
    """Return `_PLAUSIBLE_EPOCH_SECONDS` in the unit of `where_format`."""
    return [seconds * _EPOCH_UNITS_PER_SECOND[where_format] for seconds in _PLAUSIBLE_EPOCH_SECONDS]


def _build_timestamp_pattern(where_format: WhereFormat, source: CosmosSource) -> str:
    """Return the regular expression for `where_format`. The UTC offset is optional if `timeZone` is UTC."""
    if parse_time_zone(source.time_zone) == UTC:
        offset_pattern = f"{_UTC_OFFSET_PATTERN}?"
    else:
        offset_pattern = "" if where_format in LOCAL_TIME_FORMATS else _UTC_OFFSET_PATTERN
    separator = " " if where_format == "spaced" else "T"
    return f"{_DATE_PATTERN}{separator}{_TIME_PATTERN}{offset_pattern}"
