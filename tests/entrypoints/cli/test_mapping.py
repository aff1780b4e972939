"""Tests of the `suggest` and `map` commands."""

import zipfile
from pathlib import Path

import pytest

from tests.entrypoints.cli.harness import READING_TSV

VALID_CSV = "time,flow\n2024-01-10T09:00Z,1.5\n"
INVALID_CSV = "when,flow\n1,2\n"


@pytest.fixture
def suggested_product(tmp_path, monkeypatch, run_cli):
    """Change to a directory with a valid file, an invalid file, and the product suggested for the valid one."""
    monkeypatch.chdir(tmp_path)
    Path("good.csv").write_text(VALID_CSV)
    Path("bad.csv").write_text(INVALID_CSV)
    Path("product.yaml").write_text(run_cli("suggest good.csv").stdout)


@pytest.mark.usefixtures("suggested_product")
def test_suggest_counts_questions_and_stores_nothing(run_cli):
    exit_code, stdout, stderr = run_cli("suggest good.csv")

    assert (exit_code, stdout.count("# TODO:"), stderr) == (0, 3, "good.csv: 3 questions to answer, marked TODO.\n")
    assert not Path(".twinmapper").exists()
    assert run_cli("suggest bad.csv")[:2] == run_cli("suggest none.csv")[:2] == (1, "")


@pytest.mark.usefixtures("stored_product")
def test_map_accepts_product_path_or_name(run_cli):
    expected = (0, READING_TSV, "good.csv: 1 reading from 1 row.\n")

    assert run_cli("map plant.json good.csv") == expected
    assert run_cli("map plant good.csv") == expected


@pytest.mark.usefixtures("plant_files")
def test_map_escapes_control_characters_in_rejections(run_cli):
    exit_code, stdout, stderr = run_cli("map plant.json partial.csv")

    assert (exit_code, stdout) == (3, READING_TSV)
    assert r'partial.csv, line 3, column "time": "[red]\x1b[2J"' in stderr


@pytest.mark.usefixtures("suggested_product")
def test_map_continues_after_rejected_file_or_member(run_cli):
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("a.csv", INVALID_CSV)
        archive.writestr("b.csv", VALID_CSV)
    Path("truncated.zip").write_bytes(Path("all.zip").read_bytes()[:40])

    exit_code, stdout, stderr = run_cli("map product.yaml bad.csv truncated.zip all.zip good.csv")

    assert (exit_code, stdout) == (1, run_cli("map product.yaml good.csv").stdout * 2)
    for expected in ("bad.csv, line 1", "truncated.zip:", "all.zip/a.csv", "all.zip/b.csv: 1 reading"):
        assert expected in stderr


@pytest.mark.usefixtures("suggested_product")
def test_map_reports_absent_fields(run_cli):
    Path("a.json").write_text('{"time": "2024-01-10T09:00Z", "flow": 1, "level": 2}')
    Path("b.json").write_text('{"time": "2024-01-10T09:00Z", "flow": 1}')
    Path("product.yaml").write_text(run_cli("suggest a.json").stdout)

    assert "no record has a value for level" in run_cli("map product.yaml b.json").stderr


@pytest.mark.usefixtures("suggested_product")
def test_preview_shows_readings_rejections_and_skipped_rows(run_cli):
    Path("partial.csv").write_text(VALID_CSV + "2024-01-10T10:00Z,2\n" * 20 + "2024-01-10T11:00Z,[red]\x1b[2J\nEnd\n")

    exit_code, stdout, _ = run_cli("map --preview product.yaml partial.csv")

    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert exit_code == 3
    assert "2 2024-01-10T09:00:00.0000000Z TODO flow 1.5" in lines
    assert r"23 flow [red]\x1b[2J does not fit the type double" in lines
    assert "24 End has no time and no number" in lines
    assert "delimiter ','" in lines[1]


@pytest.mark.usefixtures("suggested_product")
def test_preview_shows_rows_of_rejected_file(run_cli):
    Path("local.csv").write_text("time,flow,[/x]\x1b\n2024-01-10 09:00,1,2\n")

    exit_code, stdout, stderr = run_cli("map --preview product.yaml local.csv")

    assert exit_code == 1
    assert "mapping.timestamp.format" in stderr
    assert r"[/x]\x1b" in stdout
    assert "2024-01-10 09:00" in stdout
