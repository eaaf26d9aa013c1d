"""Where one job runs: its tasks in turn, or both sides of a duet at once."""

from __future__ import annotations

import fcntl
import os
from collections import deque

from sweepd_plugins.executors.supervisor.folders import Folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sweepd_plugins.executors.supervisor.attempt import Attempt


class Slot:
    def __init__(self, spec: dict[str, Any], number: int) -> None:
        self._spec, self._number = spec, number
        sides = ("a", "b") if spec["duet"] else ("",)
        self.folders = [Folders(f"{spec['folder']}/slot{number}{side}") for side in sides]
        self.job = -1
        self.tasks: deque[dict[str, Any]] = deque()
        self.attempts: list[Attempt] = []
        self.core: int | None = None
        self._core_lock: int | None = None
        self._cues: deque[list[Attempt]] = deque()

    def begin(self, attempts: list[Attempt]) -> None:
        self.attempts = list(attempts)
        if attempts and self._spec["cores"]:
            self._reserve_core(self._spec["cores"])
        if self._spec["duet"]:
            # Only the commands run at once, so that no other stage disturbs one of them.
            in_turn = [[attempt] for attempt in attempts]
            self._cues = deque([*in_turn, attempts, *in_turn])
        for attempt in attempts:
            attempt.advance()

    def give_cues(self) -> None:
        while self._cues and all(attempt.is_waiting for attempt in self.attempts):
            for attempt in self._cues.popleft():
                if attempt in self.attempts:
                    attempt.advance()

    def remove(self, attempt: Attempt) -> None:
        self.attempts.remove(attempt)
        if not self.attempts and self._core_lock is not None:
            os.close(self._core_lock)
            self._core_lock = None

    def _reserve_core(self, cores: list[int]) -> None:
        """All supervisors on the host see a lock on the CPU's folder, and it dies with its holder.

        If every core is taken, one is shared: waiting could mean waiting for another daemon's run.
        """
        for core in cores:
            try:
                lock = os.open(f"/sys/devices/system/cpu/cpu{core}", os.O_RDONLY)
            except OSError:
                continue
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(lock)
            else:
                self.core, self._core_lock = core, lock
                return
        self.core = cores[(os.getpid() + self._number) % len(cores)]
