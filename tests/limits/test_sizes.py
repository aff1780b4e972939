"""Passes input that exceeds each size limit to the real CLI, in a process with limited memory and CPU time."""

import gzip
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.mapping.harness import get_mapping_error, map_content

LIMITED_CLI_SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from shared.entrypoints.cli import main
main()
"""
PRODUCT_YAML = """
kind: Product
name: p
type: IMPORT_JOB
digitalTwins: gencsv
mapping: {modelId: 'dtmi:test:Thing;1', id: {value: t}, timestamp: {from: time}}
"""
CSV_PREFIX = b"time,a\n2024-01-10T09:00Z,"
JSON_PREFIX = b'{"time":"2024-01-10T09:00Z","a":'

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits total memory only on Linux.")


@pytest.fixture
def run_limited_cli(tmp_path):
    """Return a function that runs the CLI under the resource limits, and asserts that it prints no traceback."""
    (tmp_path / "p.yaml").write_text(PRODUCT_YAML)

    def run_command(*arguments):
        # Each thread's stack counts as memory, so the thread count must not depend on the number of cores.
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "2"}
        command = [sys.executable, "-c", LIMITED_CLI_SCRIPT, *arguments]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in process.stderr
        return process

    return run_command


def make_oversized_gzip(prefix, filler_byte):
    """Return 2 MB of gzip that expands to `prefix` and 2 GB of `filler_byte`: twice the memory limit."""
    return gzip.compress(prefix) + gzip.compress(filler_byte * 1_000_000) * 2000


OVERSIZED_FILES = {
    "line": (lambda: make_oversized_gzip(CSV_PREFIX, b"x"), "4,000,000"),
    "quoted lines": (lambda: make_oversized_gzip(CSV_PREFIX + b'"', b"\n"), "4,000,000"),
    "cell": (lambda: CSV_PREFIX + b"x" * 100_001 + b"\n", "100,000"),
    "columns": (
        lambda: b"time" + b"".join(b",c%d" % index for index in range(16_384)) + CSV_PREFIX[6:] + b"1\n",
        "16,384",
    ),
    "JSON value": (lambda: make_oversized_gzip(JSON_PREFIX + b'"', b"x"), "32,000,000"),
    "JSON nesting": (lambda: JSON_PREFIX + b"[" * 200_000 + b"]" * 200_000 + b"}", "64"),
}


@pytest.mark.parametrize("limit_name", OVERSIZED_FILES)
def test_oversized_file_is_rejected_with_limit_in_message(run_limited_cli, tmp_path, limit_name):
    make_content, expected_limit = OVERSIZED_FILES[limit_name]
    (tmp_path / "data").write_bytes(make_content())
    process = run_limited_cli("map", "p.yaml", "data")
    assert process.returncode == 1
    assert process.stdout == ""
    assert expected_limit in process.stderr


def test_zip_is_rejected_above_max_member_count(run_limited_cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for number in range(10_001):
            archive.writestr(f"{number}.csv", "")
    process = run_limited_cli("map", "p.yaml", "data.zip")
    assert process.returncode == 1
    assert "10,000 files" in process.stderr


def test_gzip_is_rejected_above_max_uncompressed_bytes(monkeypatch):
    text = CSV_PREFIX + b"1\n"
    monkeypatch.setattr("shared.readers.decoding.MAX_UNCOMPRESSED_BYTES", len(text))
    assert map_content(gzip.compress(text)).values == map_content(text + b"\n").values == ["1"]
    assert f"gzip data exceeds the limit of {len(text)} bytes" in get_mapping_error(gzip.compress(text + b"\n"))


def make_nested_aliases(template):
    """Return 12 levels of YAML anchors, each of which has 9 aliases of the previous level inside `template`."""
    lines = ["a0: &a0 {x: y}\n"]
    for level in range(12):
        aliases = ", ".join([f"*a{level}"] * 9)
        lines.append(f"a{level + 1}: &a{level + 1} {template % aliases}\n")
    return "".join(lines)


INVALID_DOCUMENTS = {
    "long.yaml": ("#" * 1_000_001, "1,000,000 characters"),
    "aliases.yaml": (make_nested_aliases("[%s]") + PRODUCT_YAML + "expectEvery: *a12", "aliases"),
    "merges.yaml": (make_nested_aliases("{<<: [%s]}"), "aliases"),
    "cycle.yaml": ("&a [*a]", "aliases"),
    "deep.yaml": ("- " * 100_000, "nested too deeply"),
    "deep.json": ("[" * 500_000, "nested too deeply"),
    "duplicate_key.json": ("{" + "".join(f'"{index}":0,' for index in range(90_000)) + '"7":0}', '"7" is given twice'),
}


@pytest.mark.parametrize("name", INVALID_DOCUMENTS)
def test_oversized_document_is_rejected_with_reason(run_limited_cli, tmp_path, name):
    text, expected_error = INVALID_DOCUMENTS[name]
    (tmp_path / name).write_text(text)
    process = run_limited_cli("apply", name)
    assert process.returncode == 1
    assert expected_error in process.stderr


def test_oversized_message_does_not_fail_other_messages(run_limited_cli, tmp_path):
    stage = "{type: transform, expression: 'until(.payload != 1; .)'}"
    (tmp_path / "q.yaml").write_text(f"kind: Pipeline\nname: q\nstages: [{stage}]")
    lines = ["0", '"' + "x" * 16_000_000 + '"', "[" * 200_000 + "]" * 200_000, "1", "3"]
    (tmp_path / "messages").write_text("\n".join(lines))
    assert run_limited_cli("apply", "q.yaml").returncode == 0
    process = run_limited_cli("enrich", "q", "messages")
    assert process.returncode == 3
    assert process.stdout.split() == ["0", "3"]
    for expected_error in ("limit is 16,000,000", "100 levels", "more than 2 s"):
        assert expected_error in process.stderr
