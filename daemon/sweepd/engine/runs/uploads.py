"""Moves spooled files to storage. An outage stalls nothing: they wait, and stay readable."""

import logging

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.services.folders import remove_tree
from sweepd.store import files
from sweepd.store.files import File

log = logging.getLogger(__name__)

KEY = "uploads"
FILES_AT_ONCE = 32


class Uploads(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._stuck = 0
        """How many files at the head of the queue to pass over, so that none can block it."""
        blobs = engine.services.blobs
        if any(blobs.scratch.iterdir()):
            remove_tree(blobs.scratch)
        blobs.spool.mkdir(mode=0o700, exist_ok=True)
        # A crash can leave a file whose row was never committed, or whose upload was.
        due = {blobs.spool_path(file.key or "") for file in files.spooled(engine.db, -1)}
        for path in set(blobs.spool.iterdir()) - due:
            path.unlink()

    def advance(self) -> None:
        if not self.workers.is_free(KEY):
            return
        due = files.spooled(self.db, FILES_AT_ONCE, skip=self._stuck)
        if not due and self._stuck:
            self._stuck = 0
            due = files.spooled(self.db, FILES_AT_ONCE)
        if due:
            self.workers.start(KEY, lambda: self._upload(due), self._uploaded, pool="storage")

    @property
    def is_failing(self) -> bool:
        return KEY in self.workers.failures

    @property
    def error(self) -> str:
        """From any thread."""
        failure = self.workers.failures.get(KEY)
        return failure.message if failure else ""

    def is_busy(self) -> bool:
        return self.workers.is_busy(KEY)

    def _upload(self, due: list[File]) -> list[File]:
        done: list[File] = []
        try:
            for file in due:
                self._move(file.key or "")
                done.append(file)
        except Exception:
            if not done:
                self._stuck += 1
                raise
        return done

    def _move(self, key: str) -> None:
        blobs = self.engine.services.blobs
        source = blobs.spool_path(key)
        if source.exists():
            blobs.storage.put(key, source)
            source.unlink()
        elif blobs.storage.size(key) is None:
            log.error("%s was removed from the spool before its upload", key)

    def _uploaded(self, done: list[File]) -> None:
        files.mark_uploaded(self.engine.db, done)
