"""Two items with one cache key do not both run: the second waits for the first's result."""

from collections import Counter
from collections.abc import Iterable

from sweepd.engine.runs.items.cache_lookup import Lookup
from sweepd.engine.runs.items.item_queue import ItemQueue
from sweepd.engine.runs.part import Part, RunScope
from sweepd.store import cache, items
from sweepd.store.database import Row
from sweepd.store.items import ItemStatus

RECHECK = "recheck"
ITEMS_AT_ONCE = 2000


class KeysInFlight:
    """The cache keys of the items that all runs have launched."""

    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()
        self.releases = 0
        """Rises whenever a key is given up."""

    def __contains__(self, key: object) -> bool:
        return key in self._counts

    def add(self, keys: list[bytes]) -> None:
        self._counts.update(keys)

    def remove(self, keys: list[bytes]) -> None:
        _take_out(self._counts, keys)
        self.releases += bool(keys)


def _take_out(counts: Counter[bytes], keys: list[bytes]) -> None:
    for key in keys:
        if (count := counts.pop(key)) > 1:
            counts[key] = count - 1


class CacheWaits(Part):
    def __init__(self, scope: RunScope, queue: ItemQueue, in_flight: KeysInFlight) -> None:
        super().__init__(scope)
        self._queue, self._in_flight = queue, in_flight
        self._held: Counter[bytes] = Counter()
        self._has_waiting = bool(self._sweep.cache)
        self._releases_seen = -1
        self._recheck_after: int | None = None
        """Waiting items after this turn are due another look at the cache."""

    def slow_wait(self) -> str:
        return "waiting for the same items in another run" * self._has_waiting

    def hold(self, keys: Iterable[bytes | None]) -> None:
        given = list(filter(None, keys))
        self._held.update(given)
        self._in_flight.add(given)

    def release(self, keys: Iterable[bytes | None]) -> None:
        given = list(filter(None, keys))
        _take_out(self._held, given)
        self._in_flight.remove(given)

    def release_all(self) -> None:
        self.release(self._held.elements())

    def set_aside_duplicates(self, rows: list[Row]) -> list[Row]:
        """Those wait whose key is in flight, or has been stored since they last looked."""
        keys = [row["key"] for row in rows if row["key"]]
        if not keys or self._context.definition.options.wants_new_results:
            return rows
        stored = {key: entry.created for key, entry in cache.find(self._db, keys).items()}
        waiting = {
            row["idx"]
            for row in rows
            if row["key"] in self._in_flight or stored.get(row["key"], row["seen"]) != row["seen"]
        }
        if waiting:
            items.set_state(self._db, self._id, waiting, "waiting")
            self._has_waiting, self._releases_seen = True, -1
            self._waker.wake()
        return [row for row in rows if row["idx"] not in waiting]

    def advance(self) -> None:
        """An item that waited is now a hit, or must run after all."""
        if not self._has_waiting or self._state.progress.ending:
            return
        if not self._workers.is_free(RECHECK):
            return
        if self._recheck_after is None:
            if self._releases_seen == self._in_flight.releases:
                return
            self._releases_seen, self._recheck_after = self._in_flight.releases, -1
        rows = items.waiting(self._db, self._id, self._recheck_after, ITEMS_AT_ONCE)
        if self._recheck_after < 0 and not rows:
            self._has_waiting = False
        free = [row for row in rows if row["key"] not in self._in_flight]
        tasks, services = self._context.tasks, self._services

        def done(found: list[ItemStatus]) -> None:
            self._recheck_after = rows[-1]["turn"] if len(rows) == ITEMS_AT_ONCE else None
            if found and not self._state.progress.ending:
                self._queue.set_statuses([(r["idx"], s) for r, s in zip(free, found, strict=True)])
                self._queue.items_became_ready()

        if free:
            keys = [row["key"] for row in free]
            self._workers.start(RECHECK, lambda: Lookup(services, tasks).statuses(keys), done)
        else:
            done([])
            if self._recheck_after is not None or self._releases_seen != self._in_flight.releases:
                self._waker.wake()
