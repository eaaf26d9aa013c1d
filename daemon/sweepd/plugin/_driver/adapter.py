"""What a harness's adapter implements, and what it exchanges with the driver."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sweepd.plugin._driver.side import Side

__all__ = [
    "Absent",
    "Benchmark",
    "Edited",
    "Failed",
    "HarnessAdapter",
    "Reading",
    "Side",
    "Skipped",
    "Slice",
    "Suite",
]


@dataclass(frozen=True)
class Suite:
    """A sweep's `[suite]` table."""

    harness: str
    paths: Sequence[str] = ()
    """Test paths, packages, programs or bench targets. Without any, the suite is all there is."""
    args: Sequence[str] = ()
    """Further arguments for the harness."""
    python: str | None = None
    """The project's interpreter, for a harness that needs one. None stands for `python3`."""


@dataclass(frozen=True)
class Benchmark:
    name: str
    """One line of text, which is the same on every host and in every build."""
    digest: str = ""
    """A digest of the benchmark's own code, without the code that it measures."""


@dataclass(frozen=True)
class Reading:
    """A figure other than the time, for one iteration and in a base unit such as bytes."""

    name: str
    value: float
    unit: str
    better: Literal["lower", "higher"] | None = "lower"
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Slice:
    """What some iterations of a benchmark cost. The times leave out start-up and setup."""

    seconds: float | None
    """The wall time of all the iterations, or None for a benchmark that has only figures."""
    iterations: int
    """How many were really done, which a harness may be unable to choose."""
    cpu_seconds: float | None = None
    """The CPU time of all the process's threads in those seconds, if it is known."""
    figures: Sequence[Reading] = ()
    waited_seconds: float | None = None
    """How many of those seconds the measuring thread spent waiting for a CPU, if it is known.

    This is the growth of the second number in /proc/thread-self/schedstat. Without it, the driver
    estimates the wait from outside the process."""


class Unmeasured(Exception):
    """A benchmark gave no result. The message tells the user why."""

    status: str


class Absent(Unmeasured):
    """This build has no such benchmark."""

    status = "absent"


class Skipped(Unmeasured):
    """The benchmark chose not to run."""

    status = "skipped"


class Edited(Unmeasured):
    """The benchmark's own code differs from the head's, and cannot be run alike in both builds."""

    status = "edited"


class Failed(Unmeasured):
    """The benchmark or its harness failed."""

    status = "failed"


class HarnessAdapter(ABC):
    """Runs the benchmarks of one build. It lives in the driver's process.

    The driver calls either `list`, or `start` and then `open`, `run` and `close` for each
    benchmark. It ends with `stop`. Calls may block, since the driver interrupts one that hangs.
    After a hang or a failure, it kills the side's processes and goes on with a new adapter.
    """

    def __init__(self, side: Side, suite: Suite) -> None:
        self.side = side
        self.suite = suite

    @abstractmethod
    def list(self) -> builtins.list[Benchmark]:
        """Return the benchmarks of this build."""

    def start(self, names: Sequence[str]) -> Sequence[str] | None:
        """Prepare to open these benchmarks, each once and in this order. Some may be absent.

        An adapter for which another order is quicker may return it. The driver follows the
        head's, so any order must work.
        """
        return None

    @abstractmethod
    def open(self, name: str) -> None:
        """Get a benchmark ready, or raise `Absent`, `Skipped`, `Edited` or `Failed`."""

    @abstractmethod
    def run(self, iterations: int) -> Slice:
        """Time some iterations of the open benchmark. This may raise whatever `open` may."""

    def close(self) -> Sequence[Reading] | None:
        """End the open benchmark. Return any figures that are taken once, such as peak memory."""
        return None

    def stop(self) -> None:  # noqa: B027
        """Tell the harness's processes to end. The driver kills any that are slow to do so."""
