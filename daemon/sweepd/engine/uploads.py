"""Moves spooled files to storage. An outage stalls nothing: they wait, and stay readable."""

import logging
import shutil

from sweepd.engine.core import Duty, Engine
from sweepd.store import files
from sweepd.store.files import File

log = logging.getLogger(__name__)

KEY = "uploads"
FILES_AT_ONCE = 32


class Uploads(Duty):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        blobs = engine.blobs
        shutil.rmtree(blobs.scratch, ignore_errors=True)
        for folder in (blobs.spool, blobs.scratch):
            folder.mkdir(mode=0o700, exist_ok=True)
        # A crash can leave a file whose row was never committed, or whose upload was.
        owed = {blobs.spool_path(file.key or "") for file in files.spooled(engine.db, -1)}
        for path in set(blobs.spool.iterdir()) - owed:
            path.unlink()

    def advance(self) -> None:
        workers = self.engine.workers
        if workers.is_free(KEY) and (due := files.spooled(self.engine.db, FILES_AT_ONCE)):
            workers.start(KEY, lambda: self._upload(due), self._uploaded, pool="storage")

    def is_busy(self) -> bool:
        return self.engine.workers.is_busy(KEY)

    def _upload(self, due: list[File]) -> list[File]:
        blobs = self.engine.blobs
        done: list[File] = []
        for file in due:
            assert file.key
            source = blobs.spool_path(file.key)
            try:
                if source.exists():
                    blobs.storage.put(file.key, source)
                    source.unlink()
                elif blobs.storage.size(file.key) is None:
                    log.error("%s was removed from the spool before its upload", file.key)
            except Exception:
                if done:
                    break
                raise
            done.append(file)
        return done

    def _uploaded(self, done: list[File]) -> None:
        files.mark_uploaded(self.engine.db, done)
