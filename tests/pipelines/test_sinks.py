import pytest

from shared.errors import ConfigurationError, RetryableError

HUB_DESTINATION = {"type": "eventHub", "hub": "out"}
DATASET_DESTINATION = {"type": "dataset", "dataset": "ref"}


def make_assets(asset_ids):
    return [{"id": asset_id} for asset_id in asset_ids]


def test_event_hub_sink_retries_and_rejects_oversized_message(harness):
    harness.apply_pipeline(destination=HUB_DESTINATION)
    harness.event_hub_producer.injected_errors = [RetryableError("busy")] * 2

    result = harness.run_pipeline(1, "x" * 100, 3)

    assert harness.event_hub_producer.sent_events == [("out", 1), ("out", 3)]
    assert result.rejections == {1: 'Event Hub "out": The message has 102 bytes, and the limit for an event is 100.'}


def test_event_hub_outage_raises_unless_delivery_is_disabled(harness):
    harness.apply_pipeline(destination=HUB_DESTINATION)
    harness.event_hub_producer.injected_errors = [RetryableError("down")] * 1000

    with pytest.raises(RetryableError):
        harness.run_pipeline(1)
    assert harness.run_pipeline(1, deliver=False).payloads == [b"1"]


def test_event_hub_sink_rejects_source_hub_as_destination(harness):
    harness.apply_pipeline(source={"type": "eventHub"}, destination=HUB_DESTINATION | {"hub": "IN"})

    with pytest.raises(ConfigurationError, match="EVENTHUB_NAME"):
        harness.run_pipeline(1)
    assert not harness.event_hub_producer.sent_events


def test_dataset_sink_rejects_only_messages_with_invalid_records(harness):
    harness.apply_dataset(payload=".payload.data")
    harness.apply_pipeline(destination=DATASET_DESTINATION)

    result = harness.run_pipeline({"data": {"id": "a"}}, {"data": {}}, {}, {"data": [{"id": "b"}, 5]})

    assert harness.list_records() == make_assets("ab")
    assert "primary key" in result.rejections[1]
    assert "nothing at .payload.data" in result.rejections[2]
    assert "Element 1" in result.rejections[3]


def test_dataset_sink_isolates_message_that_fails_entire_load(harness):
    harness.apply_dataset(timestamp=".at", timeZone="UTC")
    harness.apply_pipeline(destination=DATASET_DESTINATION)

    result = harness.run_pipeline(
        {"id": "a", "at": "2024-01-01"}, {"id": "b", "at": "03/04/2024"}, {"id": "c", "at": "2024-01-01"}
    )

    assert list(result.rejections) == [1]
    assert [record["id"] for record in harness.list_records()] == ["a", "c"]


def test_replace_loads_each_array_as_entire_dataset(harness):
    harness.apply_dataset(make_assets("abcd"))
    harness.apply_pipeline(destination=DATASET_DESTINATION | {"replace": True})

    assert not harness.run_pipeline(make_assets("abc"), make_assets("bce")).rejections
    assert harness.list_records() == make_assets("bce")


@pytest.mark.parametrize(
    ("payloads", "expected_reason"),
    [([[]], "more than half"), ([make_assets("a")], "more than half"), (make_assets("abc"), "an array of all records")],
)
def test_replace_rejects_small_or_non_array_payload(harness, payloads, expected_reason):
    harness.apply_dataset(make_assets("abcd"))
    harness.apply_pipeline(destination=DATASET_DESTINATION | {"replace": True})

    assert expected_reason in harness.run_pipeline(*payloads).rejections[0]
    assert harness.list_records() == make_assets("abcd")
