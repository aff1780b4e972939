"""The metrics and logs that the source timer trigger emits."""

import logging

import pytest

from shared import metrics
from shared.entrypoints.triggers import sources
from shared.errors import ConflictError, InvalidInputError
from tests.sources.harness import DATASET_DESTINATION, format_minute

SECRET = "confidential"


@pytest.fixture
def run_timer(source_harness, monkeypatch, caplog):
    monkeypatch.setattr(sources, "app", source_harness.app)
    caplog.set_level(logging.INFO, "shared")
    return sources.handle_source_timer


def test_timer_counts_each_run_once(source_harness, run_timer, read_metric, caplog):
    source_harness.upsert_items(a=format_minute(1), b={"t": format_minute(1), "installed": SECRET})
    source_harness.apply_pipeline("p", DATASET_DESTINATION, dateFields=["installed"])
    source_harness.apply_pipeline("broken", DATASET_DESTINATION, collection="absent")
    run_timer()
    run_timer()

    assert read_metric(metrics.SOURCE_RUN_COUNTER) == {"p done": 1, "broken failed": 2}
    assert "2 documents read, 1 delivered, 1 dead letters" in caplog.text
    assert "source.collection" in caplog.text
    assert SECRET not in caplog.text
    assert source_harness.cosmos.key not in caplog.text


def test_timer_does_not_log_mismatched_value(source_harness, run_timer, caplog):
    source_harness.upsert_items(**{SECRET: SECRET})
    source_harness.apply_pipeline(destination=DATASET_DESTINATION)
    run_timer()

    assert "whereFormat" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.parametrize("error_type", [InvalidInputError, ConflictError, ValueError])
def test_timer_does_not_log_error_message_data(source_harness, run_timer, caplog, monkeypatch, error_type):
    def raise_error(*_, **__):
        raise error_type(f"» {SECRET} «")

    source_harness.upsert_items(a=format_minute(1))
    source_harness.apply_pipeline(destination=DATASET_DESTINATION)
    monkeypatch.setattr("shared.pipelines.runner.PipelineRunner.run_compiled", raise_error)
    run_timer()

    assert error_type.__name__ in caplog.text
    assert SECRET not in caplog.text
    stored_reason = source_harness.app.create_source_service().get_state("p").last_result.reason
    assert (SECRET in stored_reason) == (error_type is not ValueError)
