"""Calls one side's adapter within time limits, and replaces it after a failure."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from sweepd.plugin._driver.adapter import Failed, HarnessAdapter, Side, Slice, Suite, Unmeasured
from sweepd.plugin._driver.estimate import Observed

T = TypeVar("T")

DEFAULT_TIMEOUT = 600.0
"""Seconds for any one call, if the sweep has no `timeout`."""
START_TIMEOUT = 600.0
"""Further seconds for a harness to start, which is no benchmark's own cost."""
STOP_GRACE = 2.0


class TimedOut(Failed):
    status = "timed_out"


class _Alarm(BaseException):
    """Interrupts a call. It is no `Exception`, so that an adapter does not catch it by mistake."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `TimedOut` if the block takes longer. Only the main thread can use this."""

    def ring(*_: object) -> None:
        raise _Alarm

    signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm:
        fix = "if it only is slow, set a longer `timeout`"
        raise TimedOut(f"it was stopped after {seconds:.0f} s; {fix}") from None


class Runner:
    """One side of a pass over some benchmarks."""

    def __init__(
        self, adapter_type: type[HarnessAdapter], suite: Suite, side: Side, timeout: float | None
    ) -> None:
        self.adapter_type, self.suite, self.side = adapter_type, suite, side
        self.timeout = timeout
        self.names: list[str] = []
        """The benchmarks that are yet to be opened."""
        self.problem: Unmeasured | None = None
        """Why the current benchmark has no result on this side."""
        self.log = ""
        """What was printed up to that problem."""
        self._adapter: HarnessAdapter | None = None
        self._start_failure: tuple[Unmeasured, str] | None = None
        self._is_fresh = self._is_open = False
        self._log_start = 0

    @property
    def adapter(self) -> HarnessAdapter:
        if self._adapter is None:
            self._adapter = self.adapter_type(self.side, self.suite)
        return self._adapter

    def call(self, function: Callable[[], T], limit: float | None = None) -> T | None:
        """Return what the function does. If it fails, note the `problem` and return None."""
        seconds = self.timeout or limit or DEFAULT_TIMEOUT
        try:
            with time_limit(seconds + START_TIMEOUT if self._is_fresh else seconds):
                return function()
        except Exception as error:
            self.note(error)
            return None

    def note(self, error: Exception) -> None:
        self.log = self.side.log_since(self._log_start)
        if not isinstance(error, Unmeasured):
            self.log += "".join(traceback.format_exception(type(error), error, error.__traceback__))
            error = Failed(f"{type(error).__name__}: {error}")
        self.problem = error
        if isinstance(error, Failed):
            self._discard_adapter()

    def list_benchmarks(self) -> list[str]:
        self._is_fresh = True
        names = [each.name for each in self.call(lambda: self.adapter.list()) or ()]
        for name in names:
            if name.splitlines() != [name]:
                self.note(Failed(f"the name {name!r} is not one line of text; rename it"))
        return names

    def start(self) -> Sequence[str] | None:
        """Start an adapter, and return the order in which it would like to open the `names`."""
        self._is_fresh, self.problem = True, None
        order = self.call(lambda: self.adapter.start(list(self.names)))
        if self.problem:
            self._start_failure = self.problem, self.log
        return order

    def open(self, name: str) -> None:
        if self._adapter is None and not self._start_failure:
            self.start()
        self.names.remove(name)
        self.problem, self.log = self._start_failure or (None, "")
        if self.problem:
            return
        if not self._is_fresh:
            self._log_start = self.side.log_size()
        self.call(lambda: self.adapter.open(name))
        self._is_fresh, self._is_open = False, not self.problem

    def observe(self, iterations: int, cores: int) -> Observed:
        """Run a slice, with no time limit, and watch the side's threads meanwhile."""
        before, started = self.side.usage(), time.perf_counter()
        done = self.adapter.run(iterations)
        elapsed = time.perf_counter() - started
        _check(done)
        return Observed(done, elapsed, self.side.usage().since(before), cores)

    def close(self) -> Slice:
        """Close the benchmark if it is open, and return the figures that this gives."""
        figures = self.call(self.adapter.close) if self._is_open else None
        self._is_open = False
        return Slice(None, 1, figures=figures or ())

    def stop(self) -> None:
        """Tell the harness to end. All results are in, so a failure here costs nothing."""
        if self._adapter is not None:
            self._is_fresh = False
            self.call(self._adapter.stop, limit=60)

    def _discard_adapter(self) -> None:
        self.side.kill()
        self._adapter, self._is_open, self._log_start = None, False, 0
        # The old folder stays until the pass ends, since the other side may be reading from it.
        scratch = Path(tempfile.mkdtemp(dir=self.side.scratch.parent))
        self.side = dataclasses.replace(self.side, scratch=scratch)


def _check(done: Slice) -> None:
    if done.iterations < 1:
        raise Failed("the harness ran no iteration")
    if done.seconds is not None and not 0 <= done.seconds < math.inf:
        raise Failed(f"the harness gave {done.seconds} as a time")
