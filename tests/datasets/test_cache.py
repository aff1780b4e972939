import pytest

from shared.common.time import TICKS_PER_HOUR
from shared.errors import RetryableError
from tests.datasets.harness import DatasetHarness, make_assets


def spy_on_reads(monkeypatch, record_store):
    """Return a list that collects every record that `record_store.read` yields."""
    original_read = record_store.read
    read_records = []

    def read_and_collect(*arguments, **options):
        for page in original_read(*arguments, **options):
            read_records.extend(page)
            yield page

    monkeypatch.setattr(record_store, "read", read_and_collect)
    return read_records


def test_lookup_excludes_record_at_expiry_time(harness):
    harness.apply_dataset(ttl="2s").load_records(*make_assets("a"))
    harness.clock.advance(1.9999999)
    assert harness.find_ids(id="a") == "a"
    harness.clock.advance(0.0000001)
    assert harness.find_ids(id="a") == ""


def test_cache_sees_changes_of_another_instance(cosmos):
    first_instance = DatasetHarness(cosmos).apply_dataset()
    second_instance = DatasetHarness(cosmos, first_instance.clock)
    view = second_instance.view
    assert second_instance.find_ids() == ""
    for make_change, expected_ids in [
        (lambda: first_instance.load_records(*make_assets("abc")), "abc"),
        (lambda: second_instance.load_records(*make_assets("da")), "bcda"),
        (lambda: first_instance.datasets.delete_records("assets", keys={"id": "c"}), "bda"),
        (lambda: second_instance.load_records(*make_assets("ab"), replace=True), "ab"),
        (lambda: first_instance.apply_dataset(ttl="1h"), "ab"),
        (lambda: first_instance.datasets.delete_records("assets", delete_all=True), ""),
    ]:
        make_change()
        first_instance.clock.advance(10)
        assert first_instance.find_ids() == second_instance.find_ids() == expected_ids
    assert view.dataset.ttl_ticks == TICKS_PER_HOUR


def test_cache_serves_during_outage_only_while_fresh(cosmos, monkeypatch):
    def raise_outage(*_, **__):
        raise RetryableError("Cosmos DB is down.")

    harness = DatasetHarness(cosmos).apply_dataset()
    harness.load_records(*make_assets("a"))
    assert harness.find_ids() == "a"
    with monkeypatch.context() as patch:
        patch.setattr("shared.adapters.azure.cosmos.CosmosDatabase.open_container", raise_outage)
        assert (harness.find_ids(id="a"), harness.find_ids(id="z")) == ("a", "")
        harness.clock.advance(10)
        for _ in range(2):
            with pytest.raises(RetryableError):
                harness.find_ids(id="z")
    assert harness.find_ids() == "a"


def test_refresh_reads_only_changed_records(harness, monkeypatch):
    harness.load_records(*make_assets("abcdef"))
    harness.find_ids()
    read_records = spy_on_reads(monkeypatch, harness.record_store)
    harness.load_records(*make_assets("b"))
    assert (harness.find_ids(), len(read_records)) == ("acdefb", 1)


def test_cache_reloads_when_older_than_tombstone_retention(harness, tmp_path):
    harness.apply_dataset(ttl="never").load_records(*make_assets("ab"))
    assert harness.find_ids() == "ab"
    other_instance = DatasetHarness(tmp_path, harness.clock)
    other_instance.datasets.delete_records("assets", keys={"id": "a"})
    harness.clock.advance(86_401)
    other_instance.load_records(*make_assets("c"))
    assert sum(map(len, other_instance.record_store.read(other_instance.record_store.get_head("assets")))) == 2
    assert harness.find_ids() == "bc"


def test_lookup_reads_by_key_when_dataset_exceeds_cache_budget(tmp_path, monkeypatch):
    harness = DatasetHarness(tmp_path, cache_budget_bytes=2000).apply_dataset()
    harness.load_records(*make_assets("ab"))
    assert harness.find_ids() == "ab"
    harness.load_records(*make_assets("cdefgh"))
    assert harness.find_ids() == "abcdefgh"
    read_records = spy_on_reads(monkeypatch, harness.record_store)
    assert (harness.find_ids(id="g"), len(read_records)) == ("g", 1)


def test_lookup_raises_when_result_exceeds_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("shared.datasets.repository.MAX_LOOKUP_RESULT_BYTES", 2000)
    harness = DatasetHarness(tmp_path, cache_budget_bytes=0).apply_dataset()
    harness.load_records(*make_assets("abcdefgh"))
    with pytest.raises(RetryableError, match="limit"):
        harness.find_ids()
    assert len(harness.view.find_by_keys([], [()], limit=2).get_bodies(0)) == 2


def test_idle_cache_is_evicted_for_active_dataset(tmp_path, monkeypatch):
    harness = DatasetHarness(tmp_path, cache_budget_bytes=2000).apply_dataset().apply_dataset(name="old")
    harness.datasets.load_records("old", [(1, b'[{"id":"x"},{"id":"y"}]')])
    harness.load_records(*make_assets("ab"))
    idle_view = harness.datasets.get_view("old")
    assert idle_view.find_by_keys(["id"], ["x"]).first_bodies == [b'{"id":"x"}']
    read_records = spy_on_reads(monkeypatch, harness.record_store)
    assert (harness.find_ids(id="a"), harness.find_ids(id="a"), [record.keys[0] for record in read_records]) == (
        "a",
        "a",
        ["a", "a"],
    )

    harness.clock.advance(600)
    harness.find_ids()
    read_records.clear()

    assert (harness.find_ids(id="b"), read_records) == ("b", [])
    assert idle_view.find_by_keys(["id"], ["y"]).first_bodies == [b'{"id":"y"}']
