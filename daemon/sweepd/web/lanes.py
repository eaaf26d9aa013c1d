"""Keeps slow and waiting requests from using up what quick ones need: threads and descriptors.

Each route has threads of its own, its lane, so a request can only queue behind its own kind.
"""

import contextlib
import resource
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from sweepd.model.base.errors import TryLater

T = TypeVar("T")
THREADS_IN_A_LANE = 16


class Lanes:
    """Those of one listener, and only for its event loop."""

    def __init__(self) -> None:
        self._limiters = weakref.WeakValueDictionary[Hashable, CapacityLimiter]()
        self._under_way = Counter[Hashable]()
        self._waiting = 0
        # Each waiting request holds a descriptor. Two listeners leave the engine half of them.
        self._most_waiting = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        if self._waiting >= self._most_waiting:
            raise TryLater(
                f"{self._waiting} requests are waiting, which is the limit; try again, or raise "
                "the daemon's limit of open files"
            )
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    async def run(self, lane: Hashable, work: Callable[[], T]) -> T:
        must_queue = self._under_way[lane] >= THREADS_IN_A_LANE
        self._under_way[lane] += 1
        try:
            with self.waiting() if must_queue else contextlib.nullcontext():
                return await to_thread.run_sync(work, limiter=self._limiter(lane))
        finally:
            self._under_way -= Counter([lane])  # which forgets an empty lane

    async def stream(self, lane: Hashable, chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
        """A reply that has begun is never refused, and a slow reader holds no thread."""
        limiter = self._limiter(lane)
        while (chunk := await to_thread.run_sync(next, chunks, None, limiter=limiter)) is not None:
            yield chunk

    def _limiter(self, lane: Hashable) -> CapacityLimiter:
        return self._limiters.setdefault(lane, CapacityLimiter(THREADS_IN_A_LANE))
