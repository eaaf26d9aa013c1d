"""Reads from Linux what processes and their threads have spent. Elsewhere it finds nothing."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class ThreadUsage(NamedTuple):
    ran: float = 0.0
    """Seconds on a CPU."""
    waited: float = 0.0
    """Seconds for which it could have run, but had no CPU."""
    wakes: int | None = None
    """How often it has woken from a sleep, if that is known."""
    is_asleep: bool = False


@dataclass
class Usage:
    """What some processes have spent, either in their lives or between two readings."""

    threads: dict[int, ThreadUsage] = field(default_factory=dict)
    cpu: dict[int, float] = field(default_factory=dict)
    """Each process's seconds on a CPU, including those of its threads that have ended."""
    child_faults: dict[int, int] = field(default_factory=dict)
    """The page faults of each process's ended children. Unlike their time, this always grows."""

    def add_process(self, pid: int, earlier: Usage | None = None) -> None:
        """Read a process. An earlier reading saves looking closely at threads that lay idle."""
        with contextlib.suppress(OSError):
            # This is the clock that clock_getcpuclockid(3) returns.
            self.cpu[pid] = time.clock_gettime(~pid << 3 | 2)
            self.child_faults[pid] = int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[8])
        for tid in _threads_of(pid):
            with contextlib.suppress(OSError, ValueError):
                ran, waited, _ = map(int, _read(f"/proc/{pid}/task/{tid}/schedstat").split())
                known = earlier and earlier.threads.get(tid)
                if not (known and known.is_asleep and known.ran == ran / 1e9):
                    known = ThreadUsage(ran / 1e9, waited / 1e9, *_sleep_of(pid, tid))
                self.threads[tid] = known

    def since(self, earlier: Usage) -> Usage:
        """Return what was spent after the earlier reading, without the threads that lay idle.

        A thread that was asleep had to be woken to do its work, so that wake is not counted.
        """
        spent = Usage(
            cpu={pid: cpu - earlier.cpu.get(pid, 0) for pid, cpu in self.cpu.items()},
            child_faults={
                pid: count - earlier.child_faults.get(pid, 0)
                for pid, count in self.child_faults.items()
            },
        )
        for tid, now in self.threads.items():
            then = earlier.threads.get(tid, ThreadUsage())
            if now.ran > then.ran or now.waited > then.waited:
                wakes = now.wakes and now.wakes - (then.wakes or 0) - then.is_asleep
                spent.threads[tid] = ThreadUsage(
                    now.ran - then.ran, now.waited - then.waited, wakes
                )
        return spent


def processes_in(sessions: Collection[int]) -> list[int]:
    found = []
    for pid in _numbers_in("/proc"):
        with contextlib.suppress(OSError):
            if os.getsid(pid) in sessions:
                found.append(pid)
    return found


def pin(pids: Iterable[int], cores: Collection[int]) -> None:
    """Keep every thread of these processes on the cores."""
    for pid in pids:
        for tid in _threads_of(pid):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(tid, cores)


def _sleep_of(pid: int, tid: int) -> tuple[int | None, bool]:
    status = _read(f"/proc/{pid}/task/{tid}/status")
    sleeps = re.search(rb"\nvoluntary_ctxt_switches:\s*(\d+)", status)
    is_asleep = b"\nState:\tR" not in status
    return (max(0, int(sleeps[1]) - is_asleep) if sleeps else None), is_asleep


def _threads_of(pid: int) -> list[int]:
    return _numbers_in(f"/proc/{pid}/task")


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def _read(path: str) -> bytes:
    # This runs around every slice, and costs a third of what `open` does.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)
