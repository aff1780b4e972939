import pytest

from shared.common.time import TICKS_PER_DAY, parse_ticks
from tests.datasets.harness import to_lookup_key

NOON = parse_ticks("2024-01-10T12:00:00.0000000Z")


@pytest.fixture
def view(harness):
    harness.apply_dataset(timestamp=".at", history=True, ttl="1h").load_records(
        {"id": "Gone", "at": "2024-01-10T12:00Z"}
    )
    harness.clock.advance(3900)
    harness.load_records(
        {"id": "Oven", "site": "Kent", "at": "2024-01-10T12:00Z"},
        {"id": "Oven", "site": "Seattle", "at": "2024-02-10T12:00Z"},
        {"id": "Mixer", "site": "Tacoma", "at": "2024-01-10T12:00Z"},
    )
    return harness.view


@pytest.mark.parametrize(
    ("keys", "time_arguments", "cause", "key", "expected_text"),
    [
        ({"id": None}, (), "missing", "id", "no string or integer"),
        ({"id": "Oven", "site": "Rome"}, (), "unknown", "site", 'No record has site "Rome"'),
        ({"id": "oven"}, (), "case", "id", 'one has "Oven"'),
        ({"id": "Oven", "site": "Tacoma"}, (), "combination", None, 'id "Oven" and site "Tacoma"'),
        ({"id": "Gone"}, (), "expired", "id", "2025-06-01T01:00:00.0000000Z, 5m ago"),
        ({"site": "Kent"}, (), "superseded", "site", "newer version"),
        (
            {"id": "Mixer"},
            (NOON + 3 * TICKS_PER_DAY, "pastNearest", TICKS_PER_DAY),
            "time",
            None,
            "3d before the message, and the tol",
        ),
        ({"id": "Mixer"}, (NOON - 5000, "pastNearest"), "time", None, "0.5ms after the message"),
    ],
)
def test_diagnose_miss_reports_cause(view, keys, time_arguments, cause, key, expected_text):
    miss = view.diagnose_miss(list(keys), to_lookup_key(tuple(keys.values())), *time_arguments)
    assert (miss.cause, miss.key) == (cause, key)
    assert expected_text in miss.reason


def test_diagnose_miss_reports_empty_dataset(harness):
    assert harness.view.diagnose_miss(["id"], "a").cause == "empty"
