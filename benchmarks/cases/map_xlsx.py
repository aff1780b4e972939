"""`map`: an xlsx sheet with 20 numbers a row"""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import xlsxwriter  # type: ignore[import-untyped]

from benchmarks.benchmark import Benchmark, CommandUnderTest, build_twinmapper_command
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import build_product, generate_numbers, generate_row_prefixes

NUMBERS_PER_ROW = 20


def _generate_lines(random: Random, row_count: int) -> Iterator[str]:
    yield ",".join(["time", "device", *(f"sensor{index:02}" for index in range(NUMBERS_PER_ROW))])
    for prefix in generate_row_prefixes(row_count):
        # The appended 5 prevents a trailing zero, which a numeric cell does not preserve.
        yield ",".join([prefix, *(f"{number}5" for number in generate_numbers(random, NUMBERS_PER_ROW))])


CSV_FILE = InputFile("sheet", ".csv", _generate_lines)


def _convert_to_workbook(csv_path: Path) -> Path:
    """Convert `csv_path` to an xlsx file unless the result is cached, and return the workbook's path."""
    workbook_path = csv_path.with_suffix(".xlsx")
    if not workbook_path.exists():
        partial_path = csv_path.with_suffix(".partial")
        options = {"constant_memory": True, "strings_to_numbers": True}
        with csv_path.open() as lines, xlsxwriter.Workbook(partial_path, options) as workbook:
            worksheet = workbook.add_worksheet()
            for row_index, row in enumerate(csv.reader(lines)):
                worksheet.write_row(row_index, 0, row)
        partial_path.rename(workbook_path)
    return workbook_path


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    row_count = data_directory.scale_count(30_000)
    csv_path = data_directory.generate_file(CSV_FILE, row_count)
    workbook_path = _convert_to_workbook(csv_path)
    product_path = data_directory.write_document(build_product("sheet", {}))
    yield Benchmark(
        subject=CommandUnderTest("Twin Mapper", build_twinmapper_command("map", product_path, workbook_path)),
        peer=CommandUnderTest("The same as CSV", build_twinmapper_command("map", product_path, csv_path)),
        item_count=row_count * NUMBERS_PER_ROW,
    )
