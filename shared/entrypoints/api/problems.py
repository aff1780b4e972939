"""Converts every error that an API route raises to a problem details response (RFC 9457)."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPMethod, HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from shared.datasets.index import BatchTooLargeError
from shared.entrypoints.api.http import make_response
from shared.errors import (
    ConflictError,
    FieldError,
    InvalidInputError,
    NotFoundError,
    RetryableError,
    describe_error,
    describe_error_for_log,
)

PROBLEM_MEDIA_TYPE = "application/problem+json"
DEFAULT_RETRY_AFTER_SECONDS = 10
_MAX_REPORTED_PARAMETER_ERRORS = 20

log = logging.getLogger(__name__)


class InvalidDocumentHttpError(HTTPException):
    """A 422 error for an invalid document. The response lists `field_errors` under the key `faults`."""

    def __init__(self, error: InvalidInputError) -> None:
        self.field_errors = [_serialize_field_error(field_error) for field_error in error.field_errors]
        detail_lines = (": ".join(filter(None, field_error.values())) for field_error in self.field_errors)
        super().__init__(422, "\n".join(detail_lines))


@contextmanager
def translate_document_errors() -> Iterator[None]:
    """Convert an `InvalidInputError` in the block to an `InvalidDocumentHttpError`."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidDocumentHttpError(error) from None


def make_problem_response(
    status_code: int, detail: str, headers: Mapping[str, str] | None = None, **extension_members: object
) -> Response:
    """Build a problem details response. Each keyword in `extension_members` becomes a key of the body."""
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status_code).phrase,
        "status": status_code,
        "detail": _escape_surrogates(detail),
    }
    return make_response(body | extension_members, status_code, headers, PROBLEM_MEDIA_TYPE)


def make_unknown_route_response() -> Response:
    return make_problem_response(404, "There is no such route. /api/openapi.json lists the routes.")


def install_error_handlers(api: FastAPI) -> None:
    """Make `api` return a problem details response for every exception."""
    for error_type in (HTTPException, RequestValidationError):
        api.add_exception_handler(error_type, _handle_request_error)
    api.add_middleware(_ErrorResponseMiddleware)


class _ErrorResponseMiddleware:
    """Middleware that converts any unhandled exception to a response.

    Starlette's own handler re-raises the exception for the server to log, and its message may contain user data.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            await _make_error_response(error)(scope, receive, send)


async def _handle_request_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        return make_problem_response(405, error.detail, {"Allow": ", ".join(_list_allowed_methods(request))})
    return _make_error_response(error)


def _list_allowed_methods(request: Request) -> list[str]:
    """List the methods of all routes that match the request path. Starlette reports only those of the first route."""
    return [
        method
        for method in HTTPMethod
        if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)
    ]


def _make_error_response(error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404):
            return make_unknown_route_response()
        case InvalidDocumentHttpError():
            return make_problem_response(error.status_code, error.detail, faults=error.field_errors)
        case HTTPException():
            return make_problem_response(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            messages = (
                f"{parameter_error['loc'][-1]}: {parameter_error['msg']}."
                for parameter_error in error.errors()[:_MAX_REPORTED_PARAMETER_ERRORS]
            )
            return make_problem_response(400, " ".join(messages))
        case ClientDisconnect():
            return make_problem_response(400, "The client disconnected before the request body was complete.")
        case NotFoundError():
            return make_problem_response(404, str(error))
        case BatchTooLargeError():
            return make_problem_response(413, str(error))
        case InvalidInputError():
            return make_problem_response(422, str(error))
        case ConflictError():
            return make_problem_response(409, str(error))
        case RetryableError():
            log.warning("A request must be retried: %s", describe_error_for_log(error))
            retry_after_seconds = math.ceil(error.retry_after_seconds or DEFAULT_RETRY_AFTER_SECONDS)
            return make_problem_response(503, str(error), {"Retry-After": str(retry_after_seconds)})
    return make_problem_response(500, describe_error(error))


def _serialize_field_error(error: FieldError) -> dict[str, str]:
    """Build an entry of `faults`. The origin is omitted, because a request contains only one document."""
    message = f"{error.position}: {error.message}" if error.position else error.message
    return {"field": _escape_surrogates(error.path), "message": _escape_surrogates(message)}


def _escape_surrogates(text: str) -> str:
    """Replace lone surrogates in `text`, which UTF-8 cannot encode, with backslash escapes."""
    return text.encode(errors="backslashreplace").decode()
