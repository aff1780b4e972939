"""Tests of how scripts/deploy selects its Python interpreter."""

import shutil
import subprocess
import sys

import pytest

from tests.support.bicep import REPOSITORY_ROOT

BROKEN_SHIM = None
"""A `version` value that simulates a version manager's shim for a Python that is not activated."""


def write_interpreter(path, version):
    """Write a wrapper of this Python that reports `version` to `-c` code, and otherwise prints its own name first."""
    if version is BROKEN_SHIM:
        path.write_text("#!/bin/sh\necho 'command not found' >&2\nexit 127\n")
    else:
        path.write_text(f"""#!/bin/sh
[ "$1" = -c ] && exec "{sys.executable}" -c "import sys; sys.version_info = {version}; $2"
echo {path.name}
exec "{sys.executable}" -S "$@"
""")
    path.chmod(0o755)


def run_dry_run(bin_directory, interpreters):
    """Run with no site-packages and a PATH without uv, pip or az, so that an attempt to install fails."""
    for name in ("bash", "dirname", "sed"):
        (bin_directory / name).symlink_to(shutil.which(name))
    for name, version in interpreters.items():
        write_interpreter(bin_directory / name, version)
    command = [REPOSITORY_ROOT / "scripts/deploy", "--dry-run", "plant"]
    return subprocess.run(
        command, env={"PATH": str(bin_directory), "HOME": str(bin_directory)}, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("interpreters", "expected"),
    [
        ({"python3": (3, 14, 0), "python3.15": (3, 15, 0)}, "python3"),
        ({"python3": (3, 13, 9), "python3.15": (3, 15, 0), "python3.14": (3, 14, 0)}, "python3.15"),
        ({"python3": (3, 9, 6), "python3.15": BROKEN_SHIM, "python3.14": (3, 14, 0)}, "python3.14"),
        ({"python3.14": (3, 14, 0)}, "python3.14"),
    ],
)
def test_deploy_selects_first_supported_python(tmp_path, interpreters, expected):
    result = run_dry_run(tmp_path, interpreters)

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"{expected}\nA dry run for plant")


@pytest.mark.parametrize("interpreters", [{}, {"python3": (3, 13, 9), "python3.14": BROKEN_SHIM}])
def test_deploy_fails_without_supported_python(tmp_path, interpreters):
    result = run_dry_run(tmp_path, interpreters)

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("scripts/deploy requires Python 3.14 or later")


def test_deploy_finds_pyenv_version_behind_inactive_shim(tmp_path):
    version_directory = tmp_path / ".pyenv/versions/3.14.8/bin"
    version_directory.mkdir(parents=True)
    write_interpreter(version_directory / "python3.14", (3, 14, 8))

    result = run_dry_run(tmp_path, {"python3": BROKEN_SHIM, "python3.14": BROKEN_SHIM})

    assert (result.returncode, result.stdout.splitlines()[0]) == (0, "python3.14")
