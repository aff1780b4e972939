"""Parsing of record selectors and formatting of dataset records, for the CLI and the API."""

from collections.abc import Iterable
from typing import Any

import msgspec

from shared.common.time import format_ticks
from shared.datasets.results import ListedRecord
from shared.errors import InvalidInputError


def parse_key_values(pairs: Iterable[str]) -> dict[str, str]:
    """Parse `pairs` of the form NAME=VALUE, which select records, into values by key name.

    Raises:
        InvalidInputError: A pair has no "=", or a name is repeated.
    """
    key_values: dict[str, str] = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator:
            raise InvalidInputError(f'"{pair}" has no key name. Write it as NAME=VALUE.')
        if name in key_values:
            raise InvalidInputError(f'The key "{name}" is specified twice, but a record has one value per key.')
        key_values[name] = value
    return key_values


def format_record(record: ListedRecord) -> dict[str, Any]:
    """Return the public JSON form of `record`. Encode it with msgspec, which emits the record's body verbatim."""
    return {
        "id": record.id,
        "keys": record.keys,
        "timestamp": None if record.time is None else format_ticks(record.time),
        "expires": None if record.expires is None else format_ticks(record.expires),
        "record": msgspec.Raw(record.body),
    }
