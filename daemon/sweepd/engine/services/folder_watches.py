"""Tells owners that something in their folders may have changed.

Events get lost, so each owner must also look on a timer.
"""

import contextlib
import logging
from collections.abc import Callable, Collection, Hashable
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
Folder: TypeAlias = tuple[Path, bool]
"""A path, and whether its subfolders count."""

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


class _Shared(events.FileSystemEventHandler):
    """One watch, however many owners want it: a user may have few."""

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
    """For one thread at a time. `changed` is called on another, with the owner."""

    def __init__(self, changed: Callable[[K], None]) -> None:
        self._changed = changed
        self._observer = Observer()
        self._shared: dict[Folder, _Shared] = {}

    def set(self, owner: K, folders: Collection[Folder]) -> None:
        """Replace the owner's folders, and renew the watch on any that was made anew."""
        for folder, shared in list(self._shared.items()):
            if owner in shared.owners and folder not in folders:
                shared.owners -= {owner}
                if not shared.owners:
                    self._end(self._shared.pop(folder))
        for path, deep in folders:
            shared = self._shared.setdefault((path, deep), _Shared(path, self._changed))
            shared.owners |= {owner}
            self._renew(shared, deep)

    def _renew(self, shared: _Shared, deep: bool) -> None:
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

    def _end(self, shared: _Shared) -> None:
        if shared.watch:
            with contextlib.suppress(KeyError):
                self._observer.unschedule(shared.watch)
            shared.watch = None

    def close(self) -> None:
        if self._observer.is_alive():
            self._observer.stop()
