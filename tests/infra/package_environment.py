"""The environment in which tests run scripts/package, using the libraries that scripts/test has downloaded."""

from tests.support.bicep import REPOSITORY_ROOT
from tests.support.prerequisites import skip_missing_prerequisite


def get_offline_environment():
    """Return the environment variables that prevent scripts/package from downloading anything."""
    if not (REPOSITORY_ROOT / ".tools/package/3.14/.installed").exists():
        skip_missing_prerequisite("The zip of the app's libraries", "Run scripts/test.")
    return {"UV_OFFLINE": "1"}
