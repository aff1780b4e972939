"""Fixtures for the tests of the Azure adapters."""

from tests.adapters.azure.failing_server import failing_server

__all__ = ["failing_server"]
