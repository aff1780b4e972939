"""`enrich`: nested non-ASCII payloads, with a nested `outputPath`"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import NESTED_MESSAGES, build_enrich_stage, prepare_enrich_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    stage = build_enrich_stage(".payload.body.of.assetid", ".payload.body.erp")
    return prepare_enrich_benchmark(data_directory, [stage], 300_000, messages=NESTED_MESSAGES)
