"""The limits, batch types and result types of pipelines, and the per-message helpers that their stages share."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat, takewhile
from typing import Any, Literal, Protocol

import msgspec

from shared.common.batching import MessageBatch
from shared.common.json_text import JsonPath, get_value_at
from shared.errors import ErrorsByIndex, InvalidInputError
from shared.ports import Json

MAX_MESSAGE_BYTES = 16_000_000
MAX_MESSAGE_DEPTH = 100
MAX_BATCH_GROWTH_BYTES = 64_000_000
"""The maximum number of bytes that one enrich stage may add to a batch."""

DEPTH_LIMIT_MESSAGE = f"The message is nested more than {MAX_MESSAGE_DEPTH} levels deep."

_MAX_EXCERPT_CHARACTERS = 200
_MAX_PROJECTION_DEPTH = 32

_encode_properties = msgspec.json.Encoder(enc_hook=str).encode


class MessageCounts(msgspec.Struct):
    """The number of messages with each result. The field names and their order are public."""

    matched: int = 0
    """Messages that passed every stage and matched a record at each enrich stage."""
    unmatched: int = 0
    """Messages that passed every stage, although they or one of their elements matched no record."""
    dropped: int = 0
    rejected: int = 0

    def __add__(self, other: MessageCounts) -> MessageCounts:
        return MessageCounts(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))


class StageFinding(msgspec.Struct, rename="camel", omit_defaults=True):
    """The result of one stage for a message, or for one element of its payload. The field names are public JSON."""

    stage: str
    outcome: Literal["matched", "unmatched", "passed", "changed", "dropped", "rejected"]
    sentence: str
    element: int | None = None
    """The zero-based index in an array payload."""
    matches: int | None = None
    condition: int | None = None
    """The zero-based index of the failed condition in the stage's `conditions`."""
    value: str | None = None
    """The message's value for the failed condition or the filter, as JSON text."""
    cause: str | None = None
    """Why no record matched: missing, empty, unknown, case, combination, expired, superseded or time."""


class MessageExplanation(msgspec.Struct):
    """A message's final result, and the findings of the stages. The field names are public JSON."""

    outcome: Literal["matched", "unmatched", "dropped", "rejected"]
    findings: list[StageFinding]

    @property
    def sentences(self) -> list[str]:
        return [finding.sentence for finding in self.findings]


@dataclass(frozen=True)
class PipelineResult:
    """The result of running one batch through one pipeline."""

    payloads: Sequence[bytes | None]
    """Each message's output as single-line JSON, or None if the message was dropped or rejected."""
    rejections: Mapping[int, str]
    """The reason for each rejected message, by message index in ascending order."""
    counts: MessageCounts
    explanations: Sequence[MessageExplanation] = ()
    """One per message if the run had `explain` set. `msgspec.to_builtins` converts them to JSON data."""

    def to_json_lines(self) -> bytes:
        """Return the output payloads as JSON Lines."""
        return b"\n".join([*filter(None, self.payloads), b""])


@dataclass(frozen=True)
class PipelineRoutingResult:
    """The result of routing one Event Hub batch to all matching pipelines."""

    results: Mapping[str, PipelineResult] = field(default_factory=dict)
    """By pipeline name. Each covers the entire batch, and counts messages that fail `source.match` as dropped."""
    unmatched: Mapping[int, str] = field(default_factory=dict)
    """The reason for each message that no pipeline matched, by message index."""


@dataclass(frozen=True)
class StageBatch(MessageBatch):
    """A batch whose payloads have passed input validation."""

    payloads: list[bytes]
    """Valid single-line JSON without surrounding whitespace."""
    system_properties: Sequence[Any] | None = None
    """A mapping or its `Raw` JSON text for each payload. The same applies to `user_properties`."""
    user_properties: Sequence[Any] | None = None
    parsed_payloads: list[Any] | None = None
    """The payloads as parsed by the next stage's `projection`, if validation has already parsed them."""

    def with_payloads(self, payloads: list[bytes]) -> StageBatch:
        """Return a batch with `payloads` and the same properties, without the stage-specific `parsed_payloads`."""
        return StageBatch(payloads, self.system_properties, self.user_properties)

    def encode_component(self, component_name: str | int) -> list[bytes]:
        """Return the JSON text of each message's `payload`, `systemProperties` or `userProperties`."""
        if component_name == "payload":
            return self.payloads
        column = self.system_properties if component_name == "systemProperties" else self.user_properties
        return list(map(_encode_properties, column)) if column else [b"{}"] * len(self)

    def encode_messages(self) -> list[bytes]:
        """Return each message as the JSON object that expressions take as input."""
        segments: list[Iterable[bytes]] = [
            *(repeat(b'{"payload":'), self.payloads),
            *(repeat(b',"systemProperties":'), self.encode_component("systemProperties")),
            *(repeat(b',"userProperties":'), self.encode_component("userProperties")),
        ]
        return list(map(b"".join, zip(*segments, repeat(b"}"))))


@dataclass
class StageResult:
    """The output of a stage. `messages` has one row per input row, including the rejected and dropped ones."""

    messages: StageBatch
    errors: ErrorsByIndex = field(default_factory=dict)
    dropped_rows: Collection[int] = ()
    unmatched_rows: Collection[int] = ()
    findings: Sequence[tuple[int, StageFinding]] = ()
    """Pairs of row index and finding, if the stage ran with `explain` set."""


