"""Tests of the template compiled with symbolic names, which Bicep enables implicitly for some language features."""

import shutil

import pytest

from tests.infra.resource_manager import deploy_compiled_template
from tests.support.bicep import REPOSITORY_ROOT, compile_bicep

PROVIDERS = "/subscriptions/other/resourceGroups/external/providers"
CLUSTER_ID = f"{PROVIDERS}/Microsoft.Kusto/clusters/adx"
TWINS_ID = f"{PROVIDERS}/Microsoft.DigitalTwins/digitalTwinsInstances/adt"
IOT_HUB_ID = f"{PROVIDERS}/Microsoft.Devices/IotHubs/iot"


@pytest.fixture(scope="module")
def symbolic_template(tmp_path_factory):
    directory = shutil.copytree(REPOSITORY_ROOT / "infra", tmp_path_factory.mktemp("symbolic") / "infra")
    for path in directory.rglob("*.bicep"):
        # A user-defined type enables symbolic names without the warning that the experimental setting prints.
        path.write_text(path.read_text() + "\ntype unusedType = string\n")
    return compile_bicep(directory / "main.bicep")


@pytest.mark.parametrize(
    ("parameters", "expected_external_ids"),
    [
        ({}, set()),
        ({"existingAdxClusterId": CLUSTER_ID}, {CLUSTER_ID}),
        (
            {"existingAdxClusterId": CLUSTER_ID, "existingAdxDatabase": "plant"},
            {CLUSTER_ID, f"{CLUSTER_ID}/databases/plant"},
        ),
        ({"existingDigitalTwinsId": TWINS_ID, "dataHistory": "on"}, {TWINS_ID}),
        ({"existingIotHubId": IOT_HUB_ID}, {IOT_HUB_ID}),
    ],
    ids=["default", "cluster", "database", "digital-twins", "iot-hub"],
)
def test_template_reads_existing_resources_only_after_creation(symbolic_template, parameters, expected_external_ids):
    deployment = deploy_compiled_template(symbolic_template, {"alertEmail": "operations@example.com"} | parameters)

    created_ids = set()
    external_ids = set()
    for resource in deployment.resources:
        if not resource.get("existing"):
            created_ids.add(resource["id"])
        elif resource["id"] not in created_ids:
            external_ids.add(resource["id"])

    assert any(resource.get("existing") for resource in deployment.resources)
    assert external_ids == expected_external_ids
