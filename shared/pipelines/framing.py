"""Incremental splitting of a byte stream into JSON payloads, for the CLI and the API.

A payload is yielded as soon as it is complete. Validating it is left to the pipeline.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import NamedTuple

from shared.pipelines.models import MAX_MESSAGE_BYTES, PipelineResult

_OVERSIZED_PLACEHOLDER = b""
"""Replaces a payload that was discarded for its size. Every pipeline rejects an empty payload."""

_JSON_STRING_PATTERN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_OPENING_BRACKETS_PATTERN = re.compile(rb"[\s\[{]+")


class FramedPayloads(NamedTuple):
    """Consecutive payloads of a stream."""

    line_numbers: Sequence[int]
    """The line on which each payload starts, counted from 1."""
    payloads: Sequence[bytes]

    def get_rejection_reason(self, result: PipelineResult, message_index: int) -> str:
        """Return the reason for a rejection in `result`. An oversized payload reached the pipeline as an empty one."""
        if self.payloads[message_index] == _OVERSIZED_PLACEHOLDER:
            return f"The message is over the limit of {MAX_MESSAGE_BYTES:,} bytes. Put one payload on each line."
        return result.rejections[message_index]


def split_payloads(buffers: Iterable[bytes]) -> Iterator[FramedPayloads]:
    """Split `buffers` into one payload per line or, if the first JSON value spans several lines, one per value."""
    batches = split_json_lines(buffers)
    first_batches = list(islice(batches, 1))
    if first_batches and _has_unclosed_bracket(first_batches[0].payloads[0]):
        if len(first_batches[0].payloads) == 1:
            first_batches += islice(batches, 1)
        first_lines = [line for batch in first_batches for line in batch.payloads][:2]
        if _is_multiline_value(*first_lines):
            return _join_multiline_values(chain(first_batches, batches))
    return chain(first_batches, batches)


def split_json_lines(buffers: Iterable[bytes]) -> Iterator[FramedPayloads]:
    """Split `buffers` into lines and skip the blank ones. Each buffer must be shorter than `MAX_MESSAGE_BYTES`."""
    next_line_number = 1
    partial_line = bytearray()
    is_oversized = False
    for buffer in chain(_transcode_to_utf8(iter(buffers)), [b"\n"]):
        *lines, remainder = buffer.split(b"\n")
        if lines:
            lines[0] = _OVERSIZED_PLACEHOLDER if is_oversized else bytes(partial_line) + lines[0]
            nonblank_mask = list(map(bytes.strip, lines))
            if is_oversized:
                # The placeholder is empty, but must not be skipped as a blank line.
                nonblank_mask[0] = b"true"
            line_numbers: Sequence[int] = range(next_line_number, next_line_number + len(lines))
            next_line_number += len(lines)
            partial_line = bytearray()
            is_oversized = False
            if not all(nonblank_mask):
                line_numbers = list(compress(line_numbers, nonblank_mask))
                lines = list(compress(lines, nonblank_mask))
            if lines:
                yield FramedPayloads(line_numbers, lines)
        partial_line += remainder
        if len(partial_line) > MAX_MESSAGE_BYTES + len(b"\r"):
            partial_line = bytearray()
            is_oversized = True


def _transcode_to_utf8(buffers: Iterator[bytes]) -> Iterator[bytes]:
    """Remove a byte order mark, and convert the UTF-16 that Windows PowerShell writes.

    A lone surrogate becomes invalid UTF-8, so that the pipeline rejects its message.
    """
    first_buffer = next(buffers, b"")
    if not first_buffer.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return chain([first_buffer.removeprefix(codecs.BOM_UTF8)], buffers)
    decode = codecs.getincrementaldecoder("utf-16")("surrogatepass").decode
    return (decode(buffer).encode(errors="surrogatepass") for buffer in chain([first_buffer], buffers))


def _has_unclosed_bracket(line: bytes) -> bool:
    """Return whether `line` starts an object or an array without closing it."""
    return line.lstrip().startswith((b"{", b"[")) and _compute_depth_change(line) > 0


def _is_multiline_value(first_line: bytes, second_line: bytes = b"") -> bool:
    """Return whether an unclosed `first_line` starts a multi-line value, rather than being a truncated JSON line."""
    is_open_array = first_line.lstrip().startswith(b"[") and first_line.rstrip().endswith(b",")
    return (
        bool(_OPENING_BRACKETS_PATTERN.fullmatch(first_line))
        or is_open_array
        or second_line.startswith((b" ", b"\t", b'"', b"}", b"]"))
    )


def _compute_depth_change(line: bytes) -> int:
    """Return the number of brackets that `line` opens minus the number that it closes, outside strings."""
    structure = _JSON_STRING_PATTERN.sub(b"", line)
    return structure.count(b"{") + structure.count(b"[") - structure.count(b"}") - structure.count(b"]")


def _join_multiline_values(line_batches: Iterable[FramedPayloads]) -> Iterator[FramedPayloads]:
    """Join the lines of `line_batches` into one payload per top-level JSON value."""
    start_line_number = 0  # 0 between values.
    depth = 0
    value_size = 0
    value = bytearray()
    previous_line = b""
    line_numbers: list[int] = []
    payloads: list[bytes] = []

    def finish_value() -> None:
        nonlocal start_line_number, depth, value_size, value
        line_numbers.append(start_line_number)
        payloads.append(bytes(value) if value_size <= MAX_MESSAGE_BYTES else _OVERSIZED_PLACEHOLDER)
        start_line_number = 0
        depth = 0
        value_size = 0
        value = bytearray()

    for batch in line_batches:
        for line_number, line in zip(*batch, strict=True):
            # In valid JSON, a nested value follows ",", ":" or "[". Anywhere else, an opening bracket starts a new
            # payload, so that a value with a missing bracket does not consume the following values.
            if start_line_number and line.startswith((b"{", b"[")) and previous_line.rstrip()[-1:] not in b",:[":
                finish_value()
            start_line_number = start_line_number or line_number
            depth += _compute_depth_change(line)
            previous_line = line
            # An empty line is the placeholder of an oversized line.
            value_size += len(line) or MAX_MESSAGE_BYTES + 1
            if value_size <= MAX_MESSAGE_BYTES:
                value += line + b"\n"
            if depth <= 0:
                finish_value()
        if line_numbers:
            yield FramedPayloads(line_numbers, payloads)
            line_numbers = []
            payloads = []
    if start_line_number:
        finish_value()
        yield FramedPayloads(line_numbers, payloads)
