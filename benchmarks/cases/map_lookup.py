"""`map`: a lookup of 10,000 points with 1,000 scales, against the same file with no lookup and no scale"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from random import Random

from benchmarks.benchmark import STDOUT_FILE_NAME, Benchmark, CommandUnderTest, OutputDigest, build_twinmapper_command
from benchmarks.data_directory import DataDirectory, InputFile
from benchmarks.file_mapping import ISO_TIME_FORMAT, START_TIME, build_product, generate_numbers

POINT_COUNT = 10_000


def _format_twin_id_and_key(point_index: int) -> tuple[str, str]:
    return f"pump-{point_index // 20:03}", f"sensor{point_index % 20:02}"


def _generate_points(random: Random, point_count: int) -> Iterator[str]:
    for point_index in range(point_count):
        twin_id, key = _format_twin_id_and_key(point_index)
        scale = (point_index % 1000 + 1) / 100
        # The negative zero is part of the cached file's content.
        offset = -273.15 if point_index % 7 == 0 else -0.0
        yield json.dumps({"point": f"{twin_id}.{key}", "id": twin_id, "key": key, "scale": scale, "offset": offset})


def _generate_readings(random: Random, timestamp_count: int) -> Iterator[str]:
    yield "time,device,point,value"
    for timestamp_index in range(timestamp_count):
        time = f"{START_TIME + timedelta(minutes=5 * timestamp_index):{ISO_TIME_FORMAT}}"
        for point_index, number in enumerate(generate_numbers(random, POINT_COUNT)):
            twin_id, key = _format_twin_id_and_key(point_index)
            yield f"{time},{twin_id},{twin_id}.{key},{number}"


POINTS_FILE = InputFile("points", ".jsonl", _generate_points)
READINGS_FILE = InputFile("by_point", ".csv", _generate_readings)


def _digest_times_and_twins(working_directory: Path) -> OutputDigest:
    """Digest the readings without their keys and values, which the lookup changes."""
    with (working_directory / STDOUT_FILE_NAME).open("rb") as lines:
        hashes = [hash(line.rsplit(b"\t", 2)[0]) for line in lines]
    return OutputDigest(len(hashes), sum(hashes))


@contextmanager
def prepare_benchmark(data_directory: DataDirectory) -> Iterator[Benchmark]:
    timestamp_count = data_directory.scale_count(288)
    input_path = data_directory.generate_file(READINGS_FILE, timestamp_count)
    keys = {"point": {"path": ".point", "primaryKey": True}}
    dataset = {"kind": "Dataset", "name": "points", "ttl": "never", "keys": keys}
    long_columns = {"key": "point", "value": "value"}
    subject_product = build_product("looked-up", {}, long=long_columns, lookup={"dataset": "points"})
    peer_product = build_product("not-looked-up", {}, long=long_columns)
    yield Benchmark(
        subject=CommandUnderTest(
            "Twin Mapper",
            build_twinmapper_command("map", data_directory.write_document(subject_product), input_path),
            setup_commands=[
                build_twinmapper_command("apply", data_directory.write_document(dataset)),
                build_twinmapper_command("load", "points", data_directory.generate_file(POINTS_FILE, POINT_COUNT)),
            ],
            digest_output=_digest_times_and_twins,
        ),
        peer=CommandUnderTest(
            "No lookup",
            build_twinmapper_command("map", data_directory.write_document(peer_product), input_path),
            digest_output=_digest_times_and_twins,
        ),
        item_count=timestamp_count * POINT_COUNT,
    )
