"""Starts one step of a task inside bubblewrap."""

from __future__ import annotations

import os

from sweepd_plugins.executors.supervisor import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# A namespace's first process ignores TERM, so that must not be the command itself.
_UNDER_A_SHELL = ["/bin/sh", "-c", '(exec "$@"); exit $?', "sweepd-sandbox"]
GATE_DESCRIPTOR = 9
READY = b"\0"
_BEHIND_A_GATE = [
    *("/bin/sh", "-c", 'printf "\\0" >&2; read -r _ <&9; (exec "$@" 9<&-); exit $?'),
    "sweepd-sandbox",
]


class Gate:
    """A gate holds a measured command back until its sandbox stands, so that is not timed.

    The shell inside prints `READY`, and goes on when the pipe at `GATE_DESCRIPTOR` is closed.
    """

    def __init__(self) -> None:
        self.reader, self._writer = os.pipe()

    def open(self) -> None:
        os.close(self.reader)
        os.close(self._writer)


def cpu_seconds_so_far(pid: int) -> float:
    """Return what a process and its descendants have used, or 0 if the kernel does not say."""
    try:
        with open(f"/proc/{pid}/schedstat") as file:
            own = int(file.read().split()[0]) / 1e9
        with open(f"/proc/{pid}/task/{pid}/children") as file:
            return own + sum(cpu_seconds_so_far(int(child)) for child in file.read().split())
    except OSError:
        return 0


def wrap(
    sandbox: dict[str, Any],
    task: dict[str, Any],
    argv: list[str],
    env: dict[str, str],
    leaves_servers: bool,
    has_gate: bool,
) -> tuple[list[str], int]:
    """Return bubblewrap's command line, and an inherited descriptor that the caller must close.

    The environment travels in that file. bubblewrap itself runs outside the sandbox, so it must
    not obey an LD_PRELOAD, and anyone can read its command line.
    """
    readable = [env[name] for name in ("SWEEPD_IN", "SWEEPD_PREVIOUS") if name in env]
    writable = [env[name] for name in ("SWEEPD_OUT", "TMPDIR", "SWEEPD_BUILT") if name in env]
    writable.append(task["workdir"])
    if sandbox["sees_host"]:  # the host's links are there too, and nothing can be mounted on one
        readable, writable = ([*map(os.path.realpath, each)] for each in (readable, writable))
    options = [
        *sandbox["arguments"],
        *_mounts(
            [*sandbox["read"], *readable],
            [*sandbox["write"], *writable],
            sandbox["hide"],
            ["/"] if sandbox["sees_host"] else [],
        ),
        *["--chdir", task["workdir"]],
        *(word for pair in env.items() for word in ("--setenv", *pair)),
    ]
    # bubblewrap's own first process outlives the command, and keeps its CPU time from us.
    options += [] if leaves_servers or sandbox["sees_host"] else ["--as-pid-1"]
    import fcntl  # here, so that a supervisor with no sandbox starts no slower

    made = libc.memory_file("sandbox")
    file = fcntl.fcntl(made, fcntl.F_DUPFD, GATE_DESCRIPTOR + 1)
    os.close(made)
    with open(file, "wb", closefd=False) as writer:
        writer.writelines(os.fsencode(word) + b"\0" for word in options)
    os.lseek(file, 0, os.SEEK_SET)
    shell = _BEHIND_A_GATE if has_gate else _UNDER_A_SHELL
    return [sandbox["program"], "--args", str(file), *shell, *argv], file


def _mounts(
    readable: list[str], writable: list[str], private: list[str], already_shown: list[str]
) -> Iterator[str]:
    # Outer folders come first, so that what is said of an inner one wins.
    mounts = {path: ["--ro-bind", path, path] for path in readable}
    mounts |= {path: ["--bind", path, path] for path in writable}
    for shown, real in [(path, os.path.realpath(path)) for path in [*already_shown, *mounts]]:
        for path in private:
            if f"{path}/".startswith(real.rstrip("/") + "/"):
                at = shown.rstrip("/") + path[len(real.rstrip("/")) :]
                is_folder = os.path.isdir(path)
                mounts[at] = ["--tmpfs", at] if is_folder else ["--dev-bind", os.devnull, at]
    for path in sorted(mounts, key=len):
        yield from mounts[path]
