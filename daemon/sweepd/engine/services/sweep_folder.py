"""What a sweep's folder holds, for the keys of cached items and kept builds. Calls here block.

It leaves out the sweep file, the state folder, what git ignores and what the sweep's runs wrote.
"""

import contextlib
import os
import stat
import threading
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.services.inputs import content_mark
from sweepd.engine.services.source.git import Git
from sweepd.engine.services.write_ledger import (
    Author,
    WriteLedger,
    author_after_run,
    read_json,
    version_of,
    write_json,
)
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import FileState
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.cache_key import fingerprint

MAX_FOLDER_FILES = 20_000
MAX_FOLDER_BYTES = 2**30
MAX_LISTED_FILES = 200_000
"""This also counts outputs and the files of axes, which are listed but never read."""
MANIFESTS_TO_KEEP = 8
LEDGERS = "folders"
# Merely using a folder writes to these.
_NEVER_INPUTS = frozenset({".git", "__pycache__"})


class FolderTooLarge(Refused):
    """The message states the limit. The caller adds what the user can do about it."""


class _File(NamedTuple):
    state: FileState
    author: Author


def ledger_folder(state_dir: Path, definition: Definition) -> Path:
    """Each sweep has its own, since one sweep's output may be another's input."""
    # All one-off runs share a name, so only their commands tell them apart.
    command = definition.sweep.command if definition.traits.is_one_off else None
    return state_dir / LEDGERS / fingerprint([definition.folder, definition.file.name, command])


def is_tracked(path: Path) -> bool:
    if not any(os.path.exists(parent / ".git") for parent in path.parents):
        return False
    git = Git(path.parent).with_env(GIT_CEILING_DIRECTORIES="", GIT_LITERAL_PATHSPECS="1")
    return bool(git.ask("ls-files", "--", path.name))


