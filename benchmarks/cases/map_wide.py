"""`map`: 500 numbers a row"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_map_benchmark, generate_numbers, generate_row_prefixes

NUMBERS_PER_ROW = 500


def _generate_lines(random: Random, row_count: int) -> Iterator[str]:
    yield ",".join(["time", "device", *(f"sensor{index:03}" for index in range(NUMBERS_PER_ROW))])
    for prefix in generate_row_prefixes(row_count):
        yield ",".join([prefix, *generate_numbers(random, NUMBERS_PER_ROW)])


INPUT_FILE = InputFile("wide", ".csv", _generate_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    row_count = data_directory.scale_count(20_000)
    input_path = data_directory.generate_file(INPUT_FILE, row_count)
    yield build_map_benchmark(data_directory, input_path, reading_count=row_count * NUMBERS_PER_ROW)
