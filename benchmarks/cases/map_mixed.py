"""`map`: local times, 24 numbers and 2 strings a row, one of them empty"""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_map_benchmark, generate_numbers, generate_row_prefixes

TIME_FORMAT = "%d.%m.%Y %H:%M:%S"
NUMBERS_PER_ROW = 24
VALUES_BY_TEXT_COLUMN = {
    "state": ["running", "stopped", "in service"],
    "alarm": ["OK", "high pressure", "dry run", "seal leak"],
}


def _generate_lines(random: Random, row_count: int) -> Iterator[str]:
    number_columns = (f"sensor{index:02}" for index in range(NUMBERS_PER_ROW))
    yield ",".join(["time", "device", *number_columns, *VALUES_BY_TEXT_COLUMN])
    for prefix in generate_row_prefixes(row_count, TIME_FORMAT):
        cells = [*generate_numbers(random, NUMBERS_PER_ROW), *map(random.choice, VALUES_BY_TEXT_COLUMN.values())]
        cells[random.randrange(len(cells))] = ""
        yield ",".join([prefix, *cells])


INPUT_FILE = InputFile("mixed", ".csv", _generate_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    row_count = data_directory.scale_count(800_000)
    yield build_map_benchmark(
        data_directory,
        data_directory.generate_file(INPUT_FILE, row_count),
        reading_count=row_count * (NUMBERS_PER_ROW + len(VALUES_BY_TEXT_COLUMN) - 1),
        time_format=TIME_FORMAT,
        time_zone="Europe/Brussels",
        text_columns=list(VALUES_BY_TEXT_COLUMN),
    )
