"""Start-up: `map` of 10 rows"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark, build_twinmapper_command
from benchmarks.data_directory import DataDirectory
from benchmarks.file_mapping import build_product, generate_row_prefixes
from benchmarks.startup import prepare_startup_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    input_path = data_directory.path / "ten-rows.csv"
    input_path.write_text("time,device,flow\n" + "".join(f"{prefix},1.5\n" for prefix in generate_row_prefixes(10)))
    product_path = data_directory.write_document(build_product("ten-rows", {}))
    return prepare_startup_benchmark(
        build_twinmapper_command("map", product_path, input_path),
        expected_text="pump-009",
        peer_imports="import typer, msgspec, pyarrow.compute, pyarrow.csv, ruamel.yaml; from pydantic import BaseModel",
    )
