"""Evicts kept builds beyond `retention.max_builds_size`, and when the disk is short of room.

It also has the sweeps' caches pruned, at the same moments and once an hour.
"""

import math
import shutil
import threading

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.kept_builds import root
from sweepd.engine.upkeep import sweep_caches
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Counts
from sweepd.store import kept_builds
from sweepd.store import kept_builds as workspaces
from sweepd.store.database import Database

KEY, PRUNING = "remove", "prune caches"
DISK_CHECK_SECONDS = 1
PRUNING_INTERVAL_SECONDS = 3600
# Measuring large caches takes seconds, so it may take only this share of the daemon's time.
PRUNING_SHARE = 0.02
MIN_PRUNING_GAP_SECONDS = 1

_one_remover = threading.Lock()


class BuildEviction(Reconciler):
    def load(self) -> None:
        self._is_due = self._has_folders_to_remove = True
        self._next_disk_check = self._pruning_due = self._pruning_allowed = -math.inf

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
            self._is_due, self._pruning_due = False, -math.inf
        if self._has_folders_to_remove:
            started = self.workers.start(KEY, lambda: _remove_unknown(services), lambda _: None)
            self._has_folders_to_remove = not started
        if not self.is_busy():  # The builds that are being removed may free enough room.
            self._prune_caches()

    def _prune_caches(self) -> None:
        engine, clock = self.engine, self.services.clock
        is_due = clock.monotonic() >= self._pruning_due
        if (wait := self._pruning_allowed - clock.monotonic()) > 0:
            if is_due:
                engine.wake_in(wait)
            return

        def prune() -> float:
            began = clock.monotonic()
            sweep_caches.prune(engine, engine.services.settings.config.retention.max_run_age)
            return clock.monotonic() - began

        def done(seconds: float) -> None:
            self._pruning_allowed = clock.monotonic() + max(
                seconds / PRUNING_SHARE, MIN_PRUNING_GAP_SECONDS
            )

        if (is_due or engine.paused) and self.workers.start(PRUNING, prune, done):
            self._pruning_due = clock.monotonic() + PRUNING_INTERVAL_SECONDS

    def _is_time_to_check_disk(self) -> bool:
        """While folders are being removed, the disk does not yet show the room that they free."""
        now = self.services.clock.monotonic()
        is_removing = self._has_folders_to_remove or self.is_busy() or _one_remover.locked()
        if is_removing or not (self._is_due or now >= self._next_disk_check):
            return False
        self._next_disk_check = now + DISK_CHECK_SECONDS
        return True

    def is_busy(self) -> bool:
        return self.workers.is_busy(KEY) or self.workers.is_busy(PRUNING)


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
