"""Tests of the HTTP and Event Hub triggers in the Functions worker, against Cosmos DB and Blob Storage emulators."""

import json

import pytest

from shared.application import Application
from shared.services.messages import replay_pipeline_dead_letters
from shared.settings import Settings
from tests.entrypoints.api.harness import RECORDS_PATH
from tests.entrypoints.equipment import (
    BAKERY_PROPERTIES,
    ENRICHED_OVEN_MESSAGE,
    EXAMPLE_DIRECTORY,
    OVEN_MESSAGE,
    PUMP_MESSAGE,
    TELEMETRY_JSON_LINES,
    apply_document,
    install_equipment_example,
    list_key_values,
)
from tests.support.worker import FunctionsWorker, HubEvent, WorkerError

ADMIN_KEY = "for-this-test"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_KEY}"}
ERP_CONTEXT_PATH = "/api/messages/erp-context"
CHANGED_RECORDS_JSON = (EXAMPLE_DIRECTORY / "changes.json").read_bytes()


@pytest.fixture
def app(azurite, cosmos):
    settings = azurite.settings | cosmos.settings | {"ADMIN_KEY": ADMIN_KEY}
    return install_equipment_example(Application(Settings(settings, is_hosted=True)))


@pytest.fixture
def worker(app):
    with FunctionsWorker(app.settings.environment) as worker:
        yield worker


def test_worker_declares_triggers_and_reports_missing_settings():
    with FunctionsWorker() as worker:
        triggers = {name: function.trigger for name, function in worker.functions.items()}
        retry_policy = worker.functions["receive_events"].retry
        management_response = worker.invoke_http_trigger("GET", RECORDS_PATH, headers=ADMIN_HEADERS)
        message_response = worker.invoke_http_trigger("POST", ERP_CONTEXT_PATH, OVEN_MESSAGE)

    hub_trigger = triggers["receive_events"]
    assert (hub_trigger["eventHubName"], hub_trigger["connection"]) == ("%EVENTHUB_NAME%", "EVENTHUB")
    assert retry_policy.max_retry_count == -1
    assert {trigger["route"]: trigger["authLevel"] for trigger in triggers.values() if "route" in trigger} == {
        "api/messages/{*rest}": "FUNCTION",
        "api/manage/{*rest}": "ANONYMOUS",
        "api/openapi.json": "ANONYMOUS",
        "{page?}": "ANONYMOUS",
        "console/{*rest}": "ANONYMOUS",
    }
    assert management_response.status == 401
    assert b"ADMIN_KEY is not set" in management_response.body
    assert message_response.status == 503
    assert b"COSMOS_ENDPOINT" in message_response.body


def test_http_triggers_serve_equipment_example(worker):
    send_request = worker.invoke_http_trigger

    batch_response = send_request(
        "POST", f"{ERP_CONTEXT_PATH}/batch", TELEMETRY_JSON_LINES, headers={"Content-Type": "application/jsonl"}
    )

    locations = [result["payload"].get("location") for result in json.loads(batch_response.body)["results"]]
    assert locations == ["Seattle", "Tacoma", "Seattle", None]
    assert send_request("POST", ERP_CONTEXT_PATH, OVEN_MESSAGE).body == ENRICHED_OVEN_MESSAGE
    assert send_request("POST", RECORDS_PATH, CHANGED_RECORDS_JSON, headers=ADMIN_HEADERS).status == 200
    assert b"Seattle" in send_request("POST", ERP_CONTEXT_PATH, PUMP_MESSAGE).body
    delete_response = send_request("DELETE", f"{RECORDS_PATH}?key=equipment+name%3DPump", headers=ADMIN_HEADERS)
    assert delete_response.body == b'{"deleted":1}'
    assert send_request("POST", ERP_CONTEXT_PATH, PUMP_MESSAGE).body == PUMP_MESSAGE
    assert send_request("GET", RECORDS_PATH).status == 401
    assert send_request("GET", "/api/openapi.json").status == 200
    for path in ("../messages/erp-context", "%2e%2e%2fmessages/erp-context", ERP_CONTEXT_PATH, "%ff"):
        assert send_request("POST", f"/api/manage/{path}", OVEN_MESSAGE).status == 404
    assert send_request("POST", "/api/messages/%ff%00%3F", OVEN_MESSAGE).status == 404


def test_event_hub_trigger_routes_messages_and_stores_dead_letters(app, capfd):
    events = [
        HubEvent(b"\xffsecret", BAKERY_PROPERTIES),
        HubEvent(PUMP_MESSAGE, BAKERY_PROPERTIES),
        HubEvent(OVEN_MESSAGE, BAKERY_PROPERTIES),
        HubEvent(OVEN_MESSAGE, {"line": "other"}),
    ]

    # The `worker` fixture would start before `capfd` captures the worker's log.
    with FunctionsWorker(app.settings.environment) as worker:
        worker.invoke_event_hub_trigger("receive_events", events, partition="3")

    assert list_key_values(app, "hot-assets", "asset") == ["Oven"]
    store = app.get_dead_letter_store()
    (pump_dead_letter,) = store.list("find-hot-assets")
    assert (pump_dead_letter.body, pump_dead_letter.user_properties) == (PUMP_MESSAGE, BAKERY_PROPERTIES)
    assert {"SequenceNumber": 1, "PartitionId": "3"}.items() <= pump_dead_letter.system_properties.items()
    assert [dead_letter.body for dead_letter in store.list("_unmatched")] == [OVEN_MESSAGE, b"\xffsecret"]
    log_text = capfd.readouterr().err
    assert "2 of 4 messages are dead letters" in log_text
    for sensitive_text in ("Pump", "Oven", "secret", "Request URL"):
        assert sensitive_text not in log_text

    app.get_dataset_service().load_records("equipment", [(1, CHANGED_RECORDS_JSON)])
    assert replay_pipeline_dead_letters(app, "find-hot-assets").matched == 1
    assert list_key_values(app, "hot-assets", "asset") == ["Oven", "Pump"]


def test_event_hub_trigger_raises_when_destination_is_not_configured(worker, app):
    destination = {"type": "eventHub", "hub": "out"}
    apply_document(app, kind="Pipeline", name="forward", source={"type": "eventHub"}, destination=destination)

    with pytest.raises(WorkerError, match="EVENTHUB__fullyQualifiedNamespace"):
        worker.invoke_event_hub_trigger("receive_events", [HubEvent(OVEN_MESSAGE)])

    assert list(app.get_file_store().list("failed/")) == []
