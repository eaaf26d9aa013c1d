"""Finds the files and objects that patterns name, and says what is in them."""

import functools
import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.services.folders import held_inside
from sweepd.engine.services.write_ledger import version_of
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, read_file, read_text
from sweepd.model.base.patterns import (
    FileState,
    file_state,
    fixed_prefix,
    has_wildcard,
    matches,
    matching_paths,
    walk,
)
from sweepd.model.sweep.axes import MAX_ITEMS
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Input, ObjectInfo, ObjectStore, Storage

S3, BUILT = "s3://", "$SWEEPD_BUILT/"
# A file can be written twice within one tick of its clock, so a fresh one is never remembered.
SETTLED_SECONDS = 2
LARGE_LISTING_FILES = 100
LISTINGS_TO_REMEMBER = 8
# A listing counts as recent for so many times as long as it took.
RECENT_TIMES_COST = 30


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


class AxisReader:
    """Gives axes their files. `fallback` has those that a checkout lacks.

    If it `is_confined`, the folders' links are not trusted, and none may lead out of them.
    """

    def __init__(
        self,
        folder: Path,
        fallback: Path,
        storage: Storage,
        built: Path | None = None,
        *,
        is_confined: bool = False,
    ) -> None:
        self._is_confined = is_confined
        self._folder, self._fallback, self._storage, self._built = folder, fallback, storage, built

    def _start_of(self, path: str) -> tuple[Path, str]:
        """The folder at which a path starts, and the rest of it."""
        if self._built and path.startswith(BUILT):
            return self._built, path.removeprefix(BUILT)
        return self._folder, path

    def glob(self, pattern: str) -> list[str]:
        if not pattern.startswith(S3):
            folder, pattern = self._start_of(pattern)
            names = matching_paths(folder, pattern)
            for name in names if self._is_confined and not os.path.isabs(pattern) else ():
                if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                    raise Refused(f"{pattern} leads out of the sandbox, by a link or by `..`")
            return names
        found = []
        for item in _objects(self._storage, pattern):
            found.append(item.uri)
            if len(found) > MAX_ITEMS:
                raise Refused(f"matches more than the limit of {MAX_ITEMS:,} items; narrow it")
        return found

    def read(self, path: str) -> str:
        folder, path = self._start_of(path)
        if not os.path.exists(folder / path):
            return read_text(self._fallback / path, MAX_DATA_BYTES, read_file)

        def read_inside(file: Path, limit: int) -> bytes:
            with held_inside(folder, file) as held:
                return read_file(held, limit)

        is_checked = self._is_confined and not os.path.isabs(path)
        return read_text(folder / path, MAX_DATA_BYTES, read_inside if is_checked else read_file)


class Listing:
    """What one pattern matched at one moment."""

    def __init__(self, found: list[Input], stamp: int = 0, version: int | None = None) -> None:
        self.found = found
        self.stamp = stamp
        """Differs if a file was written since, even if it has its old content again."""
        self.version = version
        """Equal for as long as no file changes. None if that cannot be told."""
        self.recent_until = 0.0

    @functools.cached_property
    def contents(self) -> str:
        return fingerprint([(item.name, item.digest, item.executable) for item in self.found])


class ListingMemory:
    """A run's latest large listings, so that files which its items share are described once."""

    def __init__(self) -> None:
        self._listings: dict[tuple[Path, str], Listing] = {}
        self._lock = threading.Lock()

    def get(self, key: tuple[Path, str]) -> Listing | None:
        return self._listings.get(key)

    def keep(self, key: tuple[Path, str], listing: Listing) -> None:
        if len(listing.found) >= LARGE_LISTING_FILES:
            with self._lock:
                self._listings.pop(key, None)
                self._listings[key] = listing
                if len(self._listings) > LISTINGS_TO_REMEMBER:
                    del self._listings[next(iter(self._listings))]


