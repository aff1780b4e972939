"""Tests of the test environment: the emulator fixtures, isolation from Azure, and missing prerequisites."""

import azure.identity
import pytest

from tests.support.prerequisites import skip_missing_prerequisite


def test_azurite_fixture_creates_empty_container(azurite):
    assert list(azurite.create_client().list_blobs()) == []


def test_cosmos_fixture_creates_deployed_containers(cosmos):
    containers = cosmos.create_client().get_database_client(cosmos.database).list_containers()
    assert {container["id"] for container in containers} == {"config", "references", "state"}


def test_isolation_fails_test_on_credential_construction(isolation_violations):
    with pytest.raises(pytest.fail.Exception):
        azure.identity.EnvironmentCredential()
    assert isolation_violations.pop() == "build EnvironmentCredential"


@pytest.mark.parametrize(
    ("ci_variable", "expected_exception"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_missing_prerequisite_skips_locally_and_fails_in_ci(monkeypatch, ci_variable, expected_exception):
    monkeypatch.setenv("CI", ci_variable)
    with pytest.raises(expected_exception, match=r"Node is missing\. Install it\."):
        skip_missing_prerequisite("Node", "Install it.")
