"""Tests of the container layout and error translation of the Cosmos DB document store."""

import pytest
from azure.cosmos.exceptions import CosmosResourceNotFoundError

from shared.adapters.azure.cosmos import CosmosDatabase, CosmosDocumentStore
from shared.errors import ConfigurationError, RetryableError
from tests.support.emulators import EMULATOR_KEY


def test_put_separates_config_and_state_containers(cosmos):
    document_store = CosmosDocumentStore(CosmosDatabase(cosmos.endpoint, cosmos.database, cosmos.key))
    for kind in ["Product", "Dataset", "Pipeline", "Receipt"]:
        document_store.put(kind, "", "a", {})
    database = cosmos.create_client().get_database_client(cosmos.database)
    expected_kinds_by_container = {"config": {"Product", "Dataset", "Pipeline"}, "state": {"Receipt"}}
    for container_name, expected_kinds in expected_kinds_by_container.items():
        items = database.get_container_client(container_name).read_all_items()
        assert {item["kind"] for item in items} == expected_kinds


def test_get_raises_configuration_error_for_missing_container(cosmos):
    document_store = CosmosDocumentStore(CosmosDatabase(cosmos.endpoint, "absent", cosmos.key))
    with pytest.raises(ConfigurationError, match='no container "config" in a database "absent"'):
        document_store.get("Product", "", "a")


@pytest.mark.parametrize(
    ("status", "expected_type"),
    [
        (401, ConfigurationError),
        (403, ConfigurationError),
        (429, RetryableError),
        (503, RetryableError),
        (None, RetryableError),
    ],
)
def test_get_classifies_error_by_status(failing_server, status, expected_type):
    document_store = CosmosDocumentStore(CosmosDatabase(failing_server(status), "plant", EMULATOR_KEY))
    with pytest.raises(expected_type, match=r"Cosmos DB at 127\.0\.0\.1") as exc_info:
        document_store.get("Product", "", "a")
    assert exc_info.type is expected_type


@pytest.mark.parametrize("key", [None, "hush!x"])
def test_database_rejects_invalid_key_without_quoting_it(cosmos_server, key):
    with pytest.raises(ConfigurationError, match="key") as exc_info:
        CosmosDocumentStore(CosmosDatabase(cosmos_server, "plant", key)).get("Product", "", "a")
    assert "hush" not in str(exc_info.value)


def test_open_container_does_not_suppress_replication_lag(cosmos):
    database = CosmosDatabase(cosmos.endpoint, cosmos.database, cosmos.key)
    with (
        pytest.raises(RetryableError, match="has not replicated"),
        database.open_container("state", ignored_statuses=(404,)),
    ):
        raise CosmosResourceNotFoundError(404, "The read session is not available.", sub_status=1002)
