"""Runs each recipe in docs/recipes.md, and compares its readings with the documented ones."""

import io
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from shared.adapters.jq import SubprocessJqRunner
from shared.config.loader import validate_document_data
from shared.mapping.preview import build_preview
from shared.ports import InputFile
from tests.mapping.harness import NOW

RECIPES_PATH = Path(__file__).parents[1] / "docs/recipes.md"
_, BASE_PRODUCT_SECTION, *RECIPES = RECIPES_PATH.read_text(encoding="utf-8").split("\n## ")


def extract_code_blocks(section):
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition("\n")[0])
def test_recipe_produces_documented_readings(recipe):
    file_content, recipe_yaml, expected_readings = extract_code_blocks(recipe)
    base_fields = YAML(typ="safe").load(extract_code_blocks(BASE_PRODUCT_SECTION)[-1])
    recipe_fields = YAML(typ="safe").load(recipe_yaml)
    product = validate_document_data(
        base_fields | recipe_fields | {"mapping": base_fields["mapping"] | recipe_fields["mapping"]}, "recipe"
    )
    file_name = next(iter(re.findall("This file is `(.+?)`", recipe)), "file")
    input_file = InputFile(file_name, lambda: io.BytesIO(file_content.encode()))

    preview = build_preview(product, input_file, now=NOW, jq=SubprocessJqRunner())

    assert (preview.error, preview.summary.rejection_count) == (None, 0)
    actual_readings = [
        f"{reading.time.replace('.0000000', '')} {reading.id} {reading.key} {reading.value}"
        for reading in preview.readings
    ]
    assert actual_readings == expected_readings.splitlines()
