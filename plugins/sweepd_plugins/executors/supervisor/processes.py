"""Finds, measures and ends the processes that a task started, by reading /proc."""

import errno
import os
import signal
import time
from collections.abc import Collection, Container, Iterator

from sweepd_plugins.executors.supervisor import MARK


class Process:
    """What /proc says of one live process."""

    def __init__(self, pid: int, fields: list[bytes]) -> None:
        self.pid, self.parent, self.session = pid, int(fields[1]), int(fields[3])
        self.started = int(fields[19]) / os.sysconf("SC_CLK_TCK")

    def has_mark(self, prefix: str) -> bool:
        return f"\0{MARK}={prefix}".encode() in b"\0" + read_proc(f"{self.pid}/environ")


def read_proc(name: str) -> bytes:
    try:
        with open(f"/proc/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def boot_id() -> str:
    return read_proc("sys/kernel/random/boot_id").decode().strip()


def oom_kills() -> int:
    return int(read_proc("vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def has_child(kind: int = os.P_ALL, pid: int = 0) -> bool:
    try:
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    return True


def live_processes() -> Iterator[Process]:
    for name in os.listdir("/proc"):
        if name.isdigit():
            fields = read_proc(f"{name}/stat").rpartition(b")")[2].split()
            if fields and fields[0] not in (b"Z", b"X"):
                yield Process(int(name), fields)


def family(mark: str, sessions: Collection[int], parent: int | None = None) -> list[int]:
    """Return the processes with the mark, in the sessions or under the parent, and all below.

    No one sign is enough: a process can clear its environment, call setsid, or be orphaned.
    The oldest come first, or a script could see a signal end its child, and run its next line.
    """
    everyone = [process for process in live_processes() if process.pid != os.getpid()]
    found = {
        process.pid
        for process in everyone
        if process.session in sessions or process.parent == parent or process.has_mark(mark)
    }
    while children := {p.pid for p in everyone if p.parent in found} - found:
        found |= children
    return [pid for _, pid in sorted((p.started, p.pid) for p in everyone if p.pid in found)]


def send(pids: Collection[int], number: int) -> None:
    for pid in pids:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.kill(pid, number)
        except OSError:
            pass


def kill_family(mark: str, sessions: Collection[int], parent: int | None = None) -> bool:
    """Kill a `family`. Return False if some would not die, as in a hung disk wait."""
    deadline = time.monotonic() + 2
    while pids := family(mark, sessions, parent):
        if time.monotonic() > deadline:
            return False
        send(pids, signal.SIGKILL)
        time.sleep(0.002)
    return True


# The kernel counts pages on each CPU, and adds them up only now and then.
MARGIN_BYTES = 2**20


class MemoryFloor:
    """The supervisor's own peak memory, below which a command's peak cannot be seen.

    Linux starts a process's peak at that of the process that started it, and only a fork from a
    small process gets rid of that floor.
    """

    def __init__(self) -> None:
        self._bytes = 0

    def is_below(self, peak: int) -> bool:
        """Tell whether a peak is above the floor, and so is the command's own."""
        if peak > self._bytes:  # the floor never sinks, so most commands need no new look
            own_peak = read_proc("self/status").partition(b"VmHWM:")[2].split()
            self._bytes = int(own_peak[0]) * 1024 + MARGIN_BYTES if own_peak else peak
        return peak > self._bytes


def forked_child(setsid: int, mark: str, known: Container[int]) -> int:
    """Return the child that `setsid` forked before it exited, and that has become ours."""
    os.waitpid(setsid, 0)
    newest = int(read_proc("loadavg").split()[-1])
    later: list[int] = [*range(setsid + 1, newest + 1)]
    if newest < setsid:  # process ids have come full circle
        pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
        later = [pid for pid in pids if pid > setsid] + [pid for pid in pids if pid <= newest]
    for pid in later:
        if pid not in known and has_child(os.P_PID, pid) and os.getsid(pid) in (pid, setsid):
            environment = read_proc(f"{pid}/environ")  # empty if it has ended already
            if f"{MARK}=".encode() not in environment or f"{MARK}={mark}".encode() in environment:
                return pid
    raise OSError(errno.EAGAIN, "it could not fork", "setsid")


# Looks grow rarer as the execution goes on, so that they cost it next to nothing.
FIRST_SAMPLE_SECONDS, MAX_GAP_SECONDS = 0.01, 1.0
MAX_THREADS_PER_SAMPLE = 200
# Of the CPU time. If the looks saw less, they say too little about the rest.
MIN_SHARE_SEEN = 0.25


class Delays:
    """The time for which the host kept one execution from running.

    Linux keeps each thread's wait for a CPU, but unlike CPU time does not hand it to a parent. So
    the process tree is looked at while it lives, and what the looks missed is taken to have waited
    in the same proportion.
    """

    def __init__(self, cpus: Collection[int]) -> None:
        self._cpus = cpus
        self._stolen_before: dict[bytes, float] | None = None
        self._threads: dict[str, tuple[int, int]] = {}
        """Nanoseconds on a CPU, and waiting for one."""
        self.next_sample = FIRST_SAMPLE_SECONDS
        """In seconds from the execution's start."""

    def sample(self, pid: int, elapsed: float) -> None:
        if elapsed < FIRST_SAMPLE_SECONDS:
            return  # reading /proc would add a tenth to the cost of timing so brief a command
        if self._stolen_before is None:
            self._stolen_before = _stolen_seconds(self._cpus)
        self.next_sample = elapsed + min(max(elapsed / 2, FIRST_SAMPLE_SECONDS), MAX_GAP_SECONDS)
        pids, room = [str(pid)], MAX_THREADS_PER_SAMPLE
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
