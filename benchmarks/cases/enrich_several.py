"""`enrich`: 10 matches each"""

from contextlib import AbstractContextManager

from benchmarks.asset_enrichment import HISTORY
from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import build_enrich_stage, prepare_enrich_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_enrich_benchmark(data_directory, [build_enrich_stage()], 300_000, records=HISTORY)
