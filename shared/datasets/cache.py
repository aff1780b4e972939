"""The per-process, in-memory cache of dataset records, which `DatasetView` reads."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from shared.common.time import TICKS_PER_MINUTE, TICKS_PER_SECOND
from shared.config.dataset import Dataset
from shared.datasets.index import InMemoryIndexProvider
from shared.datasets.key_schema import KeyIndices, KeySchema, get_compatible_head
from shared.datasets.repository import RECORD_OVERHEAD_BYTES, RecordRepository, UncachedIndexProvider
from shared.errors import ConfigurationError, NotFoundError
from shared.ports import TOMBSTONE_RETENTION_SECONDS, Clock, DatasetRecord, RecordStore, Ticks

CACHE_BUDGET_BYTES = 400_000_000
"""The limit for all dataset caches of one process combined."""

_REFRESH_INTERVAL_TICKS = 5 * TICKS_PER_SECOND
_MAX_INCREMENTAL_AGE_TICKS = TOMBSTONE_RETENTION_SECONDS * TICKS_PER_SECOND // 2
"""An older snapshot may have missed a tombstone, so it is reloaded instead of updated."""
_SIZE_CHECK_INTERVAL_TICKS = 10 * TICKS_PER_MINUTE
"""The interval at which a dataset that exceeded the budget is measured again."""
_IDLE_TIMEOUT_TICKS = 10 * TICKS_PER_MINUTE
"""A cache that has been unused for longer is evicted when another cache needs the capacity."""

type _IndexProvider = InMemoryIndexProvider | UncachedIndexProvider


@dataclass(frozen=True)
class DatasetSnapshot:
    """A dataset's document and records as of one refresh."""

    dataset: Dataset
    repository: RecordRepository
    index_provider: _IndexProvider
    refreshed_at: Ticks

    def get_key_indices(self, key_names: Sequence[str]) -> KeyIndices:
        """Return the index of each of `key_names` in `DatasetRecord.keys`.

        Raises:
            ConfigurationError: A stage names a key that no longer exists. Its messages are retried, not rejected.
        """
        return self.repository.get_key_indices(key_names, ConfigurationError)


class DatasetCacheRegistry:
    """The caches of all datasets, which share one memory budget."""

    def __init__(
        self, get_dataset: Callable[[str], Dataset], store: RecordStore, clock: Clock, budget_bytes: int
    ) -> None:
        self.get_dataset = get_dataset
        self.store = store
        self.clock = clock
        self._budget_bytes = budget_bytes
        self._caches: dict[str, DatasetCache] = {}

    def get_cache(self, name: str) -> DatasetCache:
        """Return the dataset's cache, which is created on first use.

        Raises:
            NotFoundError: The dataset does not exist.
        """
        if name not in self._caches:
            self.get_dataset(name)
            self._caches.setdefault(name, DatasetCache(name, self))
        return self._caches[name]

    def invalidate(self, name: str) -> None:
        """Force the dataset's cache to refresh on its next use."""
        if cache := self._caches.get(name):
            cache.is_invalidated = True

    def get_remaining_bytes(self) -> int:
        return self._budget_bytes - sum(cache.size_bytes for cache in list(self._caches.values()))

    def ensure_capacity(self, required_bytes: int, now: Ticks) -> bool:
        """Evict idle caches if necessary, and return whether `required_bytes` are then available."""
        if self.get_remaining_bytes() < required_bytes:
            self.evict_unused(now - _IDLE_TIMEOUT_TICKS)
        return self.get_remaining_bytes() >= required_bytes

    def evict_unused(self, unused_since: Ticks) -> None:
        for cache in list(self._caches.values()):
            cache.evict_if_unused(unused_since)


