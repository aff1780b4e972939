"""Tests of `AzureTwinClient` against the fake Azure Digital Twins server."""

import threading

import pytest

from shared.adapters.azure.digital_twins import AzureTwinClient
from shared.errors import ConfigurationError, InvalidInputError, RetryableError
from tests.support.adt import MODEL_ID, adt

__all__ = ["adt"]

NEW_TWIN_BODY = {"$metadata": {"$model": MODEL_ID}}
PATCH_OPERATIONS = [{"op": "add", "path": "/a", "value": 1}]


@pytest.fixture
def twin_client(adt):
    return AzureTwinClient(adt.url)


@pytest.mark.parametrize("twin_id", ["", ".", ".."])
def test_client_rejects_id_that_changes_url_path(twin_client, adt, twin_id):
    for operation in (
        lambda: twin_client.get(twin_id),
        lambda: twin_client.create(twin_id, NEW_TWIN_BODY),
        lambda: twin_client.patch(twin_id, PATCH_OPERATIONS, etag="*"),
    ):
        with pytest.raises(InvalidInputError, match="cannot be the id"):
            operation()
    assert adt.count_requests() == 0


@pytest.mark.parametrize(("status", "expected_hint"), [(404, "tenant"), (401, "Data Owner"), (403, "Data Owner")])
def test_get_raises_configuration_error_without_access(twin_client, adt, status, expected_hint):
    adt.inject_error(status)
    with pytest.raises(ConfigurationError, match=expected_hint):
        twin_client.get("pump")


@pytest.mark.parametrize(
    ("error_code", "expected_type"),
    [
        ("ModelDecommissioned", ConfigurationError),
        ("TwinLimitReached", ConfigurationError),
        ("InvalidArgument", InvalidInputError),
    ],
)
def test_create_classifies_rejection_by_error_code(twin_client, adt, error_code, expected_type):
    adt.inject_error(400, error_code)
    with pytest.raises(expected_type):
        twin_client.create("pump", NEW_TWIN_BODY)


@pytest.mark.parametrize(("status", "expected_retry_after"), [(429, 3), (500, 3), (503, 3), (None, None)])
def test_get_makes_one_attempt_during_outage(twin_client, adt, status, expected_retry_after):
    if status:
        adt.inject_error(status, retry_after_seconds=3)
    else:
        adt.drop_response()
    with pytest.raises(RetryableError) as exc_info:
        twin_client.get("pump")
    assert exc_info.type is RetryableError
    assert exc_info.value.retry_after_seconds == expected_retry_after
    assert adt.count_requests() == 1


def test_patch_is_throttled_after_ten_writes_per_second(twin_client, adt):
    adt.monotonic = lambda: 0
    adt.add_twin("pump")
    for _ in range(10):
        twin_client.patch("pump", PATCH_OPERATIONS, etag="*")
    with pytest.raises(RetryableError) as exc_info:
        twin_client.patch("pump", PATCH_OPERATIONS, etag="*")
    assert exc_info.value.retry_after_seconds == 1
    assert adt.connection_count == 1


def test_get_times_out_when_instance_is_unresponsive(adt):
    released = threading.Event()
    adt.on_request = lambda _: released.wait(20)
    with pytest.raises(RetryableError, match="did not respond"):
        AzureTwinClient(adt.url, timeout_seconds=0.05).get("pump")
    released.set()


def test_list_models_reads_all_pages(twin_client, adt):
    for index in range(150):
        adt.add_model(f"dtmi:test:M{index};1")
    assert [model["@id"] for model in twin_client.list_models()] == list(adt.models)


def test_create_raises_configuration_error_for_missing_model(twin_client, adt):
    adt.models.clear()
    with pytest.raises(ConfigurationError, match=MODEL_ID):
        twin_client.create("pump", NEW_TWIN_BODY)


def test_list_reads_all_pages(twin_client, adt):
    for index in range(250):
        adt.add_twin(f"pump-{index}")
    assert [twin.id for twin in twin_client.list()] == list(adt.twins)


@pytest.mark.parametrize(("error_count", "expected_type"), [(1, InvalidInputError), (None, ConfigurationError)])
def test_get_distinguishes_unroutable_id_from_missing_instance(twin_client, adt, error_count, expected_type):
    adt.inject_error(404, times=error_count)
    with pytest.raises(expected_type):
        twin_client.get("line/1")
