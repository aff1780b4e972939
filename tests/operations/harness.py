"""Test data and helpers that act on an `IngestionHarness`, for the tests of status, clearing and retention."""

from shared.config.loader import validate_document_data
from shared.messaging.dead_letters import RejectedMessage
from shared.services import documents
from tests.ingestion.harness import make_csv

SECONDS_PER_DAY = 86_400
INVALID_CSV = b"nothing,useful\n1,2\n"
CSV_WITH_INVALID_ROW = make_csv(*range(20)) + b"no time,5\n"


def apply_document(harness, **document):
    documents.apply_documents(harness.app, [validate_document_data(document, "test")])


def build_report(harness, period=None):
    return harness.app.create_status_reporter().build_report(period)


def get_document_status(harness, name="plant", period=None):
    [status] = (status for status in build_report(harness, period).documents if status.name == name)
    return status


def store_dead_letters(harness, name, *bodies, kind="Product"):
    harness.app.get_dead_letter_store().store_messages(
        kind, name, [RejectedMessage(body=body, source="iotHub", reason="Rejected.") for body in bodies]
    )


def record_document_reads(harness, monkeypatch):
    """Return a list to which the kind of each document is appended when the document store reads it."""
    store = harness.app.get_document_store()
    original_get = store.get
    original_list = store.list
    read_kinds = []

    def get_document(kind, *key):
        read_kinds.append(kind)
        return original_get(kind, *key)

    def list_documents(kind, *args, **kwargs):
        for stored in original_list(kind, *args, **kwargs):
            read_kinds.append(kind)
            yield stored

    monkeypatch.setattr(store, "get", get_document)
    monkeypatch.setattr(store, "list", list_documents)
    return read_kinds
