"""Tests that `FunctionsWorker` passes the data of each trigger type through Microsoft's worker unchanged."""

import json

import pytest

from tests.support.worker import FunctionsWorker, HubEvent, WorkerError

APP_SOURCE = """
import json, os, pathlib, typing
import azure.functions as func

app = func.FunctionApp()

@app.route(route="echo/{first}/{*remainder}", methods=["POST"])
def echo_request(req: func.HttpRequest) -> func.HttpResponse:
    echoed = json.dumps([dict(req.route_params), dict(req.params), req.headers["x-sent"]])
    return func.HttpResponse(req.get_body(), status_code=201, headers={"x-echo": echoed})

@app.route(route="length", methods=["POST"])
def echo_length(req: func.HttpRequest) -> func.HttpResponse:
    return func.HttpResponse(json.dumps([req.headers.get("content-length"), req.get_body().decode()]))

@app.retry(strategy="fixed_delay", max_retry_count="-1", delay_interval="00:00:05")
@app.event_hub_message_trigger(
    "events", "hub", "EVENTHUB", cardinality=func.Cardinality.MANY, data_type=func.DataType.BINARY
)
def record_events(events: typing.List[func.EventHubEvent]) -> None:
    received = [
        [event.get_body().hex(), event.sequence_number, event.metadata["PropertiesArray"][index], event.iothub_metadata]
        for index, event in enumerate(events)
    ]
    pathlib.Path(os.environ["EVENTS_FILE"]).write_text(json.dumps(received))

@app.timer_trigger("timer", "0 * * * * *")
def raise_error(timer: func.TimerRequest) -> None:
    raise ValueError(f"past due: {timer.past_due}")
"""


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "function_app.py").write_text(APP_SOURCE)
    with FunctionsWorker({"EVENTS_FILE": str(tmp_path / "events.json")}, app_directory=tmp_path) as worker:
        yield worker


def test_http_trigger_routes_request_and_returns_response(worker):
    response = worker.invoke_http_trigger("POST", "/api/echo/a%20b/c/d?x=1", b"\xff\x00", headers={"X-Sent": "yes"})

    assert (response.status, response.body) == (201, b"\xff\x00")
    assert json.loads(response.headers["x-echo"]) == [{"first": "a b", "remainder": "c/d"}, {"x": "1"}, "yes"]
    assert worker.invoke_http_trigger("GET", "/api/echo/a/b").status == 404
    assert worker.invoke_http_trigger("POST", "/echo/a/b").status == 404


def test_http_forwards_body_only_with_content_length(worker):
    def post_body(body, **options):
        return json.loads(worker.invoke_http_trigger("POST", "/api/length", body, **options).body)

    assert post_body(b"abc") == ["3", "abc"]
    assert post_body(b"") == ["0", ""]
    assert post_body(b"abc", headers={"Transfer-Encoding": "chunked"}) == [None, ""]
    assert post_body(b"abc", content_length=False) == [None, ""]


def test_event_hub_trigger_preserves_bodies_and_properties(worker, tmp_path):
    device_properties = {"iothub-connection-device-id": "pump-1"}

    worker.invoke_event_hub_trigger(
        "record_events", [HubEvent(b"1.10", {"unit": "bar"}), HubEvent(b"\xff", system_properties=device_properties)]
    )

    assert json.loads((tmp_path / "events.json").read_text()) == [
        [b"1.10".hex(), 0, {"unit": "bar"}, {}],
        ["ff", 1, {}, {"connection-device-id": "pump-1"}],
    ]
    assert worker.functions["record_events"].retry.max_retry_count == -1


def test_invocation_error_raises_worker_error(worker):
    with pytest.raises(WorkerError, match="ValueError: past due: True"):
        worker.invoke_timer_trigger("raise_error", past_due=True)


def test_import_error_raises_worker_error(tmp_path):
    (tmp_path / "function_app.py").write_text("import os; os.environ['STORAGE']")

    with pytest.raises(WorkerError, match="KeyError: 'STORAGE'"):
        FunctionsWorker(app_directory=tmp_path)
