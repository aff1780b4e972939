"""Deletion of superseded dead letters, so that a replay never overwrites a newer record with an old version."""

import json

import pytest
from azure.cosmos import PartitionKey

from shared.services.messages import replay_pipeline_dead_letters
from tests.sources.harness import DATASET_DESTINATION, format_minute

DATE_SETTINGS = {"dateFields": ["installed"]}
AMBIGUOUS_DATE_ITEM = {"t": format_minute(1), "installed": "03/04/2021"}
CORRECTED_ITEM = {"t": format_minute(6), "installed": "2022-02-02"}


def list_dead_letter_ids(source_harness):
    dead_letters = source_harness.app.get_dead_letter_store().list("p")
    return sorted(json.loads(dead_letter.body)["id"] for dead_letter in dead_letters)


@pytest.mark.parametrize(
    "fields",
    [{"destination": DATASET_DESTINATION}, {"destination": DATASET_DESTINATION | {"replace": True}, "where": None}],
)
def test_newer_document_version_deletes_dead_letter(source_harness, fields):
    source_harness.upsert_items(a=AMBIGUOUS_DATE_ITEM, b=AMBIGUOUS_DATE_ITEM)
    source_harness.apply_pipeline(**DATE_SETTINGS, **fields)
    source_harness.pull_source(format_minute(5))
    source_harness.upsert_items(a=CORRECTED_ITEM)
    source_harness.pull_source(format_minute(10))

    assert set(list_dead_letter_ids(source_harness)) == {"b"}
    source_harness.apply_pipeline(**DATE_SETTINGS, **fields, format="%d/%m/%Y")
    replay_pipeline_dead_letters(source_harness.app, "p")
    actual = {record_id: record["installed"][:10] for record_id, record in source_harness.get_records().items()}
    assert actual == {"a": "2022-02-02", "b": "2021-04-03"}


def test_same_id_in_other_partition_retains_dead_letter(source_harness):
    with source_harness.cosmos.create_client() as client:
        database = client.get_database_client(source_harness.cosmos.database)
        container = database.create_container("sites", PartitionKey("/site"))
        container.create_item({"id": "a", "site": "north"} | AMBIGUOUS_DATE_ITEM)
        container.create_item({"id": "a", "site": "south"} | CORRECTED_ITEM)
    source_harness.apply_pipeline(destination=DATASET_DESTINATION, collection="sites", **DATE_SETTINGS)

    assert source_harness.pull_source(format_minute(5)).rejected == 1
    assert source_harness.pull_source(format_minute(10)).delivered == 1
    assert list_dead_letter_ids(source_harness) == ["a"]


def test_event_hub_destination_retains_superseded_dead_letter(source_harness):
    source_harness.upsert_items(a=AMBIGUOUS_DATE_ITEM)
    source_harness.apply_pipeline(destination={"type": "eventHub", "hub": "out"}, **DATE_SETTINGS)
    source_harness.pull_source(format_minute(5))
    source_harness.upsert_items(a=CORRECTED_ITEM)

    assert source_harness.pull_source(format_minute(10)).delivered == 1
    assert list_dead_letter_ids(source_harness) == ["a"]
