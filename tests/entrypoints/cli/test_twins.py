"""Tests of the `models` and `twins` commands, and of `ingest` for a product that updates twins."""

import json
from pathlib import Path

import pytest

from tests.ingestion.harness import make_csv, make_product
from tests.support.adt import adt
from tests.support.dtdl import make_component, make_interface
from tests.support.fake_server import HttpError

__all__ = ["adt"]

ASSET_MODEL_ID = "dtmi:test:Asset;1"
MOTOR_MODEL_ID = "dtmi:test:Motor;1"
PUMP_MODEL_ID = "dtmi:test:Pump;1"
MODEL_IDS_IN_DEPENDENCY_ORDER = [ASSET_MODEL_ID, MOTOR_MODEL_ID, PUMP_MODEL_ID]


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


def write_motor_and_asset_models(**motor_properties):
    motor_model = make_interface(MOTOR_MODEL_ID, motor_properties, extends=ASSET_MODEL_ID)
    write_json("models/b.json", [motor_model, make_interface(ASSET_MODEL_ID, {"serial": "string"})])


def write_pump_model(**properties):
    motor_component = make_component("motor", MOTOR_MODEL_ID)
    write_json("models/a.json", make_interface(PUMP_MODEL_ID, properties, motor_component, extends=ASSET_MODEL_ID))


@pytest.fixture(autouse=True)
def model_files(tmp_path, monkeypatch, run_cli):
    """Change to a directory with three models in `models/`, and apply a product that updates twins."""
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    write_pump_model(flow="double")
    write_motor_and_asset_models(speed="double")
    write_json("plant.json", make_product(updateDigitalTwins=True))
    run_cli("apply plant.json")


@pytest.fixture
def adt_server(adt, monkeypatch):
    """Return a fake Azure Digital Twins server with no models, and configure the commands to use it."""
    adt.models.clear()
    monkeypatch.setenv("ADT_ENDPOINTS", f"gencsv-test={adt.url}")
    return adt


@pytest.fixture(params=["azure", "embedded"])
def twin_backend(request):
    """Run the test against the fake server and against the embedded store."""
    if request.param == "azure":
        request.getfixturevalue("adt_server")


@pytest.mark.usefixtures("twin_backend")
def test_models_uploads_once_in_dependency_order(run_cli):
    assert run_cli("models").stderr == "There are no models yet.\n"
    assert run_cli("models models").stderr.splitlines() == [
        f'{model_id} in "gencsv-test": uploaded.' for model_id in MODEL_IDS_IN_DEPENDENCY_ORDER
    ]
    exit_code, _, stderr = run_cli("models models models/a.json")
    assert (exit_code, stderr.count("unchanged")) == (0, 3)
    assert run_cli("models").stdout.split()[3::2] == [ASSET_MODEL_ID, MOTOR_MODEL_ID, PUMP_MODEL_ID]


@pytest.mark.usefixtures("twin_backend")
def test_models_reports_changed_model_and_replaces_it_on_request(run_cli):
    run_cli("models models")
    write_motor_and_asset_models(speed="long")

    exit_code, _, stderr = run_cli("models models")

    assert exit_code == 1
    assert "--replace" in stderr
    assert f'models/b.json: {MOTOR_MODEL_ID} differs from the stored model in "speed".' in stderr
    assert f"pass their files too: {PUMP_MODEL_ID}" in run_cli("models models/b.json --replace").stderr
    assert run_cli("models models --replace").stderr.count("replaced") == 2
    assert run_cli("models models").stderr.count("unchanged") == 3


def test_models_restores_old_models_when_replacement_fails(run_cli, adt_server):
    handle_request = adt_server.handle_request

    def reject_long_schema(request):
        if b"long" in request.body:
            raise HttpError(400, "DTDLParserError", "Invalid model.")
        return handle_request(request)

    run_cli("models models")
    expected_lines = sorted(run_cli("models --json").stdout.splitlines())
    adt_server.handle_request = reject_long_schema
    write_motor_and_asset_models(speed="float")
    write_pump_model(flow="long")

    assert "Invalid model." in run_cli("models models --replace").stderr
    assert sorted(run_cli("models --json").stdout.splitlines()) == expected_lines


