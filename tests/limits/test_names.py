"""Names that resemble paths, URLs or queries, or are invalid UTF-8, in each argument and field that takes one."""

import json
import shlex
import zipfile
from pathlib import Path

import pytest

from shared.config.loader import parse_documents, validate_document_data
from shared.errors import InvalidInputError
from tests.entrypoints.equipment import list_key_values
from tests.limits.test_sizes import CSV_PREFIX, PRODUCT_YAML

SPECIAL_NAMES = ["../../out", "..", "a\\..\\..\\out", "a/b?c=d#e", "x' OR '1'='1", 'a"; .drop table T', "%2e%2e%2f"]
NON_UTF8_NAME = b"caf\xe9".decode(errors="surrogateescape")
COMMANDS = [
    *(f"{command} {{}}" for command in ("get", "delete", "apply", "suggest", "receipts", "replay", "pull", "records")),
    *("twins {}", "twins {} --instance a", "twins --instance {}", "models --instance {}", "models {}"),
    *("map {} f.csv", "ingest {} f.csv", "load {} f.csv", "enrich {} f.csv", "replay p --since {}"),
    *("records equipment --key {}", "records equipment --key location={}", "records equipment --delete --id {}"),
    *(f"load equipment f.csv --{option} {{}}" for option in ("sheet", "encoding", "columns", "delimiter")),
]


@pytest.fixture
def list_external_paths(equipment_app, run_cli, tmp_path):
    """Apply a Product, and return a function that lists the paths outside the data directory."""
    Path("p.yaml").write_text(PRODUCT_YAML)
    Path("f.csv").write_bytes(CSV_PREFIX + b"1\n")
    assert run_cli("apply p.yaml").exit_code == 0
    return lambda: {*tmp_path.parent.iterdir(), *tmp_path.iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
def test_special_argument_changes_no_files_or_records(list_external_paths, run_cli, equipment_app, command):
    expected_paths = list_external_paths()
    expected_records = list_key_values(equipment_app, "equipment", "location")
    for name in [*SPECIAL_NAMES, NON_UTF8_NAME]:
        if name != ".." or command not in ("apply {}", "models {}"):
            result = run_cli(command.format(shlex.quote(name)))
            assert result.exit_code in (0, 1, 2)
            assert "Seattle" not in result.stdout
    assert list_external_paths() == expected_paths
    assert list_key_values(equipment_app, "equipment", "location") == expected_records


@pytest.mark.usefixtures("list_external_paths")
@pytest.mark.parametrize("command", ["suggest", "map p", "ingest p"])
def test_command_reads_file_with_non_utf8_name(run_cli, command):
    Path("f.csv").rename(f"{NON_UTF8_NAME}.csv")
    assert run_cli(f"{command} {NON_UTF8_NAME}.csv").exit_code == 0


def test_zip_members_and_twin_ids_stay_in_data_directory(list_external_paths, run_cli):
    Path("p.yaml").write_text(PRODUCT_YAML.replace("{value: t}", "{from: a}"))
    with zipfile.ZipFile("f.zip", "w") as archive:
        for name in SPECIAL_NAMES:
            cell = name.replace('"', '""')
            archive.writestr(f"{name}/{name}.csv", f'time,a,b\n2024-01-10T09:00Z,"{cell}",1\n')
    expected_paths = list_external_paths()
    assert run_cli("apply p.yaml").exit_code == 0
    assert run_cli("ingest p f.zip").exit_code == 0
    entries = json.loads(run_cli("twins --json").stdout)
    assert sorted(entry["twin"]["$dtId"] for entry in entries) == sorted(SPECIAL_NAMES)
    archived_paths = list(Path(".twinmapper").rglob("*.csv"))
    assert [path.parts[1:3] for path in archived_paths] == [("processed", "p")] * len(SPECIAL_NAMES)
    assert list_external_paths() == expected_paths


@pytest.mark.parametrize("name", [*SPECIAL_NAMES, NON_UTF8_NAME, "a\n"])
def test_document_validation_rejects_special_name(name):
    product = parse_documents(PRODUCT_YAML, "p.yaml")[0].model_dump(exclude_unset=True)
    pipeline = {"kind": "Pipeline", "name": "q"}
    for field, document in [
        *((field, product | {field: name}) for field in ("name", "digitalTwins", "directTable")),
        ("name", {"kind": "Dataset", "name": name}),
        ("name", pipeline | {"name": name}),
        ("hub", pipeline | {"destination": {"type": "eventHub", "hub": name}}),
        *((kind, pipeline | {"destination": {"type": kind, kind: name}}) for kind in ("dataset", "product")),
    ]:
        with pytest.raises(InvalidInputError, match=f"{field}: "):
            validate_document_data(document, "test")
