"""Access control for the HTTP API: the admin key check, and the same-origin check of `twinmapper serve`."""

import hmac
import os
import re
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shared.entrypoints.api.http import get_application
from shared.entrypoints.api.problems import make_problem_response

_BEARER_SCHEME = HTTPBearer(scheme_name="adminKey", description="The value of the ADMIN_KEY setting.", auto_error=False)
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


async def require_admin_key(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER_SCHEME)]
) -> None:
    """Raise a 401 error unless `credentials` match ADMIN_KEY. `serve` requires the key only if it is set."""
    settings = get_application(request).settings
    if not settings.is_hosted and not settings.get("ADMIN_KEY"):
        return
    if not (admin_key := settings.get_secret("ADMIN_KEY")):
        raise _make_unauthorized_error(
            "ADMIN_KEY is not set, or its Key Vault reference is not resolved, so this route is disabled."
        )
    if not credentials:
        raise _make_unauthorized_error(
            'This route requires the header "Authorization: Bearer" with the value of ADMIN_KEY.'
        )
    if not hmac.compare_digest(credentials.credentials.encode("latin-1"), os.fsencode(admin_key)):
        raise _make_unauthorized_error("The key does not match ADMIN_KEY.")


def _make_unauthorized_error(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


class SameOriginMiddleware:
    """Middleware that rejects a request with a non-loopback Host or a foreign Origin.

    Without the check, any website could post to the loopback address, or read from it through DNS rebinding.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        handler = self._app
        if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
            handler = make_problem_response(403, "The Host header must be 127.0.0.1 or localhost.")
        elif headers.get("origin") not in (None, f"http://{host}"):
            handler = make_problem_response(403, "The Origin header must match the Host header.")
        await handler(scope, receive, send)
