"""Tells waiting requests that their run has ended. However many wait, one thread looks."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future

from sweepd.engine.loop import Engine
from sweepd.store import runs
from sweepd.store.database import DatabaseError

log = logging.getLogger(__name__)

# However quickly passes follow one another, looking takes little from them.
SECONDS_BETWEEN_LOOKS = 0.01


class RunEnds:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._awaited: dict[int, set[Future[None]]] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, name="run ends", daemon=True).start()

    @contextlib.contextmanager
    def expecting(self, run: int) -> Iterator[Future[None]]:
        """Done when the run has ended, or the daemon stops."""
        end = Future[None]()
        end.set_running_or_notify_cancel()  # so that a waiter's timeout cannot cancel it
        with self._changed:
            self._awaited.setdefault(run, set()).add(end)
            self._changed.notify()
        try:
            yield end
        finally:
            with self._changed:
                self._awaited.get(run, set()).discard(end)
                if not self._awaited.get(run):
                    self._awaited.pop(run, None)

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._awaited)
                passes, awaited = self._engine.passes, list(self._awaited)
            for run in self._ended(awaited):
                with self._changed:
                    ends = self._awaited.pop(run, set())
                for end in ends:
                    end.set_result(None)
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._engine.wait_for_pass(passes, 1)

    def _ended(self, awaited: list[int]) -> list[int]:
        if self._engine.stopped:
            return awaited
        try:
            return runs.ended_among(self._engine.services.reader(), awaited)
        except DatabaseError as error:
            log.warning("cannot tell which runs have ended: %s", error)
            return []
