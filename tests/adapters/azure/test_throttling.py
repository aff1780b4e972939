"""Tests that the throttling metric counts each service's throttling response, but not an outage."""

import pytest
from azure.eventhub._pyamqp import error as amqp

from shared import metrics
from shared.adapters.azure.adx import AzureAdxClient
from shared.adapters.azure.blob_storage import BlobFileStore
from shared.adapters.azure.cosmos import CosmosDatabase, CosmosDocumentStore
from shared.adapters.azure.digital_twins import AzureTwinClient
from shared.adapters.azure.event_hubs import AzureEventHubProducer
from shared.errors import RetryableError
from tests.support.emulators import EMULATOR_KEY
from tests.support.fake_server import FakeServer, HttpResponse
from tests.support.hubs import EVENT_HUB_NAMESPACE, event_hubs

__all__ = ["event_hubs"]

OPERATIONS_BY_SERVICE = {
    "adx": lambda url: AzureAdxClient(url, "plant").ingest_streaming("readings", b"x"),
    "adt": lambda url: AzureTwinClient(url).get("pump"),
    "cosmos": lambda url: CosmosDocumentStore(CosmosDatabase(url, "plant", EMULATOR_KEY)).get("Product", "", "a"),
}


@pytest.mark.parametrize("service", OPERATIONS_BY_SERVICE)
def test_throttling_metric_counts_429_but_not_503(service, failing_server, read_metric):
    for status in (503, 429):
        with pytest.raises(RetryableError):
            OPERATIONS_BY_SERVICE[service](failing_server(status))

    assert read_metric(metrics.THROTTLING_COUNTER) == {service: 1}


def test_throttling_metric_counts_blob_storage_server_busy(read_metric, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda *_: None)
    with FakeServer() as server, pytest.raises(RetryableError):
        server.handle_request = lambda _: HttpResponse(503, None, {"x-ms-error-code": "ServerBusy"})
        BlobFileStore.from_connection_settings(
            connection_string=f"BlobEndpoint={server.url}/plant;AccountName=plant;AccountKey={EMULATOR_KEY}"
        )

    assert read_metric(metrics.THROTTLING_COUNTER) == {"blobs": 1}


def test_throttling_metric_counts_event_hubs_server_busy(event_hubs, read_metric):
    event_hubs.injected_faults.append(amqp.AMQPException(b"com.microsoft:server-busy"))
    with pytest.raises(RetryableError):
        AzureEventHubProducer(EVENT_HUB_NAMESPACE).send("out", [b"{}"])

    assert read_metric(metrics.THROTTLING_COUNTER) == {"eventHubs": 1}
