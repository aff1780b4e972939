"""IoT Hub to ADX through the worker: JSON messages of 5 numbers"""

from contextlib import AbstractContextManager

from benchmarks.benchmark import Benchmark
from benchmarks.data_directory import DataDirectory
from benchmarks.device_messages import JSON_BODIES, prepare_device_benchmark


def prepare_benchmark(data_directory: DataDirectory) -> AbstractContextManager[Benchmark]:
    return prepare_device_benchmark(data_directory, JSON_BODIES)
