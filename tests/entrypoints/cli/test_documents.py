"""Tests of the `apply`, `get` and `delete` commands."""

import json
from pathlib import Path

import pytest

from tests.ingestion.harness import make_product

pytestmark = pytest.mark.usefixtures("plant_files")


@pytest.mark.usefixtures("stored_product")
def test_get_output_round_trips_through_apply(run_cli):
    Path("saved/deep").mkdir(parents=True)
    Path("saved/deep/all.yaml").write_text(run_cli("get").stdout)

    assert run_cli("get plant") == run_cli("get product plant") == run_cli("get products")
    assert json.loads(run_cli("get plant --json").stdout) == make_product(maxRejectedShare=0.5)
    assert run_cli("apply saved").stderr == 'Product "plant": unchanged.\n'
    assert run_cli("delete plant").exit_code == 0
    assert run_cli("get plant").exit_code == 1


def test_apply_stores_nothing_when_later_file_is_invalid(run_cli):
    Path("other.yaml").write_bytes(b"\xff\xfe")

    result = run_cli("apply plant.json other.yaml")

    assert result == (1, "", "other.yaml: the file is not UTF-8 text. Save it as UTF-8.\n")
    assert run_cli("get").stdout == ""
