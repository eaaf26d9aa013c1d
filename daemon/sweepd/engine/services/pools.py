"""The threads on which workers run."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Protocol

GENERAL = "general"
"""The pool that all runs share. A named pool limits the calls to one outside service."""

THREADS_PER_POOL = 8
MOST_GENERAL_THREADS = 256
THREAD_IDLE_SECONDS = 60
# A job that has taken this long no longer counts against the general pool's size.
SLOW_SECONDS = 0.25


class Pools(Protocol):
    def put(self, pool: str, job: Callable[[], None]) -> None: ...

    def relieve(self) -> bool:
        """Let jobs past those that are slow. True if this should be called again soon."""
        ...


class ThreadPools:
    def __init__(self) -> None:
        self._pools = {GENERAL: _Pool(GENERAL)}

    def put(self, pool: str, job: Callable[[], None]) -> None:
        if pool not in self._pools:
            self._pools[pool] = _Pool(pool)
        self._pools[pool].put(job)

    def relieve(self) -> bool:
        return self._pools[GENERAL].grow()


class _Pool:
    """Its threads are daemons, because a hung call must not keep the process from ending."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0
        self._busy_since: dict[int, float] = {}

    def put(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.put(job)
            self._unfinished += 1
            self._add_threads(THREADS_PER_POOL)

    def grow(self) -> bool:
        with self._lock:
            if self._unfinished > self._threads:
                long_ago = time.monotonic() - SLOW_SECONDS
                slow = sum(since < long_ago for since in self._busy_since.copy().values())
                self._add_threads(min(THREADS_PER_POOL + slow, MOST_GENERAL_THREADS))
            return self._unfinished > self._threads

    def _add_threads(self, most: int) -> None:
        while self._threads < min(self._unfinished, most):
            self._threads += 1
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def _serve(self) -> None:
        me = threading.get_ident()
        while True:
            try:
                job = self._jobs.get(timeout=THREAD_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._threads -= 1
                        return
                continue
            self._busy_since[me] = time.monotonic()
            job()
            del job, self._busy_since[me]  # or an idle thread would keep its last result alive
            with self._lock:
                self._unfinished -= 1
