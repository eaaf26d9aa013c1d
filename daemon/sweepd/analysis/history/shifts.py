"""Finds where a series changed its level: its cuts, and the steps and creep that they amount to."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepd.analysis.summary import median
from sweepd.model.history.series import Point

Array = NDArray[np.float64]

NEAR, FAR = 30, 100
"""How many builds give a level, and how many show how far its noise can reach."""

_MAD_TO_SIGMA = 1.4826
_MAX_LOG = 709.0


@dataclass(frozen=True)
class Scale:
    """The scale of a series' levels: logarithms, or multiples of `unit` if it touches zero."""

    unit: float | None

    @classmethod
    def of(cls, values: Array) -> "Scale":
        if values.min() > 0:
            return cls(None)
        sizes = np.abs(values[values != 0])
        # The second term keeps squares finite, however far apart the values are.
        return cls(max(middle(sizes), sizes.max() * 1e-100) if len(sizes) else 1.0)

    def apply(self, values: Array) -> Array:
        return values / self.unit if self.unit else np.log(np.maximum(values, 5e-324))

    def undo(self, level: float) -> float:
        value = level * self.unit if self.unit else math.exp(min(level, _MAX_LOG))
        return float(f"{value:.13g}")  # A round number comes back round.


def medians(points: Sequence[Point]) -> Array:
    return np.array([p.values[0] if len(p.values) == 1 else median(p.values) for p in points])


def middle(values: Array) -> float:
    """Return the median. numpy's own takes ten times as long on arrays this short."""
    ordered = np.sort(values, axis=None)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def spread(residuals: Array) -> float:
    """Estimate the standard deviation of zero-centred noise, unmoved by spikes."""
    sizes = np.abs(residuals)
    # In coarse data most are zero, and the noise shows only in their mean.
    return _MAD_TO_SIGMA * middle(sizes) or float(sizes.mean())


def noise(levels: Array) -> float:
    """Estimate noise from successive differences, so that steps and trends do not count."""
    steps = levels[1:] - levels[:-1]
    return spread(steps - middle(steps)) / math.sqrt(2)


def sampling_error(points: Sequence[Point], scale: Scale) -> float:
    """Estimate how far a build's median strays by sampling alone, which is the noise's floor."""
    errors = []
    for point in points[-10:]:
        if len(point.values) > 2:
            samples = scale.apply(np.array(point.values, dtype=float))
            deviation = _MAD_TO_SIGMA * middle(np.abs(samples - middle(samples)))
            errors.append(deviation * math.sqrt(math.pi / 2 / len(samples)))
    return median(errors) if errors else 0.0


# Rank-sum scores that pure noise rarely reaches, at any one split and over any one stretch.
_SPLIT_SCORE, _STRETCH_SCORE = 3.0, 4.4
_END_PENALTY = 0.4
_SHORTEST = 4
_STRETCHES = np.unique(np.geomspace(_SHORTEST, FAR, 24).astype(int))
# A shorter level counts if a gap of this many times the noise parts it from its neighbour.
_MIN_IF_PLAIN, _PLAIN_GAP = 3, 8.0
# A large step needs only to be clear of the builds before it, in an order that is this rare.
_LARGE, _RARE_ORDER = math.log(1.5), 100
VERY_LARGE = math.log(2.5)
"""A shift this large needs only two builds. Shared machines can double a time for two in a row."""


def find_cuts(levels: Array, min_noise: float) -> list[int]:
    """Return the first build of each new level, oldest first."""
    found, pending = [], [(0, len(levels))]
    while pending:
        start, end = pending.pop()
        part = levels[start:end]
        if len(part) <= _SHORTEST or part.min() == part.max():
            continue
        cuts = _rank_cuts(part) or _plain_cut(part, min_noise, end == len(levels))
        if cuts := [start + cut for cut in cuts]:
            found += cuts
            pending += itertools.pairwise([start, *cuts, end])
    return sorted(found)


