"""Work that waits for the outside, so that the pass never does."""

import functools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sweepd.engine.services.backoff import backoff_seconds
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.pools import GENERAL, SLOW_SECONDS, Pools
from sweepd.model.base.errors import Refused, SweepdError

T = TypeVar("T")
log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.4, 30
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
    """Set while the errors are of a kind that suggests a bug, and not an outage."""


def describe(error: BaseException) -> str:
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
        """Whoever its owner is."""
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
    """The jobs of one duty or run, for use inside a pass.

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

        Does nothing, and says False, while work with this key is under way or backing off. If
        `work` raises `Refused`, `refused` gets the text; other errors make the key back off.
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
        """After a rollback. Work under way runs on and keeps its key, but is not heard."""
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
        pause = backoff_seconds(count, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        failure = self.failures[key] = Failure(message, count, now + pause, since)
        if not last or last.message != message:
            trace = None if is_expected else error
            log.warning("%s: %s: %s", self._name, key, message, exc_info=trace)
        self._board.waker.wake_in(pause)
        return failure
