"""Reads and checks the files in `sweeps_dir`. It needs no engine, so `sweepd check` uses it too."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sweepd.engine.services.clock import Clock
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.workers import describe
from sweepd.engine.submit.validate import check_sweep, read_sweep
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import read_text
from sweepd.model.sweep.file import SweepFile

# Saving can truncate a file, or take it away, for a moment.
STILL_SECONDS = 0.5


@dataclass(frozen=True)
class Entry:
    """What is known of one file in the folder."""

    path: str
    sweep: SweepFile | None = None
    """The last version of the file that was good."""
    error: str = ""
    is_stale: bool = False
    """True if `sweep` is not what the file says now."""
    stamp: tuple[int, ...] = ()
    """The file's times, size and inode when it was read."""
    is_changing: bool = False
    missing_since: float | None = None

    @property
    def name(self) -> str | None:
        return self.sweep.name if self.sweep else None


def scan(
    settings: Settings, known: Iterable[Entry] | None = None, clock: Clock | None = None
) -> list[Entry]:
    """Read the folder. A file that is still being saved keeps its entry from `known`, if given."""
    clock = clock or Clock()
    if (folder := settings.sweeps_dir) is None:
        return []
    try:
        names = [name for name in os.listdir(folder) if name.endswith(".toml") and name[0] != "."]
    except OSError as error:
        raise Refused(
            f"{settings.file.path}: sweeps_dir: cannot read {folder}: {error.strerror}; "
            "create it, or correct the key"
        ) from None
    old = {entry.path: entry for entry in known or ()}
    paths = sorted(str(folder / name) for name in names if name.isprintable())
    before = [old.pop(path, Entry(path)) for path in paths]
    now = [_look_at(settings, entry, clock, waits=known is not None) for entry in before]
    entries = _with_unique_names(now, before)
    taken = {entry.name for entry in entries}
    for entry in old.values():
        since = entry.missing_since or clock.monotonic()
        if entry.name not in taken and clock.monotonic() - since < STILL_SECONDS:
            entries.append(replace(entry, is_changing=True, missing_since=since))
    return entries


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def _look_at(settings: Settings, old: Entry, clock: Clock, *, waits: bool) -> Entry:
    path = Path(old.path)
    try:
        if not path.is_file():
            raise Refused(f"{path}: is not a file, or is a link to nothing; remove it")
        stamp = _stamp(path)
        if stamp == old.stamp:
            return replace(old, is_changing=False, missing_since=None)
        text = read_text(path)
        is_fresh = abs(clock.time() - stamp[0] / 1e9) < STILL_SECONDS
        if waits and (is_fresh or _stamp(path) != stamp):
            return replace(old, is_changing=True, missing_since=None)
        sweep = read_sweep(text, old.path)
    except (Refused, OSError) as failure:
        return Entry(old.path, old.sweep, describe(failure), is_stale=old.sweep is not None)
    if not (error := _fault(settings, sweep)):
        return Entry(old.path, sweep, stamp=stamp)
    # With no version that could run, the newest is kept: its files trigger may be waiting for the
    # first file of an axis.
    keeps_old = bool(old.sweep and old.sweep != sweep and not _fault(settings, old.sweep))
    return Entry(old.path, old.sweep if keeps_old else sweep, error, is_stale=keeps_old)


def _fault(settings: Settings, sweep: SweepFile) -> str:
    try:
        check_sweep(settings, sweep.text, Path(sweep.path))
    except Refused as error:
        return describe(error)
    except Exception as error:  # a plugin's own check may raise anything
        return f"{sweep.path}: {describe(error)}"
    return ""


def _with_unique_names(entries: list[Entry], before: list[Entry]) -> list[Entry]:
    """Give an error to each file that takes another's name, which stays where it was."""
    pairs = list(zip(entries, before, strict=True))
    owners = {new.name: new.path for new, old in pairs if new.name == old.name}
    unique = []
    for new, old in pairs:
        if new.name and (owner := owners.setdefault(new.name, new.path)) != new.path:
            error = f"{new.path}: name: {new.name!r} is taken by {owner}; rename one"
            keeps_old = owners.setdefault(old.name, new.path) == new.path
            new = Entry(new.path, old.sweep if keeps_old else None, error, is_stale=keeps_old)
        unique.append(new)
    return unique
