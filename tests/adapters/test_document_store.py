"""Contract tests of `DocumentStore`, run against SQLite and Cosmos DB."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shared.adapters.azure.cosmos import CosmosDatabase, CosmosDocumentStore
from shared.adapters.embedded.sqlite import SqliteDatabase, SqliteDocumentStore
from shared.errors import ConflictError
from shared.ports import StoredDocument

EDGE_CASE_STRINGS = [
    *("", " ", "A", "a", "a\0b", "a ", "a/b\\c#?", "it's\" OR 1=1 --"),
    *("x" * 3000, "é", "\udce9", "\uffff", "😀"),
]


@pytest.fixture(params=["sqlite", "cosmos"])
def document_store(request, tmp_path, monkeypatch):
    monkeypatch.setattr("shared.adapters.embedded.sqlite._DOCUMENT_PAGE_SIZE", 2)
    monkeypatch.setattr("shared.adapters.azure.cosmos._DOCUMENT_PAGE_SIZE", 2)
    if request.param == "sqlite":
        return SqliteDocumentStore(SqliteDatabase(tmp_path / "home" / "state.db"))
    cosmos = request.getfixturevalue("cosmos")
    return CosmosDocumentStore(CosmosDatabase(cosmos.endpoint, cosmos.database, cosmos.key))


@pytest.mark.parametrize("body", [{"id": 1, "ttl": 1, "ticks": 2**63 + 1, "scale": 1.0, "unit": "m³"}, [], None])
def test_document_round_trips_exactly(document_store, body):
    etag = document_store.put("Product", "", "a", body)
    expected = StoredDocument("", "a", body, etag)
    # Unlike equality, repr distinguishes 1.0 from 1.
    assert repr(document_store.get("Product", "", "a")) == repr(expected)
    assert list(document_store.list("Product")) == [expected]


def test_delete_returns_whether_document_existed(document_store):
    document_store.put("Receipt", "p", "a", 1)
    assert [document_store.delete("Receipt", "p", "a") for _ in range(2)] == [True, False]
    assert document_store.get("Receipt", "p", "a") is None


def test_store_accepts_any_string_as_kind_owner_or_id(document_store):
    for text in EDGE_CASE_STRINGS:
        document_store.put(text, text, text, text)
    for text in EDGE_CASE_STRINGS:
        document = document_store.get(text, text, text)
        assert (document.owner, document.id, document.body) == (text, text, text)
        assert list(document_store.list(text, text)) == list(document_store.list(text)) == [document]


def test_store_distinguishes_keys_with_equal_concatenation(document_store):
    keys = [("a", "b", "c"), ("ab", "", "c"), ("a", "", "bc"), ("a", "bc", "")]
    for key in keys:
        document_store.put(*key, list(key), if_match="")
    assert [tuple(document_store.get(*key).body) for key in keys] == keys


def test_put_with_empty_if_match_rejects_existing_document(document_store):
    document_store.put("Run", "p", "a", 1, if_match="")
    with pytest.raises(ConflictError):
        document_store.put("Run", "p", "a", 2, if_match="")
    assert document_store.get("Run", "p", "a").body == 1


def test_put_rejects_etag_after_update_or_delete(document_store):
    first_etag = document_store.put("Run", "p", "a", 1)
    second_etag = document_store.put("Run", "p", "a", 2, if_match=first_etag)
    with pytest.raises(ConflictError):
        document_store.put("Run", "p", "a", 3, if_match=first_etag)
    assert document_store.get("Run", "p", "a").body == 2
    document_store.delete("Run", "p", "a")
    with pytest.raises(ConflictError):
        document_store.put("Run", "p", "a", 4, if_match=second_etag)


def test_concurrent_conditional_puts_lose_no_update(document_store):
    def increment_counter(_):
        while True:
            document = document_store.get("Counter", "", "a")
            with suppress(ConflictError):
                return document_store.put("Counter", "", "a", document.body + 1, if_match=document.etag)

    document_store.put("Counter", "", "a", 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(12)))
    assert document_store.get("Counter", "", "a").body == 12


@pytest.mark.parametrize("descending", [False, True])
def test_list_sorts_by_id_then_owner(document_store, descending):
    keys = [(text, "p") for text in EDGE_CASE_STRINGS] + [("a", "o"), ("a", "q")]
    for document_id, owner in reversed(keys):
        document_store.put("Receipt", owner, document_id, None)
    document_store.put("Run", "p", "a", None)
    for owner in [None, "p"]:
        expected = sorted((key for key in keys if owner in (None, key[1])), reverse=descending)
        for limit in [None, 0, 3, 99]:
            documents = document_store.list("Receipt", owner, descending=descending, limit=limit)
            assert [(document.id, document.owner) for document in documents] == expected[:limit]


def test_list_starts_at_min_id(document_store):
    for document_id in ("a", "b", "ba", "c", "d"):
        document_store.put("Receipt", "p", document_id, 1)
    for owner in (None, "p"):
        documents = document_store.list("Receipt", owner, min_id="b", limit=3)
        assert [document.id for document in documents] == ["b", "ba", "c"]


@pytest.mark.parametrize("descending", [False, True])
def test_list_ends_at_max_id(document_store, descending):
    for document_id in ("a", "b", "ba", "c", "c ", "ca", "d"):
        document_store.put("Receipt", "p", document_id, 1)
    for owner in (None, "p"):
        documents = document_store.list("Receipt", owner, descending=descending, min_id="b", max_id="c")
        assert [document.id for document in documents] == sorted(["b", "ba", "c"], reverse=descending)
