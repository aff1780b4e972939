"""`map`: a `long` file, with a key and a value in each row"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_map_benchmark, generate_numbers, generate_row_prefixes

KEY_COUNT = 20


def _generate_lines(random: Random, timestamp_count: int) -> Iterator[str]:
    yield "time,device,key,value"
    for prefix in generate_row_prefixes(timestamp_count):
        for key_index, number in enumerate(generate_numbers(random, KEY_COUNT)):
            yield f"{prefix},sensor{key_index:02},{number}"


INPUT_FILE = InputFile("long", ".csv", _generate_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    timestamp_count = data_directory.scale_count(200_000)
    yield build_map_benchmark(
        data_directory,
        data_directory.generate_file(INPUT_FILE, timestamp_count),
        reading_count=timestamp_count * KEY_COUNT,
        long={"key": "key", "value": "value"},
    )
