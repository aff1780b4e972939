import pytest

from shared.config.loader import format_document_yaml, parse_documents
from shared.errors import InvalidInputError

PRODUCT_YAML = """\
kind: Product
name: plant-a
type: IMPORT_JOB
digitalTwins: factory
mapping:
  modelId: dtmi:example:Pump;1
  id: {value: 0042}
  timestamp: {from: 2024, timeZone: -05:00}
  properties: [{from: t, scale: 0.1}]
  nullValues: [-9999.0]
"""


def parse_product(text):
    return parse_documents(text, "p.yaml")[0]


def test_parse_documents_preserves_number_text():
    mapping = parse_product(PRODUCT_YAML).mapping
    assert (mapping.id.value, mapping.timestamp.from_, mapping.null_values) == ("0042", ["2024"], ["-9999.0"])


def test_formatted_yaml_round_trips():
    assert parse_product(format_document_yaml(parse_product(PRODUCT_YAML))) == parse_product(PRODUCT_YAML)


def test_parse_documents_accepts_multiple_yaml_documents():
    assert len(parse_documents(f"{PRODUCT_YAML}---\n{PRODUCT_YAML}---\n", "p.yaml")) == 2


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_table"),
    [
        ("factory", "gencsv-prod", "genCsvDirectLoadEvents"),
        ("factory", "gencsv-prod\nuseCase: rtcma", "rtcmaDirectLoadEvents"),
        ("factory", "factory\ndirectTable: own", "own"),
    ],
)
def test_direct_load_table_is_derived_from_product_fields(old_text, new_text, expected_table):
    assert (
        parse_product(PRODUCT_YAML.replace(old_text, new_text) + "updateDigitalTwins: false").direct_load_table
        == expected_table
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("factory", "factory\nupdateDigitalTwins: false", "directTable"),
        ("timeZone", "timezone", 'mapping.timestamp: unknown field "timezone". Did you mean "timeZone"?'),
        ("-05:00", "brussels", 'Did you mean "Europe/Brussels"?'),
        ("Product", "product", 'Did you mean "Product"?'),
        ("plant-a", "../a", "name: '../a' is invalid"),
        ("{value: 0042}", "{}", "mapping.id: set exactly one"),
        ("scale: 0.1", "scale: big", "mapping.properties[0].scale"),
        ("type: IMPORT_JOB\n", "", "type: this field is required"),
        ("name: plant-a", "name: a\nname: b", "line 3, column 1: not YAML"),
        (PRODUCT_YAML, "", "no document"),
        (PRODUCT_YAML, "[" * 5000, "too deeply"),
    ],
    ids=range(11),
)
def test_parse_documents_error_names_field(old_text, new_text, expected_message):
    with pytest.raises(InvalidInputError) as error_info:
        parse_product(PRODUCT_YAML.replace(old_text, new_text))
    assert expected_message in str(error_info.value)
