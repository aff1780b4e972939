"""`map`: semicolons, decimal commas, day-first local times and 1% invalid rows"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from random import Random
from zoneinfo import ZoneInfo

from benchmarks.benchmark import Benchmark, CommandUnderTest, build_twinmapper_command
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import ISO_TIME_FORMAT, START_TIME, build_product, generate_numbers

TIME_ZONE = "Europe/Brussels"
FIRST_ROW_TIME = START_TIME.replace(day=13)
"""A day above 12 makes the order of day and month unambiguous."""
NUMBERS_PER_ROW = 20
HEADER = ["time", "device", *(f"sensor{index:02}" for index in range(NUMBERS_PER_ROW))]


def _generate_rows(random: Random, row_count: int, time_format: str, time_zone: str) -> Iterator[list[str]]:
    """Yield one row per minute. At scale 1, the rows span both daylight saving transitions."""
    for row_index in range(row_count):
        time = (FIRST_ROW_TIME + timedelta(minutes=row_index)).astimezone(ZoneInfo(time_zone))
        yield [f"{time:{time_format}}", f"pump-{row_index % 5}", *generate_numbers(random, NUMBERS_PER_ROW)]


def _generate_standard_lines(random: Random, row_count: int) -> Iterator[str]:
    yield ",".join(HEADER)
    yield from map(",".join, _generate_rows(random, row_count, ISO_TIME_FORMAT, "UTC"))


def _generate_irregular_lines(random: Random, row_count: int) -> Iterator[str]:
    yield from ("Betriebsdaten Süd", "", ";".join(HEADER), ";".join(["", "", *["m³/h"] * NUMBERS_PER_ROW]))
    for row_index, (time, device, *cells) in enumerate(_generate_rows(random, row_count, "%d/%m/%Y %H:%M", TIME_ZONE)):
        values = ";".join(cells).replace(".", ",")
        yield f"{time};{device};{values}\r"
        if row_index % 100 == 99:
            invalid_lines = [
                f"--/--/---- --:--;{device};{values}",
                f"{time};;{values}",
                f"{time};{device};{values};1;2",
                "ERROR",
            ]
            yield invalid_lines[row_index // 100 % len(invalid_lines)] + "\r"


STANDARD_CSV = InputFile("clean", ".csv", _generate_standard_lines)
IRREGULAR_CSV = InputFile("awkward", ".csv", _generate_irregular_lines)


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    row_count = data_directory.scale_count(500_000)
    subject_command = build_twinmapper_command(
        "map",
        data_directory.write_document(build_product("local", {"timeZone": TIME_ZONE})),
        data_directory.generate_file(IRREGULAR_CSV, row_count),
    )
    peer_command = build_twinmapper_command(
        "map",
        data_directory.write_document(build_product("utc", {})),
        data_directory.generate_file(STANDARD_CSV, row_count),
    )
    yield Benchmark(
        # Exit code 3 reports the rejected rows.
        subject=CommandUnderTest("Twin Mapper", subject_command, allowed_exit_code=3),
        peer=CommandUnderTest("The same as standard CSV", peer_command),
        item_count=row_count * NUMBERS_PER_ROW,
    )
