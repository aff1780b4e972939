"""The public interface equals its snapshots. To regenerate them, run `python -m tests.interface.snapshots`."""

import difflib

import pytest

from tests.interface.snapshots import SNAPSHOT_BUILDERS, get_snapshot_path, render_snapshot, strip_prose


@pytest.mark.parametrize("name", SNAPSHOT_BUILDERS)
def test_public_interface_matches_snapshot(name):
    expected = get_snapshot_path(name).read_text(encoding="utf-8").splitlines()
    actual = render_snapshot(name).splitlines()
    diff = "\n".join(difflib.unified_diff(expected, actual, "expected", "actual", n=8, lineterm=""))
    assert not diff, f"{diff}\nIf this change is intended, run: python -m tests.interface.snapshots"


def test_strip_prose_keeps_property_named_description():
    schema = {"description": "a", "anyOf": [{"summary": "b", "properties": {"description": {"description": "c"}}}]}
    assert strip_prose(schema) == {"anyOf": [{"properties": {"description": {}}}]}
