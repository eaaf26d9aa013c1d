"""Shares a host's cores among the drivers that run on it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import time
from collections.abc import Iterator

LOCKS = f"/tmp/sweepd-cores-{os.getuid()}"
"""Each job has a TMPDIR of its own, so the locks cannot be there."""
MAX_WAIT = 5.0
"""Seconds to wait for another driver. After that, it counts as one more busy neighbour."""


class Cores:
    """Gives this driver a core of its own, and all of them for a parallel benchmark.

    The locks only lessen noise. Where they cannot be had, the driver measures without them.
    """

    def __init__(self, folder: str = LOCKS) -> None:
        self._folder = folder
        self._turnstile, self._host = self._open("turnstile"), self._open("host")
        can_pin = hasattr(os, "sched_getaffinity")
        self.all = sorted(os.sched_getaffinity(0) if can_pin else range(os.cpu_count() or 1))
        self.own = [self._claim_core()] if can_pin else self.all

    @contextlib.contextmanager
    def turn(self, *, alone: bool) -> Iterator[None]:
        """Measure beside the host's other drivers, or `alone` while they wait."""
        # Without the turnstile, drivers that take overlapping turns would starve one that waits.
        _lock(self._turnstile, fcntl.LOCK_EX, MAX_WAIT)
        _lock(self._host, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, MAX_WAIT)
        _lock(self._turnstile, fcntl.LOCK_UN)
        try:
            yield
        finally:
            _lock(self._host, fcntl.LOCK_UN)

    def _claim_core(self) -> int:
        for core in random.sample(self.all, len(self.all)):
            descriptor = self._open(str(core))
            if _lock(descriptor, fcntl.LOCK_EX):
                return core
            if descriptor is not None:
                os.close(descriptor)
        return random.choice(self.all)

    def _open(self, name: str) -> int | None:
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            if os.lstat(self._folder).st_uid != os.getuid():
                return None
            return os.open(f"{self._folder}/{name}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError:
            return None


def _lock(descriptor: int | None, operation: int, patience: float = 0) -> bool:
    deadline = time.monotonic() + patience
    while descriptor is not None:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except OSError as error:
            if not isinstance(error, BlockingIOError) or time.monotonic() >= deadline:
                break
            time.sleep(0.002)
        else:
            return True
    return False
