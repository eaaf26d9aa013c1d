"""Runs a sweep when the content of some files has changed and come to rest."""

import glob
import hashlib
import itertools
import stat
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import Field

from sweepd.plugin import (
    Duration,
    Firing,
    Json,
    Table,
    Trigger,
    TriggerContext,
    TriggerPoll,
    TriggerType,
    hookimpl,
)

# Watches lose events, and see nothing that another host writes to a network file system.
RESCAN = timedelta(minutes=1)

Stamp: TypeAlias = tuple[str, int, int, int]
"""A file's name, size, and times of modification and of change."""


class FilesConfig(Table):
    paths: list[Annotated[str, Field(pattern=r"^[^\x00]+$")]] = Field(min_length=1)
    """Files, folders or globs, from the sweep file's folder."""
    settle: Duration = 2.0
    """How long the files must stay as they are, so that a half-written one starts nothing."""


class FilesTrigger(Trigger):
    def __init__(self, config: FilesConfig, context: TriggerContext) -> None:
        self._config = config
        self._folder = context.folder
        self._hashes: dict[Stamp, str] = {}

    def poll(self, state: Json | None, now: datetime) -> TriggerPoll:
        if state and state["paths"] != self._config.paths:
            state = None
        stamps = sorted(set(self._stamps()))
        look = _digest(stamps)
        if state and look != state["look"]:
            state = state | {"look": look, "changed": now.isoformat()}
        if state and "changed" not in state:
            return TriggerPoll(state=state, again_at=now + RESCAN)
        if state:
            at_rest = datetime.fromisoformat(state["changed"]) + timedelta(0, self._config.settle)
            if now < at_rest:
                return TriggerPoll(state=state, again_at=at_rest)
        content = self._content(stamps)
        return TriggerPoll(
            state={"paths": self._config.paths, "look": look, "content": content},
            again_at=now + RESCAN,
            firing=Firing("files changed") if state and content != state["content"] else None,
        )

    def folders(self) -> Sequence[tuple[Path, bool]]:
        return [self._folder_for(pattern) for pattern in self._config.paths]

    def _folder_for(self, pattern: str) -> tuple[Path, bool]:
        parts = Path(pattern).parts
        fixed = list(itertools.takewhile(lambda part: not glob.has_magic(part), parts))
        base, rest = self._folder.joinpath(*fixed), parts[len(fixed) :]
        if base.is_dir():
            return base, len(rest) != 1 or rest == ("**",)
        return next(parent for parent in base.parents if parent.is_dir()), False

    def _names(self) -> Iterator[str]:
        for pattern in self._config.paths:
            for name in glob.iglob(pattern, root_dir=self._folder, recursive=True):
                yield name
                if "**" not in pattern:
                    below = f"{glob.escape(name)}/**"
                    yield from glob.iglob(below, root_dir=self._folder, recursive=True)

    def _stamps(self) -> Iterator[Stamp]:
        for name in self._names():
            try:
                status = (self._folder / name).stat()
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                yield name, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _content(self, stamps: Sequence[Stamp]) -> str:
        self._hashes = {stamp: self._hashes.get(stamp) or self._hash(stamp[0]) for stamp in stamps}
        return _digest([(stamp[0], digest) for stamp, digest in self._hashes.items()])

    def _hash(self, name: str) -> str:
        try:
            with (self._folder / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return "unreadable"


def _digest(rows: Sequence[object]) -> str:
    return hashlib.sha256(ascii(rows).encode()).hexdigest()


@hookimpl
def register_triggers() -> Iterable[TriggerType]:
    return [TriggerType(name="files", config=FilesConfig, create=FilesTrigger)]
