"""Contract tests of `EventHubProducer`, run against local files and the Event Hubs SDK with a fake link."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from shared.adapters.azure.event_hubs import AzureEventHubProducer
from shared.adapters.embedded.sinks import LocalEventHubProducer
from shared.errors import InvalidInputError
from shared.ports import EventHubProducer
from tests.support.hubs import event_hubs

__all__ = ["event_hubs"]


class ProducerHarness(NamedTuple):
    """A producer, and a function that returns the bodies that a hub has received."""

    producer: EventHubProducer
    get_bodies: Callable[[str], list[bytes]]


@pytest.fixture(params=["local", "azure"])
def producer_harness(request, tmp_path, event_hubs):
    def read_local_bodies(hub_name):
        return [line for file in tmp_path.glob(f"hubs/{hub_name}.jsonl") for line in file.read_bytes().splitlines()]

    if request.param == "local":
        return ProducerHarness(LocalEventHubProducer(tmp_path / "hubs"), read_local_bodies)
    return ProducerHarness(AzureEventHubProducer(event_hubs.namespace), event_hubs.get_bodies)


def test_send_preserves_content_and_order(producer_harness):
    producer, get_bodies = producer_harness
    producer.send("a", [b'{"n":1.10}', '"m³"'.encode()])
    producer.send("b.2", [b"2"])
    producer.send("a", [])
    producer.send("A", [b"3"])
    assert get_bodies("a") == [b'{"n":1.10}', '"m³"'.encode(), b"3"]
    assert get_bodies("b.2") == [b"2"]


def test_send_accepts_messages_of_max_event_bytes(producer_harness):
    producer, get_bodies = producer_harness
    bodies = [digit * producer.max_event_bytes for digit in (b"1", b"2")]
    producer.send("a", bodies)
    assert get_bodies("a") == bodies


def test_send_rejects_oversized_message_before_sending_any(producer_harness):
    producer, get_bodies = producer_harness
    with pytest.raises(InvalidInputError, match="1,000,001 bytes"):
        producer.send("a", [b"1", b"1" * (producer.max_event_bytes + 1)])
    assert get_bodies("a") == []


@pytest.mark.parametrize("hub_name", ["", "..", "../a", "a/Partitions/0", "a\\b", "a?b", "a\n", "a" * 257])
def test_send_rejects_invalid_hub_name(producer_harness, hub_name):
    with pytest.raises(InvalidInputError, match="a hub's name has"):
        producer_harness.producer.send(hub_name, [b"1"])


def test_concurrent_sends_lose_no_message(producer_harness):
    producer, get_bodies = producer_harness
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: producer.send("a", [b"%d" % number]), range(20)))
    assert sorted(map(int, get_bodies("a"))) == list(range(20))
