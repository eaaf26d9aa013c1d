"""The content of logs and outputs: small in SQLite, large through the spool to storage."""

import contextlib
import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from sweepd.model.base.errors import NotFound
from sweepd.model.run.progress import WHOLE_RUN
from sweepd.plugin import Storage
from sweepd.store.files import File

CHUNK_BYTES = 2**20


def chunks_of(source: bytes | Path, offset: int = 0) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield source[offset:]
        return
    with source.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def run_prefix(sweep: str, instance: str, run: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9._-]', '_', sweep)}/{instance}/{run}"


def _place(item_id: int, attempt: int) -> str:
    if item_id == WHOLE_RUN:
        return ""
    return f"{item_id}/{attempt}/" if item_id >= 0 else f"steps/{-item_id}/{attempt}/"


class Blobs:
    def __init__(self, storage: Storage, state_dir: Path, inline_limit: int) -> None:
        self.storage, self._inline_limit = storage, inline_limit
        self.spool, self._scratch = state_dir / "spool", state_dir / "tmp"
        self._work = (state_dir / "work").resolve()

    @property
    def scratch(self) -> Path:
        """Made whenever it is wanted, since a cleaner may take an empty `tmp` away."""
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        return self._scratch

    def spool_path(self, key: str) -> Path:
        return self.spool / hashlib.sha256(key.encode()).hexdigest()

    def keep(
        self,
        prefix: str,
        attempt: tuple[int, int, int],
        name: str,
        content: bytes | Path | Iterable[bytes],
        executable: bool = False,
    ) -> File:
        """Make the content durable, and return the row to commit. `attempt` is its row's key."""
        rest, head = chunks_of(content) if isinstance(content, bytes | Path) else iter(content), b""
        while len(head) <= self._inline_limit:
            if (chunk := next(rest, None)) is None:
                digest = hashlib.sha256(head).hexdigest()
                return File(*attempt, name, len(head), digest, executable, None, False, head)
            head += chunk
        _, index, number = attempt
        key = f"{prefix}/{_place(index, number)}{name}"
        target = self.spool_path(key)
        self.spool.mkdir(mode=0o700, exist_ok=True)
        if not (isinstance(content, Path) and self._link(content, target)):
            self._copy(itertools.chain([head], rest), target)
        with target.open("rb") as file:
            os.fsync(file.fileno())
            digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        folder = os.open(self.spool, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return File(*attempt, name, size, digest, executable, key, True, None)

    def _link(self, source: Path, target: Path) -> bool:
        """This needs no room, so a file that takes most of the disk can still be kept.

        Not for a file that is someone else's, or has another name: it could change later.
        """
        if target.exists():
            return target.samefile(source)
        if source.stat().st_nlink > 1 or not source.resolve().is_relative_to(self._work):
            return False
        try:
            os.link(source, target)
        except OSError:  # another file system, say
            return False
        return True

    def _copy(self, content: Iterable[bytes], target: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=self.scratch) as file:
            file.writelines(content)
            file.flush()
            # Linked whole, so that a repeated call never cuts short a file that is being read.
            os.link(file.name, linked := f"{file.name}.whole")
        os.replace(linked, target)

    def fresh_content(self, file: File) -> bytes | Path:
        """Of a file that `keep` has just returned."""
        return self.spool_path(file.key) if file.key else file.data or b""

    def read(self, file: File, offset: int = 0) -> Iterator[bytes]:
        """A whole read is checked against the stored digest."""
        hasher = hashlib.sha256()
        for chunk in self._read(file, offset):
            hasher.update(chunk)
            yield chunk
        if not offset and hasher.hexdigest() != file.sha256:
            raise NotFound(f"{file.name} of run {file.run}, item {file.idx} is damaged in storage")

    def _read(self, file: File, offset: int) -> Iterator[bytes]:
        if file.data is not None:
            yield file.data[offset:]
        elif file.key is None:
            raise NotFound(f"{file.name} of run {file.run} was deleted by retention")
        else:
            try:
                yield from chunks_of(self.spool_path(file.key), offset)
            except FileNotFoundError:
                yield from self.storage.read(file.key, offset)

    def is_whole(self, file: File) -> bool:
        if file.key is None:
            return file.data is not None
        try:
            return self.spool_path(file.key).stat().st_size == file.size
        except FileNotFoundError:
            return self.storage.size(file.key) == file.size

    @contextlib.contextmanager
    def on_disk(self, file: File) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile(dir=self.scratch) as copy:
            copy.writelines(self.read(file))
            copy.flush()
            yield Path(copy.name)
