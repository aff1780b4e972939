"""Skips or fails a test whose prerequisite is not installed."""

import os

import pytest


def skip_missing_prerequisite(prerequisite, install_hint):
    """Skip the test with `install_hint`. In CI, fail instead, because a skip would hide a test that never runs."""
    __tracebackhide__ = True
    message = f"{prerequisite} is missing. {install_hint}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)
