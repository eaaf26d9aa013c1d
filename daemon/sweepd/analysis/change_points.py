"""Steps and slow creep in a series of results. Ranks decide, so a spike counts as one point."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepd.analysis.summary import median, relative_change, robust_deviation

Array = NDArray[np.float64]

# Rank-sum scores that pure noise rarely reaches, at any one split and over any one stretch.
_SPLIT_SCORE, _STRETCH_SCORE = 3.2, 4.4
_END_PENALTY = 0.4
_SHORTEST = 4
# A short level counts only if a gap of this many times the noise parts it from its neighbour.
_SHORTEST_IF_PLAIN, _PLAIN_GAP, _PLAIN_CONTEXT = 3, 8.0, 30
_LONGEST_STRETCH = 100
_LEVEL_POINTS = 30
_CREEP_POINTS, _CREEP_SIGMAS = 4, 6.0


@dataclass(frozen=True)
class Shift:
    index: int
    """The first point at the new level."""
    before: float
    after: float

    @property
    def change(self) -> float | None:
        return relative_change(self.before, self.after)

    @property
    def size(self) -> float:
        return math.inf if self.change is None else abs(self.change)


def find_steps(values: Sequence[float], min_effect: float = 0.0) -> list[Shift]:
    """Steps of at least `min_effect`, oldest first."""
    series = np.array(values, dtype=float)
    cuts = sorted(_cuts(series))
    while True:
        edges = [0, *cuts, len(series)]
        steps = [
            Shift(
                cut,
                median(values[max(start, cut - _LEVEL_POINTS) : cut]),
                median(values[cut : min(end, cut + _LEVEL_POINTS)]),
            )
            for start, cut, end in zip(edges, edges[1:], edges[2:], strict=False)
        ]
        # Dropping a cut changes the levels beside it, so they go one at a time.
        smallest = min(steps, key=lambda step: step.size, default=None)
        if smallest is None or smallest.size >= max(min_effect - 1e-12, 1e-12):
            return steps
        cuts.remove(smallest.index)


def find_creep(values: Sequence[float], min_effect: float) -> Shift | None:
    """The last points against the first, for a drift too gentle to show as a step."""
    if len(values) < 2 * _CREEP_POINTS:
        return None
    first, last = values[:_CREEP_POINTS], values[-_CREEP_POINTS:]
    creep = Shift(len(values) - _CREEP_POINTS, median(first), median(last))
    gap = max(min(last) - max(first), min(first) - max(last))
    stands_out = gap > _CREEP_SIGMAS * _noise(np.array(values, dtype=float))
    return creep if stands_out and creep.size >= 2 * min_effect else None


def _noise(series: Array) -> float:
    """From successive differences, so that neither steps nor a steady trend count as noise."""
    steps = np.diff(series)
    spread = robust_deviation((steps - np.median(steps)).tolist()) / math.sqrt(2)
    # In coarse data most differences are zero, and the noise shows only in their mean.
    return spread or float(np.abs(steps - np.median(steps)).mean())


def _cuts(series: Array) -> Iterator[int]:
    pending = [(0, series)]
    while pending:
        start, part = pending.pop()
        if len(part) < 2 * _SHORTEST_IF_PLAIN or part.min() == part.max():
            continue
        if cuts := _rank_cuts(part) or _plain_cut(part):
            yield from (start + cut for cut in cuts)
            edges = itertools.pairwise([0, *cuts, len(part)])
            pending += [(start + low, part[low:high]) for low, high in edges]


def _rank_cuts(series: Array) -> list[int]:
    """The best single split or, for a level that came and went, the two ends of a stretch."""
    count = len(series)
    if count < 2 * _SHORTEST:
        return []
    _, which, ties = np.unique(series, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - (ties - 1) / 2)[which] - (count + 1) / 2
    # The spread is that of distinct values. With ties allowed for, a few odd values in coarse
    # data could reach any score.
    sums, spread = np.r_[0, np.cumsum(ranks)], math.sqrt((count + 1) / 12)
    splits = np.arange(_SHORTEST, count - _SHORTEST + 1)
    scores = np.abs(sums[splits]) / (spread * np.sqrt(splits * (count - splits)))
    # The ends offer luck more chances: each new result is one.
    lopsidedness = (1 - 2 * splits / count) ** 2
    if (scores >= _SPLIT_SCORE + _END_PENALTY * lopsidedness).any():
        return [_refined(series, int(splits[scores.argmax()]))]
    best, cuts = _STRETCH_SCORE, []
    for length in range(_SHORTEST, min(count - 2 * _SHORTEST, _LONGEST_STRETCH) + 1):
        inside = np.abs(sums[length:] - sums[:-length])[_SHORTEST:-_SHORTEST]
        score = inside.max() / (spread * math.sqrt(length * (count - length)))
        if score > best:
            start = _SHORTEST + int(inside.argmax())
            best, cuts = score, [start, start + length]
    return cuts


def _refined(series: Array, cut: int) -> int:
    """Ranks find a step but blur it. This asks which of its two levels each point is nearer."""
    before = np.median(series[max(0, cut - 2 * _LEVEL_POINTS) : cut])
    after = np.median(series[cut : cut + 2 * _LEVEL_POINTS])
    scale = max(_noise(series), abs(after - before) / 10)
    misfit = [np.log1p(((series - level) / scale) ** 2 / 3) for level in (before, after)]
    cost = np.cumsum(misfit[0] - misfit[1])
    low = max(_SHORTEST_IF_PLAIN, cut - _LEVEL_POINTS)
    high = min(len(series) - _SHORTEST_IF_PLAIN, cut + _LEVEL_POINTS)
    chances = np.cumsum(np.exp(2 * (cost[low - 1 : high].min() - cost[low - 1 : high])))
    return low + int(np.searchsorted(chances, chances[-1] / 2)) if before != after else cut


def _plain_cut(series: Array) -> list[int]:
    """A step that is too young, or in a history too short, for ranks, but that anyone can see."""
    best, cuts = 0.0, []
    count = len(series)
    near_an_end = {*range(_PLAIN_CONTEXT // 2), *range(count - _PLAIN_CONTEXT // 2, count)}
    for cut in sorted(near_an_end):
        if not _SHORTEST_IF_PLAIN <= cut <= count - _SHORTEST_IF_PLAIN:
            continue
        before = _without_spikes(series[max(0, cut - _PLAIN_CONTEXT) : cut][::-1])
        after = _without_spikes(series[cut : cut + _PLAIN_CONTEXT])
        gap = max(after.min() - before.max(), before.min() - after.max())
        if gap > best:
            spread = np.r_[before - before.mean(), after - after.mean()].std(ddof=2)
            if gap > _PLAIN_GAP * spread:
                best, cuts = gap, [cut]
    return cuts


def _without_spikes(side: Array) -> Array:
    """Drop the farthest tenth, but none next to the cut: those may belong on its other side."""
    distances = np.abs(side - np.median(side))
    distances[:2] = 0
    return side[np.argsort(distances, kind="stable")[: len(side) - len(side) // 10]]
