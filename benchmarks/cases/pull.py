"""`pull`: documents with a date field, from cosmosdb-server"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from azure.cosmos import CosmosClient, PartitionKey

from benchmarks.benchmark import STDOUT_FILE_NAME, Benchmark, build_twinmapper_command
from benchmarks.data_directory import DataDirectory
from benchmarks.scaling import SIZE_RATIO, build_scaling_benchmark


def _count_converted_documents(working_directory: Path) -> int:
    return (working_directory / STDOUT_FILE_NAME).read_bytes().count(b'"installed":"2021-03-25T12:05:34.0000000Z"')


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    emulators = import_module("tests.support.emulators")
    baseline_count = data_directory.scale_count(1000)
    with emulators.run_cosmos_server(data_directory.path) as endpoint:
        with CosmosClient(endpoint, emulators.EMULATOR_KEY, enable_endpoint_discovery=False) as client:
            container = client.create_database("erp").create_container("assets", PartitionKey("/id"))
            for index in range(baseline_count * SIZE_RATIO):
                container.create_item(
                    {"id": f"asset-{index:06}", "line": index % SIZE_RATIO, "installed": "25.03.2021 12:05:34"}
                )
        source = {
            "type": "cosmos",
            "endpoint": endpoint,
            "masterKey": emulators.EMULATOR_KEY,
            "database": "erp",
            "collection": "assets",
            "dateFields": ["installed"],
        }
        pipeline_paths = [
            data_directory.write_document({"kind": "Pipeline", "name": name, "source": source | {"where": condition}})
            for name, condition in [("all", f"line < {SIZE_RATIO}"), ("some", "line < 1")]
        ]
        yield build_scaling_benchmark(
            build_twinmapper_command("pull", "all"),
            build_twinmapper_command("pull", "some"),
            baseline_count,
            _count_converted_documents,
            setup_commands=[build_twinmapper_command("apply", *pipeline_paths)],
        )
