"""The time as the engine sees it, which a test can set, and how long to wait after a failure."""

import random
import time
from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from sweepd.engine.services.wakeups import Wakeups

K = TypeVar("K", bound=Hashable)


class Clock:
    """The real time. The engine asks no other source, so a simulation can replace it."""

    def time(self) -> float:
        """Return the Unix time, which is the one to store."""
        return time.time()

    def utc_now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    def monotonic(self) -> float:
        """Return the time for measuring waits, which must not jump when the date is set."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wakeups(self, wake: Callable[[], None]) -> "Wakeups[K]":
        """Make a set of alarms and folder watches, which call `wake` when one of them is due."""
        from sweepd.engine.services.wakeups import Wakeups  # its libraries are slow to import

        return Wakeups(wake)


def backoff_seconds(failures: int, first: float, longest: float) -> float:
    """Return a pause that doubles with each failure, with jitter to spread out the retries."""
    return min(first * 2.0 ** min(failures - 1, 32) * random.uniform(1, 1.5), longest)
