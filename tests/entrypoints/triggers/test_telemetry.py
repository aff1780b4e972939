"""Tests of the telemetry that the Functions worker emits: metrics, log records, spans and exceptions."""

import json
import traceback
from functools import partial

import pytest

from shared import metrics
from shared.application import Application
from shared.entrypoints.triggers import files
from shared.errors import InvalidInputError, RetryableError
from shared.settings import Settings
from tests.entrypoints.equipment import apply_document, install_equipment_example
from tests.ingestion.harness import make_csv, make_product
from tests.support.adt import MODEL_ID, adt
from tests.support.adx import adx
from tests.support.fake_server import HttpError
from tests.support.metric_points import select_metric_values
from tests.support.worker import REPOSITORY_ROOT, FunctionsWorker, HubEvent, WorkerError

__all__ = ["adt", "adx"]

CANARY = "c4nary"
"""A marker that the tests put in user data and keys. It must not appear in any telemetry."""
DEVICE_PRODUCT = {"kind": "Product", "type": "IOT_HUB", "digitalTwins": "plant", "mapping": {"modelId": MODEL_ID}}


@pytest.fixture
def app(azurite, cosmos, adx, adt, tmp_path):
    settings = azurite.settings | cosmos.settings | adx.settings
    settings |= {"ADT_ENDPOINTS": f"plant={adt.url}", "ADMIN_KEY": CANARY, "TELEMETRY_FILE": str(tmp_path / "out.json")}
    app = install_equipment_example(Application(Settings(settings, is_hosted=True)))
    apply_document(app, **make_product())
    apply_document(app, **DEVICE_PRODUCT, name="pumps")
    adt.add_model(MODEL_ID, {"rpm": "integer"})
    return app


def create_instrumented_worker(app):
    return FunctionsWorker(app.settings.environment, app_directory=REPOSITORY_ROOT / "tests/support/watched_app")


def export_telemetry(worker):
    worker.invoke_timer_trigger("export")
    return json.loads((REPOSITORY_ROOT / worker.settings["TELEMETRY_FILE"]).read_text())


def upload_file(app, worker, relative_path, content):
    app.get_file_store().write(f"in/{relative_path}", content)
    worker.invoke_blob_trigger(f"in/{relative_path}")


def send_device_messages(worker, *bodies):
    events = [HubEvent(body.encode(), {"note": CANARY}, {"iothub-connection-device-id": CANARY}) for body in bodies]
    worker.invoke_event_hub_trigger("receive_device_messages", events)


def fail_requests_with_canary(fake_server, status, error_code):
    """Make `fake_server` respond to every request with an error that contains `CANARY`."""

    def raise_http_error(_request):
        details = {"@message": CANARY, "@permanent": True}
        raise HttpError(status, error_code, f"Not » {CANARY}.", {"Retry-After": "3600"}, **details)

    fake_server.handle_request = raise_http_error


def test_telemetry_reports_deliveries_and_failures(app):
    with create_instrumented_worker(app) as worker:
        upload_file(app, worker, "plant/good.csv", make_csv(1, 2, 3))
        upload_file(app, worker, "plant/bad.csv", make_csv(1) + b"soon,2\n")
        upload_file(app, worker, "missing/a.csv", make_csv(1))
        send_device_messages(worker, '{"rpm": 900}', "{")
        worker.invoke_timer_trigger("sweep")
        telemetry = export_telemetry(worker)

    get_values = partial(select_metric_values, telemetry["metrics"])
    assert get_values(metrics.FILE_COUNTER) == {"plant delivered": 1, "plant failed": 1, "_unknown failed": 1}
    assert get_values(metrics.READING_COUNTER) == {"plant file direct": 3, "pumps message twins": 1}
    assert get_values(metrics.MESSAGE_COUNTER) == {"pumps Product passed": 1, "pumps Product rejected": 1}
    assert get_values(metrics.DEAD_LETTER_COUNTER) == {"pumps": 1}
    assert get_values(metrics.LAG_HISTOGRAM).keys() == {"plant file", "_all iotHub"}
    assert get_values(metrics.HEARTBEAT_COUNTER) == {"": 1}
    assert get_values(metrics.WAITING_AGE_HISTOGRAM) == get_values(metrics.BLOCKED_WORK_COUNTER) == {}
    invalid_file_record, missing_product_record = (record for record in telemetry["logs"] if "cause" in record)
    assert (invalid_file_record["file"], invalid_file_record["line"]) == ("bad.csv", 3)
    assert invalid_file_record["cause"] == "Rows or cells do not match the mapping."
    assert "soon" in app.get_receipt_store().get(invalid_file_record["product"], invalid_file_record["receipt"]).reason
    assert missing_product_record["product"] == "missing"
    assert missing_product_record["cause"] == "The directory name matches no product."


def test_telemetry_contains_no_user_data_or_keys(app, adx, adt, capfd):
    with create_instrumented_worker(app) as worker:
        upload_file(app, worker, "plant/bad.csv", make_csv(1) + f"{CANARY},2\n".encode())
        upload_file(app, worker, "plant/header.csv", f"{CANARY},flow\n1,2\n".encode())
        send_device_messages(worker, '{"rpm": 1}', f'{{"{CANARY}": 1}}')
        worker.invoke_event_hub_trigger("receive_events", [HubEvent(CANARY.encode())])
        message_path = f"/api/messages/erp-context?code={CANARY}"
        message_response = worker.invoke_http_trigger("POST", message_path, f"{{{CANARY}".encode())
        records_path = f"/api/manage/datasets/equipment/records?key=equipment+name%3D{CANARY}"
        records_response = worker.invoke_http_trigger(
            "GET", records_path, headers={"Authorization": f"Bearer {CANARY}"}
        )
        fail_requests_with_canary(adx, 400, "Stream_WrongNumberOfFields")
        fail_requests_with_canary(adt, 503, "Busy")
        upload_file(app, worker, "plant/waiting.csv", make_csv(CANARY))
        worker.invoke_timer_trigger("sweep")
        with pytest.raises(WorkerError, match="returned HTTP 503") as error_info:
            send_device_messages(worker, '{"rpm": 2}')
        telemetry = export_telemetry(worker)

    assert (message_response.status, records_response.status) == (400, 200)
    assert [CANARY in receipt.reason for receipt in app.get_receipt_store().list_newest_first()] == [True] * 3
    assert "Stream_WrongNumberOfFields" in json.dumps(telemetry["logs"])
    get_values = partial(select_metric_values, telemetry["metrics"])
    assert get_values(metrics.BLOCKED_WORK_COUNTER) == {"plant file": 2, "_all iotHub": 1}
    assert get_values(metrics.WAITING_AGE_HISTOGRAM).keys() == {"plant file", "_all iotHub"}
    assert telemetry["spans"] == []
    assert CANARY not in json.dumps(telemetry) + str(error_info.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize("error_type", [ValueError, InvalidInputError])
def test_failed_sweep_redacts_error_and_records_no_heartbeat(error_type, app, monkeypatch, caplog, read_metric):
    def raise_error(_prefix):
        raise error_type(CANARY)

    monkeypatch.setattr(files, "app", app)
    monkeypatch.setattr(app.get_file_store(), "list", raise_error)

    with pytest.raises(RetryableError, match=error_type.__name__) as error_info:
        files.handle_sweep_timer()

    assert CANARY not in "".join(traceback.format_exception(error_info.value)) + caplog.text
    assert read_metric(metrics.HEARTBEAT_COUNTER) == {}
