"""Runs Python benchmarks in a worker, which is a process of the project's own Python."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweepd.plugin import (
    Absent,
    Benchmark,
    Edited,
    Failed,
    HarnessAdapter,
    Reading,
    Side,
    Skipped,
    Slice,
    Suite,
)
from sweepd_plugins.harnesses.python.overlay import Overlay, make_overlay

STOP_SECONDS = 10
_ERRORS = {error.status: error for error in (Absent, Edited, Failed, Skipped)}
_START_WORKER = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from sweepd_plugins.harnesses.python.worker import main; del sys.path[0]; main()"
)


class Worker:
    """A worker's process, which answers each line of JSON with one line."""

    def __init__(self, side: Side, python: str, folder: Path, settings: dict[str, Any]) -> None:
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        theirs = (their_input, their_output)
        self._requests = os.fdopen(requests, "wb", buffering=0)
        self._replies = os.fdopen(replies, "rb")
        argv = [python, "-c", _START_WORKER, str(Path(__file__).parents[3]), *map(str, theirs)]
        # Without cached bytecode, every pair would compile the whole project again.
        env = {"PYTHONDONTWRITEBYTECODE": "", "PWD": str(folder)}
        try:
            self.process = side.start(argv, env=env, cwd=folder, pass_fds=theirs)
        except OSError as error:
            raise Failed(f"cannot start {python}: {error.strerror}; set suite.python") from None
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.has_ended = self.has_open_benchmark = False
        self._send(settings)

    def _send(self, message: dict[str, Any]) -> None:
        data = memoryview(json.dumps(message).encode() + b"\n")
        # A worker that has ended may have left its reason, which the next read finds.
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[self._requests.write(data) :]

    def ask(self, action: str, **details: Any) -> dict[str, Any]:
        self._send({"action": action, **details})
        self.has_open_benchmark = False
        line = self._replies.readline()
        if not line:
            self.has_ended = True
            status = self.process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise Failed(f"the benchmark's Python {how}")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise _ERRORS[reply["error"]](reply["reason"])
        self.has_open_benchmark = action in ("open", "run")
        return reply

    def stop(self) -> None:
        self._send({"action": "stop"})
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self._requests.close()
        self._replies.close()


class PythonAdapter(HarnessAdapter):
    """Runs a build's benchmarks, or for the base of a pair, the head's where they work.

    If one of the head's benchmarks fails on the base, the base's own is run in its place, provided
    that its code is the same. That happens when a file imports something new for another's sake.
    """

    worker_module: str
    """The module whose `serve` runs in the worker."""

    def __init__(self, side: Side, suite: Suite) -> None:
        super().__init__(side, suite)
        self._names: Sequence[str] = ()
        self._name = ""
        self._taken: frozenset[Path] = frozenset()
        self._overlay: Overlay | None = None
        self._workers: dict[Path, Worker] = {}
        self._folder = side.folder
        """The tree whose worker has the open benchmark."""

    @abstractmethod
    def benchmark_paths(self, folder: Path, names: Sequence[str]) -> set[Path]:
        """Return the files and folders of a checkout that are these benchmarks' own code."""

    @abstractmethod
    def worker_settings(self, folder: Path, names: Sequence[str]) -> dict[str, Any]:
        """Return what a worker needs to load these benchmarks, or all if there are no names."""

    def list(self) -> builtins.list[Benchmark]:
        self.start(())
        folder = self._overlay.folder if self._overlay else self.side.folder
        return [Benchmark(*each) for each in self._worker(folder).ask("list")["benchmarks"]]

    def start(self, names: Sequence[str]) -> None:
        self._names = names
        head = self.side.benchmarks_from
        self._taken = frozenset(self.benchmark_paths((head or self.side).folder, names))
        if head and self._taken:
            scratch = self.side.shared or self.side.scratch
            self._overlay = make_overlay(self.side.folder, head.folder, self._taken, scratch)
        # Starting now lets both sides load at once.
        with contextlib.suppress(Failed):
            self._worker(self._overlay.folder if self._overlay else self.side.folder)

    def open(self, name: str) -> None:
        self._name = name
        if not self._overlay:
            self._open_in(self.side.folder)
            return
        try:
            uses_project = self._open_in(self._overlay.folder)["uses_project"]
        except Absent:
            self._open_in(self.side.folder)
        except Failed as failure:
            self._fall_back(f"the head's version fails on the base: {failure}")
        else:
            if not uses_project:
                # What it measures may lie among the benchmarks, and so have come from the head.
                with contextlib.suppress(Failed):
                    self._worker(self._folder).ask("close")
                self._fall_back("it imports none of the project's code from outside its folder")

    def run(self, iterations: int) -> Slice:
        try:
            reply = self._worker(self._folder).ask("run", iterations=iterations)
        except Failed as failure:
            if self._folder == self.side.folder:
                raise
            self._fall_back(f"the head's version fails on the base: {failure}")
            return self.run(iterations)
        figures = [Reading(*each) for each in reply.pop("figures", ())]
        return Slice(figures=figures, **reply)

    def close(self) -> Sequence[Reading]:
        if not self._worker(self._folder).has_open_benchmark:
            return []
        try:
            reply = self._worker(self._folder).ask("close")
        except Failed as failure:
            if self._folder == self.side.folder:
                raise
            self._fall_back(f"the head's version fails on the base: {failure}")
            return self.close()
        return [Reading(*each) for each in reply["figures"]]

    def stop(self) -> None:
        while self._workers:
            self._workers.popitem()[1].stop()

    def _open_in(self, folder: Path, **details: Any) -> dict[str, Any]:
        self._folder = folder
        return self._worker(folder).ask("open", name=self._name, **details)

    def _fall_back(self, why: str) -> None:
        """Open the base's own version of the benchmark, or raise `Absent` or `Edited`."""
        assert self._overlay
        same_as = {"folder": str(self._overlay.folder), "edited_data": self._overlay.edited_data}
        try:
            self._open_in(self.side.folder, same_as=same_as)
        except Edited:
            raise Edited(f"its code differs between the builds, and {why}") from None

    def _worker(self, folder: Path) -> Worker:
        worker = self._workers.get(folder)
        if worker and worker.has_ended:
            self._workers.pop(folder).stop()
        if folder not in self._workers:
            settings = {
                "module": self.worker_module,
                "checkout": str(self.side.folder),
                "built": str(self.side.built),
                "scratch": str(self.side.scratch),
                "shared": str(self.side.shared or self.side.scratch),
                "benchmark_paths": sorted(map(str, self._taken)),
                **self.worker_settings(folder, self._names),
            }
            python = self.suite.python or "python3"
            self._workers[folder] = Worker(self.side, python, folder, settings)
        return self._workers[folder]
