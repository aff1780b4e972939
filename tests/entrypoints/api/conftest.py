"""Fixtures for the HTTP API tests."""

import pytest
from fastapi.testclient import TestClient

from shared.entrypoints.api import create_api


@pytest.fixture
def client(equipment_app):
    return TestClient(create_api(equipment_app), "http://127.0.0.1:7071")
