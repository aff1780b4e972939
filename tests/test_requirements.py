"""Checks that the pinned requirements files, which Azure and the scripts install, satisfy pyproject.toml."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
DECLARED_REQUIREMENTS = {
    "requirements.txt": PYPROJECT["project"]["dependencies"],
    "requirements-dev.txt": [line for group in PYPROJECT["dependency-groups"].values() for line in group],
}


def read_requirement_lines(file_name):
    return [line for line in (REPOSITORY_ROOT / file_name).read_text().splitlines() if not line.startswith("#")]


def select_requirements(version, lines):
    """Parse `lines`, and return the requirements whose markers apply to Python `version`."""
    environment = {"python_version": version, "python_full_version": f"{version}.0"}
    return [
        requirement
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate(environment)
    ]


@pytest.mark.parametrize("python_version", ["3.14", "3.15"])
@pytest.mark.parametrize("file_name", DECLARED_REQUIREMENTS)
def test_pins_satisfy_pyproject_requirements(file_name, python_version):
    pins = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in select_requirements(python_version, read_requirement_lines(file_name))
    }

    unsatisfied_requirements = [
        str(requirement)
        for requirement in select_requirements(python_version, DECLARED_REQUIREMENTS[file_name])
        if (name := canonicalize_name(requirement.name)) not in pins or pins[name] not in requirement.specifier
    ]

    assert not unsatisfied_requirements, "Run scripts/lock"


@pytest.mark.parametrize("file_name", DECLARED_REQUIREMENTS)
def test_pins_are_exact_versions_without_registry_urls(file_name):
    for pin in map(Requirement, read_requirement_lines(file_name)):
        assert [specifier.operator for specifier in pin.specifier] == ["=="], pin
