"""A source collection in cosmosdb-server, and an application with embedded stores that reads it."""

import json
from dataclasses import dataclass

import pytest
import requests
from azure.cosmos import PartitionKey

from shared.application import Application
from shared.common.time import NO_DEADLINE
from shared.config.loader import validate_document_data
from shared.parsing.timestamps import parse_instant
from shared.services.documents import apply_documents
from shared.settings import Settings
from shared.sources.writer import SourceCallbacks
from tests.support.clock import FakeClock
from tests.support.fake_server import FakeServer, HttpResponse

LAST_RUN_VARIABLE = "$analytic.AnalyticLastSuccessfulRunScheduledStartTime"
CURRENT_RUN_VARIABLE = "$analytic.AnalyticScheduledStartTime"
INCREMENTAL_WHERE = f"t > '{LAST_RUN_VARIABLE}' and t <= '{CURRENT_RUN_VARIABLE}'"
DATASET_DESTINATION = {"type": "dataset", "dataset": "assets"}


def format_minute(minute):
    return f"2024-01-01T00:{minute:02}:00Z"


class CosmosProxyServer(FakeServer):
    """A proxy that injects errors, because cosmosdb-server neither checks keys nor throttles."""

    def __init__(self, endpoint):
        super().__init__()
        self._endpoint = endpoint

    def handle_request(self, request):
        url = f"{self._endpoint}/{'/'.join(request.path)}"
        response = requests.request(request.method, url, headers=dict(request.headers), data=request.body)
        headers = {name: value for name, value in response.headers.items() if name.startswith("x-ms")}
        return HttpResponse(response.status_code, response.json(), headers)


@dataclass
class SourceHarness:
    """Writes to the collection "assets", and runs the source of a pipeline, by default "p"."""

    cosmos: object
    container: object
    app: Application

    def upsert_items(self, **documents):
        """Upsert one item per keyword, which is its id. The value is a dict of fields, or the value of field `t`."""
        for item_id, fields in documents.items():
            self.container.upsert_item({"id": item_id, **(fields if isinstance(fields, dict) else {"t": fields})})

    def make_source(self, **fields):
        account = {"endpoint": self.cosmos.endpoint, "masterKey": self.cosmos.key, "database": self.cosmos.database}
        return {
            "type": "cosmos",
            **account,
            "collection": "assets",
            "where": INCREMENTAL_WHERE,
            "schedule": "*/5 * * * *",
        } | fields

    def apply_pipeline(self, name="p", destination=None, stages=(), **fields):
        """Apply the dataset "assets", and a pipeline whose source has the extra `fields`."""
        keys = {"id": {"path": ".id", "primaryKey": True}, "site": {"path": ".site"}}
        dataset = {"kind": "Dataset", "name": "assets", "ttl": "never", "keys": keys}
        pipeline = {"kind": "Pipeline", "name": name, "source": self.make_source(**fields), "stages": list(stages)}
        apply_documents(
            self.app,
            [
                validate_document_data(dataset, "test"),
                validate_document_data(pipeline | {"destination": destination}, "test"),
            ],
        )

    def pull_source(self, scheduled_time=None, **options):
        """Run the source and return the run result. The output of a pipeline without a destination is in `payloads`."""
        self.payloads = []
        callbacks = SourceCallbacks(lambda lines: self.payloads.extend(map(json.loads, bytes(lines).splitlines())))
        scheduled_ticks = parse_instant(scheduled_time) if scheduled_time else None
        return self.app.create_source_service().pull_source("p", scheduled_ticks, callbacks, **options).last_result

    def pull_ids(self, scheduled_time=None):
        result = self.pull_source(scheduled_time)
        assert result.status == "done", result.reason
        return sorted(payload["id"] for payload in self.payloads)

    def run_due_sources(self, deadline=NO_DEADLINE):
        return list(self.app.create_source_service().run_due_sources(deadline))

    def get_watermark(self):
        return self.app.create_source_service().get_state("p").watermark.end_time[:19] + "Z"

    def get_records(self):
        return {
            record.keys["id"]: json.loads(record.body)
            for record in self.app.get_dataset_service().list_records("assets").records
        }


@pytest.fixture
def source_harness(cosmos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with cosmos.create_client() as client:
        container = client.get_database_client(cosmos.database).create_container("assets", PartitionKey("/id"))
        app = Application(Settings({}), FakeClock(parse_instant(format_minute(59))))
        yield SourceHarness(cosmos, container, app)


@pytest.fixture
def cosmos_proxy(cosmos):
    with CosmosProxyServer(cosmos.endpoint) as proxy:
        yield proxy


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("shared.sources.reader.SOURCE_PAGE_SIZE", 2)
