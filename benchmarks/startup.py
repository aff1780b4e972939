"""The benchmark that compares a command's start-up with importing only the libraries that the command requires."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.benchmark import STDOUT_FILE_NAME, Benchmark, CommandLine, CommandUnderTest, OutputDigest

REPOSITORY_ROOT = Path(__file__).parents[1]


@contextmanager
def prepare_startup_benchmark(
    command_line: CommandLine, *, expected_text: str, peer_imports: str
) -> Iterator[Benchmark]:
    """Yield the benchmark for `command_line`. Both commands must print `expected_text`, to show that they completed."""

    def digest_stdout(working_directory: Path) -> OutputDigest:
        return OutputDigest(int(expected_text in (working_directory / STDOUT_FILE_NAME).read_text()), 0)

    peer_command = [sys.executable, "-c", f"{peer_imports}; print({expected_text!r})"]
    yield Benchmark(
        subject=CommandUnderTest(
            "Twin Mapper", command_line, environment={"PYTHONPATH": str(REPOSITORY_ROOT)}, digest_output=digest_stdout
        ),
        peer=CommandUnderTest("imports", peer_command, digest_output=digest_stdout),
        item_count=1,
    )
