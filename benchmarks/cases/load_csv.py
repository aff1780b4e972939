"""`load`: CSV"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import REGISTER_CSV, prepare_load_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_load_benchmark(data_directory, REGISTER_CSV)
