"""Tests of the routes that read, validate, store and delete documents."""

import json

import pytest

from shared.entrypoints.api import schemas
from tests.ingestion.harness import make_product

DOCUMENTS_PATH = "/api/manage/documents"
VALIDATE_PATH = "/api/manage/validate"
EQUIPMENT_PATH = f"{DOCUMENTS_PATH}/Dataset/equipment"
NEW_PIPELINE_PATH = f"{DOCUMENTS_PATH}/Pipeline/new"
ENRICH_STAGE = {"type": "enrich", "dataset": "equipment", "outputPath": ".payload"}
PIPELINE = {"kind": "Pipeline", "name": "new"}
COSMOS_SOURCE = {"type": "cosmos", "endpoint": "https://erp.example/", "database": "a", "collection": "b"}


def test_document_routes_create_read_update_and_delete(client, run_cli):
    path = f"{DOCUMENTS_PATH}/Dataset/sites"

    create_response = client.put(path, content="kind: Dataset\nname: sites\ndescription: 0042")
    yaml_response = client.get(path, params={"format": "yaml"})
    update_response = client.put(
        path, content=f"{yaml_response.text}ttl: 1h", headers={"If-Match": yaml_response.headers["etag"]}
    )

    assert (create_response.status_code, update_response.status_code) == (201, 200)
    updated_etag = schemas.Entry(**update_response.json()).etag
    assert updated_etag == client.get(path).headers["etag"] != create_response.headers["etag"]
    assert client.get(path).json() == {"kind": "Dataset", "name": "sites", "description": "0042", "ttl": "1h"}
    assert json.loads(run_cli("schema").stdout) == client.get("/api/manage/schema").json()
    assert client.delete(path).status_code == 204
    assert client.get(path).status_code == 404


def test_write_with_stale_or_missing_etag_returns_412(client):
    original_response = client.get(EQUIPMENT_PATH)
    original_document = original_response.json()
    stale_headers = {"If-Match": original_response.headers["etag"]}
    client.put(EQUIPMENT_PATH, json=original_document | {"ttl": "1h"}, headers=stale_headers)

    responses = [
        client.put(EQUIPMENT_PATH, json=original_document, headers=stale_headers),
        client.put(EQUIPMENT_PATH, json=original_document),
        client.put(NEW_PIPELINE_PATH, json=PIPELINE, headers=stale_headers),
        client.delete(f"{DOCUMENTS_PATH}/Pipeline/erp-context", headers=stale_headers),
    ]

    assert [response.status_code for response in responses] == [412] * 4
    assert client.get(EQUIPMENT_PATH).json()["ttl"] == "1h"


def test_put_preserves_concurrent_update_after_etag_check(client, equipment_app, monkeypatch):
    original_response = client.get(EQUIPMENT_PATH)
    catalog = equipment_app.catalog
    concurrent_document = catalog.get("Dataset", "equipment").model_copy(update={"ttl": "1h"})
    dataset_service = equipment_app.get_dataset_service()
    monkeypatch.setattr(dataset_service, "prepare_apply", lambda _: catalog.apply([concurrent_document]))

    response = client.put(
        EQUIPMENT_PATH, json=original_response.json(), headers={"If-Match": original_response.headers["etag"]}
    )

    assert response.status_code == 412
    assert client.get(EQUIPMENT_PATH).json()["ttl"] == "1h"


@pytest.mark.parametrize(
    ("document", "expected_fields"),
    [
        (PIPELINE | {"stages": [ENRICH_STAGE | {"dataset": "equipmnt"}]}, ["stages[0].dataset"]),
        (PIPELINE | {"stages": [ENRICH_STAGE, {"type": "filter", "expression": "1 +"}]}, ["stages[1].expression"]),
        (
            PIPELINE | {"stages": [ENRICH_STAGE | {"limit": 0, "outputPath": ".a"}]},
            ["stages[0].outputPath", "stages[0].limit"],
        ),
        ({"kind": "Dataset", "name": "new", "keys": {"a name": {}}}, ["keys.a name.path"]),
        ({"kind": "Dataset", "name": "new", "history": True}, ["history"]),
        ({"kind": "Dataset", "name": "new", "tll": "1h"}, [""]),
        (make_product() | {"digitalTwins": "plant", "updateDigitalTwins": False}, ["updateDigitalTwins"]),
        (make_product() | {"mapping": {"modelId": "dtmi:a;1"}}, ["mapping.id", "mapping.timestamp"]),
        ({"kind": "Dataset", "name": "new", "keys": {"a: b": {}}}, ["keys.a: b.path"]),
        ({"kind": "Dataset", "name": "new", "timeZone": "UTC"}, ["format"]),
        (make_product() | {"match": ".body"}, ["match"]),
        (PIPELINE | {"destination": {"type": "product", "product": "missing"}}, ["destination.product"]),
        (PIPELINE | {"source": COSMOS_SOURCE}, ["source.endpoint"]),
    ],
)
def test_validate_and_put_report_invalid_fields(client, document, expected_fields):
    validation = schemas.Validation(**client.post(VALIDATE_PATH, json=document).json())
    put_response = client.put(f"{DOCUMENTS_PATH}/{document['kind']}/{document['name']}", json=document)

    assert [field_error.field for field_error in validation.faults] == expected_fields
    assert (put_response.status_code, put_response.json()["faults"]) == (422, validation.model_dump()["faults"])


@pytest.mark.parametrize("body", [b"", b"\xff", b"a: [", b'"\\ud800"', b"[" * 5000, b"kind: Pipeline\nname: other"])
def test_put_rejects_malformed_or_mismatched_body(client, body):
    assert client.put(NEW_PIPELINE_PATH, content=body).status_code == 422


def test_validate_reports_position_of_syntax_error(client):
    (field_error,) = client.post(VALIDATE_PATH, content="name: a\nname: b").json()["faults"]

    assert field_error["field"] == ""
    assert field_error["message"].startswith("line 2, column 1: not YAML")


def test_validate_does_not_store_document(client):
    assert client.post(VALIDATE_PATH, json=PIPELINE).json()["faults"] == []
    assert client.get(NEW_PIPELINE_PATH).status_code == 404


def test_master_key_is_masked_and_survives_round_trip(client, equipment_app):
    master_key = "c2VjcmV0"
    catalog = equipment_app.catalog
    pipeline = PIPELINE | {"source": COSMOS_SOURCE | {"masterKey": master_key}}

    create_response = client.put(NEW_PIPELINE_PATH, json=pipeline)
    encrypted_key = catalog.get_pipeline("new").source.master_key.get_secret_value()
    entry = create_response.json()
    update_response = client.put(
        NEW_PIPELINE_PATH, json=entry["document"] | {"description": "x"}, headers={"If-Match": entry["etag"]}
    )

    read_responses = map(client.get, [NEW_PIPELINE_PATH, f"{NEW_PIPELINE_PATH}?format=yaml", DOCUMENTS_PATH])
    for response in (create_response, update_response, *read_responses):
        assert "**********" in response.text
        assert master_key not in response.text
        assert encrypted_key not in response.text
    assert catalog.source_access.decrypt_key(catalog.get_pipeline("new").source) == master_key


def test_list_documents_includes_others_when_one_is_corrupt(client, equipment_app):
    equipment_app.get_document_store().put("Dataset", "", "corrupt", {"format": 1, "body": {"kind": "Dataset"}})

    entries = schemas.Entries(**client.get(DOCUMENTS_PATH, params={"kind": "Dataset"}).json()).documents

    assert [(entry.name, bool(entry.error)) for entry in entries[:2]] == [("corrupt", True), ("equipment", False)]
