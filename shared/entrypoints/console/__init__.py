"""Routes that serve the web console's static files. The files contain no user data, so the routes require no key."""

import base64
import functools
import hashlib
import re
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# `mimetypes` reads the operating system's table, which may map .js to text/plain.
_MEDIA_TYPES_BY_SUFFIX = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}

console_router = APIRouter(include_in_schema=False)


@console_router.get("/")
def get_index_page(request: Request) -> Response:
    return get_static_file(request, "index.html")


@console_router.get("/console/{name:path}")
def get_static_file(request: Request, name: str) -> Response:
    """Return the static file `name`, or status 304 if If-None-Match equals its ETag."""
    if not (path := _index_static_files().get(name)):
        raise HTTPException(404)
    content = path.read_bytes()
    headers = {
        "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"',
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _build_content_security_policy(),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    if request.headers.get("if-none-match", "").removeprefix("W/") == headers["ETag"]:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _MEDIA_TYPES_BY_SUFFIX[path.suffix])


@functools.cache
def _index_static_files() -> dict[str, Path]:
    """Map each static file's URL path to its file path. A lookup in this index cannot traverse directories."""
    return {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): path
        for path in _STATIC_DIRECTORY.rglob("*")
        if path.suffix in _MEDIA_TYPES_BY_SUFFIX
    }


@functools.cache
def _build_content_security_policy() -> str:
    """Build the Content-Security-Policy header value.

    An import map must be inline, so the policy allows it by hash. Trusted Types prevent parsing strings as HTML.
    """
    index_html = _index_static_files()["index.html"].read_text("utf-8")
    (import_map,) = re.findall(r'(?s)<script type="importmap">(.*?)</script>', index_html)
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
