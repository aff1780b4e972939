"""`enrich`: by key, from 100,000 records"""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.asset_enrichment import build_join_benchmark
from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    yield build_join_benchmark(data_directory, match_by_time=False)
