"""Tests of the behaviour that all commands share: errors, start-up imports, pipes and the progress bar."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from shared.entrypoints.cli.output import open_progress_bar
from tests.entrypoints.cli.harness import EXECUTABLE

pytestmark = pytest.mark.usefixtures("plant_files")


@pytest.mark.usefixtures("stored_product")
@pytest.mark.parametrize(
    ("command_line", "expected_exit_code", "expected_message"),
    [
        ("map plant.json bad.csv", 1, "bad.csv"),
        ("map plant.json none.csv", 1, "none.csv: there is no such file"),
        ("map plant.json .", 1, "directory"),
        ("map none.yaml good.csv", 1, "none.yaml: No such file"),
        ("map plnt good.csv", 1, 'Did you mean "plant"'),
        ("ingest plnt good.csv", 1, 'Did you mean "plant"'),
        ("ingest plant good.csv none.csv", 1, "none.csv"),
        ("apply good.csv", 1, "needs a kind"),
        ("get plnt", 1, 'Did you mean "plant"'),
        ("receipts plant none.csv", 1, "no receipt"),
        ("twins pump", 1, "no twin"),
        ("map plant", 2, "Missing argument"),
        ("delete product", 2, "name"),
        ("get thing plant", 2, "not a document kind"),
        ("replay plant --since soon", 2, "not a time"),
    ],
)
def test_invalid_command_prints_error_and_stores_nothing(run_cli, command_line, expected_exit_code, expected_message):
    result = run_cli(command_line)

    assert (result.exit_code, result.stdout) == (expected_exit_code, "")
    assert expected_message in result.stderr
    assert run_cli("receipts --json").stdout.split() == ["[", "]"]


def test_version_option_prints_version(run_cli):
    assert run_cli("--version").stdout.startswith("twinmapper 0.")


@pytest.mark.parametrize(
    ("is_terminal", "size_bytes", "expected_visible"), [(True, 10**9, True), (True, 10, False), (False, 10**9, False)]
)
def test_progress_bar_requires_terminal_and_large_file(capsys, monkeypatch, is_terminal, size_bytes, expected_visible):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with open_progress_bar() as update_bar:
        update_bar("[/a].csv", 5, size_bytes)

    assert ("[/a].csv" in capsys.readouterr().err) == expected_visible


@pytest.mark.parametrize(
    ("command_line", "extra_excluded_modules"),
    [("--help", {"pyarrow", "pydantic"}), ("map plant.json good.csv", set())],
)
def test_help_and_map_neither_import_nor_create_stores(command_line, extra_excluded_modules):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = [EXECUTABLE, *command_line.split()]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"azure", "rich", "sqlite3", "shared.ingestion", *extra_excluded_modules}
    assert not Path(".twinmapper").exists()


def test_embedded_store_command_imports_no_azure_sdk():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    process = subprocess.run([EXECUTABLE, "receipts"], env=environment, capture_output=True, text=True, check=True)

    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "sqlite3" in imported_modules
    assert "azure" not in imported_modules


def test_map_exits_silently_on_broken_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [EXECUTABLE, "map", "plant.json", "good.csv"]
    process = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)

    assert (process.returncode, process.stderr) == (0, b"")
