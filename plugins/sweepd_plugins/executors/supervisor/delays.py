"""How long the host kept one execution from running."""

import os
from collections.abc import Collection

from sweepd_plugins.executors.supervisor.processes import read_proc

# Looks grow rarer as the execution goes on, so that they cost it next to nothing.
FIRST_LOOK_SECONDS, MAX_GAP_SECONDS = 0.01, 1.0
MAX_THREADS_PER_LOOK = 200
# Of the CPU time. If the looks saw less, they say too little about the rest.
MIN_SHARE_SEEN = 0.25


class Delays:
    """Linux keeps each thread's wait for a CPU, but unlike CPU time does not hand it to a parent.

    So the process tree is looked at while it lives, and what the looks missed is taken to have
    waited in the same proportion.
    """

    def __init__(self, cpus: Collection[int]) -> None:
        self._cpus = cpus
        self._stolen_before: dict[bytes, float] | None = None
        self._threads: dict[str, tuple[int, int]] = {}
        """Nanoseconds on a CPU, and waiting for one."""
        self.next_look = FIRST_LOOK_SECONDS
        """In seconds from the execution's start."""

    def look(self, pid: int, elapsed: float) -> None:
        if elapsed < FIRST_LOOK_SECONDS:
            return  # reading /proc would add a tenth to the cost of timing so brief a command
        if self._stolen_before is None:
            self._stolen_before = _stolen_seconds(self._cpus)
        self.next_look = elapsed + min(max(elapsed / 2, FIRST_LOOK_SECONDS), MAX_GAP_SECONDS)
        pids, room = [str(pid)], MAX_THREADS_PER_LOOK
        while pids and room > 0:
            tasks = f"{pids.pop()}/task"
            try:
                threads = os.listdir(f"/proc/{tasks}")[:room]
            except OSError:
                continue
            room -= len(threads)
            for thread in threads:
                if fields := read_proc(f"{tasks}/{thread}/schedstat").split():
                    self._threads[thread] = int(fields[0]), int(fields[1])
                pids += read_proc(f"{tasks}/{thread}/children").decode().split()

    def measures(self, wall_time: float, cpu_time: float) -> dict[str, float]:
        found: dict[str, float] = {}
        if self._stolen_before is None:
            return found
        ran = sum(ran for ran, _ in self._threads.values()) / 1e9
        waited = sum(waited for _, waited in self._threads.values()) / 1e9
        if ran > MIN_SHARE_SEEN * cpu_time:
            found["cpu_wait"] = max(waited, min(waited * cpu_time / ran, wall_time - cpu_time))
        now, before = _stolen_seconds(self._cpus), self._stolen_before
        if stolen := [now[cpu] - before[cpu] for cpu in now.keys() & before.keys()]:
            found["steal"] = max(0, *stolen)
        return found


def _stolen_seconds(cpus: Collection[int]) -> dict[bytes, float]:
    names = {b"cpu%d" % cpu for cpu in cpus}
    rows = (line.split() for line in read_proc("stat").splitlines() if line.startswith(b"cpu"))
    tick = 1 / os.sysconf("SC_CLK_TCK")
    return {row[0]: int(row[8]) * tick for row in rows if row[0] in names and len(row) > 8}
