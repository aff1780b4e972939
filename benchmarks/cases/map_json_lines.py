"""`map`: JSON Lines, with 10 numbers a record"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_map_benchmark, generate_numbers, generate_row_prefixes

NUMBERS_PER_RECORD = 10


def _generate_lines(random: Random, record_count: int) -> Iterator[str]:
    for prefix in generate_row_prefixes(record_count):
        time, device = prefix.split(",")
        numbers = generate_numbers(random, NUMBERS_PER_RECORD)
        # The appended 5 prevents a trailing zero, which a peer would drop when it parses and formats the number.
        members = ",".join(f'"sensor{index:02}":{number}5' for index, number in enumerate(numbers))
        yield f'{{"time":"{time}","device":"{device}",{members}}}'


INPUT_FILE = InputFile("json_lines", ".jsonl", _generate_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    record_count = data_directory.scale_count(400_000)
    input_path = data_directory.generate_file(INPUT_FILE, record_count)
    yield build_map_benchmark(data_directory, input_path, reading_count=record_count * NUMBERS_PER_RECORD)