class PipelineStage(Protocol):
    """One step of a compiled pipeline. An invalid message is reported in the result and does not fail its batch."""

    label: str
    projection: FieldProjection | None
    """The payload fields that the stage reads without jq, if any."""

    def run(self, messages: StageBatch, *, explain: bool) -> StageResult: ...


class FieldProjection:
    """A JSON decoder that materializes only the values at `paths` and skips everything else.

    A number with a fraction or an exponent is decoded as `msgspec.Raw`, which preserves its digits. For the top-level
    field `output_field`, the decoder detects only whether it is present.
    """

    def __init__(self, paths: Iterable[JsonPath] = (), output_field: str | None = None) -> None:
        self._paths = {_get_projectable_prefix(path) for path in paths}
        self._output_path = _get_projectable_prefix((output_field,)) if output_field is not None else ()
        self._attribute_by_path: dict[JsonPath, str] = {}
        self._decode = msgspec.json.Decoder(self._build_type(()), float_hook=msgspec.Raw).decode
        # A field that is also read is decoded in full, so a null value cannot be distinguished from an absent field.
        if any(path[:1] in ((), self._output_path) for path in self._paths):
            self._output_path = ()

    def parse(self, payloads: Sequence[bytes], errors: ErrorsByIndex) -> list[Any]:
        """Decode `payloads`, checking the syntax of the skipped values too. Only a JSON array is decoded as a list."""
        return map_collecting_errors(self._decode, payloads, errors=errors, default=None)

    def extract_column(self, parsed_payloads: list[Any], path: JsonPath) -> list[Json]:
        """Return the value at `path` in each of `parsed_payloads`, or None where it is absent."""
        values = parsed_payloads
        for depth in range(len(path)):
            if (attribute := self._attribute_by_path.get(path[: depth + 1])) is None:
                return [get_value_at(value, path[depth:]) for value in values]
            values = list(map(getattr, values, repeat(attribute), repeat(None)))
        return values

    def get_output_conflict_mask(self, parsed_payloads: list[Any]) -> list[Any]:
        """Return a mask that is falsy for each payload that is known to be an object without `output_field`."""
        if not self._output_path:
            return [True] * len(parsed_payloads)
        return list(map(getattr, parsed_payloads, repeat(self._attribute_by_path[self._output_path]), repeat(True)))

    def _build_type(self, path: JsonPath) -> Any:
        """Return the msgspec type of the value at `path`, and register the attributes of the Structs in it."""
        if path in self._paths:
            return Any
        depth = len(path)
        child_names = {
            other_path[depth]
            for other_path in {*self._paths, self._output_path}
            if other_path[:depth] == path and other_path[depth:]
        }
        if path and not child_names:
            return msgspec.Raw
        fields = []
        key_by_attribute = {}
        for name in child_names:
            attribute = f"field{len(self._attribute_by_path)}"
            self._attribute_by_path[*path, name] = attribute
            fields.append((attribute, self._build_type((*path, name)), None))
            key_by_attribute[attribute] = str(name)
        struct_type = msgspec.defstruct("ProjectedFields", fields, rename=key_by_attribute, gc=False)
        return struct_type | list[msgspec.Raw] | str | int | float | bool | None


def map_collecting_errors[T](
    function: Callable[..., T], *columns: Iterable[Any], errors: ErrorsByIndex, default: T
) -> list[T]:
    """Map `function` over `columns`. A failed row is recorded in `errors` and has the result `default`."""
    results: list[T] = []
    pending_results = map(function, *columns, strict=False)
    while True:
        try:
            # After an exception, `extend` has stored the earlier results and `map` resumes at the next row.
            results.extend(pending_results)
            return results
        except (InvalidInputError, ValueError, RecursionError) as error:
            errors.setdefault(len(results), _describe_message_error(error))
            results.append(default)


def truncate_message_text(text: str) -> str:
    """Truncate `text` to a length that can be quoted in an error message."""
    return text if len(text) <= _MAX_EXCERPT_CHARACTERS else f"{text[:_MAX_EXCERPT_CHARACTERS]}..."


def format_json_value(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def stringify_values[T](values: list[Json], format_value: Callable[[Json], T]) -> list[str | T]:
    """Apply `format_value` to each of `values` that is not a string."""
    with suppress(TypeError):
        # Joining is the fastest check that all values are strings.
        "".join(values)
        return values
    return [value if type(value) is str else format_value(value) for value in values]


def _describe_message_error(error: Exception) -> str:
    if isinstance(error, InvalidInputError):
        return str(error)
    if isinstance(error, RecursionError):
        return DEPTH_LIMIT_MESSAGE
    if isinstance(error, UnicodeDecodeError):
        return f"The message is not UTF-8: byte {error.start} is 0x{error.object[error.start]:02x}."
    return f"The message is not JSON: {str(error).removeprefix('JSON is malformed: ')}."


def _get_projectable_prefix(path: JsonPath) -> JsonPath:
    """Return the longest prefix of `path` that Struct fields can represent. The value there is decoded in full."""
    return tuple(
        takewhile(
            lambda segment: isinstance(segment, str) and not re.search(r'["\\\x00-\x1f]', segment),
            path[:_MAX_PROJECTION_DEPTH],
        )
    )
