"""Times the calls of a benchmark, and measures their memory."""

from __future__ import annotations

import gc
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter, process_time, thread_time
from typing import Any

MAX_SETUP_SECONDS = 0.02
"""A slice ends early once the setups between its calls have taken this long."""

Figure = tuple[str, float, str]
"""A name, a value and a unit."""


class Calls:
    """A function to be timed, and what its calls have returned and cost.

    A subclass may prepare and clean up around each call.
    """

    setup_each_call = False

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs or {}
        self.result: Any = None
        self.count = 0
        self.seconds_each: list[float] = []
        """The time of one call, in each slice."""

    @contextmanager
    def prepared(self) -> Iterator[None]:
        yield

    def time(self, iterations: int) -> dict[str, Any]:
        """Time a slice, and return the fields of its `Slice`."""
        batches, calls = (iterations, 1) if self.setup_each_call else (1, iterations)
        began, done, seconds, cpu, waited = perf_counter(), 0, 0.0, 0.0, 0.0
        for _ in range(batches):
            with self.prepared():
                wait_began, cpu_began, thread_began = _waited(), process_time(), thread_time()
                took = self._once() if self.setup_each_call else self._repeat(calls)
                off_cpu = max(0.0, took - (thread_time() - thread_began))
                cpu += process_time() - cpu_began
                # A wait that fell just outside the timed calls must not be taken off them.
                waited += min(_waited() - wait_began, off_cpu)
            seconds += took
            done += calls
            if perf_counter() - began - seconds > MAX_SETUP_SECONDS:
                break
        self.seconds_each.append(seconds / done)
        return {
            "seconds": seconds,
            "iterations": done,
            "cpu_seconds": cpu,
            "waited_seconds": waited,
        }

    def _repeat(self, count: int) -> float:
        function, args, kwargs = self.function, self.args, self.kwargs
        all_but_last = itertools.repeat(None, count - 1)
        self.count += count
        began = perf_counter()
        self.result = None
        if args or kwargs:
            for _ in all_but_last:
                function(*args, **kwargs)
        else:
            for _ in all_but_last:
                function()
        self.result = function(*args, **kwargs)
        return perf_counter() - began

    def _once(self) -> float:
        """Time one call with no loop around it, whose cost nothing here would spread out."""
        function, args, kwargs, self.result = self.function, self.args, self.kwargs, None
        self.count += 1
        perf_counter()  # The setup has pushed the clock's code out of the caches.
        began = perf_counter()
        result = function(*args, **kwargs)
        ended = perf_counter()
        self.result = result
        return ended - began

    def call(self) -> None:
        with self.prepared():
            self._repeat(1)

    def memory(self, metric: str) -> Figure:
        """Make one untimed call, and return its `peak_memory` or its `peak_rss`."""
        self.result = None
        with self.prepared():
            gc.collect()
            if metric == "peak_rss":
                with open("/proc/self/clear_refs", "w") as control:
                    control.write("5")  # This makes the kernel forget the peak so far.
                self._repeat(1)
                return metric, peak_rss(), "bytes"
            import tracemalloc

            tracemalloc.start()
            try:
                self._repeat(1)
                return metric, tracemalloc.get_traced_memory()[1], "bytes"
            finally:
                tracemalloc.stop()


def wanted_memory_metrics() -> list[str]:
    named = os.environ.get("SWEEPD_METRICS", "").split(",")
    return [metric for metric in ("peak_rss", "peak_memory") if metric in named]


def peak_rss() -> int:
    with open("/proc/self/status", "rb") as status:
        return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", status.read())[0])


# Fixtures such as pyfakefs replace these while a benchmark runs.
_open, _read, _close = os.open, os.read, os.close


def _waited() -> float:
    """Return the seconds for which this thread has waited for a CPU, if the kernel counts them."""
    try:
        descriptor = _open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return 0.0
    try:
        return int(_read(descriptor, 100).split()[1]) / 1e9
    finally:
        _close(descriptor)
