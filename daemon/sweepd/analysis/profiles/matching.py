"""Tells which functions of two builds are the same, though they moved or were inlined."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from sweepd.model.metrics.profile import Call, Frame, Stack, Summary

Costs: TypeAlias = NDArray[np.float64]
"""A row for each build, and a column for each pair."""

LEAST_SHARE = 0.002
"""A change that is a smaller share of the whole is never reported."""
# A call that only one build makes was inlined in the other if the caller's own cost went the
# opposite way: by this share of the call's cost, and by this many standard errors.
_TAKEN_OVER, _CLEARLY = 0.25, 3.0


class Matching:
    """`sides` has the profiles of one build or of two, in the order of their pairs."""

    def __init__(self, sides: Sequence[Sequence[Summary]]) -> None:
        self._moved = _moved(*(set(_callers(side)) for side in (sides[0], sides[-1])))
        graphs = [
            {self._name(f): c and self._name(c) for f, c in _callers(side).items()}
            for side in sides
        ]
        self._in_both = graphs[0].keys() & graphs[-1].keys()
        self._callers = graphs[0] | graphs[-1]
        self.added = graphs[-1].keys() - self._in_both
        self.removed = graphs[0].keys() - self._in_both
        shape = (len(sides), len(sides[0]))
        self.calls: dict[Call, Costs] = defaultdict(lambda: np.zeros(shape))
        """Each function's own cost, by its nearest caller that both builds have."""
        for row, side in enumerate(sides):
            for column, summary in enumerate(side):
                for (caller, function), cost in summary.costs.items():
                    self.calls[self._host(caller), self._name(function)][row, column] += cost
        self.totals: Costs = sum(self.calls.values(), np.zeros(shape))
        self.inlined: Mapping[Call, Frame] = {}
        """Calls whose cost counts as their caller's, and that caller."""
        self.inlined = dict(self._inlined())

    def _name(self, frame: Frame) -> Frame:
        return self._moved.get(frame, frame)

    def _host(self, caller: Frame | None) -> Frame | None:
        caller, passed = caller and self._name(caller), set()
        while caller and caller not in self._in_both and caller not in passed:
            passed.add(caller)
            caller = self._callers.get(caller)
        return caller

    def own_costs(self) -> dict[Frame, Costs]:
        costs: dict[Frame, Costs] = {}
        for call, cost in self.calls.items():
            function = self.inlined.get(call, call[1])
            costs[function] = costs.get(function, 0) + cost
        return costs

    def _inlined(self) -> Iterable[tuple[Call, Frame]]:
        own, pairs = self.own_costs(), self.totals.shape[1]
        least = LEAST_SHARE * self.totals.mean() / 4
        for (caller, function), cost in self.calls.items():
            if pairs < 2 or caller is None or caller not in own or cost[0].any() == cost[-1].any():
                continue
            change = (cost[-1] - cost[0]).mean()
            opposite = np.sign(change) * (own[caller][0] - own[caller][-1])
            noise = opposite.std(ddof=1) / np.sqrt(pairs)
            is_taken_over = opposite.mean() >= max(_TAKEN_OVER * abs(change), _CLEARLY * noise)
            if is_taken_over and abs(change) >= least:
                yield (caller, function), caller

    def stack(self, frames: Stack) -> Stack:
        """As both builds would have it."""
        if not (self._moved or self.inlined):
            return frames
        kept: list[Frame] = []
        host = None
        for frame in map(self._name, frames):
            if (host, frame) not in self.inlined:
                kept.append(frame)
            host = frame if frame in self._in_both else host
        return tuple(kept)


def _callers(side: Iterable[Summary]) -> dict[Frame, Frame | None]:
    callers: dict[Frame, Frame | None] = {}
    for summary in side:
        callers |= {f: c for f, c in summary.callers.items() if callers.get(f) is None}
    return callers


def _moved(base: set[Frame], head: set[Frame]) -> dict[Frame, Frame]:
    """A name that left one file and came to one other, as when binaries are named by build."""
    left, came = defaultdict(list), defaultdict(list)
    for frame in base - head:
        left[frame.name].append(frame)
    for frame in head - base:
        came[frame.name].append(frame)
    return {old[0]: came[name][0] for name, old in left.items() if len(old) == len(came[name]) == 1}
