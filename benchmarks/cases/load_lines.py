"""`load`: JSON Lines"""

from contextlib import AbstractContextManager

from benchmarks.asset_enrichment import REGISTER
from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import prepare_load_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_load_benchmark(data_directory, REGISTER)
