"""Tests of the IoT Hub trigger in the Functions worker, against fake Data Explorer and Digital Twins servers."""

import pytest

from shared.application import Application
from shared.settings import Settings
from tests.entrypoints.equipment import apply_document
from tests.support.adt import MODEL_ID, adt
from tests.support.adx import adx
from tests.support.worker import FunctionsWorker, HubEvent, WorkerError

__all__ = ["adt", "adx"]

FUNCTION_NAME = "receive_device_messages"
ENQUEUED_TIME = "2024-01-10T09:00:00.1230000Z"
PRODUCT = {"kind": "Product", "type": "IOT_HUB", "digitalTwins": "plant", "mapping": {"modelId": MODEL_ID}}
DIRECT_PRODUCT = PRODUCT | {"updateDigitalTwins": False, "directTable": "devices"}


def make_device_event(device_id, body, **properties):
    return HubEvent(body, properties, {"iothub-connection-device-id": device_id, "iothub-enqueuedtime": ENQUEUED_TIME})


@pytest.fixture
def app(azurite, cosmos, adx, adt):
    settings = azurite.settings | cosmos.settings | adx.settings | {"ADT_ENDPOINTS": f"plant={adt.url}"}
    return Application(Settings(settings, is_hosted=True))


def test_iot_hub_batch_uses_both_routes_and_stores_dead_letters(app, adx, adt, capfd):
    adx.tables.add("devices")
    adt.add_model(MODEL_ID, {"rpm": "integer"})
    apply_document(app, **PRODUCT, name="twins", match='.deviceId | startswith("pump")')
    apply_document(app, **DIRECT_PRODUCT, name="history", match=".properties.keep")
    events = [
        make_device_event("pump-1", b'{"rpm": 900}', keep="yes"),
        make_device_event("pump-2", b'{"secret'),
        make_device_event("pump-3", b"rpm,colour\n700,red"),
        make_device_event("pump-4", b"{}"),
        make_device_event("fan-1", b'{"rpm": 50}'),
    ]

    with FunctionsWorker(app.settings.environment) as worker:
        # Delivery is at least once, so the batch is repeated with the same sequence numbers.
        worker.invoke_event_hub_trigger(FUNCTION_NAME, events)
        worker.next_sequence_number = 0
        worker.invoke_event_hub_trigger(FUNCTION_NAME, events)

    assert sorted(adt.history) == [("pump-1", "rpm", 900, ENQUEUED_TIME), ("pump-3", "rpm", 700, ENQUEUED_TIME)]
    assert {(row.time, row.id, row.value) for row in adx.get_rows("devices")} == {(ENQUEUED_TIME, "pump-1", "900")}
    unknown_property_dead_letter, malformed_dead_letter = app.get_dead_letter_store().list("twins")
    assert "colour" in unknown_property_dead_letter.reason
    assert "not JSON" in malformed_dead_letter.reason
    log_text = capfd.readouterr().err
    assert "2 of 5 messages are dead letters in failed/twins/" in log_text
    assert "secret" not in log_text
    assert "colour" not in log_text

    apply_document(app, **DIRECT_PRODUCT, name="fans", match='.deviceId == "fan-1"')
    assert app.get_device_router().replay_dead_letters("_unmatched") == (1, 0)
    last_row = adx.get_rows()[-1]
    assert (last_row.time, last_row.id) == (ENQUEUED_TIME, "fan-1")
    assert list(app.get_dead_letter_store().list("_unmatched")) == []


def test_iot_hub_batch_is_retried_when_table_is_missing(app, adx):
    apply_document(app, **DIRECT_PRODUCT, name="history")
    events = [make_device_event("pump-1", b'{"rpm": 900}')]

    with FunctionsWorker(app.settings.environment) as worker:
        with pytest.raises(WorkerError, match="devices"):
            worker.invoke_event_hub_trigger(FUNCTION_NAME, events)
        adx.tables.add("devices")
        worker.invoke_event_hub_trigger(FUNCTION_NAME, events, retry_count=1)
        function = worker.functions[FUNCTION_NAME]

    assert [row.value for row in adx.get_rows()] == ["900"]
    assert list(app.get_file_store().list("failed/")) == []
    assert (function.trigger["eventHubName"], function.trigger["connection"]) == ("%IOTHUB_EVENTS_NAME%", "EVENTHUB")
    assert function.retry.max_retry_count == -1
