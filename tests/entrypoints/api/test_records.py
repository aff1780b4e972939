"""Tests of the routes that load, list and delete dataset records."""

import pytest

from shared.entrypoints.api import schemas
from tests.entrypoints.api.harness import RECORDS_PATH
from tests.entrypoints.equipment import EXAMPLE_DIRECTORY, list_key_values

CSV_HEADER = b"equipment;location;installationDate;kW\n"


def test_record_routes_load_list_and_delete(client, equipment_app):
    load_response = client.post(RECORDS_PATH, content=(EXAMPLE_DIRECTORY / "changes.json").read_bytes())
    tacoma_path = f"{RECORDS_PATH}?key=location=Tacoma"
    first_page = schemas.Records.model_validate_json(client.get(f"{tacoma_path}&limit=1").content)
    second_page = client.get(f"{tacoma_path}&cursor={first_page.cursor}").json()

    assert schemas.Loaded.model_validate_json(load_response.content).loaded == 2
    assert first_page.records[0].record["equipment"] == "Mixer"
    assert first_page.records[0].timestamp == "2005-11-15T00:00:00.0000000Z"
    assert [entry["record"]["equipment"] for entry in second_page["records"]] == ["Slicer"]
    assert second_page["cursor"] is None
    assert client.delete(tacoma_path).json() == {"deleted": 2}
    assert list_key_values(equipment_app, "equipment", "equipment name") == ["Oven", "Pump"]


def test_load_csv_preserves_digits_and_reports_invalid_rows(client):
    body = CSV_HEADER + b"Fan;Kent;2020-01-01T00:00Z;1,250\nSaw;Kent;soon;1\n"

    response = client.post(f"{RECORDS_PATH}?decimal=,", content=body)

    assert [rejection.line for rejection in schemas.Loaded.model_validate_json(response.content).rejections] == [3]
    assert b'"kW":1.250' in client.get(RECORDS_PATH).content


@pytest.mark.parametrize(
    ("method", "query", "body", "expected_status", "expected_detail"),
    [
        ("DELETE", "", b"", 422, "Specify which"),
        ("DELETE", "?all=true&kye=location=Tacoma", b"", 400, "kye"),
        ("GET", "?limit=0", b"", 400, "limit"),
        ("GET", "?key=locaton=x", b"", 422, "Did you mean"),
        ("PUT", "", b"", 405, "Not Allowed"),
        ("POST", "", CSV_HEADER + b"Fan;Kent;2020-01-01T00:00Z;1,250\n", 422, "Set the parameter decimal"),
        ("POST", "?replace=true", CSV_HEADER + b"Fan;Kent;2020-01-01T00:00Z;1\n", 422, "use force=true"),
        ("POST", "?replace=true&force=true", b"", 422, "empty"),
    ],
)
def test_invalid_request_leaves_records_unchanged(
    client, equipment_app, method, query, body, expected_status, expected_detail
):
    response = client.request(method, RECORDS_PATH + query, content=body)

    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]
    assert equipment_app.get_dataset_service().count_records("equipment") == 3


def test_load_rejects_multipart_form(client):
    content = (EXAMPLE_DIRECTORY / "equipment.csv").read_bytes()

    assert client.post(RECORDS_PATH, files={"file": content}).status_code == 415


def test_405_response_lists_all_allowed_methods(client):
    assert set(client.put(RECORDS_PATH).headers["allow"].split(", ")) - {"HEAD"} == {"GET", "POST", "DELETE"}
    assert client.get("/api/messages/erp-context").headers["allow"] == "POST"
