"""`ingest`: files of 10 readings each, with the embedded stores"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.benchmark import Benchmark, build_twinmapper_command
from benchmarks.data_directory import DataDirectory
from benchmarks.file_mapping import build_product, generate_row_prefixes
from benchmarks.scaling import SIZE_RATIO, build_scaling_benchmark

ROWS_PER_FILE = 10


def _count_delivered_files(working_directory: Path) -> int:
    chunk_paths = working_directory.glob(".twinmapper/adx/*/*.tsv")
    return sum(path.read_bytes().count(b"\n") for path in chunk_paths) // ROWS_PER_FILE


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    baseline_count = data_directory.scale_count(100)
    file_count = baseline_count * SIZE_RATIO
    row_prefixes = generate_row_prefixes(file_count * ROWS_PER_FILE)
    input_directory = data_directory.path / "tiny"
    input_directory.mkdir(exist_ok=True)
    input_paths = [input_directory / f"{index}.csv" for index in range(file_count)]
    for path in input_paths:
        path.write_text("time,device,flow\n" + "".join(f"{next(row_prefixes)},1.5\n" for _ in range(ROWS_PER_FILE)))
    product_path = data_directory.write_document(build_product("tiny", {}))
    yield build_scaling_benchmark(
        build_twinmapper_command("ingest", "tiny", *input_paths),
        build_twinmapper_command("ingest", "tiny", *input_paths[:baseline_count]),
        baseline_count,
        _count_delivered_files,
        setup_commands=[build_twinmapper_command("apply", product_path)],
    )
