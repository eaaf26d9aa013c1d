"""Finding and ending all the processes that a task started."""

import os
import signal
import time
from collections.abc import Collection, Iterator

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


def family(mark: str, sessions: Collection[int], parent: int | None = None) -> set[int]:
    """Processes with the mark, in the sessions or under the parent, and all below those.

    No one sign is enough: a process can clear its environment, call setsid, or be orphaned.
    """
    everyone = [process for process in live_processes() if process.pid != os.getpid()]
    found = {
        process.pid
        for process in everyone
        if process.session in sessions or process.parent == parent or process.has_mark(mark)
    }
    while children := {p.pid for p in everyone if p.parent in found} - found:
        found |= children
    return found


def send(pids: Collection[int], number: int) -> None:
    for pid in pids:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.kill(pid, number)
        except OSError:
            pass


def kill_family(mark: str, sessions: Collection[int], parent: int | None = None) -> bool:
    """False if some would not die, as in a hung disk wait."""
    deadline = time.monotonic() + 2
    while pids := family(mark, sessions, parent):
        if time.monotonic() > deadline:
            return False
        send(pids, signal.SIGKILL)
        time.sleep(0.002)
    return True
