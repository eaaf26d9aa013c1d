"""Threads that wait for the outside, so that the pass never does."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from sweepd.model.base.errors import Refused, SweepdError
from sweepd.store.database import DatabaseError

T = TypeVar("T")
log = logging.getLogger(__name__)

THREADS_PER_POOL = 8
THREAD_IDLE_SECONDS = 60
LONGEST_PAUSE_SECONDS = 30
# A fault that no one foresaw may pass, but must not be waited on for ever.
SURPRISES_BEFORE_GIVING_UP = 3


@dataclass(frozen=True)
class Trouble:
    message: str
    count: int
    until: float
    is_ours: bool
    """The pass itself raised it, and not the work."""


def describe(error: BaseException) -> str:
    known = isinstance(error, SweepdError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    return text.encode(errors="replace").decode()


class _Pool:
    """Its threads are daemons, because a hung call must not keep the process from ending."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def put(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.put(job)
            self._unfinished += 1
            if self._threads < min(self._unfinished, THREADS_PER_POOL):
                self._threads += 1
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=THREAD_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


@dataclass
class _Job:
    key: Hashable
    work: Callable[[], Any]
    done: Callable[[Any], None]
    refused: Callable[[str], None] | None
    pool: str
    generation: int
    result: Any = None
    error: BaseException | None = None


class Workers:
    """Used from the pass alone. A pass asks for the same work until its effect is stored."""

    def __init__(self, wake: Callable[[], None], wake_at: Callable[[float], None]) -> None:
        self._wake, self._wake_at = wake, wake_at
        self._pools: dict[str, _Pool] = {}
        self._busy: set[Hashable] = set()
        self._asked: list[_Job] = []
        self._finished: deque[_Job] = deque()
        self._generation = 0
        self.troubles: dict[Hashable, Trouble] = {}

    def start(
        self,
        key: Hashable,
        work: Callable[[], T],
        done: Callable[[T], None],
        refused: Callable[[str], None] | None = None,
        pool: str = "general",
    ) -> bool:
        """Run `work` once this pass has committed, then `done` inside a later one.

        Does nothing, and says False, while work with this key is under way or backing off. If
        `work` raises `Refused`, `refused` gets the text; other errors make the key back off.
        """
        if not self.is_free(key):
            return False
        self._busy.add(key)
        self._asked.append(_Job(key, work, done, refused, pool, self._generation))
        return True

    def is_busy(self, key: Hashable) -> bool:
        return key in self._busy

    def is_free(self, key: Hashable) -> bool:
        if (trouble := self.troubles.get(key)) and trouble.until > time.monotonic():
            self._wake_at(trouble.until)
            return False
        return key not in self._busy

    def note_trouble(
        self, key: Hashable, error: BaseException, *, is_ours: bool = False
    ) -> Trouble:
        last = self.troubles.get(key)
        count = last.count + 1 if last else 1
        pause = min(0.25 * 2 ** min(count, 16), LONGEST_PAUSE_SECONDS)
        trouble = self.troubles[key] = Trouble(
            describe(error), count, time.monotonic() + pause, is_ours
        )
        if not last or last.message != trouble.message:
            surprise = None if isinstance(error, SweepdError | OSError) else error
            log.warning("%s: %s", key, trouble.message, exc_info=surprise)
        self._wake_at(trouble.until)
        return trouble

    def launch(self) -> None:
        asked, self._asked = self._asked, []
        for job in asked:
            if job.pool not in self._pools:
                self._pools[job.pool] = _Pool(job.pool)
            self._pools[job.pool].put(lambda job=job: self._run(job))  # type: ignore[misc]

    def _run(self, job: _Job) -> None:
        try:
            job.result = job.work()
        except (Exception, SystemExit) as error:
            job.error = error
        self._finished.append(job)
        self._wake()

    def deliver(self) -> None:
        for _ in range(len(self._finished)):
            job = self._finished.popleft()
            self._busy.discard(job.key)
            if job.generation != self._generation:
                continue
            trouble = self.troubles.get(job.key)
            if (
                job.refused
                and trouble
                and trouble.is_ours
                and trouble.count >= SURPRISES_BEFORE_GIVING_UP
            ):
                job.error = Refused(f"sweepd cannot store it: {trouble.message}")
            try:
                self._deliver(job)
            except Exception as error:
                self.note_trouble(job.key, error, is_ours=not isinstance(error, DatabaseError))
                raise

    def _deliver(self, job: _Job) -> None:
        if job.error is None:
            job.done(job.result)
        elif job.refused and isinstance(job.error, Refused):
            job.refused(describe(job.error))
        else:
            trouble = self.note_trouble(job.key, job.error)
            may_pass = isinstance(job.error, SweepdError | OSError)
            if may_pass or not job.refused or trouble.count < SURPRISES_BEFORE_GIVING_UP:
                return
            job.refused(trouble.message)
        self.troubles.pop(job.key, None)

    def forget(self) -> None:
        """After a pass was rolled back. Work under way runs on, but its result is dropped."""
        self._generation += 1
        self._busy -= {job.key for job in self._asked}
        self._asked.clear()
