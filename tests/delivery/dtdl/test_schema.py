"""Coercion of values and resolution of keys in resolved DTDL models."""

import json

import pytest

from shared.delivery.dtdl.parser import parse_dtdl_element, resolve_model
from shared.errors import InvalidInputError
from tests.support.dtdl import make_component, make_interface, make_object_schema

INTEGER_ENUM = {
    "@type": "Enum",
    "valueSchema": "integer",
    "enumValues": [{"name": "off", "enumValue": 0}, {"name": "on", "enumValue": 1}],
}
STRING_ENUM = {"@type": "Enum", "valueSchema": "string", "enumValues": [{"name": "two", "enumValue": "2"}]}
INTEGER_ARRAY = {"@type": "Array", "elementSchema": "integer"}
DOUBLE_MAP = {
    "@type": "Map",
    "mapKey": {"name": "k", "schema": "string"},
    "mapValue": {"name": "v", "schema": "double"},
}


def resolve_definitions(*definitions):
    """Resolve the first of `definitions`. The others are its dependencies."""
    elements_by_id = {definition["@id"]: parse_dtdl_element(definition) for definition in definitions}
    return resolve_model(definitions[0]["@id"], elements_by_id.__getitem__)


def coerce_to_schema(schema, value):
    model = resolve_definitions(make_interface("dtmi:t:M;1", {"p": schema}))
    return model.resolve_property("p").schema.coerce_value(value)


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ("string", "5.30", '"5.30"'),
        ("string", "true", '"true"'),
        ("string", '" null "', '" null "'),
        ("double", '"21.5"', "21.5"),
        ("double", "1e30", "1e30"),
        ("dtmi:dtdl:instance:Schema:integer;2", "5.0", "5"),
        ("long", '"9007199254740993"', "9007199254740993"),
        ("boolean", "1", "true"),
        ("boolean", '"off"', "false"),
        ("dateTime", '"2024-01-10 10:00+01:00"', '"2024-01-10T09:00:00.0000000Z"'),
        ("date", '"31.12.2024"', '"2024-12-31"'),
        ("duration", '"PT5M"', '"PT5M"'),
        (INTEGER_ENUM, "1.0", "1"),
        (INTEGER_ENUM, '"on"', "1"),
        (STRING_ENUM, "2", '"2"'),
        (INTEGER_ARRAY, '[1, "2", 3.0]', "[1,2,3]"),
        (INTEGER_ARRAY, '"[1]"', "[1]"),
        (DOUBLE_MAP, '{"high": "9.50"}', '{"high":9.50}'),
        ("point", '{"type":"Point","coordinates":[4,"5"]}', '{"type":"Point","coordinates":[4,5]}'),
        ("dtmi:elsewhere:Shape;1", "[null]", "[null]"),
    ],
)
def test_coerce_value_converts_losslessly(schema, value, expected):
    assert coerce_to_schema(schema, value) == expected


@pytest.mark.parametrize(
    ("schema", "value", "expected_message"),
    [
        ("integer", "5.5", "type integer"),
        ("integer", "2147483648", "type integer"),
        ("double", '"1,269"', "type double"),
        ("double", '"NaN"', "type double"),
        ("double", "9007199254740993", "all the digits"),
        ("float", "1e39", "type float"),
        ("boolean", "2", "type boolean"),
        ("string", "[1]", "type string"),
        pytest.param("string", json.dumps("é" * 2049), "4,096 bytes", id="long string"),
        ("dateTime", '"2024-01-10 10:00"', "no offset"),
        (INTEGER_ENUM, "2", "must be one of 0, 1"),
        (INTEGER_ENUM, "true", "must be one of 0, 1"),
        (INTEGER_ARRAY, "1", "an array"),
        (INTEGER_ARRAY, "[null]", "type integer"),
        (make_object_schema(lat="double"), "1", "an object"),
        (make_object_schema(lat="double"), '{"lon":1}', 'no field "lon"'),
    ],
)
def test_coerce_value_rejects_invalid_value(schema, value, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        coerce_to_schema(schema, value)


@pytest.fixture
def skid_model():
    location_schema = make_object_schema(lat="double", lon="double") | {"@id": "dtmi:t:spot;1"}
    speed_property = {"@type": ["Property", "Frequency"], "name": "speed", "schema": "double", "unit": "hertz"}
    noise_telemetry = {"@type": ["Telemetry", "SoundPressure"], "name": "noise", "schema": "double"}
    inline_interface = make_interface("dtmi:t:Inline;1", {"limits": DOUBLE_MAP})
    return resolve_definitions(
        make_interface(
            "dtmi:t:Skid;1",
            {"location": "dtmi:t:spot;1"},
            make_component("motor", "dtmi:t:Motor;1"),
            extends=["dtmi:t:Asset;1", inline_interface],
        ),
        make_interface("dtmi:t:Asset;1", {"serial": "string"}, schemas=[location_schema]),
        make_interface("dtmi:t:Motor;1", {}, speed_property, noise_telemetry, extends="dtmi:t:Asset;1"),
    )


def test_resolve_property_splits_dotted_key_into_path(skid_model):
    keys = ["serial", "location.lat", "limits.high", "motor.speed", "motor.serial"]
    assert [skid_model.resolve_property(key)[:3] for key in keys] == [
        (None, "serial", ()),
        (None, "location", ("lat",)),
        (None, "limits", ("high",)),
        ("motor", "speed", ()),
        ("motor", "serial", ()),
    ]


@pytest.mark.parametrize(
    ("key", "expected_message"),
    [
        ("Serial", 'Skid;1 has no property "Serial". Did you mean "serial"'),
        ("speed", 'Did you mean "motor.speed"'),
        ("motor.noise", 'Motor;1 has "noise" as Telemetry'),
        ("motor", "is a component"),
        ("location.lng", 'no field "lng". Did you mean "lon"'),
        ("limits.$metadata", "map key"),
        ("serial.x", "not an object or a map"),
        ("$metadata.$model", "no property"),
    ],
)
def test_resolve_property_explains_invalid_key(skid_model, key, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        skid_model.resolve_property(key)
