"""A short-lived cache for values that are loaded from a store."""

from collections.abc import Callable

from shared.common.time import TICKS_PER_SECOND
from shared.ports import Clock, Ticks

CACHE_TTL_TICKS = 5 * TICKS_PER_SECOND


class LoadingTtlCache[T]:
    """Caches the result of `load` for each name for `CACHE_TTL_TICKS`.

    Exceptions are not cached. There is no lock, so concurrent threads may each load the same name, which is harmless.
    """

    def __init__(self, load: Callable[[str], T], clock: Clock) -> None:
        self._load = load
        self._clock = clock
        self._entries: dict[str, tuple[Ticks, T]] = {}

    def get(self, name: str) -> T:
        """Return the value for `name`, loading it if it is absent or expired."""
        # Bound before the load, so that a load that overlaps an invalidation writes to the discarded dictionary.
        entries = self._entries
        now = self._clock.now()
        entry = entries.get(name)
        # Unlike in cachetools.TTLCache, the TTL starts before the load, and ends if the wall clock moves backwards.
        if entry is None or not 0 <= now - entry[0] < CACHE_TTL_TICKS:
            entry = entries[name] = now, self._load(name)
        return entry[1]

    def get_if_fresh(self, name: str) -> T | None:
        """Return the cached value for `name` if it stays valid for at least one more second. Never loads."""
        entry = self._entries.get(name)
        return entry[1] if entry and 0 <= self._clock.now() - entry[0] < CACHE_TTL_TICKS - TICKS_PER_SECOND else None

    def clear(self) -> None:
        self._entries = {}
