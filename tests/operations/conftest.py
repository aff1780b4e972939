from tests.ingestion.conftest import ingestion_harness, local_harness

__all__ = ["ingestion_harness", "local_harness"]
