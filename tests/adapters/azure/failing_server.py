"""An HTTP server on loopback that fails every request."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def failing_server(monkeypatch):
    """Yield a function that sets the response status, or None to close the connection, and returns the server's URL.

    The SDKs' delays between retries are skipped.
    """
    monkeypatch.setattr("time.sleep", lambda *_: None)

    class FailingRequestHandler(BaseHTTPRequestHandler):
        def fail_request(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if server.status:
                self.send_response_only(server.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        do_GET = do_HEAD = do_POST = do_PUT = fail_request  # noqa: N815 - http.server dispatches by these names.

    def set_status(status):
        server.status = status
        return f"http://127.0.0.1:{server.server_port}"

    with ThreadingHTTPServer(("127.0.0.1", 0), FailingRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield set_status
        server.shutdown()
