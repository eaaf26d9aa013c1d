"""Runs work that waits for the outside on other threads, so that the pass never waits."""

import functools
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sweepd.engine.services.clock import Clock, backoff_seconds
from sweepd.model.base.errors import Refused, SweepdError

GENERAL = "general"
"""The pool that all runs share. A named pool limits the calls to one outside service."""

THREADS_PER_POOL = 8
MAX_GENERAL_THREADS = 256
THREAD_IDLE_SECONDS = 60
# A job that has taken this long no longer counts against the general pool's size.
SLOW_SECONDS = 0.25


class Pools(Protocol):
    def put(self, pool: str, job: Callable[[], None]) -> None: ...

    def relieve(self) -> bool:
        """Add threads for the jobs that wait behind slow ones. Return True if some still wait."""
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
    """A thread pool of daemon threads, so that a hung call cannot keep the process alive."""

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
                self._add_threads(min(THREADS_PER_POOL + slow, MAX_GENERAL_THREADS))
            return self._unfinished > self._threads

    def _add_threads(self, limit: int) -> None:
        while self._threads < min(self._unfinished, limit):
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


T = TypeVar("T")
log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.4, 30
# An error that no one foresaw may pass, but must not be waited on for ever.
UNEXPECTED_ERRORS_BEFORE_GIVING_UP = 3


class Waker(Protocol):
    """Asks for another pass."""

    def wake(self) -> None: ...

    def wake_in(self, seconds: float) -> None: ...


@dataclass(frozen=True)
class Failure:
    """The latest of an unbroken series of errors. Times are monotonic."""

    message: str
    count: int
    retry_at: float
    unexpected_since: float | None
    """When the errors began, if they are of a kind that suggests a bug and not an outage."""


def describe(error: BaseException) -> str:
    """Word an error for users, naming its type unless it is one of sweepd's own."""
    known = isinstance(error, SweepdError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    return text.encode(errors="replace").decode()


@dataclass
class _Job:
    owner: "Workers"
    generation: int
    key: str
    work: Callable[[], Any]
    done: Callable[[Any], None]
    refused: Callable[[str], None] | None
    pool: str
    result: Any = None
    error: BaseException | None = None


class JobBoard:
    """Carries every owner's jobs to the pools after a commit, and their results back."""

    def __init__(self, pools: Pools, clock: Clock, waker: Waker) -> None:
        self.clock, self.waker, self._pools = clock, waker, pools
        self._posted: list[_Job] = []
        self._finished: deque[_Job] = deque()
        self._under_way: dict[int, _Job] = {}

    def post(self, job: _Job) -> None:
        self._posted.append(job)

    def has_job(self, key: str) -> bool:
        """Say whether a job with this key is under way, for any owner."""
        return any(job.key == key for job in self._under_way.values())

    def launch(self) -> None:
        posted, self._posted = self._posted, []
        for job in posted:
            if job.generation == job.owner.generation:
                self._under_way[id(job)] = job
                self._pools.put(job.pool, functools.partial(self._run, job))
            else:
                self._finished.append(job)
                self.waker.wake()
        if self._pools.relieve():
            self.waker.wake_in(SLOW_SECONDS)

    def _run(self, job: _Job) -> None:
        try:
            job.result = job.work()
        except (Exception, SystemExit) as error:
            job.error = error
        self._finished.append(job)
        self.waker.wake()

    def deliver(self) -> None:
        for _ in range(len(self._finished)):
            job = self._finished.popleft()
            self._under_way.pop(id(job), None)
            job.owner.take_back(job)


class Workers:
    """The jobs of one reconciler or run, for use inside a pass.

    A pass asks for the same work again and again, until its effect is stored.
    """

    def __init__(
        self, board: JobBoard, name: str, contain: Callable[[Callable[[], None]], object]
    ) -> None:
        self._board, self._name, self._contain = board, name, contain
        self._busy: set[str] = set()
        self.generation = 0
        self.failures: dict[str, Failure] = {}

    def start(
        self,
        key: str,
        work: Callable[[], T],
        done: Callable[[T], None],
        refused: Callable[[str], None] | None = None,
        pool: str = GENERAL,
    ) -> bool:
        """Run `work` once this pass has committed, then `done` inside a later one.

        It does nothing, and returns False, while work with this key is under way or backing off.
        If `work` raises `Refused`, `refused` gets the text; other errors make the key back off.
        """
        if not self.is_free(key):
            return False
        self._busy.add(key)
        self._board.post(_Job(self, self.generation, key, work, done, refused, pool))
        return True

    def is_busy(self, key: str) -> bool:
        return key in self._busy

    def is_free(self, key: str) -> bool:
        failure = self.failures.get(key)
        if failure and (left := failure.retry_at - self._board.clock.monotonic()) > 0:
            self._board.waker.wake_in(left)
            return False
        return key not in self._busy

    def forget_failure(self, key: str) -> None:
        self.failures.pop(key, None)

    def discard_results(self) -> None:
        """Ignore the results of the jobs under way, after a rollback. Their keys stay busy."""
        self.generation += 1

    def take_back(self, job: _Job) -> None:
        self._busy.discard(job.key)
        if job.generation == self.generation:
            self._contain(lambda: self._deliver(job))

    def _deliver(self, job: _Job) -> None:
        if job.error is None:
            job.done(job.result)
        elif job.refused and isinstance(job.error, Refused):
            job.refused(describe(job.error))
        else:
            failure = self._note_failure(job.key, job.error)
            is_bug = failure.unexpected_since is not None
            if not (is_bug and job.refused and failure.count >= UNEXPECTED_ERRORS_BEFORE_GIVING_UP):
                return
            job.refused(failure.message)
        self.forget_failure(job.key)

    def _note_failure(self, key: str, error: BaseException) -> Failure:
        last, now = self.failures.get(key), self._board.clock.monotonic()
        count, message = last.count + 1 if last else 1, describe(error)
        is_expected = isinstance(error, SweepdError | OSError)
        since = None if is_expected else (last and last.unexpected_since) or now
        pause = backoff_seconds(count, FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS)
        failure = self.failures[key] = Failure(message, count, now + pause, since)
        if not last or last.message != message:
            trace = None if is_expected else error
            log.warning("%s: %s: %s", self._name, key, message, exc_info=trace)
        self._board.waker.wake_in(pause)
        return failure
