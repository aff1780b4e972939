"""A fake of Event Hubs that uses the real SDK client and batches, and replaces only the AMQP link."""

from collections import defaultdict

import pytest
from azure.eventhub import EventHubProducerClient
from azure.eventhub._producer import EventHubProducer

from shared.adapters.azure import event_hubs as event_hubs_adapter

EVENT_HUB_NAMESPACE = "example.servicebus.windows.net"


class FakeEventHubs:
    """Records the batches that its clients send, by lowercase hub name.

    Each send attempt consumes one item of `injected_faults`: an exception to raise as the AMQP layer would, a callback
    to run before the send, or None.
    """

    namespace = EVENT_HUB_NAMESPACE

    def __init__(self):
        self.batches = defaultdict(list)
        self.injected_faults = []
        self.max_link_message_bytes = 1024 * 1024
        self.clients = []

    def get_bodies(self, hub_name):
        return [b"".join(event.body) for batch in self.batches[hub_name] for event in batch._internal_events]

    def create_client(self, *args, **kwargs):
        client = EventHubProducerClient(*args, **kwargs)
        client._max_message_size_on_link = self.max_link_message_bytes
        client.send_batch = lambda batch, timeout: self._send_batch(client, batch, timeout)
        self.clients.append(client)
        return client

    def _send_batch(self, client, batch, timeout):
        def transfer_batch(**_):
            fault = self.injected_faults.pop(0) if self.injected_faults else None
            if isinstance(fault, Exception):
                raise fault
            if fault:
                fault()
            assert batch.size_in_bytes <= self.max_link_message_bytes
            self.batches[client.eventhub_name.lower()].append(batch)

        # The SDK's retry wrapper translates AMQP errors into the exceptions that callers receive.
        EventHubProducer._do_retryable_operation(client._create_producer(), transfer_batch, timeout)


@pytest.fixture
def event_hubs(monkeypatch):
    """A `FakeEventHubs` that receives every batch from the Event Hubs adapter. Import the fixture to use it."""
    fake_hubs = FakeEventHubs()
    monkeypatch.setattr(event_hubs_adapter, "get_credential", object)
    monkeypatch.setattr(event_hubs_adapter, "EventHubProducerClient", fake_hubs.create_client)
    return fake_hubs
