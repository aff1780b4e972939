"""Start-up: `--help`"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark, build_twinmapper_command
from benchmarks.data_directory import DataDirectory
from benchmarks.startup import prepare_startup_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_startup_benchmark(
        build_twinmapper_command("--help"), expected_text="Usage: twinmapper", peer_imports="import typer"
    )
