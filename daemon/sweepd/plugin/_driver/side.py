"""One build's half of a pair, and the processes that its adapter starts."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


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
    """The head's side, if this is the base of a pair."""
    shared: Path | None = None
    """A folder for what is slow to make, which this build's later adapters in the job get too."""
    processes: list[subprocess.Popen[Any]] = field(default_factory=list, init=False)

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
        self.processes = [each for each in self.processes if each.returncode is None]
        with self.log.open("ab") as log:
            usual = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(
                argv, env={**self.env, **(env or {})}, start_new_session=True, **usual | options
            )
        self.processes.append(process)
        return process

    def run(self, argv: Sequence[str | Path], **options: Any) -> subprocess.CompletedProcess[str]:
        """Run a process to its end, as `start` does, and return its status and what it printed."""
        captured = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(argv, encoding="utf-8", errors="replace", **captured | options)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def kill(self) -> None:
        """Kill the side's processes and their descendants."""
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.processes = []
