"""Generated asset records and telemetry, and the benchmark that joins them with `enrich` and with DuckDB."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random

from benchmarks.benchmark import Benchmark, CommandUnderTest, build_peer_command, build_twinmapper_command
from benchmarks.data_directory import DataDirectory, InputFile

RECORD_COUNT = 100_000
MESSAGE_COUNT = 1_000_000
VERSIONS_PER_ASSET = 10
START_TIME = datetime(2024, 1, 1, tzinfo=UTC)
SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY
SITES = ["Seattle", "Tacoma", "Everett", "Spokane", "Olympia"]


def _generate_register(random: Random, record_count: int) -> Iterator[str]:
    for asset_index in range(record_count):
        yield _generate_record(random, asset_index, random.randrange(SECONDS_PER_YEAR))


def _generate_history(random: Random, record_count: int) -> Iterator[str]:
    for record_index in range(record_count):
        asset_index, version = divmod(record_index, VERSIONS_PER_ASSET)
        offset_seconds = version * SECONDS_PER_YEAR // VERSIONS_PER_ASSET + random.randrange(SECONDS_PER_DAY)
        yield _generate_record(random, asset_index, offset_seconds)


def _generate_register_telemetry(random: Random, message_count: int) -> Iterator[str]:
    asset_count = message_count * RECORD_COUNT // MESSAGE_COUNT
    return _generate_telemetry(random, message_count, asset_count)


def _generate_history_telemetry(random: Random, message_count: int) -> Iterator[str]:
    asset_count = message_count * RECORD_COUNT // MESSAGE_COUNT // VERSIONS_PER_ASSET
    return _generate_telemetry(random, message_count, asset_count)


REGISTER = InputFile("register", ".jsonl", _generate_register)
"""One record for each asset."""
HISTORY = InputFile("history", ".jsonl", _generate_history)
"""`VERSIONS_PER_ASSET` records for each asset, spread over a year."""
REGISTER_TELEMETRY = InputFile("register_telemetry", ".jsonl", _generate_register_telemetry)
HISTORY_TELEMETRY = InputFile("history_telemetry", ".jsonl", _generate_history_telemetry)


def build_join_benchmark(data_directory: DataDirectory, *, match_by_time: bool) -> Benchmark:
    """Build the benchmark that joins by key, and also by nearest past time if `match_by_time` is set.

    Twin Mapper loads the records during setup, as in production. Reading and indexing them is measured.
    """
    message_count = data_directory.scale_count(MESSAGE_COUNT)
    record_count = data_directory.scale_count(RECORD_COUNT)
    records_path = data_directory.generate_file(HISTORY if match_by_time else REGISTER, record_count)
    telemetry = HISTORY_TELEMETRY if match_by_time else REGISTER_TELEMETRY
    messages_path = data_directory.generate_file(telemetry, message_count)

    dataset_name = "history" if match_by_time else "register"
    pipeline_name = f"with-{dataset_name}"
    keys = {"id": {"path": ".id", "primaryKey": True}}
    dataset: dict[str, object] = {"kind": "Dataset", "name": dataset_name, "keys": keys}
    conditions = [{"type": "keyMatch", "inputPath": ".payload.assetid", "key": "id"}]
    if match_by_time:
        dataset |= {"timestamp": ".since", "history": True}
        conditions.append({"type": "pastNearest", "inputPath": ".payload.timestamp"})
    stage = {"type": "enrich", "dataset": dataset_name, "outputPath": ".payload.erp", "conditions": conditions}
    pipeline = {"kind": "Pipeline", "name": pipeline_name, "stages": [stage]}

    dataset_path = data_directory.write_document(dataset)
    pipeline_path = data_directory.write_document(pipeline)
    setup_commands = [
        build_twinmapper_command("apply", dataset_path, pipeline_path),
        build_twinmapper_command("load", dataset_name, records_path),
    ]
    subject_command = build_twinmapper_command("enrich", pipeline_name, messages_path)
    peer_command = build_peer_command("duckdb_enrich", messages_path, records_path, "time" if match_by_time else "key")
    return Benchmark(
        subject=CommandUnderTest("Twin Mapper", subject_command, setup_commands),
        peer=CommandUnderTest("DuckDB", peer_command),
        item_count=message_count,
    )


def _generate_record(random: Random, asset_index: int, offset_seconds: int) -> str:
    return (
        f'{{"id":"asset-{asset_index:06}","site":"{random.choice(SITES)}","since":"{_format_time(offset_seconds)}",'
        f'"line":{random.randrange(40)},"isSpare":{random.choice(["true", "false"])}}}'
    )


def _generate_telemetry(random: Random, message_count: int, asset_count: int) -> Iterator[str]:
    """Yield messages in time order from random assets. One message in 20 has no matching record."""
    for message_index in range(message_count):
        yield (
            f'{{"assetid":"asset-{random.randrange(asset_count * 20 // 19 + 1):06}",'
            f'"timestamp":"{_format_time(message_index * SECONDS_PER_YEAR // message_count)}",'
            f'"temperature":{random.randrange(2000, 15000) / 100},"humidity":{random.randrange(100)}}}'
        )


def _format_time(offset_seconds: int) -> str:
    return f"{START_TIME + timedelta(seconds=offset_seconds):%Y-%m-%dT%H:%M:%SZ}"
