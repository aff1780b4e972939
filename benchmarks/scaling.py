"""Benchmarks for workloads that have no natural peer. Each compares a command with itself on a tenth of the input."""

import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

from benchmarks.asset_enrichment import REGISTER, SITES
from benchmarks.benchmark import (
    STDOUT_FILE_NAME,
    Benchmark,
    CommandLine,
    CommandUnderTest,
    OutputDigest,
    build_twinmapper_command,
)
from benchmarks.data_directory import DataDirectory, InputFile

SIZE_RATIO = 10
MAX_RECORD_COUNT = 20_000
ELEMENTS_PER_ARRAY = 10
DATASET_NAME = "shapes"
PIPELINE_NAME = "shaped"
DATASET = {"kind": "Dataset", "name": DATASET_NAME, "keys": {"id": {"path": ".id"}}}


def _generate_flat_messages(random: Random, message_count: int) -> Iterator[str]:
    """Yield messages for assets in the first tenth of `REGISTER`, which a `HISTORY` of the same size also contains."""
    for index in range(message_count):
        asset_index = random.randrange(min(message_count, MAX_RECORD_COUNT) // 10 or 1)
        yield f'{{"assetid":"asset-{asset_index:06}","sequence":{index},"temperature":{random.uniform(20, 150):.2f}}}'


def _generate_nested_messages(random: Random, message_count: int) -> Iterator[str]:
    for message in _generate_flat_messages(random, message_count):
        yield f'{{"gateway": "Zürich", "tags": [{{"unit": "°C"}}, [1, 2]], "body": {{"at": [0.5], "of": {message}}}}}'


def _generate_array_messages(random: Random, message_count: int) -> Iterator[str]:
    elements = _generate_flat_messages(random, message_count * ELEMENTS_PER_ARRAY)
    for array in zip(*[elements] * ELEMENTS_PER_ARRAY, strict=True):
        yield f"[{','.join(array)}]"


def _generate_register_rows(random: Random, record_count: int) -> Iterator[str]:
    yield "id,site,line,power"
    for asset_index in range(record_count):
        yield f"asset-{asset_index:06},{random.choice(SITES)},{random.randrange(40)},{random.uniform(1, 90):.1f}"


FLAT_MESSAGES = InputFile("flat", ".jsonl", _generate_flat_messages)
NESTED_MESSAGES = InputFile("nested", ".jsonl", _generate_nested_messages)
ARRAY_MESSAGES = InputFile("arrays", ".jsonl", _generate_array_messages)
REGISTER_CSV = InputFile("register_rows", ".csv", _generate_register_rows)


def build_enrich_stage(input_path: str = ".payload.assetid", output_path: str = ".payload.erp") -> dict[str, object]:
    """Build a pipeline stage that matches `input_path` against the key of `DATASET`."""
    conditions = [{"type": "keyMatch", "inputPath": input_path, "key": "id"}]
    return {"type": "enrich", "dataset": DATASET_NAME, "outputPath": output_path, "conditions": conditions}


@contextmanager
def prepare_shared_store(
    data_directory: DataDirectory, pipeline_fields: Mapping[str, object], records_path: Path
) -> Iterator[dict[str, str]]:
    """Create one store for all runs, with a pipeline and a loaded `DATASET`. Yield the environment that selects it."""
    with tempfile.TemporaryDirectory(dir=data_directory.path) as home_directory:
        environment = {"TWINMAPPER_HOME": home_directory}
        dataset_path = data_directory.write_document(DATASET)
        pipeline_path = data_directory.write_document({"kind": "Pipeline", "name": PIPELINE_NAME, **pipeline_fields})
        for command_line in (
            build_twinmapper_command("apply", dataset_path, pipeline_path),
            build_twinmapper_command("load", DATASET_NAME, records_path),
        ):
            subprocess.run(command_line, env=environment, capture_output=True, check=True)
        yield environment


@contextmanager
def prepare_enrich_benchmark(
    data_directory: DataDirectory,
    stages: Sequence[Mapping[str, object]],
    unscaled_count: int,
    *,
    messages: InputFile = FLAT_MESSAGES,
    records: InputFile = REGISTER,
) -> Iterator[Benchmark]:
    """Yield the scaling benchmark that passes `unscaled_count` messages through `stages`."""

    def build_enrich_command(message_count: int) -> CommandLine:
        return build_twinmapper_command("enrich", PIPELINE_NAME, data_directory.generate_file(messages, message_count))

    record_count = min(MAX_RECORD_COUNT, data_directory.scale_count(unscaled_count * 10))
    records_path = data_directory.generate_file(records, record_count)
    baseline_count = data_directory.scale_count(unscaled_count // SIZE_RATIO)
    with prepare_shared_store(data_directory, {"stages": stages}, records_path) as environment:
        yield build_scaling_benchmark(
            build_enrich_command(baseline_count * SIZE_RATIO),
            build_enrich_command(baseline_count),
            baseline_count,
            _count_enriched_messages,
            environment=environment,
        )


@contextmanager
def prepare_load_benchmark(data_directory: DataDirectory, records: InputFile) -> Iterator[Benchmark]:
    """Yield the scaling benchmark that loads `records` into a dataset with a primary key."""

    def build_load_command(record_count: int) -> CommandLine:
        return build_twinmapper_command("load", DATASET_NAME, data_directory.generate_file(records, record_count))

    baseline_count = data_directory.scale_count(30_000)
    dataset = DATASET | {"keys": {"id": {"path": ".id", "primaryKey": True}}}
    yield build_scaling_benchmark(
        build_load_command(baseline_count * SIZE_RATIO),
        build_load_command(baseline_count),
        baseline_count,
        _count_loaded_records,
        setup_commands=[build_twinmapper_command("apply", data_directory.write_document(dataset))],
    )


def build_scaling_benchmark(
    subject_command: CommandLine,
    baseline_command: CommandLine,
    baseline_count: int,
    count_items: Callable[[Path], int],
    *,
    setup_commands: Sequence[CommandLine] = (),
    environment: Mapping[str, str] | None = None,
) -> Benchmark:
    """Build a benchmark whose subject processes `SIZE_RATIO` times the `baseline_count` items of `baseline_command`.

    `count_items` counts the results in a run's working directory. A CPU time ratio of at least 1/11 is acceptable.
    """
    return Benchmark(
        subject=CommandUnderTest(
            "Twin Mapper",
            subject_command,
            setup_commands,
            environment or {},
            digest_output=lambda directory: OutputDigest(count_items(directory), 0),
        ),
        peer=CommandUnderTest(
            "A tenth of the input",
            baseline_command,
            setup_commands,
            environment or {},
            digest_output=lambda directory: OutputDigest(count_items(directory) * SIZE_RATIO, 0),
        ),
        item_count=baseline_count * SIZE_RATIO,
    )


def _count_enriched_messages(working_directory: Path) -> int:
    with (working_directory / STDOUT_FILE_NAME).open("rb") as lines:
        return sum(b'"site"' in line for line in lines)


def _count_loaded_records(working_directory: Path) -> int:
    with closing(sqlite3.connect(working_directory / ".twinmapper/twinmapper.db")) as connection:
        return int(connection.execute("SELECT count(*) FROM records").fetchone()[0])
