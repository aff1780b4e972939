"""The exception hierarchy, organized by how a caller should react, and helpers that format and redact messages."""

import logging
import traceback
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)

type ErrorsByIndex = dict[int, str]
"""The error message for each failed row, by row index. Only a row's first error is recorded."""


class FieldError(NamedTuple):
    """One validation error in a document."""

    path: str
    """The invalid field, such as `stages[0].dataset`. Empty if the error concerns the entire document."""
    message: str
    origin: str = ""
    """The file or document that contains the field."""
    position: str = ""
    """The line and column of a syntax error."""

    def __str__(self) -> str:
        location = ", ".join(filter(None, [self.origin, self.position]))
        # Avoids "history: history needs a timestamp".
        path = "" if self.message.startswith(f"{self.path} ") else self.path
        return ": ".join(filter(None, [location, path, self.message]))


class OptionReference(NamedTuple):
    """An option that an error message names. Its syntax differs between a document, the CLI and the API."""

    name: str
    """The option's identifier, such as `headerLine` or `force`."""
    default_text: str
    """The text to use unless the caller supplies its own, such as `file.headerLine`."""

    def __str__(self) -> str:
        return self.default_text


class TwinMapperError(Exception):
    """The base class of expected errors. Entry points show its message, never a traceback."""


class InvalidInputError(TwinMapperError):
    """The data or a document is invalid. A retry cannot succeed, so the input is rejected."""

    @property
    def field_errors(self) -> tuple[FieldError, ...]:
        """The errors by field. By default, one error with an empty path."""
        return (FieldError("", str(self)),)

    def format_message(self, format_option: Callable[[str], str | None]) -> str:
        """Return the message, with `format_option(name)` for each option it names. None selects the default text."""
        return str(self)


class OptionHintError(InvalidInputError):
    """Invalid input whose message may name options that correct it. The message is the concatenation of `segments`."""

    def __init__(self, *segments: str | OptionReference) -> None:
        super().__init__("".join(map(str, segments)))
        self.segments = segments

    def format_message(self, format_option: Callable[[str], str | None]) -> str:
        return "".join(
            segment if isinstance(segment, str) else format_option(segment.name) or segment.default_text
            for segment in self.segments
        )


class InvalidDocumentError(InvalidInputError):
    """A document failed validation. The message has one line for each of `field_errors`."""

    def __init__(self, *field_errors: FieldError) -> None:
        super().__init__("\n".join(map(str, field_errors)))
        self._field_errors = field_errors

    @property
    def field_errors(self) -> tuple[FieldError, ...]:
        return self._field_errors


class NotFoundError(InvalidInputError):
    """The named file, document or twin does not exist."""


class ConflictError(TwinMapperError):
    """A concurrent write came first. The caller must read again before it writes."""


class RetryableError(TwinMapperError):
    """A service is temporarily unavailable. The work is retried later, and no data is dropped."""

    def __init__(self, message: str, *, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class ConfigurationError(RetryableError):
    """A setting, table, permission or model is missing. The work is retried until an operator supplies it."""


class TwinConfigurationError(ConfigurationError):
    """One twin cannot be written until an operator acts, for example because its model is missing.

    A file is retried. A message is dead-lettered, because a retry would block other devices in its partition.
    """


class IngestionPendingError(RetryableError):
    """Azure Data Explorer has not yet confirmed the queued batches, which takes minutes."""


def format_hint(closest_match: str | None, fallback: str = "", *, quote: bool = True) -> str:
    """Return a sentence that suggests `closest_match`, or `fallback` if there is no match."""
    if not closest_match:
        return fallback
    return f'Did you mean "{closest_match}"?' if quote else f"Did you mean {closest_match}?"


def mark_sensitive(text: str) -> str:
    """Mark user data, or a service's message about it, inside a RetryableError's message, so that logs redact it."""
    return f"«{text}»"


def redact_sensitive(message: str) -> str:
    """Redact `message` from the first opening marker to the last closing one, since data may contain markers."""
    prefix, marker, remainder = message.partition("«")
    if not marker:
        return message
    suffix = remainder.rpartition("»")[2] if "»" in remainder else ""
    return f"{prefix}«not logged»{suffix}"


def describe_error(error: Exception) -> str:
    """Return the reason to store in a receipt. An unexpected exception is logged and described by its type only."""
    return str(error) if isinstance(error, TwinMapperError) else _log_unexpected_error(error)


def describe_error_for_log(error: Exception) -> str:
    """Return a description that is safe to log. Only a RetryableError marks its user data, so no other is quoted."""
    if isinstance(error, RetryableError):
        return redact_sensitive(str(error))
    return _log_unexpected_error(error)


def _log_unexpected_error(error: Exception) -> str:
    """Log the traceback of `error` without its message, which may contain user data, and return a description."""
    type_name = type(error).__name__
    log.error("Unexpected %s at\n%s", type_name, "".join(traceback.format_tb(error.__traceback__)))
    return f"Twin Mapper raised an unexpected {type_name}. The log has the traceback."
