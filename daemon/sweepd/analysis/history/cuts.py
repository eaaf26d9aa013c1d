"""Where a series may have changed its level. Ranks decide, so a spike counts as one point."""

import itertools
import math

import numpy as np

from sweepd.analysis.history.levels import FAR, NEAR, Array, middle, noise

# Rank-sum scores that pure noise rarely reaches, at any one split and over any one stretch.
_SPLIT_SCORE, _STRETCH_SCORE = 3.0, 4.4
_END_PENALTY = 0.4
_SHORTEST = 4
_STRETCHES = np.unique(np.geomspace(_SHORTEST, FAR, 24).astype(int))
# A shorter level counts if a gap of this many times the noise parts it from its neighbour.
_SHORTEST_IF_PLAIN, _PLAIN_GAP = 3, 8.0
# A large step needs only to be clear of the builds before it, in an order that is this rare.
_LARGE, _RARE_ORDER = math.log(1.5), 100
VERY_LARGE = math.log(2.5)
"""Two builds are enough for this. Shared machines do double a time for two builds running."""


def find_cuts(levels: Array, least_noise: float) -> list[int]:
    """The first build of each new level, oldest first."""
    found, pending = [], [(0, len(levels))]
    while pending:
        start, end = pending.pop()
        part = levels[start:end]
        if len(part) <= _SHORTEST or part.min() == part.max():
            continue
        cuts = _rank_cuts(part) or _plain_cut(part, least_noise, end == len(levels))
        if cuts := [start + cut for cut in cuts]:
            found += cuts
            pending += itertools.pairwise([start, *cuts, end])
    return sorted(found)


def _rank_cuts(levels: Array) -> list[int]:
    """The best single split or, for a level that came and went, the two ends of a stretch."""
    count = len(levels)
    if count < 2 * _SHORTEST:
        return []
    ordered = np.sort(levels)
    ranks = (ordered.searchsorted(levels) + ordered.searchsorted(levels, "right") - count) / 2
    # The spread is that of distinct values. With ties allowed for, a few odd values in coarse
    # data could reach any score.
    sums, spread = np.concatenate([[0], ranks.cumsum()]), math.sqrt((count + 1) / 12)
    splits = np.arange(_SHORTEST, count - _SHORTEST + 1)
    scores = np.abs(sums[splits]) / (spread * np.sqrt(splits * (count - splits)))
    # The ends offer luck more chances: each new result is one.
    lopsidedness = (1 - 2 * splits / count) ** 2
    if (scores >= _SPLIT_SCORE + _END_PENALTY * lopsidedness).any():
        return [_refined(levels, int(splits[scores.argmax()]))]
    lengths = _STRETCHES[count - 2 * _SHORTEST >= _STRETCHES, None]
    if not len(lengths):
        return []
    ends = splits + lengths
    inside = np.abs(sums.take(ends, mode="clip") - sums[splits]) * (ends <= count - _SHORTEST)
    scores = inside / (spread * np.sqrt(lengths * (count - lengths)))
    row, column = divmod(int(scores.argmax()), len(splits))
    if scores[row, column] <= _STRETCH_SCORE:
        return []
    start, end = int(splits[column]), int(ends[row, column])
    start = _refined(levels[:end], start)
    return [start, start + _refined(levels[start:], end - start)]


def _refined(levels: Array, cut: int) -> int:
    """Ranks find a step but blur it. This asks which of its two levels each point is nearer."""
    first = max(0, cut - 2 * NEAR)
    around = levels[first : cut + 2 * NEAR]
    before, after = middle(around[: cut - first]), middle(around[cut - first :])
    low = max(_SHORTEST_IF_PLAIN, cut - NEAR)
    high = min(len(levels) - _SHORTEST_IF_PLAIN, cut + NEAR)
    if before == after or low > high:
        return cut
    scale = max(noise(around), abs(after - before) / 10)
    misfit = [np.log1p(((around - level) / scale) ** 2 / 3) for level in (before, after)]
    cost = (misfit[0] - misfit[1]).cumsum()[low - 1 - first : high - first]
    chances = np.exp(2 * (cost.min() - cost)).cumsum()
    return low + int(chances.searchsorted(chances[-1] / 2))


def _plain_cut(levels: Array, least_noise: float, is_latest: bool) -> list[int]:
    """A step that is too young, or in a history too short, for ranks, but that anyone can see."""
    count = len(levels)
    cuts = np.arange(_SHORTEST_IF_PLAIN, count - (1 if is_latest else _SHORTEST_IF_PLAIN - 1))
    cuts = cuts[np.minimum(cuts, count - cuts) <= NEAR // 2]
    # Across a plain step, the two builds on one side are both far from the two on the other.
    left, right = (levels[cuts - 2], levels[cuts - 1]), (levels[cuts], levels[cuts + 1])
    gaps = np.maximum(
        np.minimum(*right) - np.maximum(*left), np.minimum(*left) - np.maximum(*right)
    )
    for at in np.argsort(-gaps)[:3]:
        cut = int(cuts[at])
        if gaps[at] > 0 and is_plain(levels[:cut], levels[cut:], least_noise):
            return [cut]
    return []


def is_plain(before: Array, after: Array, least_noise: float) -> bool:
    """Whether the two levels are so far apart that no more builds need be waited for."""
    before, after = before[-FAR:], after[:NEAR]
    size = abs(middle(after) - middle(before))
    is_young = len(after) < _SHORTEST_IF_PLAIN
    is_large = size >= (VERY_LARGE if is_young else _LARGE)
    is_large = is_large and _gap(before, after) > max(size / 10, 3 * least_noise)
    if is_large and math.comb(len(before) + len(after), len(after)) >= _RARE_ORDER:
        return True
    if min(len(before), len(after) + is_large) < _SHORTEST_IF_PLAIN:
        return False
    # Where the series has strayed twice before, a short stay is just one more spike.
    visits = (np.abs(before - middle(before)) > size / 2).sum()
    if visits > 1 and len(after) < 2 * _SHORTEST:
        return False
    before, after = _without_spikes(before[::-1][:NEAR]), _without_spikes(after)
    if (gap := _gap(before, after)) <= 0:
        return False
    spread = np.concatenate([before - before.mean(), after - after.mean()]).std(ddof=2)
    return bool(gap > _PLAIN_GAP * max(spread, least_noise))


def _gap(before: Array, after: Array) -> float:
    return float(max(after.min() - before.max(), before.min() - after.max()))


def _without_spikes(side: Array) -> Array:
    """Drop the farthest tenth, but none next to the cut: those may belong on its other side."""
    distances = np.abs(side - middle(side))
    distances[:2] = 0
    return side[np.argsort(distances, kind="stable")[: len(side) - len(side) // 10]]
