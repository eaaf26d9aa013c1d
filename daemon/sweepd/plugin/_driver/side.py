"""One build's half of a pair, and the processes that its adapter starts."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweepd.plugin._driver.threads import Usage, pin, processes_in

Wrapper = Callable[[list[str], dict[str, str]], tuple[list[str], dict[str, str]]]
Stage = Literal["free", "probe", "pinned"]
MAX_LOG_SHOWN = 16_000


class _Process(subprocess.Popen):  # type: ignore[type-arg]
    """Notes what it spent when it is waited for, since Linux then forgets that."""

    final_usage: Usage

    def wait(self, timeout: float | None = None) -> int:
        if timeout is None and self.returncode is None and hasattr(os, "waitid"):
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
            self.final_usage.add_process(self.pid)
        return super().wait(timeout)


@dataclass(eq=False)
class Side:
    """A build as its adapter sees it. Start every process through it, so that the driver can pin,
    watch and kill them."""

    folder: Path
    """The build's checkout."""
    built: Path
    """The build's `$SWEEPD_BUILT`."""
    env: Mapping[str, str]
    """The whole environment of the side's processes."""
    scratch: Path
    """An empty folder for this adapter alone."""
    benchmarks_from: Side | None = None
    """The side of the build whose benchmarks this one is to run, if that is another build."""
    shared: Path | None = None
    """A folder for what is slow to make, which this build's later adapters in the job get too."""
    wrap: Wrapper | None = None
    """Rewrites the arguments and environment of each process, to run it under a tool."""
    stage: Stage = field(default="free", init=False)
    """How the next slice is run, for an adapter whose runtime has threads of its own.

    A `probe` is short and is not measured: it shows whether the benchmark is parallel, so a garbage
    collector should keep still. If it is not, its slices are `pinned` to one core."""
    processes: list[subprocess.Popen[Any]] = field(default_factory=list, init=False)
    _watched: list[int] = field(default_factory=list, init=False)
    _latest: Usage | None = field(default=None, init=False)
    _ended: Usage = field(default_factory=Usage, init=False)

    @property
    def log(self) -> Path:
        """The file that takes what the processes print. Its end is shown with a failure."""
        return self.scratch / "sweepd.log"

    def start(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen[Any]:
        """Start a process, with `env` added to the side's and with the options of `Popen`.

        By default it starts in the checkout, has no input, and prints to `log`.
        """
        words, whole_env = [str(word) for word in argv], {**self.env, **(env or {})}
        if self.wrap:
            words, whole_env = self.wrap(words, whole_env)
        self.processes = [each for each in self.processes if _signal_group(each, 0)]
        with self.log.open("ab") as log:
            usual = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            options = {**usual, **options}
            process = _Process(words, env=whole_env, start_new_session=True, **options)
        process.final_usage = self._ended
        self.processes.append(process)
        self._watched.append(process.pid)
        return process

    def run(self, argv: Sequence[str | Path], **options: Any) -> subprocess.CompletedProcess[str]:
        """Run a process to its end, as `start` does, and return its status and what it printed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = self.start(argv, encoding="utf-8", errors="replace", **options)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    # The rest is for the driver.

    def find_descendants(self) -> None:
        """From now on, watch and pin the processes that the side's own have started too."""
        self._watched = processes_in({process.pid for process in self.processes})

    def pin(self, cores: Collection[int]) -> None:
        pin(self._watched, cores)

    def usage(self) -> Usage:
        """Return what the watched processes have spent, with those that have just ended."""
        ended = self._ended
        usage = Usage(dict(ended.threads), dict(ended.cpu), dict(ended.child_faults))
        self._watched = [pid for pid in self._watched if pid not in ended.cpu]
        for part in (ended.threads, ended.cpu, ended.child_faults):
            part.clear()
        for pid in self._watched:
            usage.add_process(pid, self._latest)
        self._latest = usage
        return usage

    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def log_since(self, offset: int) -> str:
        """Return the end of what was printed after the log had this size."""
        with self.log.open("a+b") as log:
            log.seek(max(offset, self.log_size() - MAX_LOG_SHOWN))
            return log.read(MAX_LOG_SHOWN).decode(errors="replace")

    def kill(self, grace: float = 0) -> None:
        """Kill the side's processes and their descendants, once they have had `grace` to end."""
        deadline = time.monotonic() + grace
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
        self.find_descendants()
        for pid in self._watched:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes:
            _signal_group(process, signal.SIGKILL)
            process.wait()
        self.processes, self._watched = [], []


def _signal_group(leader: subprocess.Popen[Any], number: int) -> bool:
    """Signal a process's group, and return whether any of it is left."""
    try:
        os.killpg(leader.pid, number)
    except OSError:
        return False
    return True
