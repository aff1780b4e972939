"""`enrich`: merged at `.payload`"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import build_enrich_stage, prepare_enrich_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_enrich_benchmark(data_directory, [build_enrich_stage(output_path=".payload")], 300_000)
