"""Clocks and folder watches. All that they do is mark a key as due, and wake the pass."""

import contextlib
import threading
from collections.abc import Callable, Collection, Hashable
from datetime import UTC, datetime, timedelta
from typing import Generic, TypeVar

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.base import BaseScheduler

from sweepd.engine.services.folder_watches import Folder, FolderWatches
from sweepd.engine.services.workers import Waker

K = TypeVar("K", bound=Hashable)

# A burst of changes to a folder counts as one.
GATHER = timedelta(milliseconds=200)


def _job_id(action: Callable[[K], None], key: K) -> str:
    return f"{action.__name__} {key!r}"


class _Timetable(BaseScheduler):  # type: ignore[misc]
    """APScheduler keeps the dates, but has no thread: the engine's sleep is the only timer."""

    def __init__(self, waker: Waker) -> None:
        self._waker = waker
        # Marking takes no time, so it is done in the pass. However late, no job may be dropped.
        super().__init__(
            timezone=UTC,
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None},
        )

    def wakeup(self) -> None:
        self._waker.wake()

    def shutdown(self, wait: bool = True) -> None:
        super().shutdown(wait)

    def run_due_jobs(self) -> None:
        if (seconds := self._process_jobs()) is not None:
            self._waker.wake_in(seconds)


class Wakeups(Generic[K]):
    """For any thread, but for `take`."""

    def __init__(self, waker: Waker) -> None:
        self._due: dict[K, None] = {}
        self._gathering: set[K] = set()
        self._lock, self._watching = threading.Lock(), threading.Lock()
        self._watches = FolderWatches(self._changed)
        self._scheduler = _Timetable(waker)
        self._scheduler.start()

    def _mark(self, key: K) -> None:
        with self._lock:
            self._due[key] = None

    def take(self) -> list[K]:
        """In every pass."""
        self._scheduler.run_due_jobs()
        with self._lock:
            due, self._due = self._due, {}
        return list(due)

    def mark_at(self, key: K, moment: datetime) -> None:
        """Replaces the key's earlier time."""
        self._schedule(self._mark, key, moment)

    def _schedule(self, action: Callable[[K], None], key: K, moment: datetime) -> None:
        self._scheduler.add_job(
            action, "date", [key], id=_job_id(action, key), run_date=moment, replace_existing=True
        )

    def watch(self, key: K, folders: Collection[Folder]) -> None:
        """Replaces the key's earlier folders. A deep one can take long."""
        with self._watching:
            self._watches.set(key, folders)

    def forget(self, key: K) -> None:
        self.watch(key, ())
        with contextlib.suppress(JobLookupError):
            self._scheduler.remove_job(_job_id(self._mark, key))

    def _changed(self, key: K) -> None:
        if key not in self._gathering:
            self._gathering.add(key)
            self._schedule(self._gathered, key, datetime.now(UTC) + GATHER)

    def _gathered(self, key: K) -> None:
        self._gathering.discard(key)
        self._mark(key)

    def close(self) -> None:
        self._watches.close()
        self._scheduler.shutdown(wait=False)
