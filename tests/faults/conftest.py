"""Fixtures of the fault injection tests: a harness for each combination of stores."""

import pytest

from tests.faults.harness import FaultInjectionHarness
from tests.support.adt import adt
from tests.support.adx import adx

__all__ = ["adt", "adx"]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("shared.delivery.adx_chunks.MAX_CHUNK_BYTES", 200)


@pytest.fixture
def embedded_harness(tmp_path):
    return FaultInjectionHarness.from_home_directory(tmp_path)


@pytest.fixture
def fake_server_harness(tmp_path, adx, adt):
    """Embedded file and document stores, with fake servers for Azure Data Explorer and Azure Digital Twins."""
    adt.quotas = {}
    return FaultInjectionHarness(
        {"TWINMAPPER_HOME": str(tmp_path), "ADT_ENDPOINTS": f"gencsv={adt.url}"} | adx.settings
    )


@pytest.fixture
def emulator_harness(fake_server_harness, azurite, cosmos):
    """The fake servers of `fake_server_harness`, with emulators for Blob Storage and Cosmos DB."""
    return FaultInjectionHarness(fake_server_harness.settings | azurite.settings | cosmos.settings)


@pytest.fixture(params=["embedded_harness", "emulator_harness"], ids=["embedded", "emulated"])
def harness(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def disable_activity_flush_timer(monkeypatch):
    """Disable the activity timer: a real crash would cancel it, and its call would consume a fault of another call."""
    monkeypatch.setattr("shared.activity.ActivityRecorder._schedule_flush", lambda _: None)
