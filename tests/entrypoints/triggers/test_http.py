"""Tests of the HTTP trigger handler: the path prefix check, and requests without a Content-Length."""

import asyncio
import json

import pytest
from azure.functions import HttpRequest

from shared.entrypoints.api import create_api
from shared.entrypoints.triggers import http
from shared.entrypoints.triggers.http import handle_http_request
from tests.entrypoints.equipment import ENRICHED_OVEN_MESSAGE, OVEN_MESSAGE, TELEMETRY_JSON_LINES
from tests.support.worker import FunctionsWorker

CHUNKED_HEADERS = {"transfer-encoding": "chunked"}
JSON_LINES_HEADERS = {"content-type": "application/jsonl"}
BATCH_PATH = "/api/messages/erp-context/batch"
RECORDS_PATH = "/api/manage/datasets/equipment/records"
BODY_ROUTES = [
    ("POST", "/api/messages/erp-context"),
    ("POST", BATCH_PATH),
    ("POST", "/api/manage/pipelines/erp-context/explain"),
    ("POST", "/api/manage/pipelines/erp-context/explain/batch"),
    ("POST", f"{RECORDS_PATH}?replace=true&force=true"),
    ("PUT", "/api/manage/documents/Dataset/equipment"),
    ("POST", "/api/manage/validate"),
    ("POST", "/api/manage/suggest?name=day.csv"),
    ("POST", "/api/manage/preview?name=day.csv"),
    ("POST", "/api/manage/products/plant/files?name=day.csv"),
]


@pytest.fixture
def send_request(equipment_app, monkeypatch):
    """Return a function that passes a request to the trigger handler, as the Functions host does."""
    monkeypatch.setattr(http, "api", create_api(equipment_app))

    def send_request(method, target, headers, body=b""):
        request = HttpRequest(method, f"http://localhost{target}", headers={"host": "localhost"} | headers, body=body)
        return asyncio.run(handle_http_request(request, path_prefix="/api/"))

    return send_request


def test_handler_returns_404_outside_path_prefix():
    request = HttpRequest("POST", "http://localhost/api/messages/erp-context", body=b"{}")

    assert asyncio.run(handle_http_request(request, path_prefix="/api/manage/")).status_code == 404


@pytest.mark.parametrize(
    "headers", [CHUNKED_HEADERS, {}, CHUNKED_HEADERS | {"content-length": "0"}], ids=["chunked", "http2", "both"]
)
def test_body_routes_return_411_when_host_discards_body(send_request, headers):
    expected_records = send_request("GET", RECORDS_PATH, {}).get_body()

    for method, target in BODY_ROUTES:
        response = send_request(method, target, JSON_LINES_HEADERS | headers)
        assert (target, response.status_code) == (target, 411)
        assert response.headers["content-type"] == "application/problem+json"
        assert "with a Content-Length header" in json.loads(response.get_body())["detail"]

    assert b"Oven" in expected_records
    assert send_request("GET", RECORDS_PATH, {}).get_body() == expected_records


def test_batch_accepts_zero_content_length(send_request):
    response = send_request("POST", BATCH_PATH, JSON_LINES_HEADERS | {"content-length": "0"})

    assert (response.status_code, json.loads(response.get_body())["results"]) == (200, [])


@pytest.mark.parametrize("headers", [CHUNKED_HEADERS, {}], ids=["chunked", "http2"])
def test_replay_needs_no_content_length(send_request, headers):
    assert send_request("POST", "/api/manage/replay/erp-context", headers).status_code == 200


def test_chunked_body_is_processed_when_host_forwards_it(send_request):
    response = send_request("POST", "/api/messages/erp-context", CHUNKED_HEADERS, OVEN_MESSAGE)

    assert response.get_body() == ENRICHED_OVEN_MESSAGE


def test_worker_returns_411_for_batch_without_content_length():
    with FunctionsWorker() as worker:
        chunked_response = worker.invoke_http_trigger(
            "POST", BATCH_PATH, TELEMETRY_JSON_LINES, headers=JSON_LINES_HEADERS | CHUNKED_HEADERS
        )
        http2_response = worker.invoke_http_trigger(
            "POST", BATCH_PATH, TELEMETRY_JSON_LINES, headers=JSON_LINES_HEADERS, content_length=False
        )

    assert (chunked_response.status, http2_response.status) == (411, 411)
