"""Copies of a sweep's folder, in which several builds can work side by side. Calls here block."""

import contextlib
import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.write_ledger import read_json, write_json
from sweepd.model.base.errors import Refused

MAX_COPIED_FILES = 100_000
MAX_COPIED_BYTES = 2**30
# Merely using a folder writes to these.
_UNWATCHED = frozenset({".git", "__pycache__"})
_COMPILED_MAGIC = (b"\x7fELF", b"!<ar", b"\xca\xfe\xba\xbe")

Listing = dict[str, list[int]]
"""The mode, size and modification time of each file and link, by its name."""


def _entries(folder: Path, state_dir: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Folders, files and links, each folder before its content. It leaves the state folder out."""
    state, todo = os.stat(state_dir), [""]
    while todo:
        prefix = todo.pop()
        with contextlib.suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                try:
                    facts = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if stat.S_ISDIR(facts.st_mode) and not os.path.samestat(facts, state):
                    todo.append(f"{prefix}{entry.name}/")
                elif not (stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)):
                    continue
                yield prefix + entry.name, facts


def _version(facts: os.stat_result) -> list[int]:
    return [facts.st_mode, facts.st_size, facts.st_mtime_ns]


def version_at(path: Path) -> list[int] | None:
    """What a listing would hold for this file, or None if there is no such file."""
    try:
        return _version(path.lstat())
    except OSError:
        return None


def listing(folder: Path, state_dir: Path) -> Listing:
    return {
        name: _version(facts)
        for name, facts in _entries(folder, state_dir)
        if not stat.S_ISDIR(facts.st_mode) and _UNWATCHED.isdisjoint(name.split("/"))
    }


def written_since(before: Listing, folder: Path, state_dir: Path) -> Listing:
    now = listing(folder, state_dir)
    return {name: version for name, version in now.items() if before.get(name) != version}


def check_size(folder: Path, state_dir: Path) -> None:
    """Refuse a folder that is too large to be copied for each build."""
    size = 0
    for count, (_, facts) in enumerate(_entries(folder, state_dir), start=1):
        size += facts.st_size
        if count > MAX_COPIED_FILES or size > MAX_COPIED_BYTES:
            raise Refused(
                f"steps: each of this run's builds needs its own copy of {folder}, which holds "
                f"over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES // 2**30} GiB; add "
                "[source], or move the large files elsewhere and link to them"
            )


def copy_folder(folder: Path, target: Path, state_dir: Path) -> None:
    check_size(folder, state_dir)
    remove_tree(target)
    target.mkdir(parents=True)
    for name, facts in _entries(folder, state_dir):
        # A build could not have read these in the folder itself either.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if stat.S_ISDIR(facts.st_mode):
                (target / name).mkdir()
            elif stat.S_ISLNK(facts.st_mode):
                (target / name).symlink_to(_link_in_copy(folder, name))
            else:
                shutil.copy2(folder / name, target / name)
                _backdate_if_compiled(target / name)


def _link_in_copy(folder: Path, name: str) -> str:
    """A link into the folder leads into the copy, and any other leads where it did."""
    link = folder / name
    end = Path(os.path.normpath(link.parent / link.readlink()))
    return os.path.relpath(end, link.parent) if end.is_relative_to(folder) else str(end)


def _backdate_if_compiled(path: Path) -> None:
    """Or `make` would take a program that was built by hand as up to date, for every build."""
    with path.open("rb") as file:
        if file.read(4) in _COMPILED_MAGIC:
            os.utime(path, (1, 1))


def put(source: Path, target: Path) -> None:
    """Copy one file or link in place of whatever is there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.sweepd")
    draft.unlink(missing_ok=True)
    shutil.copy2(source, draft, follow_symlinks=False)
    draft.replace(target)


class FolderCopy:
    """One build's copy of the folder, in one run. Its records lie beside it."""

    def __init__(self, folder: Path, path: Path, state_dir: Path) -> None:
        self._folder, self._path, self._state_dir = folder, path, state_dir
        self._origin, self._ready = path.with_suffix(".origin"), path.with_suffix(".ready")

    def make(self) -> None:
        self._ready.unlink(missing_ok=True)
        write_json(self._origin, listing(self._folder, self._state_dir))
        copy_folder(self._folder, self._path, self._state_dir)

    def note_ready(self) -> None:
        """What is written from the first call on is the user's, and no part of the build."""
        if self._origin.exists() and not self._ready.exists():
            write_json(self._ready, listing(self._path, self._state_dir))

    def write_back(self, suffix: str) -> list[str]:
        """Bring the user's files home. Returns the names that got the suffix.

        A file gets it if another build, or the user, has written one of that name meanwhile.
        """
        if not self._ready.exists():
            return []
        nothing: Listing = {}
        origin, ready, renamed = read_json(self._origin, nothing), self._ready, []
        for name in written_since(read_json(ready, nothing), self._path, self._state_dir):
            source, target = self._path / name, self._folder / name
            if version_at(target) not in (None, origin.get(name)):
                if source.is_file() and target.is_file() and filecmp.cmp(source, target, False):
                    continue
                renamed.append(f"{name}.{suffix}")
                target = self._folder / renamed[-1]
            put(source, target)
        ready.unlink()
        return renamed
