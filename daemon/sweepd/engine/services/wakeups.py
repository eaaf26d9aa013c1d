"""Alarms and folder watches, which mark a key as due and wake the engine.

File events can get lost, so whoever watches a folder must also set an alarm.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Collection, Hashable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
Folder: TypeAlias = tuple[Path, bool]
"""A folder's path, and whether changes in its subfolders count."""

# Reading a file is an event too, so with every kind an owner would wake itself for ever.
_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]


class _SharedWatch(events.FileSystemEventHandler):
    """One watch for all the owners of a folder, since the kernel allows a user only a few."""

    def __init__(self, path: Path, changed: Callable[[Any], None]) -> None:
        self.path, self.changed = path, changed
        self.owners: frozenset[Any] = frozenset()
        self.watch: ObservedWatch | None = None
        self.inode: int | None = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.event_type == events.EVENT_TYPE_DELETED and event.src_path == str(self.path):
            self.inode = None  # a new folder may be given the same number
        for owner in self.owners:
            self.changed(owner)


class FolderWatches(Generic[K]):
    """Calls `changed` with a folder's owner, on its own thread. It is not thread-safe."""

    def __init__(self, changed: Callable[[K], None]) -> None:
        self._changed = changed
        self._observer = Observer()
        self._shared: dict[Folder, _SharedWatch] = {}

    def set(self, owner: K, folders: Collection[Folder]) -> None:
        """Replace the owner's folders, and renew the watch on any that was made anew."""
        for folder, shared in list(self._shared.items()):
            if owner in shared.owners and folder not in folders:
                shared.owners -= {owner}
                if not shared.owners:
                    self._end(self._shared.pop(folder))
        for path, deep in folders:
            shared = self._shared.setdefault((path, deep), _SharedWatch(path, self._changed))
            shared.owners |= {owner}
            self._renew(shared, deep)

    def _renew(self, shared: _SharedWatch, deep: bool) -> None:
        try:
            inode = shared.path.stat().st_ino
        except OSError:
            return
        if inode == shared.inode:
            return
        self._end(shared)
        shared.inode = inode
        if not self._observer.is_alive():
            self._observer.start()
        try:
            shared.watch = self._observer.schedule(
                shared, str(shared.path), recursive=deep, event_filter=_CHANGES
            )
        except OSError as error:
            log.warning("cannot watch %s, so changes are seen late: %s", shared.path, error)
        # Whatever happened just before the watch began has no event.
        for owner in shared.owners:
            self._changed(owner)

    def _end(self, shared: _SharedWatch) -> None:
        if shared.watch:
            with contextlib.suppress(KeyError):
                self._observer.unschedule(shared.watch)
            shared.watch = None

    def close(self) -> None:
        if self._observer.is_alive():
            self._observer.stop()


# A burst of changes to a folder counts as one.
GATHER = timedelta(milliseconds=200)


def _job_id(action: Callable[[K], None], key: K) -> str:
    return f"{action.__name__} {key!r}"


class Wakeups(Generic[K]):
    """Collects the keys whose alarm has rung or whose folders have changed. It is thread-safe."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._due: dict[K, None] = {}
        self._gathering: set[K] = set()
        self._lock, self._watching = threading.Lock(), threading.Lock()
        self._watches = FolderWatches(self._changed)
        # Marking a key takes no time, so the scheduler's own thread does it and needs no pool.
        # However late a job is, it must not be dropped.
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},
            job_defaults={"misfire_grace_time": None},
        )
        self._scheduler.start()

    def _mark(self, key: K) -> None:
        with self._lock:
            self._due[key] = None
        self._wake()

    def take(self) -> list[K]:
        """Return the keys that have come due since the last call."""
        with self._lock:
            due, self._due = self._due, {}
        return list(due)

    def mark_at(self, key: K, moment: datetime) -> None:
        """Set the key's alarm, in place of any earlier one."""
        self._schedule(self._mark, key, moment)

    def _schedule(self, action: Callable[[K], None], key: K, moment: datetime) -> None:
        self._scheduler.add_job(
            action, "date", [key], id=_job_id(action, key), run_date=moment, replace_existing=True
        )

    def watch(self, key: K, folders: Collection[Folder]) -> None:
        """Set the folders that are watched for the key. A deep tree can take long."""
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
