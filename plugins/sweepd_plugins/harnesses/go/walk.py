"""Steps one process of a Go test program through its tree of benchmarks.

The process, changed by `hook`, says `at NAME` before each benchmark and is told what to do with it.
To `SERVE`, it says `ready`, and answers each number with a `slice` of that many iterations until it
is told 0. Each benchmark that was not passed by finally says `ended`, `skipped` or `failed`.
"""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from sweepd.plugin import Absent, Failed, Reading, Side, Skipped, Slice

PASS_BY, ENTER, SERVE = range(3)

MAX_LIST_SECONDS = 120
"""How long one iteration may take while listing. A slower benchmark is listed as it stands."""


class Walk:
    def __init__(self, side: Side, program: Path, folder: Path, args: Sequence[str]) -> None:
        their_orders, self._orders = os.pipe()
        self._replies, their_replies = os.pipe()
        self._process = side.start(
            [program, "-test.run=^$", "-test.bench=.", *args, "-test.benchtime=1x"],
            cwd=folder,
            env={"SWEEPD_GO_PIPES": f"{their_orders} {their_replies}", "PWD": str(folder)},
            pass_fds=(their_orders, their_replies),
        )
        os.close(their_orders)
        os.close(their_replies)
        self._unread = b""
        self._has_begun = self._is_serving = False

    def list(self, seen: dict[str, bool], is_flat: Callable[[str], bool]) -> bool:
        """Add new names to `seen`, each with whether it is to be listed. Return True at the end.

        Only running a benchmark shows its sub-benchmarks, so each is run unless it is flat.
        A benchmark that crashes or hangs ends the process, and the next walk passes it by.
        """
        entered: list[str] = []
        failed = ""
        while True:
            try:
                kind, name, *_ = self._hear(MAX_LIST_SECONDS)
            except Failed:
                if not self._has_begun:
                    raise
                if entered:
                    seen[entered[-1]] = True
                return not entered
            if kind == "exit":
                return True
            if kind == "at":
                if entered:
                    seen[entered[-1]] = False
                is_done = seen.get(name, False) or is_flat(name)
                seen[name] = True
                self._say(PASS_BY if is_done else ENTER)
                if not is_done:
                    entered.append(name)
            else:
                entered.pop()
                # A failure spreads to the parents, which are listed only for one of their own.
                if kind == "failed" and not failed.startswith(f"{name}/"):
                    seen[name], failed = True, name

    def advance_to(self, wanted: str) -> bool:
        """Go on to a benchmark, without running it. Return False if it is not ahead."""
        while True:
            kind, name, *rest = self._hear()
            is_on_the_way = f"{wanted}/".startswith(f"{name}/")
            if kind == "exit":
                return False
            if kind == "ready":
                self._is_serving = True
                return True
            if kind == "at":
                self._say(SERVE if name == wanted else ENTER if is_on_the_way else PASS_BY)
            elif is_on_the_way:
                _raise_for(kind, *rest)

    def run(self, iterations: int, stage: str) -> Slice:
        self._say(iterations, stage)
        kind, *fields = self._hear()
        is_parent = kind == "at"
        while kind == "at":
            self._say(PASS_BY)
            kind, *fields = self._hear()
        if kind != "slice":
            self._is_serving = False
            _raise_for(kind, *fields[1:])
            raise Failed("The benchmark ended its program or its goroutine.")
        if is_parent:
            raise Absent("In this build it only holds sub-benchmarks.")
        count, wall, cpu, waited, allocations, allocated = map(int, fields[:6])
        count = max(count, 1)
        figures = [
            Reading("allocations", allocations // count, "count"),
            Reading("allocated", allocated // count, "bytes"),
        ]
        for unit, value in zip(fields[6::2], map(float, fields[7::2])):
            if math.isfinite(value):
                figures.append(Reading(unit, value, "", better=None))
        return Slice(wall / 1e9, count, cpu / 1e9, figures, waited / 1e9 if waited >= 0 else None)

    def leave(self) -> None:
        """Leave the benchmark that is being served, unless it has ended by itself."""
        if self._is_serving:
            self._is_serving = False
            self._say(0)
            self._hear()

    def end(self) -> None:
        """Let the program pass by what is left, and run the rest of its `TestMain`."""
        os.close(self._orders)
        with open(self._replies, "rb") as replies:
            replies.read()
        self._process.wait()

    def _say(self, number: int, stage: str = "free") -> None:
        with contextlib.suppress(BrokenPipeError):  # `_hear` then reports the exit
            os.write(self._orders, f"{number} {stage}\n".encode())

    def _hear(self, seconds: float | None = None) -> Sequence[str]:
        while b"\n" not in self._unread:
            if seconds and not select.select([self._replies], [], [], seconds)[0]:
                os.killpg(self._process.pid, signal.SIGKILL)
            more = os.read(self._replies, 65536)
            if not more:
                if status := self._process.wait():
                    raise Failed(f"The test program exited with status {status}.")
                return ["exit", ""]
            self._unread += more
        self._has_begun = True
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace").split(" ")


def _raise_for(outcome: str, output: str = "") -> None:
    message = bytes.fromhex(output).decode(errors="replace").strip()
    if outcome == "skipped":
        raise Skipped(message or "The benchmark skipped itself.")
    if outcome == "failed":
        raise Failed(message or "The benchmark failed.")
