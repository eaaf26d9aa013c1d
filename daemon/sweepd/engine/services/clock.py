"""The time as the engine sees it, so that a test can set it."""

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
