"""Tests of the admin key check and the same-origin check."""

import re

import pytest
from fastapi.testclient import TestClient

from shared.application import Application
from shared.entrypoints.api import create_api
from shared.settings import Settings
from tests.entrypoints.api.harness import RECORDS_PATH

KEY_VAULT_REFERENCE = "@Microsoft.KeyVault(SecretUri=https://vault.example/secrets/admin)"


@pytest.mark.parametrize(
    ("is_hosted", "admin_key", "authorization"),
    [
        (True, "", ""),
        (True, "", "Bearer "),
        (True, KEY_VAULT_REFERENCE, f"Bearer {KEY_VAULT_REFERENCE}"),
        (True, "right", "Bearer wrong"),
        (True, "right", "Bearer rïght"),
        (True, "right", "Basic right"),
        (False, "right", ""),
    ],
)
def test_all_routes_except_messages_require_admin_key(is_hosted, admin_key, authorization):
    client = TestClient(create_api(Application(Settings({"ADMIN_KEY": admin_key}, is_hosted))), "http://localhost")
    paths = client.get("/api/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if not path.startswith("/api/messages/")]

    assert len(routes) >= 5
    for method, path in routes:
        response = client.request(method, re.sub("[{}]", "", path), headers={"authorization": authorization.encode()})
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
        assert path.startswith("/api/manage/")
        assert paths[path][method]["security"] == [{"adminKey": []}]


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),
        ({"host": "site.example"}, 403),
        ({"host": "localhost.site.example:7071"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_local_api_rejects_foreign_host_or_origin(client, headers, expected_status):
    assert client.get(RECORDS_PATH, headers=headers).status_code == expected_status