class DatasetCache:
    """The cached records of one dataset. It refreshes only on use, so an idle cache makes no requests."""

    def __init__(self, name: str, registry: DatasetCacheRegistry) -> None:
        self.size_bytes = 0
        self.is_invalidated = False
        self._name = name
        self._registry = registry
        self._lock = threading.Lock()
        self._snapshot: DatasetSnapshot | None = None
        self._records_by_id: dict[str, DatasetRecord] = {}
        self._estimated_record_bytes = RECORD_OVERHEAD_BYTES
        self._size_checked_at: Ticks = 0

    def get_snapshot(self) -> DatasetSnapshot:
        """Return the current snapshot, after refreshing it if it is stale or invalidated."""
        with self._lock:
            # Wall-clock time, because the monotonic clock stops while a machine is suspended.
            now = self._registry.clock.now()
            if (
                self._snapshot is None
                or self.is_invalidated
                or not 0 <= now - self._snapshot.refreshed_at < _REFRESH_INTERVAL_TICKS
            ):
                self.is_invalidated = False
                try:
                    self._snapshot = self._refresh_snapshot(self._snapshot, now)
                except BaseException as error:
                    self.is_invalidated = True
                    if isinstance(error, NotFoundError):
                        self._clear_records()
                    raise
            return self._snapshot

    def is_cached(self) -> bool:
        """Return whether lookups need no request to the store for at least one more second."""
        snapshot = self._snapshot
        if (
            snapshot is None
            or self.is_invalidated
            or self._lock.locked()
            or not isinstance(snapshot.index_provider, InMemoryIndexProvider)
        ):
            return False
        return 0 <= self._registry.clock.now() - snapshot.refreshed_at < _REFRESH_INTERVAL_TICKS - TICKS_PER_SECOND

    def evict_if_unused(self, unused_since: Ticks) -> None:
        """Discard the records unless the cache was refreshed after `unused_since`."""
        # A locked cache is in use, and waiting for its lock could deadlock.
        if self._lock.acquire(blocking=False):
            if self._snapshot is None or self._snapshot.refreshed_at <= unused_since:
                self._clear_records()
            self._lock.release()

    def _refresh_snapshot(self, previous: DatasetSnapshot | None, now: Ticks) -> DatasetSnapshot:
        """Return a new snapshot, updated incrementally from `previous` where possible."""
        self._registry.evict_unused(now - _MAX_INCREMENTAL_AGE_TICKS)
        dataset = self._registry.get_dataset(self._name)
        store = self._registry.store
        head = get_compatible_head(dataset, store, now)
        repository = RecordRepository(store, head, KeySchema.from_dataset(dataset))
        provider: _IndexProvider | None = None
        if (
            previous
            and previous.repository.head.generation == head.generation
            and previous.repository.key_schema == repository.key_schema
            and 0 <= now - previous.refreshed_at < _MAX_INCREMENTAL_AGE_TICKS
        ):
            if isinstance(previous.index_provider, InMemoryIndexProvider):
                # `settled` is the position up to which all writes had completed. A slow write may commit after it.
                settled_position = previous.repository.head.settled
                if settled_position == head.last and now < previous.index_provider.first_expiry:
                    provider = previous.index_provider
                else:
                    provider = self._read_records(repository, settled_position, now)
            elif now - self._size_checked_at < _SIZE_CHECK_INTERVAL_TICKS:
                provider = UncachedIndexProvider(repository)
        return DatasetSnapshot(dataset, repository, provider or self._reload_records(repository, now), now)

    def _reload_records(self, repository: RecordRepository, now: Ticks) -> _IndexProvider:
        """Read all records into memory, unless their estimated size exceeds the remaining budget."""
        self._clear_records()
        self._size_checked_at = now
        # The last position is an upper bound of the record count, which often saves the query that counts records.
        max_size_bytes = repository.head.last * self._estimated_record_bytes
        if max_size_bytes <= self._registry.get_remaining_bytes() or self._registry.ensure_capacity(
            repository.store.count_records(repository.head, now) * self._estimated_record_bytes, now
        ):
            return self._read_records(repository, None, now)
        return UncachedIndexProvider(repository)

    def _read_records(self, repository: RecordRepository, after_position: int | None, now: Ticks) -> _IndexProvider:
        """Merge the changes after `after_position` into the cache, or read all live records if it is None.

        If the budget is exceeded, discard the records and return an uncached provider.
        """
        if after_position is not None:
            self._records_by_id = {
                record_id: record for record_id, record in self._records_by_id.items() if record.expires > now
            }
            self.size_bytes = _estimate_size_bytes(self._records_by_id.values())
        records_by_id = self._records_by_id
        live_at = now if after_position is None else None
        for page in repository.store.read(repository.head, after_position=after_position or 0, live_at=live_at):
            record_ids = [record.id for record in page]
            replaced_records = (
                []
                if records_by_id.keys().isdisjoint(record_ids)
                else [records_by_id.pop(record_id) for record_id in record_ids if record_id in records_by_id]
            )
            live_records = {record.id: record for record in page if record.expires > now}
            records_by_id |= live_records
            added_bytes = _estimate_size_bytes(live_records.values()) - _estimate_size_bytes(replaced_records)
            self.size_bytes += added_bytes
            if added_bytes > 0 and not self._registry.ensure_capacity(0, now):
                self._estimated_record_bytes = self.size_bytes // len(records_by_id)
                self._size_checked_at = now
                self._clear_records()
                return UncachedIndexProvider(repository)
        return InMemoryIndexProvider(list(records_by_id.values()), repository.key_schema)

    def _clear_records(self) -> None:
        self._snapshot = None
        self._records_by_id = {}
        self.size_bytes = 0


def _estimate_size_bytes(records: Collection[DatasetRecord]) -> int:
    # Bodies count twice, because a `TimeIndex` copies them.
    return RECORD_OVERHEAD_BYTES * len(records) + 2 * sum([len(record.body) for record in records])
