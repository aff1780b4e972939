"""Tests of the routes that send and explain messages, and of their error responses."""

import pytest

from shared.entrypoints.api import schemas
from shared.entrypoints.api.http import MAX_BODY_BYTES
from shared.entrypoints.api.schemas import MAX_BATCH_MESSAGES
from shared.errors import RetryableError
from tests.entrypoints.equipment import ENRICHED_OVEN_MESSAGE, OVEN_MESSAGE, PUMP_MESSAGE, list_key_values

JSON_LINES_HEADERS = {"content-type": "application/x-ndjson"}
ERP_CONTEXT_PATH = "/api/messages/erp-context"
HOT_ASSETS_PATH = "/api/messages/find-hot-assets"


def test_send_message_preserves_digits_and_accepts_array(client):
    assert client.post(f"{ERP_CONTEXT_PATH}?code=k", content=OVEN_MESSAGE).content == ENRICHED_OVEN_MESSAGE
    array_response = client.post(ERP_CONTEXT_PATH, content=b"[%b,%b]" % (OVEN_MESSAGE, PUMP_MESSAGE))
    assert array_response.content == b"[%b,%b]" % (ENRICHED_OVEN_MESSAGE, PUMP_MESSAGE)


def test_send_message_returns_204_when_dropped(client):
    assert client.post(HOT_ASSETS_PATH, content=b'{"temperature":1}').status_code == 204


def test_send_batch_returns_result_for_each_message(client, equipment_app):
    body = OVEN_MESSAGE + b'\n\n{"temperature":1}\n{oops'

    response = client.post(f"{HOT_ASSETS_PATH}/batch", content=body, headers=JSON_LINES_HEADERS)

    matched, dropped, rejected = schemas.Outcomes.model_validate_json(response.content).results
    assert (matched.payload["erp"]["location"], dropped.dropped, rejected.line) == ("Seattle", True, 4)
    assert "not JSON" in rejected.rejected
    assert b"120.50" in response.content
    assert list_key_values(equipment_app, "hot-assets", "asset") == ["Oven"]
    assert client.post(f"{HOT_ASSETS_PATH}/batch", headers=JSON_LINES_HEADERS).json()["results"] == []


def test_send_batch_returns_413_above_growth_limit(client, equipment_app, monkeypatch):
    monkeypatch.setattr("shared.pipelines.enrich.MAX_MESSAGE_BYTES", 150)
    monkeypatch.setattr("shared.pipelines.enrich.MAX_BATCH_GROWTH_BYTES", 250)

    response = client.post(f"{HOT_ASSETS_PATH}/batch", content=(OVEN_MESSAGE + b"\n") * 3, headers=JSON_LINES_HEADERS)

    assert response.status_code == 413
    assert list_key_values(equipment_app, "hot-assets", "asset") == []


@pytest.mark.parametrize("route", ["explain", "explain/batch"])
def test_explain_returns_cause_and_delivers_nothing(client, equipment_app, route):
    def fetch_explanation(payload):
        path = f"/api/manage/pipelines/find-hot-assets/{route}"
        response = client.post(path, content=payload, headers=JSON_LINES_HEADERS)
        return schemas.Outcomes.model_validate_json(response.content).results[0].explanation

    findings = fetch_explanation(OVEN_MESSAGE.replace(b"Oven", b"oven")).findings
    assert "case" in [finding.get("cause") for finding in findings]
    assert fetch_explanation(OVEN_MESSAGE).outcome == "matched"
    assert list_key_values(equipment_app, "hot-assets", "asset") == []


@pytest.mark.parametrize(
    ("path", "body", "headers", "expected_status", "expected_detail"),
    [
        (ERP_CONTEXT_PATH, b"{oops", {}, 400, "not JSON"),
        (ERP_CONTEXT_PATH, b'"\xff"', {}, 400, "not UTF-8"),
        (ERP_CONTEXT_PATH, b"", {}, 400, "empty"),
        (f"{HOT_ASSETS_PATH}?explain=true", OVEN_MESSAGE, {}, 400, "/explain"),
        ("/api/messages/erp-contxt", OVEN_MESSAGE, {}, 404, "Did you mean"),
        (f"{ERP_CONTEXT_PATH}/", OVEN_MESSAGE, {}, 404, "no such route"),
        ("/api/openapi.json", OVEN_MESSAGE, {}, 405, "Not Allowed"),
        (ERP_CONTEXT_PATH, b"1", {"content-length": str(MAX_BODY_BYTES + 1)}, 413, "16,000,000"),
        pytest.param(ERP_CONTEXT_PATH, [b" " * MAX_BODY_BYTES, b"1"], {}, 413, "16,000,000", id="no content length"),
        pytest.param(
            f"{ERP_CONTEXT_PATH}/batch",
            b"1\n" * (MAX_BATCH_MESSAGES + 1),
            JSON_LINES_HEADERS,
            413,
            "10,000",
            id="too many messages",
        ),
        (f"{ERP_CONTEXT_PATH}/batch", b"[1,2]", {"content-type": "application/json"}, 415, "array is one message"),
        (HOT_ASSETS_PATH, PUMP_MESSAGE, {}, 422, "equipment"),
    ],
)
def test_invalid_request_returns_problem_details(client, path, body, headers, expected_status, expected_detail):
    response = client.post(path, content=body, headers=headers)

    problem = schemas.Problem.model_validate_json(response.content)
    assert (response.status_code, problem.status) == (expected_status, expected_status)
    assert response.headers["content-type"] == "application/problem+json"
    assert expected_detail in problem.detail


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_retry_after"),
    [(RetryableError("Busy.", retry_after_seconds=1.5), 503, "2"), (KeyError("Oven"), 500, None)],
)
def test_server_error_omits_payload_from_response_and_log(
    client, equipment_app, monkeypatch, caplog, error, expected_status, expected_retry_after
):
    def raise_error(*_args, **_kwargs):
        raise error

    monkeypatch.setattr(equipment_app.get_pipeline_runner(), "run", raise_error)

    response = client.post(ERP_CONTEXT_PATH, content=OVEN_MESSAGE)

    assert (response.status_code, response.headers.get("retry-after")) == (expected_status, expected_retry_after)
    assert caplog.text
    assert "Oven" not in response.text + caplog.text
