"""Fixtures for the command tests."""

import json
from pathlib import Path

import pytest

from tests.ingestion.harness import make_csv, make_product


@pytest.fixture
def plant_files(tmp_path, monkeypatch):
    """Change to a directory with the product `plant` and a valid, a partly valid and an invalid file."""
    monkeypatch.chdir(tmp_path)
    Path("plant.json").write_text(json.dumps(make_product(maxRejectedShare=0.5)))
    Path("good.csv").write_bytes(make_csv(1))
    Path("partial.csv").write_bytes(make_csv(1) + b"[red]\x1b[2J,2\n")
    Path("bad.csv").write_bytes(b"when,flow\n1,2\n")


@pytest.fixture
def stored_product(plant_files, run_cli):
    assert run_cli("apply plant.json") == (0, "", 'Product "plant": created.\n')
