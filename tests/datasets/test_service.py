import pytest

from shared.common.time import TICKS_PER_HOUR
from shared.errors import ConfigurationError, InvalidInputError, NotFoundError
from tests.datasets.harness import ASSET_KEYS, make_assets, make_dataset


def test_list_records_pages_by_cursor(harness):
    harness.load_records(*make_assets("abc", site="s"), *make_assets("d", site="S"))
    harness.clock.advance(3600)
    first_page = harness.datasets.list_records("assets", keys={"site": "s"}, limit=2)
    last_page = harness.datasets.list_records("assets", keys={"site": "s"}, limit=2, cursor=first_page.cursor)
    assert [record.keys["id"] for record in [*first_page.records, *last_page.records]] == ["a", "b", "c"]
    assert (
        last_page.cursor,
        last_page.records[0].expires - harness.clock.now(),
        harness.datasets.count_records("assets"),
    ) == (
        None,
        23 * TICKS_PER_HOUR,
        4,
    )


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [({"keys": {"Site": "s"}}, 'Did you mean "site"'), ({"cursor": "x"}, "cursor"), ({"limit": 0}, "1 to 1,000")],
)
def test_list_records_rejects_invalid_options(harness, options, expected_text):
    with pytest.raises(InvalidInputError, match=expected_text):
        harness.datasets.list_records("assets", **options)


def test_delete_records_selects_by_key_id_or_all(harness):
    harness.load_records(*make_assets("ab", site="s"), *make_assets("cde"))
    with pytest.raises(InvalidInputError, match="Specify which"):
        harness.datasets.delete_records("assets", keys={})
    assert (harness.datasets.delete_records("assets", keys={"site": "s"}), harness.find_ids()) == (2, "cde")
    assert (
        harness.datasets.delete_records("assets", record_id=harness.datasets.list_records("assets").records[0].id),
        harness.find_ids(),
    ) == (1, "de")
    assert (harness.datasets.delete_records("assets", delete_all=True), harness.find_ids()) == (2, "")


@pytest.mark.parametrize("drop_records", [True, False])
def test_recreated_dataset_starts_empty(harness, drop_records):
    harness.load_records(*make_assets("a"))
    assert harness.find_ids() == "a"
    harness.catalog.delete("Dataset", "assets")
    if drop_records:
        harness.datasets.drop_records("assets")
    harness.clock.advance(10)
    with pytest.raises(NotFoundError):
        harness.find_ids()
    assert harness.apply_dataset().find_ids() == ""


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"keys": ASSET_KEYS | {"site": {"path": ".town"}}}, "keys"),
        ({"keys": ASSET_KEYS | {"id": {"path": ".id"}}}, "primaryKey"),
        ({"timestamp": ".until"}, "timestamp"),
        ({"history": True}, "history"),
        ({"timeZone": "Asia/Tokyo"}, "timeZone"),
    ],
)
def test_apply_rejects_incompatible_change_until_records_expire(harness, change, field):
    fields = {"timestamp": ".at", "timeZone": "UTC"}
    record = {"id": "a", "at": "2024-01-01", "until": "2025-01-01"}
    harness.apply_dataset(**fields).load_records(record)
    with pytest.raises(InvalidInputError, match=f"other settings of {field}"):
        harness.apply_dataset(**fields | change)
    harness.catalog.apply([make_dataset(**fields | change)])
    for operation in (harness.find_ids, harness.load_records):
        with pytest.raises(ConfigurationError, match=field):
            operation()
    harness.clock.advance(86_400)
    assert harness.find_ids() == ""
    harness.load_records(record)
    assert harness.find_ids(id="a") == "a"


def test_apply_keeps_records_after_compatible_change(harness):
    harness.apply_dataset(timestamp=".at").load_records({"id": "a", "site": "s", "at": "2024-01-01T00:00Z"})
    keys = {"site": {"path": '.["site"]'}, "id": ASSET_KEYS["id"]}
    assert (
        harness.apply_dataset(timestamp=".payload.at", timeZone="UTC", ttl="never", keys=keys).find_ids(site="s") == "a"
    )


def test_apply_rejects_invalid_jq(harness):
    with pytest.raises(InvalidInputError, match=r"keys\.id\.path"):
        harness.apply_dataset(keys={"id": {"path": ".a +"}})
