"""The base of the fake Azure services: a loopback HTTP server with a request log, fault injection and latency."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class HttpRequest:
    """A received request. `path` contains the percent-decoded path segments."""

    method: str
    path: list[str]
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass
class HttpResponse:
    """A response to send. `body` is serialized as JSON, unless it is None."""

    status: int
    body: object = None
    headers: dict[str, str] = field(default_factory=dict)


class HttpError(Exception):
    """Raised by a request handler to send an Azure-style error response."""

    def __init__(self, status, code, message, headers=None, **details):
        self.response = HttpResponse(status, {"error": {"code": code, "message": message, **details}}, headers or {})


class FakeServer:
    """An HTTP server that runs for the duration of a `with` block. Subclasses implement `handle_request`.

    Set `latency_seconds` to delay each response, and `on_request` to a callback that runs before each request.
    """

    def __init__(self):
        self.latency_seconds = 0
        self.on_request = lambda request: None
        self.request_log = []
        """The method and status of each request."""
        self.connection_count = 0
        self.lock = threading.RLock()
        self._faults = []
        self._server = _LargeBacklogHttpServer(("127.0.0.1", 0), _FakeRequestHandler)
        self._server.fake_server = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def inject_error(
        self, status=503, code="Injected", *, times=1, after=0, every=1, method=None, retry_after_seconds=None
    ):
        """Skip `after` requests, and then respond to every `every`th request with an error.

        The error is sent `times` times, or until `clear_faults` if `times` is None. If `method` is set, only requests
        with that method are counted.
        """
        headers = {} if retry_after_seconds is None else {"Retry-After": str(retry_after_seconds)}
        response = HttpError(status, code, "A test injected this error.", headers).response
        self._faults.append(_InjectedFault(response, method, times, after, every))

    def drop_response(self, *, times=1, after=0, every=1, method=None):
        """Handle a request, and then close the connection without a response. Parameters are as in `inject_error`."""
        self._faults.append(_InjectedFault(None, method, times, after, every))

    def clear_faults(self):
        self._faults.clear()

    def count_requests(self, method=None, status=None):
        return sum(
            method in (None, logged_method) and status in (None, logged_status)
            for logged_method, logged_status in self.request_log
        )

    def handle_request(self, request):
        """Return an `HttpResponse` or raise an `HttpError`. Calls are serialized by `lock`."""
        raise NotImplementedError

    def dispatch_request(self, request):
        """Apply any injected fault, and return the response to `request`, or None to close the connection."""
        self.on_request(request)
        with self.lock:
            fault = next((fault for fault in self._faults if fault.should_trigger(request)), None)
            try:
                response = (fault and fault.response) or self.handle_request(request)
            except HttpError as error:
                response = error.response
            self.request_log.append((request.method, response.status))
        time.sleep(self.latency_seconds)
        return fault.response if fault else response


@dataclass
class _InjectedFault:
    """An injected fault, and the schedule of the requests that it affects."""

    response: HttpResponse | None
    """None drops the response."""
    method: str | None
    times: int | None
    after: int
    every: int
    request_count: int = 0

    def should_trigger(self, request):
        """Count `request` if its method matches, and return whether the fault applies to it."""
        if self.method not in (None, request.method):
            return False
        self.request_count += 1
        occurrence, remainder = divmod(self.request_count - self.after, self.every)
        return occurrence > 0 and not remainder and (self.times is None or occurrence <= self.times)


class _LargeBacklogHttpServer(ThreadingHTTPServer):
    request_queue_size = 256


class _FakeRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with self.server.fake_server.lock:
            self.server.fake_server.connection_count += 1
        # Some tests kill the client during a request.
        with suppress(ConnectionError):
            super().handle()

    def _serve_request(self):
        url = urlsplit(self.path)
        content_length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(content_length)
        path = [unquote(segment) for segment in url.path.split("/")[1:]]
        request = HttpRequest(self.command, path, dict(parse_qsl(url.query)), self.headers, body)
        response = self.server.fake_server.dispatch_request(request) if len(body) == content_length else None
        if response is None:
            self.close_connection = True
            return
        content = b"" if response.body is None else json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {**response.headers, "Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = _serve_request  # noqa: N815 - http.server dictates the names

    def log_message(self, *_):
        """Suppress the access log, which the base class writes to stderr."""
