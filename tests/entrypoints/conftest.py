"""Fixtures for the tests of all entry points."""

import shlex
from typing import NamedTuple

import pytest

from shared.application import Application
from shared.entrypoints.cli import main
from shared.settings import Settings
from tests.entrypoints.equipment import install_equipment_example


class CliResult(NamedTuple):
    """The exit code and the captured output of one command."""

    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a `twinmapper` command line in this process."""

    def run_command(command_line):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        return CliResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def equipment_app(tmp_path, monkeypatch):
    """Return an application with the equipment example. It shares its embedded stores with `run_cli`."""
    monkeypatch.chdir(tmp_path)
    return install_equipment_example(Application(Settings({})))
