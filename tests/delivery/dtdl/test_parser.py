"""Validation of DTDL model files."""

import json

import pytest

from shared.delivery.dtdl.parser import parse_model_file
from shared.errors import InvalidInputError
from tests.support.dtdl import make_interface


@pytest.mark.parametrize("depth", [101, 2_000, 100_000])
def test_parse_model_file_rejects_excessive_nesting(depth):
    header = json.dumps({"@id": "dtmi:example:Pump;1", "@type": "Interface", "@context": "dtmi:dtdl:context;3"})
    content = f'{header[:-1]}, "extra": {"[" * depth}{"]" * depth}}}'

    with pytest.raises(InvalidInputError, match=r"pump\.json: .* at most 100 levels"):
        parse_model_file(content.encode(), "pump.json")


def test_parse_model_file_rejects_non_string_value_schema():
    enum_schema = {"@type": "Enum", "valueSchema": 5, "enumValues": [{"name": "off", "enumValue": 0}]}
    content = json.dumps(make_interface("dtmi:example:Pump;1", {"mode": enum_schema}))

    with pytest.raises(InvalidInputError, match="valueSchema"):
        parse_model_file(content.encode(), "pump.json")
