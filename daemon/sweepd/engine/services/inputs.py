"""Finds the files and objects that patterns name, and says what is in them."""

import contextlib
import functools
import glob
import hashlib
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MOST_DATA_BYTES, read_file, read_text
from sweepd.model.base.patterns import fixed_prefix, has_wildcard, matches
from sweepd.model.sweep.axes import MOST_ITEMS
from sweepd.plugin import Input, ObjectInfo, ObjectStore, Storage

S3 = "s3://"
# A file can be written twice within one tick of its clock, so a fresh one is never remembered.
SETTLED_SECONDS = 2


def object_store(storage: Storage, needed_for: str) -> ObjectStore:
    if not isinstance(storage, ObjectStore):
        raise Refused(f'{needed_for} needs S3; add [storage] with type = "s3" to the config')
    return storage


def _objects(storage: Storage, pattern: str) -> Iterator[ObjectInfo]:
    if has_wildcard(pattern.removeprefix(S3).partition("/")[0]):
        raise Refused(f"{pattern} has a wildcard in its bucket; name one bucket")
    for found in object_store(storage, pattern).objects(fixed_prefix(pattern)):
        if not found.uri.endswith("/") and matches(pattern, found.uri):
            yield found


def _paths(folder: Path, pattern: str) -> list[str]:
    """A name that exists is taken as it is, so `a[1].txt` needs no escaping."""
    if os.path.exists(folder / pattern):
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))


class AxisReader:
    """Gives axes their files. `fallback` has those that a checkout lacks."""

    def __init__(self, folder: Path, fallback: Path, storage: Storage) -> None:
        self._folder, self._fallback, self._storage = folder, fallback, storage

    def glob(self, pattern: str) -> list[str]:
        if not pattern.startswith(S3):
            return _paths(self._folder, pattern)
        found = []
        for item in _objects(self._storage, pattern):
            found.append(item.uri)
            if len(found) > MOST_ITEMS:
                raise Refused(f"matches more than the limit of {MOST_ITEMS:,} items; narrow it")
        return found

    def read(self, path: str) -> str:
        folder = self._folder if os.path.exists(self._folder / path) else self._fallback
        return read_text(folder / path, MOST_DATA_BYTES, read_file)


class Inputs:
    """One look at the world: it answers for each pattern once. Make another to look again."""

    def __init__(self, storage: Storage, *, hashes: bool) -> None:
        self._storage, self._hashes = storage, hashes
        self._found: dict[tuple[Path, str], list[Input] | str] = {}
        self._stamps: Counter[tuple[Path, str]] = Counter()

    def stamp(self, folder: Path, pattern: str) -> int:
        """Differs if a file was written since, even if it has its old content again."""
        with contextlib.suppress(Refused):
            self.find(folder, pattern)
        return self._stamps.get((folder, pattern), 0)

    def find(self, folder: Path, pattern: str) -> list[Input]:
        if (folder, pattern) not in self._found:
            self._found[folder, pattern] = self._look(folder, pattern)
        found = self._found[folder, pattern]
        if isinstance(found, str):
            raise Refused(f"inputs: {found}".encode(errors="backslashreplace").decode())
        return found

    def _look(self, folder: Path, pattern: str) -> list[Input] | str:
        try:
            is_object = pattern.startswith(S3)
            found = list(self._objects(pattern) if is_object else self._files(folder, pattern))
        except OSError as error:
            return f"cannot read {error.filename}: {error.strerror}"
        except Refused as error:
            return str(error)
        if found or (not is_object and pattern and os.path.isdir(folder / pattern)):
            return found
        return f"{pattern!r} matches nothing" + ("" if is_object else f" in {folder}")

    def _objects(self, pattern: str) -> Iterator[Input]:
        exact = (
            None if pattern.endswith("/") else object_store(self._storage, pattern).stat(pattern)
        )
        wider = pattern if has_wildcard(pattern) else pattern.rstrip("/") + "/**"
        for found in [exact] if exact else _objects(self._storage, wider):
            key = found.uri.removeprefix(S3).partition("/")[2]
            if {"", ".", ".."} & set(key.split("/")):
                raise Refused(f"{found.uri} cannot become a path below $SWEEPD_IN; rename it")
            yield Input(name=key, size=found.size, digest=found.version, uri=found.uri)

    def _files(self, folder: Path, pattern: str) -> Iterator[Input]:
        names = {name for path in _paths(folder, pattern) for name in _walk(folder, path, ())}
        for name in sorted(names) if pattern else ():
            status = (folder / name).stat()
            if stat.S_ISREG(status.st_mode):
                self._stamps[folder, pattern] += status.st_ctime_ns  # which only ever rises
                yield Input(
                    name=name,
                    size=status.st_size,
                    digest=_content_hash(folder / name, status) if self._hashes else "",
                    executable=bool(status.st_mode & stat.S_IXUSR),
                )


def _walk(folder: Path, name: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links, as the item would, but not round in circles."""
    path = folder / name
    if path.is_dir():
        if (real := os.path.realpath(path)) not in above:
            for child in os.listdir(path):
                yield from _walk(folder, os.path.join(name, child), (*above, real))
    elif path.exists():
        yield os.path.normpath(name)


def _content_hash(path: Path, status: os.stat_result) -> str:
    # Unlike the modification time, the change time cannot be set back.
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
    return (_remembered_hash if is_settled else _hash)(str(path), version)


def _hash(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_remembered_hash = functools.lru_cache(maxsize=50_000)(_hash)
