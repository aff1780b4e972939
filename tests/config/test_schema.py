from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from shared.config.field_reference import format_field_reference
from shared.config.loader import validate_document_data
from shared.config.schema import build_json_schema, find_inapplicable_fields
from shared.errors import InvalidInputError
from tests.ingestion.harness import make_product

REPOSITORY_ROOT = Path(__file__).parents[2]
SCHEMA_VALIDATOR = Draft202012Validator(build_json_schema())


def test_json_schema_accepts_every_example():
    documents = [
        document for path in REPOSITORY_ROOT.glob("examples/*/*.yaml") for document in YAML(typ="safe").load_all(path)
    ]

    Draft202012Validator.check_schema(build_json_schema())
    assert {document["kind"] for document in documents} == {"Product", "Dataset", "Pipeline"}
    assert [document["name"] for document in documents if not SCHEMA_VALIDATOR.is_valid(document)] == []


@pytest.mark.parametrize("invalid_fields", [{"nme": "a"}, {"type": "FILES"}, {"maxRejectedShare": 2}, {"mapping": {}}])
def test_json_schema_rejects_invalid_field(invalid_fields):
    assert SCHEMA_VALIDATOR.is_valid(make_product())
    assert not SCHEMA_VALIDATOR.is_valid(make_product() | invalid_fields)


def test_field_reference_matches_json_schema():
    expected = format_field_reference(build_json_schema())

    assert (REPOSITORY_ROOT / "docs/fields.md").read_text() == expected, (
        "Run: twinmapper schema --markdown > docs/fields.md"
    )


@pytest.mark.parametrize(
    ("fields", "expected_applicable"),
    [
        ({"digitalTwins": "gencsv-prod"}, True),
        ({"digitalTwins": "plant"}, False),
        ({"digitalTwins": "plant", "useCase": "rtcma"}, True),
        ({"digitalTwins": "plant", "directTable": "mine"}, True),
        ({"digitalTwins": "gencsv-prod", "type": "IOT_HUB"}, False),
    ],
)
def test_update_digital_twins_is_applicable_only_if_false_is_valid(fields, expected_applicable):
    inapplicable_fields = find_inapplicable_fields({"kind": "Product", "type": "IMPORT_JOB"} | fields)

    assert ("updateDigitalTwins" not in inapplicable_fields) == expected_applicable
    try:
        validate_document_data(make_product() | fields | {"updateDigitalTwins": False}, "test")
    except InvalidInputError:
        assert not expected_applicable
    else:
        assert expected_applicable
