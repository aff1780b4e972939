"""Tests of `SqliteDatabase`, and of the SQLite stores' behaviour that the contract tests do not cover."""

import subprocess
import sys

import pytest

from shared.adapters.embedded.sqlite import SqliteDatabase, SqliteDocumentStore
from shared.adapters.embedded.sqlite_twins import SqliteTwinClient
from shared.errors import ConfigurationError

INSERT_ROW_COUNTS_SCRIPT = """
import pathlib, sys
from shared.adapters.embedded.sqlite import SqliteDatabase
database = SqliteDatabase(pathlib.Path(sys.argv[1]))
database.register_schema("CREATE TABLE IF NOT EXISTS counts (n)")
for _ in range(20):
    with database.begin_transaction() as connection:
        (row_count,) = connection.execute("SELECT count(*) FROM counts").fetchone()
        connection.execute("INSERT INTO counts VALUES (?)", [row_count])
"""


def test_database_serializes_concurrent_processes_on_new_file(tmp_path):
    command = [sys.executable, "-c", INSERT_ROW_COUNTS_SCRIPT, tmp_path / "a.db"]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    database = SqliteDatabase(tmp_path / "a.db")
    assert database.execute_query("SELECT count(DISTINCT n) FROM counts") == [(60,)]
    assert database.execute_query("PRAGMA journal_mode") == [("wal",)]


def test_transaction_rolls_back_on_exception(tmp_path):
    database = SqliteDatabase(tmp_path / "a.db")
    database.register_schema("CREATE TABLE IF NOT EXISTS counts (n)")
    with pytest.raises(KeyError), database.begin_transaction() as connection:
        connection.execute("INSERT INTO counts VALUES (1)")
        raise KeyError
    assert database.execute_query("SELECT * FROM counts") == []


def test_database_rejects_newer_schema_version(tmp_path):
    SqliteDatabase(tmp_path / "a.db").execute_query("PRAGMA user_version = 99")
    with pytest.raises(ConfigurationError, match="newer Twin Mapper"):
        SqliteDatabase(tmp_path / "a.db").execute_query("SELECT 1")


def test_database_error_names_corrupt_file(tmp_path):
    (tmp_path / "a.db").write_text("not a database" * 100)
    with pytest.raises(ConfigurationError, match=r"a\.db is damaged"):
        SqliteDatabase(tmp_path / "a.db").execute_query("SELECT 1")


@pytest.mark.parametrize("owner", [None, "p"])
def test_document_store_lists_descending_without_table_scan(tmp_path, monkeypatch, owner):
    monkeypatch.setattr("shared.adapters.embedded.sqlite._DOCUMENT_PAGE_SIZE", 10)
    database = SqliteDatabase(tmp_path / "a.db")
    document_store = SqliteDocumentStore(database)
    rows = [(b"Receipt", b"p", b"%05d" % index) for index in range(5000)]
    with database.begin_transaction() as connection:
        connection.executemany("INSERT INTO documents VALUES (?, ?, ?, 'null', '')", rows)
    instruction_count = 0

    def count_instruction():
        nonlocal instruction_count
        instruction_count += 1

    connection.set_progress_handler(count_instruction, 1)
    documents = list(document_store.list("Receipt", owner, descending=True, limit=20))

    assert documents[-1].id == "04980"
    assert instruction_count < len(rows)


def test_twin_client_lists_all_twins_of_only_its_instance(tmp_path):
    database = SqliteDatabase(tmp_path / "store.db")
    site_client = SqliteTwinClient(database, "site")
    other_client = SqliteTwinClient(database, "other")
    twin_ids = [f"pump-{index:03}" for index in range(501)]
    for twin_id in twin_ids:
        site_client.create(twin_id, {"$metadata": {}})
    assert [twin.id for twin in site_client.list()] == twin_ids
    assert list(other_client.list()) == []
    assert other_client.get(twin_ids[0]) is None
