from tests.entrypoints.conftest import equipment_app, run_cli

__all__ = ["equipment_app", "run_cli"]
