"""The handler of the HTTP triggers, which adapts a Functions request to the ASGI app.

The SDK's ASGI adapter is not used, because it logs every response body and fails on a path such as `%ff`.
"""

from urllib.parse import unquote, urlsplit

from azure.functions import HttpRequest, HttpResponse
from starlette.exceptions import HTTPException
from starlette.types import Message

from shared.entrypoints.api import create_api
from shared.entrypoints.api.problems import make_unknown_route_response
from shared.entrypoints.triggers import app

api = create_api(app)


async def handle_http_request(request: HttpRequest, path_prefix: str) -> HttpResponse:
    """Pass `request` to the API, or return status 404 if its path is outside `path_prefix`.

    The calling function's key authorizes only `path_prefix`. The prefix is checked again here, because the Functions
    host may decode a path differently.
    """
    url = urlsplit(request.url)
    path = unquote(url.path)
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "method": request.method,
        "scheme": url.scheme,
        "path": path,
        "query_string": url.query.encode(),
        "headers": [(name.lower().encode(), value.encode()) for name, value in request.headers.items()],
    }
    response_messages: list[Message] = []

    async def receive_request_message() -> Message:
        # Only routes that read a body call this function, so the others need no Content-Length.
        return {"type": "http.request", "body": _get_body(request)}

    async def send_response_message(message: Message) -> None:
        response_messages.append(message)

    # Every path starts with "/", so that prefix must match exactly.
    is_path_allowed = path == path_prefix or (path_prefix != "/" and path.startswith(path_prefix))
    handler = api if is_path_allowed else make_unknown_route_response()
    await handler(scope, receive_request_message, send_response_message)
    start_message, *body_messages = response_messages
    headers = {name.decode(): value.decode() for name, value in start_message["headers"]}
    body = b"".join(message["body"] for message in body_messages)
    return HttpResponse(body, status_code=start_message["status"], headers=headers)


def _get_body(request: HttpRequest) -> bytes:
    """Return the body, or raise a 411 error if the host may have discarded it.

    The host forwards a body only if Content-Length is above 0. HTTP/2 streams a body without Transfer-Encoding, so
    an empty body is trusted only with an explicit Content-Length of 0.
    """
    body = request.get_body()
    if not body and (request.headers.get("content-length") != "0" or "transfer-encoding" in request.headers):
        raise HTTPException(
            411,
            "Azure Functions discards a request body that has no Content-Length, so nothing was processed. "
            "Send the request again with a Content-Length header and without Transfer-Encoding: chunked.",
        )
    return body
