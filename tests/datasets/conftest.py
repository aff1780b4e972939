import pytest

from tests.datasets.harness import DatasetHarness


@pytest.fixture
def harness(tmp_path):
    return DatasetHarness(tmp_path).apply_dataset()
