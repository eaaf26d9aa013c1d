"""The latest listing of the queue, shared by all batches so as to spare the controller."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from sweepd.plugin import TryLater
from sweepd_plugins.executors.slurm.commands import Entry, Slurm

_MIN_PAUSE_SECONDS = 2


def array_name(batch: str, first: int) -> str:
    """The name alone says which jobs an array holds, so no id has to be stored."""
    return f"{batch}.{first}"


@dataclass(frozen=True)
class Listing:
    taken: float = -math.inf
    entries: Mapping[str, Mapping[int, list[Entry]]] = field(default_factory=dict)
    """By batch and job. A job has two if a submission that seemed to fail did not."""


class Queue:
    def __init__(self, slurm: Slurm, longest_pause: float) -> None:
        self._slurm, self._longest_pause = slurm, longest_pause
        self._lock = threading.Lock()
        self._listing = Listing()
        self._asked = -math.inf
        self._changed = time.monotonic()
        self.error = ""
        """Why the latest query failed, if it did."""

    def note_change(self) -> None:
        """Jobs were submitted or cancelled, so queries come sooner for a while."""
        self._changed = time.monotonic()

    def fresh(self) -> Listing:
        with self._lock:
            return self._ask()

    def recent(self) -> Listing:
        """It neither fails nor waits for another's query, so results flow while Slurm is down."""
        if self._lock.acquire(blocking=False):
            try:
                pause = max(self._asked - self._changed, _MIN_PAUSE_SECONDS)
                if time.monotonic() - self._asked >= min(pause, self._longest_pause):
                    self._ask()
            except TryLater:
                pass
            finally:
                self._lock.release()
        return self._listing

    def _ask(self) -> Listing:
        taken = time.monotonic()
        try:
            lines = self._slurm.queue()
        except TryLater as error:
            self.error = str(error)
            raise
        finally:
            self._asked = time.monotonic()
        entries: dict[str, dict[int, list[Entry]]] = defaultdict(dict)
        for entry in lines:
            batch, _, first = entry.name.rpartition(".")
            if first.isdecimal():
                entries[batch].setdefault(int(first) + entry.array_index, []).append(entry)
        self._listing, self.error = Listing(taken, dict(entries)), ""
        return self._listing
