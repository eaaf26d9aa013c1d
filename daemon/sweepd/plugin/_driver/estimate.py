"""Estimates what a benchmark's slices would have taken with no other load on the host.

That is their wall time, less the time for which the benchmark could have run but had no CPU. So
sleeping, lost parallelism and garbage collection count, and a busy neighbour does not.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from sweepd.plugin._driver.adapter import Reading, Slice
from sweepd.plugin._driver.threads import ThreadUsage, Usage

MIN_BUSY_SHARE = 0.1
"""A thread with less of a side's CPU time, such as a runtime's monitor, is not at work."""
MIN_PARALLELISM = 1.5
"""A benchmark is parallel if it wants this many cores on average."""
MIN_UNSEEN_SHARE = 0.25
"""It may also be, if this share of its work is done by threads that end within a slice."""


@dataclass
class Observed:
    """A slice, with what the driver saw of the whole call that ran it, setup included."""

    slice: Slice
    elapsed: float
    usage: Usage
    cores: int
    """How many it was allowed to use."""

    @property
    def wall(self) -> float:
        return self.slice.seconds or 0.0

    @property
    def ran(self) -> float:
        """The CPU seconds of the whole call."""
        return sum(self.usage.cpu.values())

    @property
    def ran_unseen(self) -> float:
        """The CPU seconds of threads that ended before they could be looked at."""
        return self.ran - sum(thread.ran for thread in self.usage.threads.values())

    @property
    def busy_threads(self) -> list[ThreadUsage]:
        least = MIN_BUSY_SHARE * self.ran
        return [thread for thread in self.usage.threads.values() if thread.ran >= least]

    @property
    def floor(self) -> float:
        """The seconds that the iterations' CPU time needs on the cores, if that is known."""
        cpu = self.slice.cpu_seconds or 0.0
        return min(self.wall, cpu / max(1, min(self.cores, self._threads_at_work())))

    def _threads_at_work(self) -> int:
        is_unknown = not self.usage.threads or self.ran_unseen > MIN_BUSY_SHARE * self.ran
        return self.cores if is_unknown else len(self.busy_threads) or self.cores

    def bounds(self) -> tuple[float, float]:
        """Return the least and the most that the slice can have taken without other load."""
        wall, floor, busy = self.wall, self.floor, self.busy_threads
        is_serial = len(busy) == 1 and self.ran_unseen < MIN_BUSY_SHARE * self.ran
        if is_serial and floor and all(each.wakes == 0 for each in self.usage.threads.values()):
            # It never slept, so whatever else it lost was taken from it, if only by a hypervisor.
            return floor, floor
        if self.slice.waited_seconds is not None and (is_serial or not self.usage.threads):
            exact = max(floor, wall - self.slice.waited_seconds)
            return exact, exact
        # Threads wait at the same time, so the sum of their waits could hide a sleep.
        threads = busy or self.usage.threads.values()
        waited = max((thread.waited for thread in threads), default=0.0)
        surely_waited = max(0.0, waited - max(0.0, self.elapsed - wall))
        return max(floor, wall - waited), max(floor, wall - surely_waited)

    @property
    def seconds(self) -> float:
        """A rough estimate from this slice alone, which is good enough to calibrate by."""
        least, most = self.bounds()
        return least or most

    @property
    def cost(self) -> float:
        """Roughly the seconds that the whole call would have taken without other load."""
        return max(self.seconds, self.ran / self.cores)


def seconds_of(slices: Sequence[Observed]) -> list[float]:
    """Return what each of a side's slices would have taken without other load.

    Where the driver cannot tell whether a wait fell inside the timed part of a call, the slice is
    taken to have been off the CPU for as long as fits the bounds of all the slices best.
    """
    bounds = [each.bounds() for each in slices]
    # The median of the intervals' ends is nearest to them all. The higher one hides no sleep.
    idle = statistics.median_high(
        (end - each.floor) / each.slice.iterations
        for each, ends in zip(slices, bounds)
        for end in ends
    )
    return [
        min(most, max(least, each.floor + idle * each.slice.iterations))
        for each, (least, most) in zip(slices, bounds)
    ]


def time_of(slices: Sequence[Observed]) -> float:
    """Return the seconds for one iteration. A mean keeps the costs that come now and then."""
    return sum(seconds_of(slices)) / sum(each.slice.iterations for each in slices)


def figures_of(slices: Sequence[Slice]) -> list[Reading]:
    """Return the mean of each figure over all the iterations."""
    by_name: dict[object, list[tuple[Reading, int]]] = {}
    for each in slices:
        for figure in each.figures:
            key = figure.name, tuple(sorted(figure.labels.items()))
            by_name.setdefault(key, []).append((figure, each.iterations))
    means = []
    for readings in by_name.values():
        first = readings[0][0]
        # Summing differences leaves a constant figure exact.
        excess = sum((figure.value - first.value) * count for figure, count in readings)
        value = first.value + excess / sum(count for _, count in readings)
        means.append(Reading(first.name, value, first.unit, first.better, first.labels))
    return means


def ratio_error(first: Sequence[Observed], second: Sequence[Observed]) -> float:
    """Return the standard error of the ratio of two sides' times, as a share of that ratio."""
    shares = []
    for slices in (first, second):
        times = [t / each.slice.iterations for t, each in zip(seconds_of(slices), slices)]
        total = sum(times) or 1.0
        shares.append([time / total for time in times])
    return math.sqrt(sum((one - other) ** 2 for one, other in zip(*shares)))


def figures_differ(slices: Sequence[Slice]) -> bool:
    """Whether a figure that can be judged, such as allocations, is unlike between these slices."""
    values: dict[str, list[float]] = {}
    for figure in (figure for each in slices for figure in each.figures if figure.better):
        values.setdefault(figure.name, []).append(figure.value)
    return any(not math.isclose(min(each), max(each), rel_tol=0.1) for each in values.values())


def may_be_parallel(observed: Observed) -> bool:
    """Whether more than one thread or process had a part in a call, however small."""
    usage = observed.usage
    return len(usage.threads) > 1 or any(usage.child_faults.values()) or observed.ran_unseen > 2e-5


def is_parallel(slices: Sequence[Observed]) -> bool:
    """Whether a side keeps several threads or processes busy, or would if it had the cores."""
    ran = sum(each.ran for each in slices)
    if sum(each.ran_unseen for each in slices) > MIN_UNSEEN_SHARE * ran:
        return True
    if all(any(each.usage.child_faults.values()) for each in slices):
        return True
    cpu, wall = sum(s.slice.cpu_seconds or 0 for s in slices), sum(s.wall for s in slices)
    if wall > 0.002 and cpu > MIN_PARALLELISM * wall and slices[0].cores > 1:
        return True
    # A thread that waits for a CPU wants one, so this shows under any load and on one core.
    wanted = sum(t.ran + t.waited for each in slices for t in each.busy_threads)
    return wanted > MIN_PARALLELISM * sum(each.elapsed for each in slices)
