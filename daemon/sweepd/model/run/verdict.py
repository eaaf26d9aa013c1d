"""Whether enough items succeeded, and what to say of those that did not."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction

MOST_CAUSES = 20
MOST_RANGES = 12


def minimum_successes(size: int, count: int | None, ratio: float | None, default: int) -> int:
    if ratio is not None:
        # Through text, because 0.07 * 100 is more than 7 in binary floating point.
        return math.ceil(Fraction(repr(ratio)) * size)
    return default if count is None else count


@dataclass
class Cause:
    """The items that failed for one reason."""

    reason: str
    count: int = 0
    ranges: list[list[int]] = field(default_factory=list)
    """The first few, each as its first and last index."""

    def add(self, index: int) -> None:
        self.count += 1
        if self.ranges and self.ranges[-1][1] == index - 1:
            self.ranges[-1][1] = index
        elif len(self.ranges) < MOST_RANGES:
            self.ranges.append([index, index])

    def indexes(self) -> str:
        shown = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in self.ranges)
        more = self.count - sum(b - a + 1 for a, b in self.ranges)
        return f"{shown} and {more} more" if more else shown


def group_failures(failures: Iterable[tuple[int, str]]) -> list[Cause]:
    """Group (index, reason) pairs, given in index order. The result is of bounded size."""
    causes: dict[str, Cause] = {}
    for index, reason in failures:
        if reason not in causes and len(causes) >= MOST_CAUSES:
            reason = "other reasons"
        causes.setdefault(reason, Cause(reason)).add(index)
    return list(causes.values())


def describe_failures(causes: Iterable[Cause]) -> str:
    return "; ".join(f"[{cause.indexes()}] {cause.reason[:300]}" for cause in causes)
