"""`map`: one number a row"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_map_benchmark, generate_numbers, generate_row_prefixes


def _generate_lines(random: Random, row_count: int) -> Iterator[str]:
    yield "time,device,flow"
    for prefix in generate_row_prefixes(row_count):
        yield ",".join([prefix, *generate_numbers(random, 1)])


INPUT_FILE = InputFile("narrow", ".csv", _generate_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    row_count = data_directory.scale_count(4_000_000)
    input_path = data_directory.generate_file(INPUT_FILE, row_count)
    yield build_map_benchmark(data_directory, input_path, reading_count=row_count)
