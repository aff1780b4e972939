"""Tests of the log records of the blob trigger and sweep timer handlers."""

import logging

import pytest

from shared.application import Application
from shared.config.loader import validate_document_data
from shared.entrypoints.triggers import files
from shared.settings import Settings
from tests.ingestion.harness import make_csv, make_product


@pytest.fixture
def app(azurite, cosmos, monkeypatch, caplog):
    """Return a hosted application without ADX_ENDPOINT, and make the handlers use it."""
    app = Application(Settings(azurite.settings | cosmos.settings, is_hosted=True))
    app.catalog.apply([validate_document_data(make_product(), "test")])
    monkeypatch.setattr(files, "app", app)
    caplog.set_level(logging.INFO, "shared")
    return app


def test_blob_event_logs_missing_setting_and_leaves_file_waiting(app, caplog):
    app.get_file_store().write("in/plant/a.csv", make_csv(1))

    files.handle_blob_event("in/plant/a.csv")

    (receipt,) = app.get_receipt_store().list_newest_first()
    assert receipt.status == "waiting"
    assert "ADX_ENDPOINT" in receipt.reason
    assert "ADX_ENDPOINT" in caplog.text


def test_sweep_logs_failure_without_file_data(app, caplog):
    app.get_file_store().write("in/plant/a.csv", make_csv(1) + b"secret,2\n")

    files.handle_sweep_timer()

    (receipt,) = app.get_receipt_store().list_newest_first()
    assert "secret" in receipt.reason
    assert receipt.id in caplog.text
    assert "secret" not in caplog.text


def test_blob_event_logs_path_traversal_without_raising(app, caplog):
    files.handle_blob_event("in/../processed/a.csv")

    assert "was not ingested or moved" in caplog.text
