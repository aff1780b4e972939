"""Tests of the package that scripts/deploy builds, extracted into an empty directory."""

import os
import platform
import re
import subprocess
import sys
from zipfile import ZipFile

import pytest

from scripts.deployment.package import SITE_PACKAGES_PATH, TOP_LEVEL_FILE_NAMES
from tests.infra.package_environment import get_offline_environment
from tests.support.worker import REPOSITORY_ROOT, WORKER_PYTHON, FunctionsWorker

# This script runs with -S, so that it can import the package's libraries but not the worker's.
IMPORT_ALL_SCRIPT = """
import importlib, pkgutil, sys
sys.path[:0] = sys.argv[1:]
import function_app, shared, azure.monitor.opentelemetry
for module in pkgutil.walk_packages(shared.__path__, "shared."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="The package is built for Linux x86-64."
)
def test_package_is_complete_and_worker_indexes_it(indexed_functions, tmp_path):
    app_directory = tmp_path / "app"
    libraries_directory = app_directory / SITE_PACKAGES_PATH
    subprocess.run(
        [REPOSITORY_ROOT / "scripts/package", tmp_path / "app.zip"],
        env=os.environ | get_offline_environment(),
        check=True,
    )
    with ZipFile(tmp_path / "app.zip") as archive:
        archive.extractall(app_directory)

    assert {path.name for path in app_directory.iterdir()} == {
        *TOP_LEVEL_FILE_NAMES,
        "shared",
        ".python_packages",
        "__pycache__",
    }
    assert (app_directory / "shared/__pycache__/application.cpython-314.pyc").exists()
    for metadata_path in libraries_directory.glob("*.dist-info/WHEEL"):
        metadata = metadata_path.read_text()
        glibc_minor_versions = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)_x86_64", metadata)]
        assert "-none-any" in metadata or min(glibc_minor_versions) <= 28, metadata_path.parent.name
    subprocess.run(
        [WORKER_PYTHON, "-I", "-S", "-c", IMPORT_ALL_SCRIPT, libraries_directory, app_directory],
        cwd=tmp_path,
        check=True,
    )
    with FunctionsWorker({"PYTHONPATH": str(libraries_directory)}, app_directory=app_directory) as worker:
        assert worker.functions.keys() == indexed_functions.keys()
        assert worker.invoke_http_trigger("GET", "/api/openapi.json").status == 200
