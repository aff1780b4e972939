"""Real subprocesses that are killed or run concurrently: the `twinmapper` command and the jq runner."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from azure.storage.blob import BlobLeaseClient

from shared.common.batching import MessageBatch
from shared.common.time import NO_DEADLINE
from shared.services.messages import receive_event_batch
from tests.faults.harness import FaultInjectionHarness, make_csv, make_product

CLI_PATH = Path(sys.executable).with_name("twinmapper")
TIMEOUT_SECONDS = 120
COLUMN_COUNT = 36


@pytest.fixture(params=["embedded", "azurite"])
def cli_harness(request, tmp_path, adx):
    """A harness with the fake ADX server, and with embedded file storage or Azurite."""
    storage_settings = request.getfixturevalue("azurite").settings if request.param == "azurite" else {}
    harness = FaultInjectionHarness({"TWINMAPPER_HOME": str(tmp_path / "home")} | adx.settings | storage_settings)
    harness.apply_documents(make_product())
    return harness


@contextmanager
def start_cli(harness, *arguments):
    """Start the command with the settings of `harness`, and kill it when the context exits."""
    environment = os.environ | harness.settings
    with subprocess.Popen([CLI_PATH, *arguments], env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_success(process):
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, stderr


def make_wide_csv(row_count):
    """Return a CSV file with `COLUMN_COUNT` value columns, in which each value is the index of its column."""
    start_time = datetime.fromisoformat("2024-01-10")
    header = "id,time," + ",".join(f"k{column_index}" for column_index in range(COLUMN_COUNT))
    cells = ",".join(map(str, range(COLUMN_COUNT)))
    lines = (f"a,{start_time + timedelta(seconds=second)}Z,{cells}\n" for second in range(row_count))
    return f"{header}\n{''.join(lines)}".encode()


def break_lease(azurite):
    """Break the lease of the killed worker, which would otherwise take a minute to expire."""
    with azurite.create_client() as container:
        [lease_blob_name] = container.list_blob_names(name_starts_with=".internal/claims/")
        BlobLeaseClient(container.get_blob_client(lease_blob_name)).break_lease(0)


def kill_sweep_after_requests(harness, adx, request_count):
    """Start a sweep, kill it once `adx` has accepted `request_count` requests in total, and return its exit code."""
    threshold_event = threading.Event()
    kill_event = threading.Event()

    def block_until_killed(_):
        if adx.count_requests(status=200) >= request_count and not kill_event.is_set():
            threshold_event.set()
            kill_event.wait(TIMEOUT_SECONDS)

    adx.on_request = block_until_killed
    with start_cli(harness, "sweep") as process:
        assert threshold_event.wait(TIMEOUT_SECONDS)
    kill_event.set()
    return process.returncode


def test_sweep_killed_four_times_completes_with_bounded_duplicates(cli_harness, adx, request):
    is_azurite = "STORAGE" in cli_harness.settings
    # Azurite takes several seconds to store the full-size archive.
    is_reduced_size = is_azurite and not os.environ.get("FAULT_FULL_SIZE")
    row_count = 25_000 if is_reduced_size else 100_000
    requests_per_kill = 3 if is_reduced_size else 12
    reading_count = row_count * COLUMN_COUNT
    cli_harness.file_store.write("in/plant/big.csv", make_wide_csv(row_count))
    adx.inject_error(429, every=9, times=None)

    for kill_number in range(1, 5):
        assert kill_sweep_after_requests(cli_harness, adx, kill_number * requests_per_kill) == -signal.SIGKILL
        assert cli_harness.list_receipts()[0].status == "running"
        if is_azurite:
            assert cli_harness.run_sweep() == []
            break_lease(request.getfixturevalue("azurite"))
    with start_cli(cli_harness, "sweep") as process:
        wait_for_success(process)

    [receipt] = cli_harness.list_receipts()
    assert (receipt.status, receipt.attempts, receipt.delivered.direct) == ("delivered", 5, reading_count)
    [chunks] = adx.chunks.values()
    distinct_chunks = set(chunks)
    # Each of the four kills can duplicate the four chunks that are in flight.
    assert len(chunks) - len(distinct_chunks) <= 4 * 4
    assert adx.count_requests(status=429)
    line_hashes = {hash(line) for chunk in distinct_chunks for line in chunk.splitlines()}
    assert len(line_hashes) == sum(chunk.count(b"\n") for chunk in distinct_chunks) == reading_count
    assert cli_harness.file_store.stat(receipt.archive).size == sum(map(len, distinct_chunks))
    cli_harness.assert_files_match_receipts()


def test_concurrent_ingests_of_same_file_deliver_it_once(cli_harness, adx, tmp_path):
    csv_path = tmp_path / "a.csv"
    csv_path.write_bytes(make_csv(("a", 1, 1)))

    def wait_until_both_enqueued(_):
        for _ in range(TIMEOUT_SECONDS * 20):
            if sum(path.endswith("/a.csv") for path in cli_harness.list_paths()) == 2:
                return
            time.sleep(0.05)

    adx.on_request = wait_until_both_enqueued
    with (
        start_cli(cli_harness, "ingest", "plant", csv_path) as first_process,
        start_cli(cli_harness, "ingest", "plant", csv_path) as second_process,
    ):
        wait_for_success(first_process)
        wait_for_success(second_process)

    assert len(adx.get_rows()) == 1
    assert sorted(receipt.status for receipt in cli_harness.list_receipts()) == ["delivered", "unchanged"]
    cli_harness.assert_files_match_receipts()


def test_infinite_jq_loop_rejects_only_its_message(embedded_harness, tmp_path):
    embedded_harness.apply_documents(
        {
            "kind": "Pipeline",
            "name": "line",
            "source": {"type": "eventHub"},
            "stages": [{"type": "transform", "expression": "if .payload.v == 2 then until(false; .) end"}],
            "destination": {"type": "eventHub", "hub": "out"},
        }
    )

    receive_event_batch(embedded_harness.create_app(), MessageBatch([b'{"v":1}', b'{"v":2}', b'{"v":3}']), NO_DEADLINE)

    [dead_letter] = embedded_harness.base_app.get_dead_letter_store().list("line")
    assert dead_letter.body == b'{"v":2}'
    assert "ran for more than" in dead_letter.reason
    assert (tmp_path / "hubs/out.jsonl").read_bytes() == b'{"v":1}\n{"v":3}\n'
