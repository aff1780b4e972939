import pytest

from shared.common.time import TICKS_PER_DAY
from shared.errors import InvalidInputError
from tests.datasets.harness import make_dataset


def test_ttl_defaults_to_one_day_unless_set():
    assert make_dataset().ttl_ticks == TICKS_PER_DAY
    assert make_dataset(ttl="7d").ttl_ticks == 7 * TICKS_PER_DAY
    assert make_dataset(ttl="never").ttl_ticks is None


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"keys": {f"k{index}": {"path": ".a"} for index in range(11)}}, "keys: a dataset has at most 10 keys"),
        ({"keys": {name: {"path": ".a", "primaryKey": True} for name in "ab"}}, "only one key can be the primaryKey"),
        ({"keys": {"a": {"path": ".a", "primary": True}}}, 'Did you mean "primaryKey"'),
        ({"history": True}, "history needs a timestamp"),
        ({"timeZone": "UTC"}, "set timestamp too"),
        ({"ttl": "0s"}, "ttl: the duration must be from 1s"),
        ({"ttl": "12"}, 'ttl: "12" is not a duration'),
    ],
)
def test_dataset_validation_error_names_field(fields, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        make_dataset(**fields)
