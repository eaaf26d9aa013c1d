"""Follows the files in `sweeps_dir`, and keeps the last good version of each."""

import contextlib
import logging
import os
import threading
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import Settings
from sweepd.engine.watch.sweep_scan import STILL_SECONDS, Entry, scan
from sweepd.model.base.errors import NotFound, Refused, suggestion
from sweepd.model.sweep.file import SweepFile, load_sweep
from sweepd.store import watched

if TYPE_CHECKING:
    from sweepd.engine.services.wakeups import Wakeups

log = logging.getLogger(__name__)

KEY = "sweeps_dir"
RESCAN_SECONDS = 30
MAX_WAITS = 6


def sweep_named(engine: Engine, name: str) -> SweepFile:
    """Find a watched sweep after a fresh scan, so that a run just after an edit has that edit.

    It blocks, so do not call it inside a pass.
    """
    if (folder := engine.services.settings.sweeps_dir) is None:
        raise NotFound(f"there is no file {name}, and the config has no sweeps_dir to look in")
    reconciler = engine.reconciler(SweepsDir)
    reconciler.catch_up()
    sweeps = reconciler.sweeps or {}
    if name in sweeps:
        return sweeps[name]
    broken = (entry.error for entry in reconciler.entries if Path(entry.path).stem == name)
    if error := next(broken, reconciler.error):
        raise Refused(error)
    raise NotFound(f"there is no sweep {name!r} in {folder}; {suggestion(name, sweeps)}")


class SweepsDir(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.entries: list[Entry] = []
        self.error = ""
        """Why the folder itself could not be read."""
        self.sweeps: dict[str, SweepFile] | None = None
        """The sweeps by name, or None until the first scan. A change makes a new dictionary."""
        self._stale: dict[str, str] = {}
        self._scanning = threading.Lock()
        self._scanned_with: Settings | None = None
        self._wakeups: Wakeups[str] | None = None
        self._scans_wanted = self._scans_done = 0

    def holds(self, path: str) -> bool:
        return Path(path).parent == self.engine.services.settings.sweeps_dir

    def sweeps_beside(self, name: str) -> dict[str, SweepFile]:
        """Return the sweeps by name, after a scan if `name`'s file is new. It may block."""
        folder = self.engine.services.settings.sweeps_dir
        is_known = name in (self.sweeps or ())
        if (
            folder
            and not is_known
            and (self.sweeps is None or os.path.exists(folder / f"{name}.toml"))
        ):
            self.catch_up()
        return self.sweeps or {}

    def load(self) -> None:
        self._scanned_with = None
        self._scans_wanted += 1

    def settings_changed(self) -> None:
        self._scans_wanted += 1

    def advance(self) -> None:
        if self._wakeups and self._wakeups.take():
            self._scans_wanted += 1
        if (wanted := self._scans_wanted) > self._scans_done:

            def done(_: object) -> None:
                self._scans_done = wanted

            self.workers.start(KEY, self._scan, done, pool=KEY)
        for run in self.engine.reconciler(Runs).live() if self._stale else ():
            file = run.definition.file
            if self._stale.get(file.path) == file.stored_text:
                run.state.warn(
                    f"{file.path} is broken, so this is its last good version; see `sweepd check`"
                )

    def catch_up(self) -> None:
        """Scan the folder now, and wait a little for files that are being saved. It blocks."""
        for _ in range(MAX_WAITS):
            if self._scan():
                return
            self.services.clock.sleep(STILL_SECONDS)

    def _scan(self) -> bool:
        """Scan the folder and adopt what it holds. Return False if a file was being saved."""
        with self._scanning:
            settings = self.engine.services.settings
            known = self.entries if self.sweeps is not None else self._stored()
            if is_new := settings is not self._scanned_with:
                known = [replace(entry, stamp=()) for entry in known]
            try:
                entries, error = scan(settings, known, self.services.clock), ""
            except Refused as refusal:
                entries, error = known, str(refusal)
            if is_new or (entries, error) != (self.entries, self.error):
                self.engine.call(lambda: self._adopt(entries, error))
                self._scanned_with = settings
            is_still = bool(error) or not any(entry.is_changing for entry in entries)
            self._scan_again(settings.sweeps_dir, RESCAN_SECONDS if is_still else STILL_SECONDS)
            return is_still

    def _stored(self) -> list[Entry]:
        entries, types = [], installed_plugins().executors.items
        for path, text in watched.good_texts(self.engine.services.reader()).items():
            with contextlib.suppress(Refused):
                entries.append(Entry(path, load_sweep(text, path, types)))
        return entries

    def _scan_again(self, folder: Path | None, seconds: float) -> None:
        if folder is None:
            if self._wakeups:
                self._wakeups.forget(KEY)
            return
        if self._wakeups is None:
            self._wakeups = self.services.clock.wakeups(self.engine.wake)
        self._wakeups.watch(KEY, [(folder, False)])
        self._wakeups.mark_at(KEY, self.services.clock.utc_now() + timedelta(seconds=seconds))

    def _adopt(self, entries: list[Entry], error: str) -> None:
        sweeps = {entry.sweep.name: entry.sweep for entry in entries if entry.sweep}
        watched.save_good_texts(
            self.engine.db, {file.path: file.stored_text for file in sweeps.values()}
        )
        told = {self.error, *(entry.error for entry in self.entries)}
        for fault in sorted({error, *(entry.error for entry in entries)} - told - {""}):
            log.error("%s", fault)
        self.entries, self.error = entries, error
        self._stale = {
            each.path: each.sweep.stored_text for each in entries if each.sweep and each.is_stale
        }
        if sweeps != self.sweeps:
            _log_changes(self.sweeps, sweeps)
            self.sweeps = sweeps

    def close(self) -> None:
        if self._wakeups:
            self._wakeups.close()


def _log_changes(old: dict[str, SweepFile] | None, new: dict[str, SweepFile]) -> None:
    if old is None:
        return
    for name in sorted(old.keys() - new.keys()):
        log.info("sweep %s: removed", name)
    for name, file in new.items():
        if old.get(name) != file:
            log.info("sweep %s: read from %s", name, file.path)
