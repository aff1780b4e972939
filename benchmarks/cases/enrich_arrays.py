"""`enrich`: arrays of 10 elements"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import ARRAY_MESSAGES, build_enrich_stage, prepare_enrich_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_enrich_benchmark(data_directory, [build_enrich_stage()], 50_000, messages=ARRAY_MESSAGES)
