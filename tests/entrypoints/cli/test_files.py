"""Tests of the `ingest`, `sweep` and `receipts` commands."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.entrypoints.cli.harness import EXECUTABLE, READING_TSV, read_delivered_chunks
from tests.ingestion.harness import make_product

pytestmark = pytest.mark.usefixtures("plant_files")


@pytest.mark.usefixtures("stored_product")
def test_ingest_returns_most_severe_exit_code(run_cli):
    expected_stderr = "plant/good.csv: delivered 1 reading to genCsvDirectLoadEvents, from 1 row.\n"

    assert run_cli("ingest plant good.csv") == (0, "", expected_stderr)
    assert "unchanged" in run_cli("ingest plant good.csv").stderr
    assert run_cli("ingest plant good.csv partial.csv --force").exit_code == 3
    assert run_cli("ingest plant bad.csv partial.csv --force").exit_code == 1
    assert read_delivered_chunks() == [READING_TSV] * 4


@pytest.mark.usefixtures("stored_product")
def test_concurrent_ingest_processes_deliver_file_once():
    processes = [subprocess.Popen([EXECUTABLE, "ingest", "plant", "good.csv"]) for _ in range(2)]

    assert [process.wait() for process in processes] == [0, 0]
    assert read_delivered_chunks() == [READING_TSV]


@pytest.mark.usefixtures("stored_product")
def test_receipts_prints_table_details_and_json(run_cli):
    run_cli("ingest plant good.csv partial.csv")
    receipt, _ = json.loads(run_cli("receipts --json").stdout)

    _, row = run_cli("receipts plant --limit 1").stdout.splitlines()
    assert row.split() == [receipt["id"], "plant", "partial.csv", "delivered", "2", "1", "1", "genCsvDirectLoadEvents"]
    assert json.loads(run_cli(f"receipts plant {receipt['id']} --json").stdout) == receipt
    details = run_cli("receipts plant partial.csv").stdout
    assert receipt["rejectedFile"] in details
    assert r"[red]\x1b[2J" in details


def test_file_that_fails_in_sweep_is_replayed_to_twins(run_cli):
    Path(".twinmapper/in/plant").mkdir(parents=True)
    Path("good.csv").rename(".twinmapper/in/plant/good.csv")
    assert run_cli("sweep").exit_code == 1
    assert run_cli("sweep") == (0, "", "There was nothing to do.\n")
    Path("plant.json").write_text(json.dumps(make_product(updateDigitalTwins=True)))
    run_cli("apply plant.json")

    assert "no failed files" in run_cli("replay plant --since 2999-01-01").stderr
    expected_stderr = "plant/good.csv: delivered 1 reading to twins, from 1 row.\n"
    assert run_cli("replay plant --since 2020-01-01") == (0, "", expected_stderr)
    expected_time = READING_TSV.split()[0]
    assert run_cli("twins").stdout.splitlines()[1].split() == ["gencsv-test", "pump", "flow", "1", expected_time]
    assert json.loads(run_cli("twins pump --json").stdout)[0]["twin"]["flow"] == 1
