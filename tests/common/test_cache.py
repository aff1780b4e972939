from shared.common.cache import LoadingTtlCache
from tests.support.clock import FakeClock


def test_get_reloads_after_invalidation_during_load():
    loaded_names = []

    def load_value(name):
        loaded_names.append(name)
        if len(loaded_names) > 1:
            return "new"
        cache.clear()
        return "old"

    cache = LoadingTtlCache(load_value, FakeClock())

    assert cache.get("key") == "old"
    assert cache.get("key") == "new"
    assert cache.get("key") == "new"
    assert loaded_names == ["key", "key"]
