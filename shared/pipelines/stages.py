"""Input validation, expression evaluation, and the filter, transform and `dateFields` stages of a pipeline."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from shared.common.batching import MessageBatch
from shared.common.json_text import (
    ExpressionResult,
    JsonPath,
    evaluate_expression,
    evaluate_path,
    get_json_or_null,
    is_json_too_deep,
    parse_simple_path,
    set_values_at_path,
)
from shared.common.time import parse_time_zone
from shared.config.cosmos_source import CosmosSource, parse_field_path
from shared.errors import ErrorsByIndex, InvalidInputError
from shared.pipelines.models import (
    DEPTH_LIMIT_MESSAGE,
    MAX_MESSAGE_BYTES,
    MAX_MESSAGE_DEPTH,
    FieldProjection,
    StageBatch,
    StageFinding,
    StageResult,
    map_collecting_errors,
    truncate_message_text,
)
from shared.ports import JqRunner, Json

_EMPTY_PROJECTION = FieldProjection()
_FULL_PROJECTION = FieldProjection([()])
_FALSY_OUTPUTS = {b"false", b"null"}
_EMPTY_PROPERTIES = Raw(b"{}")


class _TransformedMessage(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """The output of a transform expression. The field names are public."""

    payload: Raw
    system_properties: Raw = _EMPTY_PROPERTIES
    user_properties: Raw = _EMPTY_PROPERTIES


_PLACEHOLDER_MESSAGE = _TransformedMessage(Raw(b"null"))
_decode_transformed_message = msgspec.json.Decoder(_TransformedMessage).decode


def validate_batch(batch: MessageBatch, projection: FieldProjection | None = None) -> StageResult:
    """Check that each payload is UTF-8 JSON within the size and depth limits, and reformat it as a single line.

    Pass the first stage's `projection`, so that the stage can reuse the parse that checks the syntax.
    """
    errors: ErrorsByIndex = {}
    payloads = list(map(bytes.strip, batch.payloads))
    max_payload_size = len(max(payloads, key=len, default=b""))
    if max_payload_size > MAX_MESSAGE_BYTES:
        check_payload_sizes(payloads, errors)
    for row in errors:
        payloads[row] = b"null"
    joined_payloads = b"".join(payloads)
    if not joined_payloads.isascii():
        # msgspec does not validate the encoding of a string that it skips.
        map_collecting_errors(bytes.decode, payloads, errors=errors, default="")
        payloads = [payload.removeprefix(BOM_UTF8).lstrip() for payload in payloads]
    parsed_payloads = (projection or _EMPTY_PROJECTION).parse(payloads, errors)
    for row in errors:
        if not batch.payloads[row].strip():
            errors[row] = "The message is empty."
        payloads[row] = b"null"
        parsed_payloads[row] = None
    # Each nesting level takes at least two bytes.
    if max_payload_size > 2 * MAX_MESSAGE_DEPTH:
        check_payload_depths(payloads, errors)
    if b"\n" in joined_payloads or b"\r" in joined_payloads:
        payloads = map_collecting_errors(_format_single_line, payloads, errors=errors, default=b"null")
    messages = StageBatch(
        payloads, batch.system_properties, batch.user_properties, parsed_payloads if projection else None
    )
    return StageResult(messages, errors)


def check_payload_sizes(payloads: Sequence[bytes], errors: ErrorsByIndex) -> None:
    """Record in `errors` each payload that is larger than `MAX_MESSAGE_BYTES`."""
    if sum(map(len, payloads)) > MAX_MESSAGE_BYTES:
        for row, size in enumerate(map(len, payloads)):
            if size > MAX_MESSAGE_BYTES:
                errors.setdefault(row, f"The message has {size:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}.")


def check_payload_depths(payloads: Sequence[bytes], errors: ErrorsByIndex) -> None:
    """Record in `errors` each payload that is nested deeper than `MAX_MESSAGE_DEPTH`."""
    if is_json_too_deep(b"".join(payloads), MAX_MESSAGE_DEPTH):
        errors.update(
            (row, DEPTH_LIMIT_MESSAGE)
            for row, payload in enumerate(payloads)
            if is_json_too_deep(payload, MAX_MESSAGE_DEPTH)
        )


def evaluate_on_messages(
    get_jq_runner: Callable[[], JqRunner], program: str, messages: StageBatch, errors: ErrorsByIndex
) -> list[Sequence[bytes]]:
    """Return the outputs of `program` for each message. A failure is recorded in `errors` and has no outputs."""
    results: Sequence[ExpressionResult]
    if path := parse_simple_path(program):
        # Avoids serializing the message components that the path does not read.
        results = evaluate_path(path[1:], messages.encode_component(path[0]))
    else:
        results = evaluate_expression(program, messages.encode_messages(), get_jq_runner)
    outputs_by_row: list[Sequence[bytes]] = []
    for row, result in enumerate(results):
        if isinstance(result, InvalidInputError):
            errors.setdefault(row, str(result))
            outputs_by_row.append(())
        else:
            outputs_by_row.append(result)
    return outputs_by_row


class ConditionEvaluator:
    """Evaluates the `inputPath` expressions of an enrich stage for a batch.

    Simple paths are read without jq. All other expressions are combined into one jq program.
    """

    def __init__(
        self, expressions: Sequence[str], get_jq_runner: Callable[[], JqRunner], output_field: str | None = None
    ) -> None:
        self._expressions = expressions
        self._get_jq_runner = get_jq_runner
        self._paths = [parse_simple_path(expression) for expression in expressions]
        self.projection = FieldProjection(
            (path[1:] for path in self._paths if path and path[0] == "payload"), output_field
        )
        # Two newlines end a trailing comment, which a backslash can continue over one.
        array_expressions = [
            f"[{expression}\n\n]" for expression, path in zip(expressions, self._paths, strict=True) if path is None
        ]
        self._jq_program = f"[{','.join(array_expressions)}]" if array_expressions else None

    @property
    def needs_jq(self) -> bool:
        return self._jq_program is not None

    def parse_payloads(self, messages: StageBatch, errors: ErrorsByIndex) -> list[Any]:
        return messages.parsed_payloads or self.projection.parse(messages.payloads, errors)

    def evaluate_columns(
        self, messages: StageBatch, parsed_payloads: list[Any], errors: ErrorsByIndex
    ) -> list[list[Json]]:
        """Return one column per expression, with one value per message. A missing value is None."""
        jq_columns = iter(self._evaluate_jq_columns(messages, errors))
        return [
            self._extract_single_values(expression, next(jq_columns), errors)
            if path is None
            else self._extract_path_column(path, messages, parsed_payloads, errors)
            for expression, path in zip(self._expressions, self._paths, strict=True)
        ]

    def _extract_path_column(
        self, path: JsonPath, messages: StageBatch, parsed_payloads: list[Any], errors: ErrorsByIndex
    ) -> list[Json]:
        if path[:1] == ("payload",):
            return self.projection.extract_column(parsed_payloads, path[1:])
        json_texts = messages.encode_component(path[0]) if path else messages.encode_messages()
        return _FULL_PROJECTION.extract_column(_FULL_PROJECTION.parse(json_texts, errors), path[1:])

    def _evaluate_jq_columns(self, messages: StageBatch, errors: ErrorsByIndex) -> list[list[list[Json]]]:
        """Return one column per expression that needs jq, with the list of its outputs for each message."""
        if self._jq_program is None:
            return []
        outputs_by_row = evaluate_on_messages(self._get_jq_runner, self._jq_program, messages, errors)
        json_texts = [outputs[0] if outputs else b"null" for outputs in outputs_by_row]
        rows = _FULL_PROJECTION.parse(json_texts, errors)
        return [[row[column_index] if row else [] for row in rows] for column_index in range(self._paths.count(None))]

    @staticmethod
    def _extract_single_values(expression: str, column: list[list[Json]], errors: ErrorsByIndex) -> list[Json]:
        """Return the first output of each row. A row with several outputs is recorded in `errors`."""
        for row, outputs in enumerate(column):
            if len(outputs) > 1:
                errors.setdefault(row, f"{expression} returns {len(outputs)} values, but a condition accepts only one.")
        return [outputs[0] if outputs else None for outputs in column]


class _ExpressionStage:
    """The base class of the stages that consist of one jq expression."""

    def __init__(self, label: str, expression: str, get_jq_runner: Callable[[], JqRunner]) -> None:
        self.label = label
        self.projection: FieldProjection | None = None
        self._expression = expression
        self._get_jq_runner = get_jq_runner

    def _evaluate_expression(self, messages: StageBatch, errors: ErrorsByIndex) -> list[Sequence[bytes]]:
        return evaluate_on_messages(self._get_jq_runner, self._expression, messages, errors)

    def _format_sentence(self, result_text: str) -> str:
        return f"{self.label}: {truncate_message_text(self._expression)} {result_text}."


class FilterStage(_ExpressionStage):
    """Drops each message for which the expression returns only false or null, or nothing."""

    def run(self, messages: StageBatch, *, explain: bool) -> StageResult:
        errors: ErrorsByIndex = {}
        outputs_by_row = self._evaluate_expression(messages, errors)
        dropped_rows = {row for row, outputs in enumerate(outputs_by_row) if _FALSY_OUTPUTS.issuperset(outputs)}
        findings = [
            (row, self._build_finding(outputs, is_dropped=row in dropped_rows))
            for row, outputs in enumerate(outputs_by_row if explain else ())
        ]
        return StageResult(messages.with_payloads(messages.payloads), errors, dropped_rows, findings=findings)

    def _build_finding(self, outputs: Sequence[bytes], *, is_dropped: bool) -> StageFinding:
        if not is_dropped:
            return StageFinding(self.label, "passed", self._format_sentence("is true"))
        value = outputs[0].decode() if outputs else None
        sentence = self._format_sentence(f"returns {value or 'nothing'}, so the message is dropped")
        return StageFinding(self.label, "dropped", sentence, value=value)


class TransformStage(_ExpressionStage):
    """Replaces each message with the output of the expression, or drops the message if there is no output."""

    def run(self, messages: StageBatch, *, explain: bool) -> StageResult:
        errors: ErrorsByIndex = {}
        outputs_by_row = self._evaluate_expression(messages, errors)
        transformed_messages = map_collecting_errors(
            _parse_transform_outputs, outputs_by_row, errors=errors, default=_PLACEHOLDER_MESSAGE
        )
        payloads = [bytes(message.payload) for message in transformed_messages]
        check_payload_sizes(payloads, errors)
        check_payload_depths(payloads, errors)
        output_batch = StageBatch(
            payloads,
            [message.system_properties for message in transformed_messages],
            [message.user_properties for message in transformed_messages],
        )
        dropped_rows = {row for row, outputs in enumerate(outputs_by_row) if not outputs}
        findings = [
            (row, self._build_finding(is_dropped=row in dropped_rows))
            for row in range(len(outputs_by_row) if explain else 0)
        ]
        return StageResult(output_batch, errors, dropped_rows, findings=findings)

    def _build_finding(self, *, is_dropped: bool) -> StageFinding:
        if is_dropped:
            sentence = self._format_sentence("returns nothing, so the message is dropped")
            return StageFinding(self.label, "dropped", sentence)
        return StageFinding(self.label, "changed", self._format_sentence("was applied"))


class DateFieldStage:
    """Converts a Cosmos DB source's `dateFields` to UTC timestamps. As a stage, it also runs for replayed documents."""

    label = "source.dateFields"
    projection: FieldProjection | None = None

    def __init__(self, source: CosmosSource) -> None:
        self._source = source

    def run(self, messages: StageBatch, *, explain: bool) -> StageResult:
        errors: ErrorsByIndex = {}
        payloads = messages.payloads
        for field_name in self._source.date_fields:
            payloads = self._normalize_field(field_name, payloads, errors)
        return StageResult(messages.with_payloads(payloads), errors)

    def _normalize_field(self, field_name: str, payloads: list[bytes], errors: ErrorsByIndex) -> list[bytes]:
        """Return `payloads` with `field_name` converted. A missing or null field is left unchanged."""
        from shared.common.arrow import to_string_array
        from shared.common.time import format_ticks
        from shared.parsing.timestamps import describe_timestamp_error, parse_instants

        path = parse_field_path(field_name)
        time_format = self._source.format
        zone = parse_time_zone(self._source.time_zone)
        json_values = map_collecting_errors(
            lambda payload: get_json_or_null(payload, path), payloads, errors=errors, default=b"null"
        )
        texts = map_collecting_errors(_decode_timestamp_text, json_values, errors=errors, default="")
        times = parse_instants(to_string_array(texts), time_format, zone).to_pylist()
        for row, time in enumerate(times):
            if time is None and json_values[row] != b"null":
                reason = describe_timestamp_error(texts[row], time_format, zone, "source.").replace("\n", " ")
                value_text = truncate_message_text(json_values[row].decode())
                errors.setdefault(row, f'{value_text} in "{field_name}" {reason}.')
        new_values = [b"" if time is None else b'"%b"' % format_ticks(time).encode() for time in times]
        # Each new value overwrites an existing field, so the values are also the conflict mask.
        return set_values_at_path(payloads, path, new_values, new_values, errors)


def _format_single_line(payload: bytes) -> bytes:
    return msgspec.json.format(payload, indent=-1) if b"\n" in payload or b"\r" in payload else payload


def _parse_transform_outputs(outputs: Sequence[bytes]) -> _TransformedMessage:
    if len(outputs) > 1:
        raise InvalidInputError(
            f"The expression returns {len(outputs)} messages, but a transform accepts only one. "
            "Collect them in an array, as in .payload = [.payload.a[]]."
        )
    try:
        return _decode_transformed_message(outputs[0]) if outputs else _PLACEHOLDER_MESSAGE
    except msgspec.ValidationError as error:
        raise InvalidInputError(
            "The expression must return a message: an object with payload and, optionally, systemProperties and "
            f"userProperties ({error}). Assign to the payload, as in .payload.x = 1 or .payload |= {{x: .y}}."
        ) from None


def _decode_timestamp_text(json_value: bytes) -> str:
    """Return the content of a JSON string, or the JSON text of any other value, truncated."""
    text = msgspec.json.decode(json_value) if json_value.startswith(b'"') else json_value.decode()
    return truncate_message_text(text)
