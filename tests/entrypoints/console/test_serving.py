"""Tests of the routes that serve the console's static files, and of its vendored libraries."""

import asyncio
import re
from pathlib import Path

import pytest
from azure.functions import HttpRequest
from fastapi.testclient import TestClient

from shared.application import Application
from shared.entrypoints import console
from shared.entrypoints.api import create_api
from shared.entrypoints.triggers.http import handle_http_request
from shared.settings import Settings
from tests.support.worker import REPOSITORY_ROOT, FunctionsWorker

STATIC_DIRECTORY = Path(console.__file__).with_name("static")


@pytest.fixture
def client():
    return TestClient(create_api(Application(Settings({"ADMIN_KEY": "right"}))), "http://localhost")


def test_index_page_is_public_and_restricted_to_same_origin(client):
    response = client.get("/")

    directives = response.headers["content-security-policy"].split("; ")
    sources = {source for directive in directives for source in directive.split()[1:]}
    assert {source for source in sources if not source.startswith("'sha256-")} == {"'none'", "'self'", "'script'"}
    assert {client.get(path).status_code for path in re.findall(r'"(/console/[^"]+)"', response.text)} == {200}
    assert client.get("/", headers={"If-None-Match": response.headers["etag"]}).status_code == 304


@pytest.mark.parametrize("path", ["..%2F__init__.py", "..%2Fstatic%2Fmain.js", "lib", "%00"])
def test_asset_route_returns_404_for_non_asset_path(client, path):
    assert client.get(f"/console/{path}").status_code == 404


def test_function_app_serves_index_page_and_script():
    with FunctionsWorker() as worker:
        index_response = worker.invoke_http_trigger("GET", "/")
        script_response = worker.invoke_http_trigger("GET", "/console/lib/api.js")

    assert index_response.body == (STATIC_DIRECTORY / "index.html").read_bytes()
    assert script_response.body == (STATIC_DIRECTORY / "lib/api.js").read_bytes()


def test_console_page_function_returns_404_for_api_route():
    request = HttpRequest("GET", "http://localhost/api%2Fopenapi.json", body=b"")

    assert asyncio.run(handle_http_request(request, path_prefix="/")).status_code == 404


def test_vendored_libraries_match_pins_and_include_licenses():
    pins = re.findall(r"(?m)^vendor_package (\S+ \S+)", (REPOSITORY_ROOT / "scripts/vendor").read_text())

    assert (STATIC_DIRECTORY / "vendor/VERSIONS").read_text().splitlines() == pins
    licensed_packages = sorted(path.parent.name for path in STATIC_DIRECTORY.glob("vendor/*/LICENSE"))
    assert licensed_packages == [pin.split()[0] for pin in pins]
