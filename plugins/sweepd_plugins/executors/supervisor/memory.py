"""A command's own peak memory.

Linux starts a process's peak at that of the process that started it, and only a fork from a small
process gets rid of that floor.
"""

import errno
import os
from collections.abc import Container

from sweepd_plugins.executors.supervisor import MARK
from sweepd_plugins.executors.supervisor.processes import has_child, read_proc

# The kernel counts pages on each CPU, and adds them up only now and then.
MARGIN_BYTES = 2**20


class Floor:
    def __init__(self) -> None:
        self._bytes = 0

    def is_below(self, peak: int) -> bool:
        """If so, the peak is the command's own."""
        if peak > self._bytes:  # the floor never sinks, so most commands need no new look
            own_peak = read_proc("self/status").partition(b"VmHWM:")[2].split()
            self._bytes = int(own_peak[0]) * 1024 + MARGIN_BYTES if own_peak else peak
        return peak > self._bytes


def forked_child(setsid: int, mark: str, known: Container[int]) -> int:
    """As the leader of a session, `setsid` forks and exits, and its child becomes ours."""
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
