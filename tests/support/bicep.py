"""Runs Microsoft's Bicep compiler for the infrastructure tests."""

import json
import subprocess
from pathlib import Path

from tests.support.prerequisites import skip_missing_prerequisite

REPOSITORY_ROOT = Path(__file__).parents[2]


def compile_bicep(path):
    """Compile `path` to an ARM template. Any warning fails the test, because an invalid property is only a warning."""
    if not (REPOSITORY_ROOT / ".tools/bicep/.installed").exists():
        skip_missing_prerequisite(
            "Bicep", "Install micromamba (https://mamba.readthedocs.io) or conda, then run scripts/test."
        )
    command = [REPOSITORY_ROOT / "scripts/bicep", "build", "--no-restore", "--stdout", path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, ""), process.stderr
    return json.loads(process.stdout)
