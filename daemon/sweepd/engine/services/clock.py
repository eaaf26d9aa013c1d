"""The time as the engine sees it, which a test can set, and how long to wait after a failure."""

import random
import time


class Clock:
    def time(self) -> float:
        """Unix time, for what is stored."""
        return time.time()

    def monotonic(self) -> float:
        """For waits, which must not follow a clock that is set."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def backoff_seconds(failures: int, first: float, longest: float) -> float:
    """Doubles with each failure. Jitter keeps those that failed together from retrying together."""
    return min(first * 2.0 ** min(failures - 1, 32) * random.uniform(1, 1.5), longest)
