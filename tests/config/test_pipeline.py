import re

import pytest

from shared.application import Application
from shared.config.loader import dump_document, validate_document_data
from shared.errors import InvalidInputError
from shared.services import documents
from shared.settings import Settings
from tests.pipelines.harness import ASSET_DATASET_FIELDS, MATCH_BY_ID, MATCH_PAST_NEAREST, make_enrich_stage

SOURCE_HUB_DESTINATION = {"type": "eventHub", "hub": "in"}


def make_pipeline(*stages, **fields):
    return validate_document_data({"kind": "Pipeline", "name": "p", "stages": list(stages), **fields}, "test")


def make_dataset(**fields):
    return validate_document_data({"kind": "Dataset", "name": "ref", **ASSET_DATASET_FIELDS, **fields}, "test")


@pytest.fixture
def app(tmp_path):
    return Application(Settings({"TWINMAPPER_HOME": str(tmp_path), "EVENTHUB_NAME": "in"}))


def test_dump_document_returns_pipeline_without_defaults():
    stages = [
        make_enrich_stage(MATCH_BY_ID, MATCH_PAST_NEAREST | {"tolerance": "1h"}),
        {"type": "filter", "expression": "true"},
    ]

    assert dump_document(make_pipeline(*stages)) == {"kind": "Pipeline", "name": "p", "stages": stages}


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"stages": [{"type": "enrch"}]}, "stages[0]: type must be enrich or filter or transform. Did"),
        (
            {"stages": [make_enrich_stage(MATCH_BY_ID | {"kye": "a"})]},
            'stages[0].conditions[0]: unknown field "kye". Did you mean "key"',
        ),
        ({"stages": [make_enrich_stage(MATCH_BY_ID | {"inputPath": ".id"})]}, "Did you mean .payload.id?"),
        (
            {"stages": [make_enrich_stage(MATCH_PAST_NEAREST, MATCH_PAST_NEAREST)]},
            "stages[0].conditions: a stage can have only one time condition",
        ),
        ({"stages": [make_enrich_stage(*[MATCH_BY_ID] * 11)]}, "at most 10 conditions"),
        ({"stages": [make_enrich_stage(output_path=".payload | .x")]}, "stages[0].outputPath: expected a simple path"),
        ({"stages": [make_enrich_stage(limit=0)]}, "stages[0].limit:"),
        ({"destination": {"type": "dataset"}}, "test: destination.dataset: this field is required"),
        ({"source": {"type": "eventHub"}}, "needs a destination"),
        ({"source": "http"}, "source: type must be"),
    ],
)
def test_pipeline_validation_error_names_field(fields, expected_message):
    with pytest.raises(InvalidInputError, match=re.escape(expected_message)):
        make_pipeline(**fields)


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        (
            make_pipeline(make_enrich_stage(dataset="refs")),
            'stages[0].dataset: there is no Dataset named "refs". Did you mean "ref"',
        ),
        (make_pipeline(destination={"type": "dataset", "dataset": "zzz"}), "destination.dataset: there is no Dataset"),
        (make_pipeline(make_enrich_stage(MATCH_BY_ID | {"key": "Site"})), 'has no key "Site". Did you mean "site"?'),
        (
            make_pipeline(make_enrich_stage(MATCH_PAST_NEAREST)),
            "stages[0].conditions[0]: pastNearest needs a timestamp",
        ),
        (make_pipeline({"type": "filter", "expression": ".payload >"}), "stages[0].expression: The jq expression"),
        (
            make_pipeline(make_enrich_stage(MATCH_BY_ID | {"inputPath": "$ENV.A"})),
            "conditions[0].inputPath: The jq expression",
        ),
        (make_pipeline(source={"type": "eventHub"}, destination=SOURCE_HUB_DESTINATION), "the pipeline's source hub"),
    ],
)
def test_apply_stores_nothing_if_pipeline_dependencies_are_invalid(app, document, expected_message):
    with pytest.raises(InvalidInputError, match=re.escape(expected_message)):
        documents.apply_documents(app, [document, make_dataset()])
    assert not list(app.catalog.list())


def test_referenced_dataset_rejects_breaking_change_and_deletion(app):
    documents.apply_documents(app, [make_dataset()])
    documents.apply_documents(app, [make_pipeline(make_enrich_stage(MATCH_BY_ID))])

    with pytest.raises(InvalidInputError, match=r'would break the stored Pipeline "p".*no key "id"'):
        documents.apply_documents(app, [make_dataset(keys={})])
    with pytest.raises(InvalidInputError, match='used by Pipeline "p"'):
        documents.delete_document(app, "Dataset", "ref")

    assert documents.apply_documents(app, [make_pipeline(make_enrich_stage()), make_dataset(keys={})]) == [
        "updated",
        "updated",
    ]
    documents.delete_document(app, "Pipeline", "p")
    documents.delete_document(app, "Dataset", "ref")
    assert not list(app.catalog.list())
