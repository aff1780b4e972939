"""Tests that the message routes never block the event loop, which serves all requests."""

import asyncio

import pytest

from shared.adapters.embedded.sqlite import SqliteDatabase
from shared.adapters.jq import SubprocessJqRunner
from shared.application import Application
from shared.pipelines.runner import PipelineRunner
from shared.settings import Settings
from tests.entrypoints.equipment import (
    ENRICHED_OVEN_MESSAGE,
    OVEN_MESSAGE,
    apply_document,
    install_equipment_example,
    load_equipment_file,
)
from tests.support.clock import FakeClock

ENRICH_STAGE = {"type": "enrich", "dataset": "equipment", "outputPath": ".payload.erp"}
INSTRUMENTED_METHODS = [(SqliteDatabase, "_acquire_connection"), (SubprocessJqRunner, "run"), (PipelineRunner, "run")]


@pytest.fixture
def equipment_app(tmp_path):
    return install_equipment_example(Application(Settings({"TWINMAPPER_HOME": str(tmp_path)}), FakeClock()))


@pytest.fixture
def event_loop_calls(monkeypatch):
    """Return a list that receives the class name whenever one of `INSTRUMENTED_METHODS` runs on the event loop."""
    class_names = []

    def instrument_method(owner_class, method_name):
        original_method = getattr(owner_class, method_name)

        def record_call(*args, **kwargs):
            if asyncio._get_running_loop():
                class_names.append(owner_class.__name__)
            return original_method(*args, **kwargs)

        monkeypatch.setattr(owner_class, method_name, record_call)

    for owner_class, method_name in INSTRUMENTED_METHODS:
        instrument_method(owner_class, method_name)
    return class_names


def test_pipeline_runs_on_event_loop_only_without_store_access(equipment_app, client, event_loop_calls):
    for request_index in range(100):
        if request_index % 17 == 0:
            load_equipment_file(equipment_app, "equipment.csv")
        assert client.post("/api/messages/erp-context", content=OVEN_MESSAGE).content == ENRICHED_OVEN_MESSAGE
        equipment_app.clock.advance(0.3)

    assert set(event_loop_calls) == {"PipelineRunner"}
    assert len(event_loop_calls) > 30


@pytest.mark.parametrize(
    ("input_path", "extra_fields"),
    [
        (".payload.assetid | tostring", {}),
        (".payload.assetid", {"destination": {"type": "eventHub", "hub": "enriched"}}),
    ],
    ids=["jq", "destination"],
)
def test_pipeline_with_jq_or_destination_runs_in_thread(
    equipment_app, client, event_loop_calls, input_path, extra_fields
):
    primary_key = equipment_app.get_dataset_service().get_view("equipment").dataset.primary_key
    stage = ENRICH_STAGE | {"conditions": [{"type": "keyMatch", "inputPath": input_path, "key": primary_key}]}
    apply_document(equipment_app, kind="Pipeline", name="blocking", stages=[stage], **extra_fields)

    for _ in range(3):
        assert b"Seattle" in client.post("/api/messages/blocking", content=OVEN_MESSAGE).content
    assert not event_loop_calls


@pytest.mark.parametrize(
    ("path_suffix", "body"),
    [("", b"[%b]" % b",".join([OVEN_MESSAGE] * 9000)), ("/batch", b"\n".join([OVEN_MESSAGE] * 9000))],
    ids=["array", "batch"],
)
def test_pipeline_runs_in_thread_for_large_body(client, event_loop_calls, path_suffix, body):
    # The first request fills the caches, so only the second runs on the event loop.
    for _ in range(2):
        client.post("/api/messages/erp-context", content=OVEN_MESSAGE)
    assert event_loop_calls == ["PipelineRunner"]

    headers = {"Content-Type": "application/x-ndjson"}
    response = client.post(f"/api/messages/erp-context{path_suffix}", content=body, headers=headers)

    assert response.content.count(b"Seattle") == 9000
    assert event_loop_calls == ["PipelineRunner"]
