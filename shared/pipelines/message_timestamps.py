"""Timestamp parsing for an enrich stage's time condition. Imported lazily, because it loads Arrow."""

from functools import cache

import pyarrow.compute as pc

from shared.common.arrow import Int64Array, get_true_indices, to_scalar, to_string_array
from shared.common.time import parse_time_zone
from shared.config.pipeline import Nearest
from shared.errors import ErrorsByIndex
from shared.parsing.timestamps import describe_timestamp_error, parse_instants
from shared.pipelines.models import format_json_value, stringify_values, truncate_message_text
from shared.ports import Json

_MAX_TIMESTAMP_BYTES = 200


def parse_message_timestamps(values: list[Json], condition: Nearest, errors: ErrorsByIndex) -> Int64Array:
    """Parse `values` into ticks. A missing or invalid timestamp is recorded in `errors` and yields 0."""
    zone = parse_time_zone(condition.time_zone) if condition.time_zone else None
    texts = stringify_values(values, format_json_value)
    column = to_string_array(texts)
    if len(texts) and pc.max(pc.binary_length(column)).as_py() > _MAX_TIMESTAMP_BYTES:
        texts = list(map(truncate_message_text, texts))
        column = to_string_array(texts)
    ticks = parse_instants(column, condition.format, zone)
    if not ticks.null_count:
        return ticks

    @cache
    def describe_error(text: str) -> str:
        return describe_timestamp_error(text, condition.format, zone, "the condition's ").replace("\n", " ")

    for row in get_true_indices(ticks.is_null()):
        if values[row] is None:
            errors.setdefault(row, f"The message has no time at {condition.input_path}.")
        else:
            value_text = truncate_message_text(format_json_value(values[row]))
            errors.setdefault(row, f"{value_text} at {condition.input_path} {describe_error(texts[row])}.")
    return ticks.fill_null(to_scalar(0))
