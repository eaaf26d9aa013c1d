"""Keeps the kept builds within `retention.max_builds_size`."""

from sweepd.engine.loop import Duty
from sweepd.engine.services import kept_builds
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.model.run.progress import Counts
from sweepd.model.run.submission import Definition
from sweepd.store import workspaces

KEY = "remove"


class BuildEviction(Duty):
    def load(self) -> None:
        self._is_due = self._has_folders_to_remove = True

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        if definition.sweep.steps.build:
            self._is_due = True

    def settings_changed(self) -> None:
        self._is_due = True

    def advance(self) -> None:
        services = self.services
        if self._is_due:
            workspaces.retire_beyond(self.db, services.settings.config.retention.max_builds_size)
            self._has_folders_to_remove |= bool(workspaces.forget_unwanted(self.db))
            self._is_due = False
        if self._has_folders_to_remove:
            started = self.workers.start(KEY, lambda: _remove_unknown(services), lambda _: None)
            self._has_folders_to_remove = not started

    def is_busy(self) -> bool:
        return self.workers.is_busy(KEY)


def _remove_unknown(services: Services) -> None:
    """A row is committed before its folder is made, so the folders are listed first."""
    folders = list(kept_builds.root(services.state_dir).glob("*"))
    known = workspaces.names(services.reader())
    for folder in folders:
        if folder.name not in known:
            remove_tree(folder)
