"""Recovery when any port call fails, before or after it takes effect, or when the process crashes at that call."""

import os
import random
import threading
from contextlib import suppress

import pytest

from shared.errors import RetryableError
from tests.faults.harness import FaultInjectionHarness
from tests.faults.injection import enumerate_faults
from tests.faults.scenarios import SCENARIOS
from tests.ingestion.harness import SimulatedCrash

SEEDS = range(int(os.environ.get("FAULT_SEEDS", "1")))

pytestmark = pytest.mark.usefixtures("small_chunks")


def assert_recovery(scenario_class, harness, *faults):
    """Run the scenario with each of `faults` and then without one, until it completes. Verify its final state."""
    scenario = scenario_class(harness)
    try:
        for fault in faults:
            with suppress(RetryableError, SimulatedCrash):
                scenario.run(harness.create_app(fault))
                # A completed run is not repeated, because acknowledged messages are never redelivered.
                if not list(harness.file_store.list("in/")) and not list(harness.file_store.list("work/")):
                    break
        else:
            scenario.run(harness.create_app())
        scenario.assert_final_state()
    except Exception as error:
        error.add_note(f"Injected faults: {faults}")
        raise


@pytest.mark.parametrize("scenario_class", SCENARIOS)
def test_scenario_recovers_from_each_fault_on_embedded_stores(scenario_class, tmp_path, monkeypatch):
    # A single process needs no file lock, which would take half of the test's duration.
    lock = threading.RLock()
    monkeypatch.setattr("shared.adapters.embedded.filesystem.acquire_file_lock", lambda _: lock)
    faults = enumerate_faults(scenario_class, tmp_path / "baseline")
    for fault_index, fault in enumerate(faults):
        assert_recovery(scenario_class, FaultInjectionHarness.from_home_directory(tmp_path / str(fault_index)), fault)
    assert len(faults) > 10
    assert [fault for fault in faults if not fault.has_triggered] == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("scenario_class", SCENARIOS)
def test_scenario_recovers_from_consecutive_faults_on_emulators(scenario_class, seed, emulator_harness, tmp_path):
    random_generator = random.Random(f"{scenario_class.__name__} {seed}")
    faults = random_generator.sample(enumerate_faults(scenario_class, tmp_path / "baseline"), 4)
    assert_recovery(scenario_class, emulator_harness, *faults)
    assert faults[0].has_triggered
