import pytest

from shared.adapters.jq import SubprocessJqRunner
from tests.pipelines.harness import PipelineHarness


@pytest.fixture(scope="session")
def jq_runner():
    runner = SubprocessJqRunner()
    yield runner
    runner.close()


@pytest.fixture
def harness(tmp_path, jq_runner):
    return PipelineHarness(tmp_path, jq_runner)