class InputScan:
    """One look at the world: it answers for each pattern once. Make another to look again.

    Unless it is `afresh`, it may answer with a large listing that was made a moment ago.
    """

    def __init__(
        self,
        storage: Storage,
        *,
        hashes: bool,
        memory: ListingMemory | None = None,
        afresh: bool = True,
    ) -> None:
        self._storage, self.hashes, self._afresh = storage, hashes, afresh
        self._memory = memory or ListingMemory()
        self._found: dict[tuple[Path, str], Listing | str] = {}
        self._merged: dict[tuple[Path, tuple[str, ...]], list[Input]] = {}

    def stamp(self, folder: Path, pattern: str) -> int:
        try:
            return self.find(folder, pattern).stamp
        except Refused:
            return 0

    def find(self, folder: Path, pattern: str) -> Listing:
        if (folder, pattern) not in self._found:
            self._found[folder, pattern] = self._look(folder, pattern)
        found = self._found[folder, pattern]
        if isinstance(found, str):
            raise Refused(f"inputs: {found}".encode(errors="backslashreplace").decode())
        return found

    def find_all(self, folder: Path, patterns: tuple[str, ...]) -> list[Input]:
        """Each file once. Items with the same patterns get the same list."""
        if (folder, patterns) not in self._merged:
            every = (item for pattern in patterns for item in self.find(folder, pattern).found)
            unique = {(item.uri is None, item.name): item for item in every}
            self._merged[folder, patterns] = list(unique.values())
        return self._merged[folder, patterns]

    def _look(self, folder: Path, pattern: str) -> Listing | str:
        try:
            if is_object := pattern.startswith(S3):
                listing = Listing(list(self._objects(pattern)))
            else:
                listing = self._files(folder, pattern)
        except OSError as error:
            return f"cannot read {error.filename}: {error.strerror}"
        except Refused as error:
            return str(error)
        if listing.found or (not is_object and pattern and os.path.isdir(folder / pattern)):
            return listing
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

    def _files(self, folder: Path, pattern: str) -> Listing:
        listing, began = self._memory.get((folder, pattern)), time.monotonic()
        if listing and not self._afresh and began < listing.recent_until:
            return listing
        settled_before = (time.time() - SETTLED_SECONDS) * 1e9
        files = sorted(
            dict(walk(folder, matching_paths(folder, pattern) if pattern else [])).items()
        )
        version, cost = hash(tuple(files)), time.monotonic() - began
        if listing is None or listing.version != version:
            changed = [state.changed_ns for _, state in files]  # which only ever rises
            listing = Listing(
                [self._describe(folder, *file) for file in files],
                stamp=sum(changed),
                version=version if max(changed, default=0) < settled_before else None,
            )
        listing.recent_until = time.monotonic() + cost * RECENT_TIMES_COST
        self._memory.keep((folder, pattern), listing)
        return listing

    def _describe(self, folder: Path, name: str, state: FileState) -> Input:
        return Input(
            name=name,
            size=state.size,
            digest=file_digest(os.path.join(folder, name), state) if self.hashes else "",
            executable=bool(state.mode & stat.S_IXUSR),
        )


def file_digest(path: str, state: FileState) -> str:
    is_settled = state.changed_ns < (time.time() - SETTLED_SECONDS) * 1e9
    return _remembered_hash(path, state) if is_settled else _hash(path, state)


def content_mark(path: str, state: FileState) -> str:
    """What stands for a file in a key. One that cannot be read is known by its size and times."""
    try:
        digest = file_digest(path, state)
    except OSError:
        return version_of(state)
    return f"{digest} executable" if state.mode & stat.S_IXUSR else digest


def entries_of(folder: Path) -> frozenset[str]:
    """The names in a folder, or none if it cannot be listed."""
    state = file_state(str(folder))
    is_settled = state and state.changed_ns < (time.time() - SETTLED_SECONDS) * 1e9
    return _remembered_entries(folder, state) if is_settled else _entries(folder, state)


def _entries(folder: Path, version: FileState | None) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _hash(path: str, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_remembered_hash = functools.lru_cache(maxsize=50_000)(_hash)
_remembered_entries = functools.lru_cache(maxsize=LISTINGS_TO_REMEMBER)(_entries)