def test_models_succeeds_when_upload_response_is_lost(run_cli, adt_server):
    adt_server.drop_response(method="POST")

    assert run_cli("models models").exit_code == 0
    assert len(adt_server.models) == 3


@pytest.mark.parametrize(
    ("model", "expected_reason"),
    [
        ([], "no model"),
        ("text", "not DTDL"),
        ({"kind": "Product"}, '"Interface"'),
        (make_interface("Pump"), "@id like"),
        (make_interface("dtmi:x;1") | {"@context": "dtmi:dtdl:context;9"}, "@context"),
        (make_interface("dtmi:x;1", {"a": "dobule"}), 'Did you mean "double"'),
        (make_interface("dtmi:x;1", {"a b": "double"}), "not a valid DTDL name"),
        (make_interface("dtmi:x;1", {"a": None}), '"a" has no schema'),
        (make_interface("dtmi:x;1", {"serial": "long"}, extends=ASSET_MODEL_ID), "twice"),
        (make_interface("dtmi:x;1", extends="dtmi:x;1"), "itself"),
        (make_interface("dtmi:x;1", extends="dtmi:y;1"), "depends on dtmi:y;1"),
        (make_interface(ASSET_MODEL_ID), "differently"),
    ],
)
def test_models_reports_invalid_model_and_stores_none(run_cli, model, expected_reason):
    write_json("models/c.json", model)

    exit_code, _, stderr = run_cli("models models")

    assert exit_code == 1
    assert "models/c.json" in stderr
    assert expected_reason in stderr
    assert run_cli("models").stdout == ""


def test_models_requires_instance_option_with_two_instances(run_cli):
    write_json("other.json", make_product("other", digitalTwins="site", updateDigitalTwins=True))
    run_cli("apply other.json")

    exit_code, _, stderr = run_cli("models models")

    assert exit_code == 2
    assert "gencsv-test, site" in stderr
    assert run_cli("models models --instance site").exit_code == 0


@pytest.mark.usefixtures("adt_server")
def test_ingest_leaves_file_waiting_until_model_is_uploaded(run_cli):
    Path("a.csv").write_text("time,motor.speed\n2024-01-10T09:00Z,5\n")

    exit_code, _, stderr = run_cli("ingest plant a.csv")

    assert exit_code == 1
    assert "waiting" in stderr
    assert PUMP_MODEL_ID in stderr
    run_cli("models models")
    assert run_cli("sweep").exit_code == 0
    assert run_cli("twins").stdout.split()[-3:] == ["motor.speed", "5", "2024-01-10T09:00:00.0000000Z"]


@pytest.mark.usefixtures("twin_backend")
def test_file_rejected_by_twins_is_replayed_after_model_fix(run_cli):
    write_pump_model(flux="double")
    run_cli("models models")
    Path("a.csv").write_bytes(make_csv(1, 2))

    exit_code, _, stderr = run_cli("ingest plant a.csv")

    assert (exit_code, stderr.count('no property "flow"')) == (1, 1)
    assert "a.csv.rejected.csv" in stderr
    write_pump_model(flow="double")
    run_cli("models models --replace")
    assert "delivered 2 readings to twins" in run_cli("replay plant").stderr


def test_ingest_redelivers_unchanged_file_with_rejected_readings(run_cli):
    run_cli("models models")
    Path("a.csv").write_text("time,flow,head\n2024-01-10T09:00Z,1,2\n")
    assert run_cli("ingest plant a.csv").exit_code == 3
    write_pump_model(flow="double", head="double")
    run_cli("models models --replace")

    assert "delivered 2 readings to twins" in run_cli("ingest plant a.csv").stderr
    assert "unchanged" in run_cli("ingest plant a.csv").stderr


def test_ingest_prints_duration_estimate_unless_updating_latest_only(run_cli):
    Path("a.csv").write_bytes(make_csv(*range(600)))

    first_line = run_cli("ingest plant a.csv").stderr.splitlines()[0]

    assert "take about 1m3s" in first_line
    assert "updateDigitalTwins to latest" in first_line
    write_json("plant.json", make_product(updateDigitalTwins="latest"))
    run_cli("apply plant.json")
    assert run_cli("ingest plant a.csv").stderr == (
        "plant/a.csv: delivered 600 readings to genCsvDirectLoadEvents, 1 reading also to twins, from 600 rows.\n"
    )