class SweepFolder:
    """One run's view of the folder, which is taken on first use. Safe to use from several threads.

    Use it before the run's first step, so that what the steps write is known to be output.
    With no `run_folder`, as for `plan`, nothing is stored.
    """

    def __init__(self, state_dir: Path, definition: Definition, run_folder: Path | None) -> None:
        self.state_dir, self._definition, self.run_folder = state_dir, definition, run_folder
        self._folder, self._kept = definition.folder, ledger_folder(state_dir, definition)
        self._lock = threading.RLock()
        self._files: dict[str, _File] | None = None
        self._digests: dict[Set[str], str] = {}

    def digest(self, without: frozenset[str] = frozenset()) -> str:
        """The digest of the inputs, less these files and folders. Raises `FolderTooLarge`."""
        with self._lock:
            if without not in self._digests:
                manifest = self.manifest(without)
                self._digests[without] = fingerprint(manifest)
                if self.run_folder:
                    self._keep_manifest(self._digests[without], manifest)
            return self._digests[without]

    def manifest(self, without: Set[str] = frozenset()) -> dict[str, str]:
        """The digest of each input, by its name. Raises `FolderTooLarge`."""
        inputs = self._inputs(self._at_start(), without)
        if len(inputs) > MAX_FOLDER_FILES:
            raise FolderTooLarge(f"{self._folder} holds over {MAX_FOLDER_FILES:,} files")
        if sum(state.size for state in inputs.values()) > MAX_FOLDER_BYTES:
            raise FolderTooLarge(f"{self._folder} holds over {MAX_FOLDER_BYTES // 2**30} GiB")
        return {
            name: content_mark(os.path.join(self._folder, name), state)
            for name, state in inputs.items()
        }

    def outputs(self) -> list[str]:
        """The files that are left out because they have changed only during runs."""
        return sorted(name for name, file in self._at_start().items() if file.author is Author.RUN)

    def changed_since(self, digest: str, without: Set[str] = frozenset()) -> list[str]:
        """The inputs that differ from those of an earlier digest, if that is still known."""
        now = self.manifest(without)
        then = read_json(self._kept / "manifests" / digest, now)
        return sorted(name for name in then | now if then.get(name) != now.get(name))

    def edited(self) -> list[str]:
        """The code and the tracked files that have changed since the run's view was taken.

        Any other file may be a log of the run itself, as after `sweepd compare > log`.
        """
        if not (views := self._then_and_now()):
            return []
        before, states, tracked = views
        return sorted(
            name
            for name, state in self._inputs(before, frozenset()).items()
            if states.get(name) != state
            and (name in tracked or author_after_run(name, Author.UNKNOWN) is Author.USER)
        )

    def close(self, without: Set[str] = frozenset()) -> list[str]:
        """At the run's end, note what it wrote. Returns the inputs that did not hold still."""
        if not (views := self._then_and_now()):
            return []
        before, states, tracked = views
        after = {}
        for name, state in states.items():
            old = before.get(name)
            if name in tracked:
                after[name] = _File(state, Author.USER)
            elif old is None:
                after[name] = _File(state, Author.RUN)
            elif old.state == state:
                after[name] = old
            else:
                after[name] = _File(state, author_after_run(name, old.author))
        self._save(WriteLedger(self._kept / "folder.json"), after)
        inputs = self._inputs(before, without)
        return sorted(name for name, state in inputs.items() if states.get(name) != state)

    def _then_and_now(self) -> tuple[dict[str, _File], dict[str, FileState], set[str]] | None:
        """The run's view and a new listing, unless no view was taken or the folder is too large."""
        if (before := self._files if self._files is not None else self._stored()) is None:
            return None
        try:
            return before, *self._list()
        except FolderTooLarge:
            return None

    def _at_start(self) -> dict[str, _File]:
        with self._lock:
            if self._files is None:
                stored = self._stored()
                self._files = self._look() if stored is None else stored
            return self._files

    def _stored(self) -> dict[str, _File] | None:
        """The view that this run took before the daemon was restarted."""
        rows: list[tuple[str, list[int], str]] | None = None
        if self.run_folder:
            rows = read_json(self.run_folder / "folder.json", rows)
        if rows is None:
            return None
        return {name: _File(FileState(*state), Author(author)) for name, state, author in rows}

    def _look(self) -> dict[str, _File]:
        ledger = WriteLedger(self._kept / "folder.json")
        states, tracked = self._list()
        files = {
            name: _File(state, Author.USER)
            if name in tracked
            else _File(state, ledger.author(name, version_of(state), is_new_an_edit=True))
            for name, state in states.items()
        }
        if self.run_folder:
            ledger.begin(self.run_folder)
            self._save(ledger, files)
            rows = [(name, *file) for name, file in files.items()]
            write_json(self.run_folder / "folder.json", rows)
        return files

    def _save(self, ledger: WriteLedger, files: dict[str, _File]) -> None:
        records = {name: (version_of(file.state), file.author) for name, file in files.items()}
        ledger.save(records, is_complete=True)

    def _inputs(self, files: dict[str, _File], without: Set[str]) -> dict[str, FileState]:
        return {
            name: file.state
            for name, file in files.items()
            if file.author is not Author.RUN and not (without and _is_among(name, without))
        }

    def _keep_manifest(self, digest: str, manifest: dict[str, str]) -> None:
        """It lets `plan` name the file that has changed."""
        path = self._kept / "manifests" / digest
        with contextlib.suppress(FileNotFoundError):  # another run may be pruning them too
            if path.exists():
                path.touch()
                return
            write_json(path, manifest)
            for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MANIFESTS_TO_KEEP]:
                old.unlink()

    def _list(self) -> tuple[dict[str, FileState], set[str]]:
        """Every file that could be an input, and the names of those that git tracks."""
        states: dict[str, FileState] = {}
        tracked: set[str] = set()
        # Sweeps that were sent from another host have their folders inside the state folder.
        seen = {_identity(os.stat(self.state_dir))}
        for stream in (1, 2):  # the daemon's own log, as in nohup.out
            with contextlib.suppress(OSError):
                seen.add(_identity(os.fstat(stream)))
        todo = list(_children(self._folder, "", tracked, is_top=True))
        with contextlib.suppress(OSError):
            seen.add(_identity(os.stat(self._folder)))
        state_prefix = os.path.relpath(self.state_dir.resolve(), self._folder.resolve()) + "/"
        while todo:
            name = todo.pop()
            if name.startswith(state_prefix) or not _NEVER_INPUTS.isdisjoint(name.split("/")):
                continue
            try:
                it = os.stat(os.path.join(self._folder, name))
            except OSError:
                continue
            if _identity(it) in seen:
                continue
            if stat.S_ISREG(it.st_mode):
                states[name] = FileState.of(it)
            elif stat.S_ISDIR(it.st_mode):
                seen.add(_identity(it))
                todo += _children(self._folder / name, f"{name}/", tracked, is_top=False)
            if len(states) > MAX_LISTED_FILES:
                raise FolderTooLarge(f"{self._folder} holds over {MAX_FOLDER_FILES:,} files")
        states.pop(os.path.relpath(self._folder / self._definition.file.path, self._folder), None)
        return states, tracked


def _identity(it: os.stat_result) -> tuple[int, int]:
    return it.st_dev, it.st_ino


def _is_among(name: str, paths: Set[str]) -> bool:
    while name and name not in paths:
        name = name.rpartition("/")[0]
    return bool(name)


def _children(folder: Path, prefix: str, tracked: set[str], *, is_top: bool) -> Iterator[str]:
    """What git lists below a folder of a repository, or else the folder's own entries.

    Git lists a submodule or a link to a folder as one entry, which the caller then opens.
    """
    places: Iterable[Path] = [folder, *folder.resolve().parents] if is_top else [folder]
    if any(os.path.exists(place / ".git") for place in places):
        git = Git(folder).with_env(GIT_CEILING_DIRECTORIES="")
        with contextlib.suppress(Refused):
            listed = git.entries("ls-files", "-t", "--cached", "--others", "--exclude-standard")
            # Git lists nothing in a folder that it ignores whole, and yet the sweep lives there.
            if listed:
                tracked.update(prefix + entry[2:] for entry in listed if entry[0] != "?")
                return (prefix + entry[2:].removesuffix("/") for entry in listed)
    try:
        return (prefix + name for name in sorted(os.listdir(folder)))
    except OSError:
        return iter(())