def _rank_cuts(levels: Array) -> list[int]:
    """Find the best single split by ranks or, for a level that came and went, its two ends."""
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
    """Place a cut, which ranks blur, by asking which of its two levels each point is nearer."""
    first = max(0, cut - 2 * NEAR)
    around = levels[first : cut + 2 * NEAR]
    before, after = middle(around[: cut - first]), middle(around[cut - first :])
    low = max(_MIN_IF_PLAIN, cut - NEAR)
    high = min(len(levels) - _MIN_IF_PLAIN, cut + NEAR)
    if before == after or low > high:
        return cut
    scale = max(noise(around), abs(after - before) / 10)
    misfit = [np.log1p(((around - level) / scale) ** 2 / 3) for level in (before, after)]
    cost = (misfit[0] - misfit[1]).cumsum()[low - 1 - first : high - first]
    chances = np.exp(2 * (cost.min() - cost)).cumsum()
    return low + int(chances.searchsorted(chances[-1] / 2))


def _plain_cut(levels: Array, min_noise: float, is_latest: bool) -> list[int]:
    """Find an obvious step that is too recent for ranks, or in too short a history."""
    count = len(levels)
    cuts = np.arange(_MIN_IF_PLAIN, count - (1 if is_latest else _MIN_IF_PLAIN - 1))
    cuts = cuts[np.minimum(cuts, count - cuts) <= NEAR // 2]
    # Across a plain step, the two builds on one side are both far from the two on the other.
    left, right = (levels[cuts - 2], levels[cuts - 1]), (levels[cuts], levels[cuts + 1])
    gaps = np.maximum(
        np.minimum(*right) - np.maximum(*left), np.minimum(*left) - np.maximum(*right)
    )
    for at in np.argsort(-gaps)[:3]:
        cut = int(cuts[at])
        if gaps[at] > 0 and is_plain(levels[:cut], levels[cut:], min_noise):
            return [cut]
    return []


def is_plain(before: Array, after: Array, min_noise: float) -> bool:
    """Say whether two levels are so far apart that no more builds need be waited for."""
    before, after = before[-FAR:], after[:NEAR]
    size = abs(middle(after) - middle(before))
    is_young = len(after) < _MIN_IF_PLAIN
    is_large = size >= (VERY_LARGE if is_young else _LARGE)
    is_large = is_large and _gap(before, after) > max(size / 10, 3 * min_noise)
    if is_large and math.comb(len(before) + len(after), len(after)) >= _RARE_ORDER:
        return True
    if min(len(before), len(after) + is_large) < _MIN_IF_PLAIN:
        return False
    # Where the series has strayed twice before, a short stay is just one more spike.
    visits = (np.abs(before - middle(before)) > size / 2).sum()
    if visits > 1 and len(after) < 2 * _SHORTEST:
        return False
    before, after = _without_spikes(before[::-1][:NEAR]), _without_spikes(after)
    if (gap := _gap(before, after)) <= 0:
        return False
    spread = np.concatenate([before - before.mean(), after - after.mean()]).std(ddof=2)
    return bool(gap > _PLAIN_GAP * max(spread, min_noise))


def _gap(before: Array, after: Array) -> float:
    return float(max(after.min() - before.max(), before.min() - after.max()))


def _without_spikes(side: Array) -> Array:
    """Drop the farthest tenth, but none next to the cut: those may belong on its other side."""
    distances = np.abs(side - middle(side))
    distances[:2] = 0
    return side[np.argsort(distances, kind="stable")[: len(side) - len(side) // 10]]


# A step is held until its size times its builds reaches this: 12 builds for 5%, 3 for 20%.
_PATIENCE = 0.6
# It is held, too, until it is this many standard errors beyond half of `min_effect`.
_SURE_SCORE = 3.0
# One shape beats another if it saves this many variances of squared error.
_DECISIVE = 10.0
_CREEP_POINTS, _CREEP_SIGMAS, _STAIR_SIGMAS = 4, 6.0, 5.0


@dataclass(frozen=True)
class Shift:
    index: int
    """The first build at the new level."""
    before: float
    size: float
    since: int | None = None
    """For creep: the last build at the old level."""
    held: bool = False
    """Whether more builds must come before the shift is reported."""
    abrupt: bool = False
    """Whether the shift is too sudden to be part of a drift."""
    plain: bool = False
    """Whether its two levels are so far apart that noise cannot explain it."""


def find_shifts(levels: Array, effect: float, min_noise: float = 0.0) -> list[Shift]:
    """Find the shifts of at least `effect`, oldest first."""
    effect = max(effect - 1e-12, 1e-12)
    cuts = find_cuts(levels, min_noise)
    steps = _steps(levels, cuts)
    shifts: list[Shift] = []
    start = 0
    for creep in _creeps(levels, steps, effect):
        assert creep.since is not None
        shifts += [*_judged(levels, cuts, start, creep.since + 1, effect, min_noise), creep]
        start = creep.index
    return shifts + _judged(levels, cuts, start, len(levels), effect, min_noise)


def _sides(levels: Array, cuts: list[int]) -> Iterator[tuple[int, Array, Array]]:
    edges = [0, *cuts, len(levels)]
    for start, cut, end in zip(edges, cuts, edges[2:], strict=False):
        yield cut, levels[start:cut], levels[cut:end]


def _differences(before: Array, after: Array) -> Array:
    """Return all differences. Their median, the Hodges-Lehmann shift, is steady between modes."""
    return np.sort(after[:NEAR, None] - before[-NEAR:], axis=None)


def _steps(levels: Array, cuts: list[int]) -> list[Shift]:
    return [
        Shift(cut, middle(before[-NEAR:]), middle(_differences(before, after)))
        for cut, before, after in _sides(levels, cuts)
    ]


def _judged(
    levels: Array, cuts: list[int], start: int, end: int, effect: float, min_noise: float
) -> list[Shift]:
    """Find the steps between two builds."""
    levels, cuts = levels[start:end], [cut - start for cut in cuts if start < cut < end]
    # Dropping a cut changes the levels beside it, so they go one at a time.
    while steps := _steps(levels, cuts):
        smallest = min(steps, key=lambda step: abs(step.size))
        if abs(smallest.size) >= effect:
            break
        cuts.remove(smallest.index)
    judged = []
    for step, (cut, before, after) in zip(steps, _sides(levels, cuts), strict=True):
        plain = is_plain(before, after, min_noise)
        if plain or not _is_change_of_mix(before, after, step.size):
            held = not plain and not _is_sure(before, after, step.size, effect)
            abrupt = _is_abrupt(before, after)
            judged.append(
                Shift(start + cut, step.before, step.size, held=held, abrupt=abrupt, plain=plain)
            )
    return judged


def _is_sure(before: Array, after: Array, size: float, effect: float) -> bool:
    # The first few builds of a history are a poor guide to its noise, so they add to the wait.
    patience = _PATIENCE * (5 if len(before) < NEAR // 3 else 1)
    if len(after) < min(patience / abs(size), NEAR):
        return False
    differences = _differences(before, after)
    error = math.sqrt(len(differences) * (len(before[-NEAR:]) + len(after[:NEAR]) + 1) / 12)
    outside = math.floor(len(differences) / 2 - _SURE_SCORE * error)
    if outside < 0:
        return False
    return bool((differences[outside] if size > 0 else -differences[-1 - outside]) >= effect / 2)


def _is_change_of_mix(before: Array, after: Array, size: float) -> bool:
    """Say whether a shift is only a new mix of the same modes.

    A real step moves the fastest builds or the slowest. A short run in one mode is luck, so a
    young level must go beyond what was seen before.
    """
    old, new = (np.sort(side * np.sign(size)) for side in (before[-FAR:], after[:FAR]))
    near, far = (
        new[way * (len(new) // 10) - (way < 0)] - old[way * (len(old) // 10) - (way < 0)]
        for way in (1, -1)
    )
    return bool(max(far, near if len(new) >= NEAR * 2 // 3 else far) < abs(size) / 4)


def _tamed(*parts: Array) -> tuple[Array, float]:
    """Return the parts joined with spikes clipped, and the squared error of their flat levels."""
    fit = np.concatenate([np.full(len(part), middle(part)) for part in parts])
    residuals = np.concatenate(parts) - fit
    reach = 3 * spread(residuals)
    residuals = residuals.clip(-reach, reach)
    return fit + residuals, float(residuals @ residuals)


def _is_abrupt(before: Array, after: Array) -> bool:
    """Say whether two flat levels fit far better than one slope."""
    levels, step_error = _tamed(before[-2 * NEAR :], after[: 2 * NEAR])
    time, levels = np.arange(len(levels)) - (len(levels) - 1) / 2, levels - levels.mean()
    line_error = levels @ levels - (levels @ time) ** 2 / (time @ time)
    return bool(line_error - step_error > _DECISIVE * step_error / len(levels))


def _creeps(levels: Array, steps: list[Shift], effect: float) -> Iterator[Shift]:
    """Find drifts, which show as a staircase of blurred cuts or, early on, as no cut at all."""
    edges = [0, *(step.index for step in steps), len(levels)]
    parts = [levels[start:end] for start, end in itertools.pairwise(edges)]
    # Each cut was put where it fits best, so a stair near the size of the noise can look abrupt.
    tall = _STAIR_SIGMAS * noise(levels) if steps else 0
    ways = [
        0 if abs(step.size) > tall and _is_abrupt(*parts[at : at + 2]) else np.sign(step.size)
        for at, step in enumerate(steps)
    ]
    runs = [list(run) for way, run in itertools.groupby(range(len(ways)), ways.__getitem__) if way]
    spans = [(run[0], run[-1] + 2) for run in runs]
    if not (ways and ways[-1]) and _ends_differ(parts[-1]):
        spans.append((len(parts) - 1, len(parts)))
    settled = 0
    for first, last in spans:
        start = max(edges[first], settled)
        own = [levels[start : edges[first + 1]], *parts[first + 1 : last]]
        if abs(middle(own[-1][-_CREEP_POINTS:]) - middle(own[0][:_CREEP_POINTS])) < effect:
            continue
        if (ramp := _ramp(own)) and abs(ramp.size) >= 2 * effect:
            assert ramp.since is not None
            settled = start + ramp.index
            yield Shift(settled, ramp.before, ramp.size, start + ramp.since, ramp.held)


def _ends_differ(levels: Array) -> bool:
    if len(levels) < 2 * _CREEP_POINTS:
        return False
    first, last = levels[:_CREEP_POINTS], levels[-_CREEP_POINTS:]
    gap = max(last.min() - first.max(), first.min() - last.max())
    return bool(gap > 0 and gap > _CREEP_SIGMAS * noise(levels))


def _ramp(parts: list[Array]) -> Shift | None:
    """Fit a slope between two flat levels, unless steps fit about as well."""
    levels, step_error = _tamed(*parts)
    count, mean = len(levels), levels.mean()
    if count < 2 * _CREEP_POINTS:
        return None
    levels = levels - mean
    knots = np.unique(np.linspace(0, count - 1, 21).round())
    starts, ends = (knots[each] for each in np.triu_indices(len(knots), 1))
    shapes = ((np.arange(count) - starts[:, None]) / (ends - starts)[:, None]).clip(0, 1)
    heights = shapes.mean(axis=1)
    shapes -= heights[:, None]
    products, norms = (shapes * levels).sum(axis=1), (shapes * shapes).sum(axis=1)
    best = int((products**2 / norms).argmax())
    size = products[best] / norms[best]
    error = levels @ levels - size * products[best]
    # One step is the simpler story. Each further one must earn its place.
    allowance = _DECISIVE * (len(parts) - 2.5) * error / count
    if ends[best] - starts[best] < 2 * _CREEP_POINTS - 1 or error >= step_error + allowance:
        return None
    index = min(int(ends[best]), count - _CREEP_POINTS)
    held = bool(abs(size) < _CREEP_SIGMAS * math.sqrt(max(error, 0) / count))
    return Shift(index, float(mean - size * heights[best]), float(size), int(starts[best]), held)
