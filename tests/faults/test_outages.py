"""An unavailable or misconfigured service delays the work, but fails no file and loses no data."""

import errno
from collections import Counter
from contextlib import suppress

import pytest

from shared.errors import RetryableError
from shared.ingestion.stores import WaitReason
from shared.ports import TwinClient
from tests.faults.harness import FaultInjectionHarness, get_expected_readings
from tests.faults.injection import trace_port_calls
from tests.faults.scenarios import ROWS, SCENARIOS, DirectScenario, LateReadingScenario, TwinScenario

OUTAGE_SECONDS = 3600

pytestmark = pytest.mark.usefixtures("small_chunks")


def get_port_name(port_method):
    return port_method.__qualname__.partition(".")[0]


def create_outage_hook(port_name, successful_call_count):
    """Return a hook that fails every call through the port `port_name` after the first `successful_call_count`."""
    # Advancing a range iterator is atomic, so concurrent calls cannot exceed the count.
    allowed_calls = iter(range(successful_call_count))

    def inject_outage(port_method, call):
        if get_port_name(port_method) == port_name and next(allowed_calls, None) is None:
            raise RetryableError("The service is unavailable.")
        return call()

    return inject_outage


@pytest.mark.parametrize("scenario_class", SCENARIOS)
def test_scenario_recovers_from_hour_long_outage_of_each_port(scenario_class, tmp_path):
    call_counts = Counter(map(get_port_name, trace_port_calls(scenario_class, tmp_path / "baseline")))
    for port_name, call_count in call_counts.items():
        harness = FaultInjectionHarness.from_home_directory(tmp_path / port_name)
        scenario = scenario_class(harness)
        hook = create_outage_hook(port_name, call_count // 2)
        while harness.clock.monotonic() < OUTAGE_SECONDS:
            with suppress(RetryableError):
                scenario.run(harness.create_app(hook))
            harness.clock.advance(OUTAGE_SECONDS / 8)
        scenario.run(harness.create_app())
        scenario.assert_final_state()


@pytest.mark.parametrize("status", [408, 429, 500, 503, None])
def test_delivery_completes_when_every_third_request_fails(fake_server_harness, adx, adt, status):
    scenario = LateReadingScenario(fake_server_harness)
    for server in (adx, adt):
        if status:
            server.inject_error(status, every=3, times=None, retry_after_seconds=2)
        else:
            server.drop_response(every=3, times=None)

    scenario.run(fake_server_harness.create_app())

    assert [update.value for update in adt.history] == [9, 2]
    assert {(row.id, row.time): int(row.value) for row in adx.get_rows()} == get_expected_readings(ROWS[0], *ROWS[2:])
    assert [receipt.delivered.total for receipt in fake_server_harness.list_receipts()] == [1, len(ROWS)]
    fake_server_harness.assert_files_match_receipts()


@pytest.mark.parametrize(
    ("scenario_class", "misconfigure_servers", "expected_hint"),
    [
        (DirectScenario, lambda adx, adt: adx.tables.clear(), "Create the table genCsvDirectLoadEvents"),
        (DirectScenario, lambda adx, adt: adx.inject_error(403, times=None), "Ingestor role"),
        (TwinScenario, lambda adx, adt: adt.inject_error(403, times=None), "Data Owner"),
        (TwinScenario, lambda adx, adt: adt.inject_error(404, times=None), "Check ADT_ENDPOINTS"),
    ],
)
def test_configuration_error_reports_fix_and_loses_no_data(
    fake_server_harness, adx, adt, scenario_class, misconfigure_servers, expected_hint
):
    scenario = scenario_class(fake_server_harness)
    original_tables = set(adx.tables)
    misconfigure_servers(adx, adt)
    for _ in range(7):
        [receipt] = fake_server_harness.run_sweep()
        assert receipt.status == "waiting"
        assert expected_hint in receipt.reason
    adx.tables = original_tables
    adx.clear_faults()
    adt.clear_faults()

    fake_server_harness.run_sweep()

    scenario.assert_final_state()


@pytest.mark.parametrize("scenario_class", [TwinScenario, LateReadingScenario])
def test_later_sweeps_complete_file_after_deadline_expires(embedded_harness, monkeypatch, scenario_class):
    monkeypatch.setattr("shared.delivery.twin_batches.MAX_BATCH_PATCHES_PER_TWIN", 1)
    scenario = scenario_class(embedded_harness)

    def delay_patches(port_method, call):
        if port_method is TwinClient.patch:
            embedded_harness.clock.advance(60)
        return call()

    [receipt] = embedded_harness.run_sweep(delay_patches, timeout_seconds=30)
    assert (receipt.wait_reason, receipt.crashes) == (WaitReason.DEADLINE_EXPIRED, 0)
    for _ in range(5):
        embedded_harness.run_sweep(delay_patches, timeout_seconds=30)

    scenario.assert_final_state()


def test_full_disk_at_any_write_loses_no_data(tmp_path, monkeypatch):
    remaining_writes = []

    def fsync_until_full(_):
        if not (remaining_writes and remaining_writes.pop()):
            raise OSError(errno.ENOSPC, "No space left on device")

    for allowed_write_count in range(1, 30):
        harness = FaultInjectionHarness.from_home_directory(tmp_path / str(allowed_write_count))
        scenario = DirectScenario(harness)
        remaining_writes[:] = [True] * allowed_write_count
        with monkeypatch.context() as scoped_monkeypatch:
            scoped_monkeypatch.setattr("os.fsync", fsync_until_full)
            receipts = [receipt for _ in range(6) for receipt in harness.run_sweep()]
        assert all("No space left" in receipt.reason for receipt in receipts if not receipt.is_final)
        harness.run_sweep()
        scenario.assert_final_state()
        if remaining_writes:
            break
    assert remaining_writes
    assert allowed_write_count > 8


def test_sweep_opens_small_file_only_once(embedded_harness):
    opened_paths = []
    open_file = embedded_harness.file_store.open

    def record_and_open(path):
        opened_paths.append(path)
        return open_file(path)

    embedded_harness.file_store.open = record_and_open
    DirectScenario(embedded_harness)

    embedded_harness.run_sweep()

    assert sum(path.endswith("/a") for path in opened_paths) == 1
