"""Session fixtures for the infrastructure tests."""

import pytest

from tests.infra.resource_manager import deploy_main_template
from tests.support.worker import FunctionsWorker


@pytest.fixture(scope="session")
def default_deployment():
    """The simulated deployment of main.bicep with its default parameters."""
    return deploy_main_template()


@pytest.fixture(scope="session")
def indexed_functions(default_deployment):
    """The app's functions by name, as the Functions worker indexes them."""
    with FunctionsWorker({"STORAGE_CONTAINER": default_deployment.settings["STORAGE_CONTAINER"]}) as worker:
        return worker.functions
