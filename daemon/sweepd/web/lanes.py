"""Keeps slow and waiting requests from using up what quick ones need: threads and descriptors.

Each route has threads of its own, its lane, so a request can only queue behind its own kind.
"""

import contextlib
import logging
import resource
import threading
import time
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from sweepd.engine.loop import Engine
from sweepd.model.base.errors import TryLater
from sweepd.store import runs
from sweepd.store.database import DatabaseError

T = TypeVar("T")
THREADS_IN_A_LANE = 16


class Lanes:
    """The lanes of one listener. Only its event loop may use them."""

    def __init__(self) -> None:
        self._limiters = weakref.WeakValueDictionary[Hashable, CapacityLimiter]()
        self._under_way = Counter[Hashable]()
        self._waiting = 0
        # Each waiting request holds a descriptor. Two listeners leave the engine half of them.
        self._max_waiting = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        if self._waiting >= self._max_waiting:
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
        """Send chunks. A reply under way is never refused, and a slow reader holds no thread."""
        limiter = self._limiter(lane)
        while (chunk := await to_thread.run_sync(next, chunks, None, limiter=limiter)) is not None:
            yield chunk

    def _limiter(self, lane: Hashable) -> CapacityLimiter:
        return self._limiters.setdefault(lane, CapacityLimiter(THREADS_IN_A_LANE))


log = logging.getLogger(__name__)

# However quickly passes follow one another, looking takes little from them.
SECONDS_BETWEEN_LOOKS = 0.01


class RunEnds:
    """Tells waiting requests that their run has ended. However many wait, one thread looks."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._awaited: dict[int, set[Future[None]]] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, name="run ends", daemon=True).start()

    @contextlib.contextmanager
    def expecting(self, run: int) -> Iterator[Future[None]]:
        """A future that is done when the run has ended, or the daemon stops."""
        end = Future[None]()
        end.set_running_or_notify_cancel()  # so that a waiter's timeout cannot cancel it
        with self._changed:
            self._awaited.setdefault(run, set()).add(end)
            self._changed.notify()
        try:
            yield end
        finally:
            with self._changed:
                self._awaited.get(run, set()).discard(end)
                if not self._awaited.get(run):
                    self._awaited.pop(run, None)

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._awaited)
                passes, awaited = self._engine.passes, list(self._awaited)
            for run in self._ended(awaited):
                with self._changed:
                    ends = self._awaited.pop(run, set())
                for end in ends:
                    end.set_result(None)
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._engine.wait_for_pass(passes, 1)

    def _ended(self, awaited: list[int]) -> list[int]:
        if self._engine.stopped:
            return awaited
        try:
            return runs.ended_among(self._engine.services.reader(), awaited)
        except DatabaseError as error:
            log.warning("cannot tell which runs have ended: %s", error)
            return []
