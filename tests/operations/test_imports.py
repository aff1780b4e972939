"""Status and API requests must not pay the start-up cost of importing Arrow."""

import subprocess
import sys


def test_operations_and_api_modules_do_not_import_arrow():
    modules = "shared.entrypoints.api, shared.operations.status, shared.operations.cleanup"
    script = f"import sys, {modules}; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
