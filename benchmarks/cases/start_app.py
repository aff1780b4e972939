"""Start-up: importing `function_app.py`"""

import sys
from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.startup import prepare_startup_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_startup_benchmark(
        [sys.executable, "-c", "import function_app; print(dir(function_app))"],
        expected_text="receive_events",
        peer_imports="import azure.functions, azurefunctions.extensions.bindings.blob",
    )
