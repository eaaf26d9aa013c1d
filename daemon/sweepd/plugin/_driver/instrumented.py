"""Runs one benchmark under a profiler or a counter of instructions.

A tool sees whole processes, so each build is executed twice: for a few iterations, and for many.
The difference is what the further iterations cost, without start-up and setup. Both builds get the
same two counts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweepd.plugin._driver.adapter import Failed, HarnessAdapter, Unmeasured
from sweepd.plugin._driver.runner import DEFAULT_TIMEOUT, START_TIMEOUT, Runner, time_limit
from sweepd.plugin._driver.side import Wrapper

Json = dict[str, Any]

PROFILE_FOLDER = "sweepd-profile"
"""A profiler leaves its files in this folder of `$SWEEPD_OUT`."""
SHORT, LONG = "less", "more"
"""The folders of the two executions, which hold a folder for each process."""
ITERATIONS_FILE = "sweepd-iterations"
"""Holds the counts of the two executions."""

# Go runs a benchmark's setup once for one iteration, and twice for any more.
FEW = 2
# The iterations should outweigh the noise of a start-up, which is taken to last this long.
MIN_START_UP_SECONDS, MAX_START_UP_SECONDS = 1.5, 8.0
CALIBRATION_SECONDS = 0.02
MAX_ITERATIONS = 10**9
_LAST_SHELL_DESCRIPTOR = 9


class Tool:
    """A profiler, which is put before each command that an adapter starts."""

    def __init__(self, argv: Sequence[str], slowdown: float) -> None:
        self._argv, self.slowdown = argv, slowdown

    def check(self) -> None:
        """Raise `Failed` if the tool is known not to work on this host."""

    def prefix(self, folder: Path) -> list[str]:
        """Return the words that make the tool leave its files in `folder`."""
        return list(self._argv)

    def keep(self, folder: Path, counts: tuple[int, int], out: Path) -> dict[str, float]:
        """Keep what one build's executions left in `folder`, and return the item's measures."""
        shutil.copytree(folder, out / PROFILE_FOLDER)
        (out / PROFILE_FOLDER / ITERATIONS_FILE).write_text("{} {}".format(*counts))
        return {}


class Counter(Tool):
    """A counter of instructions, which leaves a total for each command."""

    def check(self) -> None:
        if subprocess.run(self._argv, capture_output=True, check=False).returncode:
            raise Failed(
                "instructions: this host has neither valgrind nor hardware counters that `perf` "
                "can read; install valgrind, or judge another metric"
            )

    def prefix(self, folder: Path) -> list[str]:
        return [*self._argv, str(folder / "counts")]

    def keep(self, folder: Path, counts: tuple[int, int], out: Path) -> dict[str, float]:
        totals, counter = {SHORT: 0, LONG: 0}, ""
        for execution in totals:
            for process in (folder / execution).iterdir():
                if not (process / "counts/total").exists():
                    raise Failed("a process of the harness ended without a count of instructions")
                counter, total = (process / "counts/total").read_text().split()
                totals[execution] += int(total)
        if totals[LONG] <= totals[SHORT]:
            raise Failed("the benchmark's instructions do not grow with its iterations")
        return {f"instructions.{counter}": (totals[LONG] - totals[SHORT]) / (counts[1] - counts[0])}


def instrument(
    described: Mapping[str, Any], name: str, results: Mapping[Runner, Json], out: Path
) -> None:
    """Add counts or profiles to the results of a benchmark that has just been timed."""
    tool = (Counter if described["counts"] else Tool)(described["argv"], described["slowdown"])
    runners = [
        runner
        for runner, result in results.items()
        if any(metric["name"] == "time" for metric in result["metrics"])
    ]
    if not isinstance(tool, Counter):
        for result in (results[runner] for runner in results if runner not in runners):
            result.update(status="failed", reason=result["reason"] or "it has no time to profile")
    if not runners:
        return
    executions = Executions(name, tool)
    try:
        tool.check()
        folders, counts = executions.run(runners)
        for runner, folder in folders.items():
            files = out / "items" / str(results[runner]["position"])
            results[runner]["measures"] = tool.keep(folder, counts, files)
            shutil.rmtree(folder)
    except Exception as error:  # an adapter's fault costs only this benchmark
        status = error.status if isinstance(error, Unmeasured) else "failed"
        for runner in runners:
            results[runner].update(status=status, reason=str(error), log=executions.log, metrics=[])


class Executions:
    """The executions of one benchmark, each in fresh processes."""

    def __init__(self, name: str, tool: Tool) -> None:
        self._name, self._tool = name, tool
        self.log = ""
        """What the latest one printed."""

    def run(self, runners: Sequence[Runner]) -> tuple[dict[Runner, Path], tuple[int, int]]:
        """Return the folder that the tool filled for each build, and the two counts."""
        turns = {
            runner: Path(tempfile.mkdtemp(dir=runner.side.scratch))
            for runner in random.sample(runners, len(runners))
        }
        # The slower build decides, so that no execution takes much longer than it should.
        seconds_each, step = max(map(self._calibrate, turns))
        few = FEW * step
        start_up = max(self._execute(each, folder / SHORT, few) for each, folder in turns.items())
        start_up = min(max(start_up, MIN_START_UP_SECONDS), MAX_START_UP_SECONDS)
        further = math.ceil(2 * start_up / self._tool.slowdown / seconds_each / step)
        many = few + step * min(max(further, FEW), MAX_ITERATIONS)
        for runner, folder in turns.items():
            self._execute(runner, folder / LONG, many)
        return turns, (few, many)

    @contextlib.contextmanager
    def _opened(self, model: Runner, wrap: Wrapper | None = None) -> Iterator[HarnessAdapter]:
        scratch = Path(tempfile.mkdtemp(dir=model.side.scratch))
        side = dataclasses.replace(model.side, scratch=scratch, wrap=wrap)
        seconds = (model.timeout or DEFAULT_TIMEOUT) + START_TIMEOUT
        try:
            with time_limit(seconds * (self._tool.slowdown if wrap else 1)):
                adapter = model.adapter_type(side, model.suite)
                adapter.start([self._name])
                adapter.open(self._name)
                yield adapter
                adapter.close()
                adapter.stop()
                for process in side.processes:  # a tool writes its files as it ends
                    process.wait()
        finally:
            side.kill()
            self.log = side.log_since(0)

    def _calibrate(self, runner: Runner) -> tuple[float, int]:
        """Return how long an iteration really takes, with any setup that is done for each.

        Also return the fewest that the harness can run, such as one on each of its threads.
        """
        with self._opened(runner) as adapter:

            def elapsed(iterations: int) -> tuple[float, int]:
                started = time.perf_counter()
                done = adapter.run(iterations).iterations
                return time.perf_counter() - started, done

            first, step = elapsed(1)
            last, done, count = first, step, step
            while last < CALIBRATION_SECONDS + 2 * min(first, 0.5) and count < MAX_ITERATIONS:
                count *= 4
                last, done = elapsed(count)
            return last / done, step

    def _execute(self, runner: Runner, outputs: Path, iterations: int) -> float:
        """Run some iterations under the tool, and return the seconds that this took in all."""

        def wrap(argv: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
            folder = Path(tempfile.mkdtemp(dir=outputs))
            own = {
                "SWEEPD_OUT": str(folder),
                "TMPDIR": tempfile.mkdtemp(dir=runner.side.scratch),
                # Valgrind cannot follow the signals by which Go interrupts its goroutines.
                "GODEBUG": ",".join(filter(None, [env.get("GODEBUG"), "asyncpreemptoff=1"])),
            }
            return [*self._tool.prefix(folder), *argv], env | own

        outputs.mkdir()
        started = time.monotonic()
        try:
            with _shell_descriptors_taken(), self._opened(runner, wrap) as adapter:
                done = adapter.run(iterations).iterations
        finally:
            # The tool's own words say more than whatever the adapter made of its end.
            for complaint in outputs.glob(f"*/{PROFILE_FOLDER}/error"):
                raise Failed(" ".join(complaint.read_text(errors="replace").split()))
        if done != iterations:
            raise Failed(
                f"the harness ran {done} iterations when asked for {iterations}, so only their "
                "time is known; remove any fixed count, or use a version that takes one"
            )
        return time.monotonic() - started


@contextlib.contextmanager
def _shell_descriptors_taken() -> Iterator[None]:
    """Keep an adapter's pipes from the low numbers, which a tool's script may use for itself."""
    with contextlib.ExitStack() as held:
        while held.enter_context(open(os.devnull, "rb")).fileno() < _LAST_SHELL_DESCRIPTOR:
            pass
        yield
