"""An autouse fixture that disables fsync, which slows tests that write many files. No test simulates power loss."""

import sqlite3
from contextlib import suppress

import pytest


@pytest.fixture(autouse=True)
def disable_fsync():
    original_connect = sqlite3.connect

    def connect_without_sync(*args, **kwargs):
        connection = original_connect(*args, **kwargs)
        # The pragma reads the database file, but detecting corruption is left to the code under test.
        with suppress(sqlite3.DatabaseError):
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr(sqlite3, "connect", connect_without_sync)
        yield
