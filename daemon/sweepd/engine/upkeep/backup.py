"""A consistent, checked copy of the database, made while the daemon works; alone, or with files.

With files it is a tar archive of a state folder whose stored files are all in the spool. A daemon
that starts there uploads them, so a restore is the same for every kind of storage. It also has
the folders that a `retry` needs and that exist nowhere else.
"""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.services.blobs import chunks_of
from sweepd.engine.services.context import Services
from sweepd.engine.services.source import Repository
from sweepd.engine.services.source.mirror import Mirror, mirrors
from sweepd.engine.upkeep import retention
from sweepd.model.base.errors import Conflict, NotFound, SweepdError
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json
from sweepd.store import kept_builds, runs
from sweepd.store.files import File
from sweepd.store.upkeep import backup, old_runs

log = logging.getLogger(__name__)

MANIFEST_NAME = "backup.json"
# What git is in the middle of writing, or writes again in place.
_PASSING_FILES = shutil.ignore_patterns("tmp_*", ".tmp-*", "*.lock", "FETCH_HEAD")


class Backup:
    """One backup. Making it blocks, and its space is freed once it has been read or discarded."""

    def __init__(self, engine: Engine) -> None:
        self._services = services = engine.services
        scratch, db = services.blobs.scratch, services.reader()
        needed = backup.size(db)
        # The copy must not be what fills the daemon's own disk.
        if shutil.disk_usage(scratch).free < needed + 2**20:
            raise Conflict(
                f"a backup needs {format_quantity(needed, 'bytes')} free in {scratch} while it is "
                f"made; make room, or stop the daemon and copy {db.path}"
            )
        self._folder = tempfile.TemporaryDirectory(dir=scratch)
        try:
            self.copy = backup.checked_copy(services.state_dir, Path(self._folder.name))
        except BaseException as error:
            self._folder.cleanup()
            if isinstance(error, backup.Damaged):
                log.error("no backup was made: %s", error)
                engine.problems["database"] = str(error)
            raise

    def database(self) -> Iterator[bytes]:
        with self._folder:
            yield from chunks_of(self.copy)

    def archive(self) -> Iterator[bytes]:
        """Yield the tar archive, which ends with a manifest that has the digest of the rest."""
        digest, manifest = hashlib.sha256(), {"files": 0, "missing_files": 0}
        with self._folder, contextlib.closing(self._members(manifest)) as chunks:
            for chunk in chunks:
                digest.update(chunk)
                yield chunk
        text = json.dumps(manifest | {"sha256": digest.hexdigest()}).encode()
        yield b"".join(_member(MANIFEST_NAME, len(text), [text])) + bytes(2 * tarfile.BLOCKSIZE)

    def _members(self, manifest: Json) -> Generator[bytes, None, None]:
        """Yield the members, with the database last, so that no daemon starts on a cut archive."""
        services = self._services
        yield from _folder_members(self._link_originals())
        with backup.editing(self.copy) as copy:
            kept_builds.retire(copy, kept_builds.makers(copy))  # their folders are left out
            for file in backup.stored_files(copy):
                is_there = yield from _stored_file(services, file)
                backup.mark_in_spool(copy, file, is_there)
                if is_there:
                    manifest["files"] += 1
                elif backup.is_still_stored(services.reader(), file):  # else retention took it
                    log.warning("a backup lacks %s, which is gone or damaged in storage", file.key)
                    manifest["missing_files"] += 1
        yield from _member(self.copy.name, self.copy.stat().st_size, chunks_of(self.copy))

    def _link_originals(self) -> Path:
        """Link the mirrors of `WORKTREE` builds, and the files sent with sweeps, into one folder.

        Links take no room, and keep the files as they are now however slowly the archive is read.
        """
        state_dir, linked = self._services.state_dir, Path(self._folder.name, "linked")
        linked.mkdir()
        for mirror in map(Mirror, _mirrors_with_snapshots(self._services)):
            with retention.one_at_a_time, mirror.lock:
                if mirror.exists:
                    target = linked / mirror.path.relative_to(state_dir)
                    _link_tree(mirror.path, target, is_mirror=True)
        for folder in state_dir.glob("sent/*"):
            _link_tree(folder, linked / folder.relative_to(state_dir), is_mirror=False)
        return linked


def _mirrors_with_snapshots(services: Services) -> set[Path]:
    """Find the mirrors that hold a stored run's `WORKTREE` build, which no fetch can restore."""
    db, found = services.reader(), set()
    for run in old_runs.with_builds(db):
        try:
            definition = runs.definition(db, run)
        except (SweepdError, ValueError) as error:
            log.warning("every mirror is backed up, since run %d may need any: %s", run, error)
            return {mirror.path for mirror in mirrors(services.state_dir)}
        if definition.is_worktree and (origin := definition.sweep.source):
            found.add(Repository(origin, definition.folder, services.state_dir).mirror.path)
    return found


def _link_tree(source: Path, target: Path, *, is_mirror: bool) -> None:
    """Copy a tree as hard links. Scratch files come and go, so one that vanishes is no error."""
    target.parent.mkdir(mode=0o700, exist_ok=True)
    for parent, _, names in os.walk(source, onerror=_raise_unless_gone):
        here = target / Path(parent).relative_to(source)
        here.mkdir(mode=0o700)
        passing = _PASSING_FILES(parent, names) if is_mirror else set()
        for name in set(names) - passing:
            with contextlib.suppress(FileNotFoundError):
                os.link(Path(parent, name), here / name, follow_symlinks=False)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _folder_members(root: Path) -> Iterator[bytes]:
    """Empty folders are members too, since git does not know a repository without `refs`."""
    for path in sorted(root.rglob("*")):
        header, facts = tarfile.TarInfo(str(path.relative_to(root))), path.lstat()
        header.mode, header.mtime = stat.S_IMODE(facts.st_mode), int(facts.st_mtime)
        if stat.S_ISREG(facts.st_mode):
            header.size = facts.st_size
            yield from _with_header(header, chunks_of(path))
        elif stat.S_ISDIR(facts.st_mode):
            header.type = tarfile.DIRTYPE
            yield from _with_header(header, ())


def _stored_file(services: Services, file: File) -> Generator[bytes, None, bool]:
    """Yield a stored file's member, once it is fetched whole. Return False if it is missing."""
    blobs = services.blobs
    name = blobs.spool_path(file.key or "").relative_to(services.state_dir)
    try:
        with blobs.on_disk(file) as path:
            yield from _member(str(name), file.size, chunks_of(path))
    except NotFound:
        return False
    return True


def _member(name: str, size: int, content: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode, header.mtime = size, 0o600, int(time.time())
    return _with_header(header, content)


def _with_header(header: tarfile.TarInfo, content: Iterable[bytes]) -> Iterator[bytes]:
    yield header.tobuf(tarfile.GNU_FORMAT)
    yield from content
    yield bytes(-header.size % tarfile.BLOCKSIZE)
