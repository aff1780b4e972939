"""Builds the zip for scripts/package. Run this module on the Python version that is deployed.

The zip includes bytecode, because Azure mounts it read-only.
"""

import compileall
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from py_compile import PycInvalidationMode
from zipfile import ZIP_DEFLATED, ZipFile

PYTHON_VERSION = sysconfig.get_python_version()
LIBRARIES_ZIP_PATH = Path(".tools/package", PYTHON_VERSION, "libraries.zip")
SITE_PACKAGES_PATH = ".python_packages/lib/site-packages"
# An allowlist, so that local settings and data cannot enter the package.
TOP_LEVEL_FILE_NAMES = ("function_app.py", "host.json", "requirements.txt")


def zip_libraries(libraries_directory: Path) -> None:
    """Compile the packages that are installed in `libraries_directory`, and write them to `LIBRARIES_ZIP_PATH`."""
    LIBRARIES_ZIP_PATH.unlink(missing_ok=True)
    # The shebang lines of the scripts in bin/ refer to this machine's interpreter.
    shutil.rmtree(libraries_directory / "bin", ignore_errors=True)
    _compile_into_zip(LIBRARIES_ZIP_PATH, libraries_directory, SITE_PACKAGES_PATH)


def zip_app(zip_path: Path) -> None:
    """Copy `LIBRARIES_ZIP_PATH` to `zip_path`, and add the compiled app."""
    zip_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(LIBRARIES_ZIP_PATH, zip_path)
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree("shared", Path(directory, "shared"), ignore=shutil.ignore_patterns("__pycache__", ".*"))
        for file_name in TOP_LEVEL_FILE_NAMES:
            shutil.copy(file_name, directory)
        _compile_into_zip(zip_path, Path(directory), "")


def _compile_into_zip(zip_path: Path, directory: Path, prefix: str) -> None:
    # A zip does not preserve the exact modification times that timestamp-based bytecode is validated against.
    mode = PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(directory, quiet=1, workers=0, invalidation_mode=mode, stripdir=str(directory)):
        sys.exit(f"The package has a file that Python {PYTHON_VERSION} cannot compile.")
    with ZipFile(zip_path, "a", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, Path(prefix, path.relative_to(directory)))


if __name__ == "__main__":
    component, path = sys.argv[1:]
    {"libraries": zip_libraries, "app": zip_app}[component](Path(path))
