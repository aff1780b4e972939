"""The limits and checks that the Azure and embedded adapters share, so that both behave identically."""

import copy
import hashlib
import re
import secrets
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter, ValidationError

from shared.config.pipeline import HubName
from shared.errors import ConflictError, InvalidInputError
from shared.ports import DatasetHead

INTERNAL_DIRECTORY = ".internal"
"""The directory that a file store reserves for itself. Paths cannot refer to it, and listings omit it."""
RECORD_PAGE_SIZE = 500
MAX_EVENT_BYTES = 1_000_000
"""The Standard tier of Event Hubs accepts 1 MiB per batch, including the AMQP envelope."""

_HUB_NAME_ADAPTER = TypeAdapter(HubName)


def validate_path(path: str) -> str:
    """Return `path`. Raise InvalidInputError unless it is a relative file path outside `INTERNAL_DIRECTORY`."""
    # Windows and Blob Storage both treat a backslash as a separator.
    segments = re.split(r"[/\\]", path)
    if (
        segments[0].lower() in ("", INTERNAL_DIRECTORY)
        or not segments[-1]
        or "\0" in path
        or {".", ".."} & set(segments)
    ):
        raise make_invalid_path_error(path)
    return path


def validate_prefix(prefix: str) -> str:
    """Return `prefix`. Raise InvalidInputError unless it is empty, or a valid path apart from a trailing slash."""
    if prefix:
        validate_path(prefix.removesuffix("/"))
    return prefix


def make_invalid_path_error(path: str) -> InvalidInputError:
    return InvalidInputError(
        f"{path!r} is not a path inside the file store. Use a relative path such as in/plant-a/readings.csv."
    )


def hash_text(text: str) -> str:
    """Return a fixed-length digest of `text` that is safe in a path or URL."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def has_expected_size(block_sizes: Mapping[int, int], block_count: int, expected_size: int) -> bool:
    """Return whether the first `block_count` blocks total `expected_size` bytes. A missing block counts as empty."""
    return sum(block_sizes.get(block_index, 0) for block_index in range(block_count)) == expected_size


def make_missing_blocks_error(path: str, block_count: int, expected_size: int) -> InvalidInputError:
    return InvalidInputError(
        f"Cannot commit {path}: expected {expected_size:,} bytes in {block_count:,} staged blocks, "
        "but some are missing. Replay the source file."
    )


def make_next_generation_head(head: DatasetHead, current_head: DatasetHead) -> DatasetHead:
    """Return the head of a new, empty generation with the layout of `head`.

    Raises:
        ConflictError: `current_head` shows a write that was made after `head` was read.
    """
    if head.last != current_head.last:
        raise ConflictError(f'Dataset "{head.dataset}" was changed by another writer. Try again.')
    return copy.replace(head, generation=secrets.token_hex(8), last=head.last + 1, settled=head.last + 1)


def validate_generation(head: DatasetHead, current_head: DatasetHead) -> None:
    """Raise ConflictError unless `head` belongs to the generation of `current_head`."""
    if not head.generation or head.generation != current_head.generation:
        raise ConflictError(
            f'Dataset "{head.dataset}" was emptied or deleted while this change was in progress. Try again.'
        )


def casefold_key(key: str | None) -> str | None:
    """Return the indexed form of a record key, which makes lookups case-insensitive."""
    return key and key.casefold()


def validate_events(hub_name: str, bodies: Sequence[bytes], max_event_bytes: int) -> None:
    """Raise InvalidInputError if `hub_name` is invalid or any of `bodies` exceeds `max_event_bytes`."""
    try:
        _HUB_NAME_ADAPTER.validate_python(hub_name)
    except ValidationError as error:
        raise InvalidInputError(f"{error.errors()[0]['ctx']['error']}.") from None
    if (largest_size := max(map(len, bodies), default=0)) > max_event_bytes:
        raise InvalidInputError(
            f"A message has {largest_size:,} bytes, but the event hub {hub_name} accepts at most {max_event_bytes:,}."
        )
