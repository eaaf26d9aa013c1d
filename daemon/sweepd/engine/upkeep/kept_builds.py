"""Evicts kept builds beyond `retention.max_builds_size`, and when the disk is short of room.

It also removes each `$SWEEPD_CACHE` that has long gone unused.
"""

import contextlib
import math
import shutil
import threading
import time

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.runs.folders import CACHES
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.kept_builds import root
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Counts
from sweepd.store import kept_builds
from sweepd.store import kept_builds as workspaces
from sweepd.store.database import Database

KEY = "remove"
DISK_CHECK_SECONDS = 1
MAX_UNUSED_CACHE_SECONDS = 30 * 86400

_one_remover = threading.Lock()


class BuildEviction(Reconciler):
    def load(self) -> None:
        self._is_due = self._has_folders_to_remove = True
        self._next_disk_check = -math.inf

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        if definition.sweep.steps.build:
            self._is_due = True

    def settings_changed(self) -> None:
        self._is_due = True

    def advance(self) -> None:
        services = self.services
        if self._is_time_to_check_disk() and (names := builds_in_the_way(services, self.db)):
            kept_builds.retire(self.db, names)
            self._is_due = True
        if self._is_due:
            workspaces.retire_beyond(self.db, services.settings.config.retention.max_builds_size)
            self._has_folders_to_remove |= bool(workspaces.forget_unwanted(self.db))
            self._is_due = False
        if self._has_folders_to_remove:
            started = self.workers.start(KEY, lambda: _remove_unknown(services), lambda _: None)
            self._has_folders_to_remove = not started

    def _is_time_to_check_disk(self) -> bool:
        """While folders are being removed, the disk does not yet show the room that they free."""
        now = self.services.clock.monotonic()
        is_removing = self._has_folders_to_remove or self.is_busy() or _one_remover.locked()
        if is_removing or not (self._is_due or now >= self._next_disk_check):
            return False
        self._next_disk_check = now + DISK_CHECK_SECONDS
        return True

    def is_busy(self) -> bool:
        return self.workers.is_busy(KEY)


def builds_in_the_way(services: Services, db: Database) -> list[str]:
    """Those that must go for the disk to have `min_free`, even after a run has taken its copy."""
    try:
        free = shutil.disk_usage(services.state_dir).free
    except FileNotFoundError:
        return []
    wanted = services.settings.config.retention.min_free + kept_builds.size_being_copied(db)
    return kept_builds.longest_unused(db, wanted - free) if free < wanted else []


def remove_retired(engine: Engine) -> None:
    """Free their room now. Blocks, so not inside a pass."""
    engine.call(lambda: workspaces.forget_unwanted(engine.db))
    _remove_unknown(engine.services)


def make_room(engine: Engine) -> list[str]:
    """Evict the builds that are in the way, and name them. Blocks, so not inside a pass."""

    def retire() -> list[str]:
        names = builds_in_the_way(engine.services, engine.db)
        kept_builds.retire(engine.db, names)
        return names

    remove_retired(engine)
    if names := engine.call(retire):
        remove_retired(engine)
    return names


def _remove_unknown(services: Services) -> None:
    """A row is committed before its folder is made, so the folders are listed first."""
    with _one_remover:
        folders = list(root(services.state_dir).glob("*"))
        known = workspaces.names(services.reader())
        for folder in folders:
            if folder.name not in known:
                remove_tree(folder)
        for cache in (services.state_dir / CACHES).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - cache.stat().st_mtime > MAX_UNUSED_CACHE_SECONDS:
                    remove_tree(cache)
