"""A consistent, checked copy of the database, made while the daemon works; alone, or with files.

With files it is a tar archive of a state folder whose stored files are all in the spool. A daemon
that starts there uploads them, so a restore is the same for every kind of storage.
"""

import contextlib
import hashlib
import json
import logging
import shutil
import tarfile
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.services.blobs import chunks_of
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import Conflict, NotFound
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json
from sweepd.store.files import File
from sweepd.store.upkeep import backup

log = logging.getLogger(__name__)

MANIFEST_NAME = "backup.json"


class Backup:
    """Making one blocks. Its space is freed when its content has been read, or it is let go."""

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
        """It ends with a manifest, which has the digest of all that comes before."""
        digest, manifest = hashlib.sha256(), {"files": 0, "missing_files": 0}
        with self._folder, contextlib.closing(self._members(manifest)) as chunks:
            for chunk in chunks:
                digest.update(chunk)
                yield chunk
        text = json.dumps(manifest | {"sha256": digest.hexdigest()}).encode()
        yield b"".join(_member(MANIFEST_NAME, len(text), [text])) + bytes(2 * tarfile.BLOCKSIZE)

    def _members(self, manifest: Json) -> Generator[bytes, None, None]:
        """The database comes last, so an archive that was cut short cannot be started on."""
        services = self._services
        with backup.editing(self.copy) as copy:
            for file in backup.stored_files(copy):
                is_there = yield from _stored_file(services, file)
                backup.mark_in_spool(copy, file, is_there)
                if is_there:
                    manifest["files"] += 1
                elif backup.is_still_stored(services.reader(), file):  # else retention took it
                    log.warning("a backup lacks %s, which is gone or damaged in storage", file.key)
                    manifest["missing_files"] += 1
        yield from _member(self.copy.name, self.copy.stat().st_size, chunks_of(self.copy))


def _stored_file(services: Services, file: File) -> Generator[bytes, None, bool]:
    """It is fetched whole first, since only then is it known to be good."""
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
    yield header.tobuf(tarfile.GNU_FORMAT)
    yield from content
    yield bytes(-size % tarfile.BLOCKSIZE)
