"""Tells the files that a sweep's runs write from the files that its user edits. Calls here block.

Nothing says who wrote a file, so the ledger goes by when it changed. A file that changes only
during runs is their output. One that has changed between runs is an input for as long as it exists.
"""

import json
import threading
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from sweepd.model.base.patterns import FileState

_T = TypeVar("_T")
_LOCK = threading.Lock()
_SOURCE_SUFFIXES = (
    *(".py", ".sh", ".bash", ".pl", ".rb", ".js", ".ts", ".lua", ".R", ".jl", ".sql"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".go", ".rs", ".java", "Makefile"),
)


class Author(StrEnum):
    UNKNOWN = "unknown"
    USER = "user"
    RUN = "run"


def version_of(state: FileState) -> str:
    """A text that differs once the file has been written, even with its old content."""
    return f"{state.inode} {state.size} {state.modified_ns} {state.changed_ns}"


def author_after_run(name: str, before: Author) -> Author:
    """Who wrote a file that was there when a run began, and has changed during it.

    People edit code while a run goes on, so code is an output only if a run created it.
    """
    is_code = before is Author.UNKNOWN and name.endswith(_SOURCE_SUFFIXES)
    return Author.USER if is_code or before is Author.USER else Author.RUN


def write_json(path: Path, value: object) -> None:
    """Replace the file in one step, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{threading.get_ident()}")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def read_json(path: Path, default: _T) -> _T:
    """These files only save work, so one that is lost or damaged counts as empty."""
    try:
        value: _T = json.loads(path.read_text())
    except (OSError, ValueError):
        return default
    return value


class WriteLedger:
    """The last known version and the author of each file, as they stood when it was opened."""

    def __init__(self, path: Path) -> None:
        self._path, self._runs_path = path, path.with_suffix(".runs")
        self._records: dict[str, list[str]] = read_json(path, {})
        self._is_during_run = bool(self._runs_under_way())

    def _runs_under_way(self) -> list[str]:
        """A run's folder is removed when it ends, however that happens."""
        runs: list[str] = read_json(self._runs_path, [])
        return [run for run in runs if Path(run).exists()]

    def begin(self, run_folder: Path) -> None:
        """From now until this folder is gone, other runs take changes for this run's work."""
        run_folder.mkdir(parents=True, exist_ok=True)
        with _LOCK:
            write_json(self._runs_path, sorted({*self._runs_under_way(), str(run_folder)}))

    def author(self, name: str, version: str, *, is_new_an_edit: bool = False) -> Author:
        """Who wrote a file that a run finds at its start."""
        if name not in self._records:
            if not (is_new_an_edit and self._path.exists()):
                return Author.UNKNOWN
            return Author.RUN if self._is_during_run else Author.USER
        known_version, known = self._records[name]
        if version == known_version:
            return Author(known)
        return author_after_run(name, Author(known)) if self._is_during_run else Author.USER

    def was_output(self, name: str) -> bool:
        return name in self._records and self._records[name][1] == Author.RUN

    def save(self, records: Mapping[str, tuple[str, Author]], *, is_complete: bool) -> None:
        """Store versions and authors. If they are complete, all other files are forgotten."""
        with _LOCK:
            old: dict[str, list[str]] = read_json(self._path, {})
            new = ({} if is_complete else old) | {name: [*each] for name, each in records.items()}
            if new != old or not self._path.exists():
                write_json(self._path, new)
