"""Each function's change between two builds, with intervals that hold together."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sweepd.analysis.profiles.margins import margins
from sweepd.analysis.profiles.matching import LEAST_SHARE, Matching
from sweepd.analysis.profiles.wording import UNNAMED
from sweepd.model.base.values import Json
from sweepd.model.metrics.profile import Frame, Summary

MOST_FUNCTIONS = 200
# Of 5%, the rest allows for noise that is not normal, and for stopping once the answer is sharp.
_ALPHA = 0.04
# Sharp enough: every interval's half is within this share of the whole, or of the largest change.
_SHARP_OF_TOTAL, _SHARP_OF_LARGEST = 0.005, 0.2
_UNNAMED_WORTH_A_NOTE = 0.1


class _Change(NamedTuple):
    function: Frame
    base: float
    head: float
    margin: float

    @property
    def size(self) -> float:
        return abs(self.head - self.base)


class Difference:
    """`sides` is as for `Matching`. With one build, nothing changes and the costliest lead."""

    def __init__(self, sides: Sequence[Sequence[Summary]]) -> None:
        self._summaries = [summary for side in sides for summary in side]
        self._is_paired = len(sides) == 2
        self._matching = matching = Matching(sides)
        self.base, self.head = (float(matching.totals[row].mean()) for row in (0, -1))
        self._least = LEAST_SHARE * max(self.base, self.head)
        # Chosen by the sum of both builds, which says nothing of the difference under test.
        tested = {
            function: costs
            for function, costs in matching.own_costs().items()
            if costs.mean() * 2 >= self._least
        }
        resolution = max(summary.resolution for summary in self._summaries)
        stacked = np.reshape(list(tested.values()), (-1, *matching.totals.shape))
        halves = margins(stacked, matching.totals, resolution, _ALPHA)
        changes = (
            _Change(function, float(costs[0].mean()), float(costs[-1].mean()), float(half))
            for (function, costs), half in zip(tested.items(), halves, strict=True)
        )
        self._changes = sorted(changes, key=lambda each: (-each.size, -each.head, each.function))

    @property
    def is_sharp(self) -> bool:
        """More pairs would tell little more."""
        largest = self._changes[0].size if self._changes else 0
        enough = max(_SHARP_OF_TOTAL * self.base, _SHARP_OF_LARGEST * largest)
        return all(each.margin <= enough for each in self._changes)

    def _is_significant(self, change: _Change) -> bool:
        return change.size > change.margin and change.size >= self._least

    def functions(self) -> list[Json]:
        matching = self._matching
        callers: dict[Frame, Counter[str]] = defaultdict(Counter)
        inlined: dict[Frame, list[str]] = defaultdict(list)
        for (caller, function), costs in matching.calls.items():
            if host := matching.inlined.get((caller, function)):
                inlined[host].append(function.name or UNNAMED)
            elif caller and caller.name and caller != function:
                weight = abs((costs[-1] - costs[0]).sum()) if self._is_paired else costs.sum()
                callers[function][caller.name] += weight
        kept = set(heapq.nlargest(MOST_FUNCTIONS, self._changes, key=self._is_significant))
        return [
            self._described(change)
            | {
                "caller": next(iter(dict(callers[change.function].most_common(1))), None),
                "inlined": sorted(inlined[change.function]),
            }
            for change in self._changes
            if change in kept
        ]

    def _described(self, each: _Change) -> Json:
        change = each.head - each.base if self._is_paired else None
        has_interval = self._is_paired and math.isfinite(each.margin)
        is_added = each.function in self._matching.added
        is_removed = each.function in self._matching.removed
        return {
            "name": each.function.name or UNNAMED,
            "file": each.function.file,
            "base": each.base,
            "head": each.head,
            "change": change,
            "low": each.head - each.base - each.margin if has_interval else None,
            "high": each.head - each.base + each.margin if has_interval else None,
            "significant": self._is_significant(each),
            "only_in": "head" if is_added else "base" if is_removed else None,
        }

    def notes(self) -> Iterator[str]:
        said = Counter(note for summary in self._summaries for note in summary.notes)
        yield from (note for note, count in said.items() if count * 4 > len(self._summaries))
        if not self._changes:
            yield "The profiler took no samples: the command hardly used the CPU."
        for function, base, head, _ in self._changes:
            share = max(base / (self.base or 1), head / (self.head or 1))
            if not function.name and share >= _UNNAMED_WORTH_A_NOTE:
                yield (
                    f"{share:.0%} of the cost is in {function.file or 'code'} with no symbols; "
                    "build it with -g and do not strip it, or install its debug symbols."
                )
