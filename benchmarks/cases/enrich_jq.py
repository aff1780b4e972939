"""`enrich`: a filter, a match by key and a transform"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import build_enrich_stage, prepare_enrich_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    filter_stage = {"type": "filter", "expression": ".payload.temperature > 10"}
    transform_stage = {"type": "transform", "expression": ".payload.fahrenheit = .payload.temperature * 1.8 + 32"}
    return prepare_enrich_benchmark(data_directory, [filter_stage, build_enrich_stage(), transform_stage], 100_000)
