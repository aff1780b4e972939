"""Tests of the routes that suggest a Product for, preview and ingest an uploaded file, and that list receipts."""

import io
import json
from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import pytest

from shared.entrypoints.api import schemas
from shared.mapping.preview import PLOT_INTERVAL_COUNT
from tests.entrypoints.api.harness import MANAGE_PATH, fetch_all_pages
from tests.entrypoints.equipment import apply_document

MAPPING = {"modelId": "dtmi:example:Meter;1", "id": {"value": "m1"}, "timestamp": {"from": "time", "timeZone": "UTC"}}
PRODUCT = {"kind": "Product", "name": "meters", "type": "IMPORT_JOB", "digitalTwins": "gencsv", "mapping": MAPPING}
METER_CSV = b"time,kWh\n2024-01-10 09:00,1.50\n2024-01-10 09:15,12345678901234567890.10\n"


def post_preview(client, content, product=PRODUCT):
    return client.post(f"{MANAGE_PATH}/preview?name=a.csv", content=json.dumps(product).encode() + b"\n" + content)


def post_file(client, file_name, content=METER_CSV, **query):
    return client.post(f"{MANAGE_PATH}/products/meters/files", params={"name": file_name, **query}, content=content)


@pytest.fixture(autouse=True)
def meters_product(equipment_app):
    apply_document(equipment_app, **PRODUCT, updateDigitalTwins=False)


def test_suggest_omits_placeholders_from_document(client):
    suggestion = schemas.Suggestion(**client.post(f"{MANAGE_PATH}/suggest?name=a.csv", content=METER_CSV).json())

    assert list(suggestion.placeholders) == ["digitalTwins", "mapping.modelId", "mapping.id"]
    question_fields = [question.field for question in suggestion.questions]
    assert question_fields == [*suggestion.placeholders, "mapping.timestamp.timeZone"]
    assert "TODO" not in json.dumps(suggestion.document)


def test_preview_preserves_digits_and_delivers_nothing(client):
    preview = schemas.Preview(**post_preview(client, METER_CSV).json())

    assert [reading["value"] for reading in preview.readings] == ["1.50", "12345678901234567890.10"]
    assert preview.plot["series"][0]["points"] == [[reading["time"], reading["value"]] for reading in preview.readings]
    assert client.get(f"{MANAGE_PATH}/receipts").json()["receipts"] == []


def test_preview_and_plot_apply_point_lookup(client, equipment_app):
    apply_document(equipment_app, kind="Dataset", name="points", keys={"point": {"path": ".point", "primaryKey": True}})
    point = b'{"point": "Wh", "id": "m7", "key": "energy", "scale": 0.001}'
    client.post(f"{MANAGE_PATH}/datasets/points/records", content=point, headers={"Content-Type": "application/json"})
    product = PRODUCT | {"maxRejectedShare": 1, "mapping": MAPPING | {"lookup": {"dataset": "points"}}}

    preview = post_preview(client, b"time,Wh,new\n2024-01-10 09:00,1234,5\n", product).json()

    (reading,) = preview["readings"]
    assert (reading["id"], reading["key"], reading["value"]) == ("m7", "energy", "1.234")
    assert preview["plot"]["series"] == [{"key": "energy", "id": "m7", "points": [[reading["time"], "1.234"]]}]
    assert [rejection["column"] for rejection in preview["summary"]["firstRejections"]] == ["new"]


def test_plot_downsamples_series_and_retains_extremes(client):
    extremes_by_minute = {1234: "-9999", 4321: "800.0"}
    start_time = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [
        f"{start_time + timedelta(minutes=minute):%F %T},{extremes_by_minute.get(minute, minute % 7)},on\n"
        for minute in range(5000)
    ]

    plot = post_preview(client, f"time,kWh,state\n{''.join(rows)}".encode()).json()["plot"]

    (series,) = plot["series"]
    assert plot["readings"] == 10_000
    assert PLOT_INTERVAL_COUNT < len(series["points"]) <= 2 * PLOT_INTERVAL_COUNT
    assert ["2024-01-01T20:34:00.0000000Z", "-9999"] in series["points"]
    assert ["2024-01-04T00:01:00.0000000Z", "800.0"] in series["points"]


def test_preview_reports_kind_field_for_non_product(client):
    response = post_preview(client, METER_CSV, {"kind": "Dataset", "name": "assets"})

    assert response.status_code == 422
    assert response.json()["faults"] == [{"field": "kind", "message": "only a Product has a preview."}]


def test_preview_reports_rejected_file_and_invalid_product(client):
    product_without_time_zone = PRODUCT | {"mapping": MAPPING | {"timestamp": {"from": "time"}}}
    invalid_product = PRODUCT | {"maxFuture": "soon"}

    assert "timeZone" in post_preview(client, METER_CSV, product_without_time_zone).json()["refusal"]
    assert post_preview(client, METER_CSV, invalid_product).json()["faults"][0]["field"] == "maxFuture"


def test_ingest_skips_unchanged_file_unless_forced(client):
    responses = [post_file(client, "a.csv"), post_file(client, "a.csv"), post_file(client, "a.csv", force=True)]

    receipts = [schemas.Delivery(**response.json()).receipts[0] for response in responses]
    actual = [(receipt["status"], receipt["delivered"]["direct"]) for receipt in receipts]
    assert actual == [("delivered", 2), ("unchanged", 0), ("delivered", 2)]
    assert client.get(f"{MANAGE_PATH}/receipts/meters/{receipts[0]['id']}").json() == receipts[0]


def test_zip_previews_first_member_and_delivers_all(client):
    zip_buffer = io.BytesIO()
    with ZipFile(zip_buffer, "w") as archive:
        archive.writestr("one.csv", METER_CSV)
        archive.writestr("two.csv", METER_CSV)

    receipts = post_file(client, "a.zip", zip_buffer.getvalue()).json()["receipts"]

    assert len(post_preview(client, zip_buffer.getvalue()).json()["readings"]) == 2
    assert [receipt["status"] for receipt in receipts] == ["unpacked", "delivered", "delivered"]


@pytest.mark.parametrize("file_name", ["", "..", "../a.csv", "a\\b.csv", "a\n.csv", "ä" * 128])
def test_ingest_rejects_invalid_file_name(client, file_name):
    assert post_file(client, file_name).status_code == 400


def test_receipts_are_paginated_and_failed_files_replayed(client, equipment_app):
    for index in range(7):
        invalid_row = b"soon,1\n" if index % 2 else b""
        post_file(client, f"{index}.csv", METER_CSV + invalid_row)

    def list_file_indices(**query):
        return [
            int(receipt["name"][0]) for receipt in fetch_all_pages(client, "receipts", "receipts", limit=2, **query)
        ]

    assert list_file_indices() == [6, 5, 4, 3, 2, 1, 0]
    assert list_file_indices(failed=True) == [5, 3, 1]
    assert list_file_indices(product="other") == []

    apply_document(equipment_app, **PRODUCT, updateDigitalTwins=False, maxRejectedShare=1)
    future_replay = client.post(f"{MANAGE_PATH}/replay/meters", params={"since": "2100-01-01T00:00Z"}).json()
    full_replay = schemas.Replayed(**client.post(f"{MANAGE_PATH}/replay/meters").json())

    assert future_replay["receipts"] == []
    actual = [(receipt["name"], receipt["status"]) for receipt in full_replay.receipts[:3]]
    assert actual == [("1.csv", "delivered"), ("3.csv", "delivered"), ("5.csv", "delivered")]
    assert list_file_indices(failed=True) == []
