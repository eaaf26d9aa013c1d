"""What a series' cuts amount to: steps, steps that are still held, and creep."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sweepd.analysis.history.cuts import find_cuts, is_plain
from sweepd.analysis.history.levels import FAR, NEAR, Array, middle, noise, spread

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
    """More builds must come before it is reported."""
    abrupt: bool = False
    """It cannot be a part of a drift."""
    plain: bool = False
    """Its two levels are so far apart that noise cannot explain it."""


def find_shifts(levels: Array, effect: float, least_noise: float = 0.0) -> list[Shift]:
    """Those of at least `effect`, oldest first."""
    effect = max(effect - 1e-12, 1e-12)
    cuts = find_cuts(levels, least_noise)
    steps = _steps(levels, cuts)
    shifts: list[Shift] = []
    start = 0
    for creep in _creeps(levels, steps, effect):
        assert creep.since is not None
        shifts += [*_judged(levels, cuts, start, creep.since + 1, effect, least_noise), creep]
        start = creep.index
    return shifts + _judged(levels, cuts, start, len(levels), effect, least_noise)


def _sides(levels: Array, cuts: list[int]) -> Iterator[tuple[int, Array, Array]]:
    edges = [0, *cuts, len(levels)]
    for start, cut, end in zip(edges, cuts, edges[2:], strict=False):
        yield cut, levels[start:cut], levels[cut:end]


def _differences(before: Array, after: Array) -> Array:
    """Their median is the Hodges-Lehmann shift, which does not leap between two modes."""
    return np.sort(after[:NEAR, None] - before[-NEAR:], axis=None)


def _steps(levels: Array, cuts: list[int]) -> list[Shift]:
    return [
        Shift(cut, middle(before[-NEAR:]), middle(_differences(before, after)))
        for cut, before, after in _sides(levels, cuts)
    ]


def _judged(
    levels: Array, cuts: list[int], start: int, end: int, effect: float, least_noise: float
) -> list[Shift]:
    """The steps between two builds."""
    levels, cuts = levels[start:end], [cut - start for cut in cuts if start < cut < end]
    # Dropping a cut changes the levels beside it, so they go one at a time.
    while steps := _steps(levels, cuts):
        smallest = min(steps, key=lambda step: abs(step.size))
        if abs(smallest.size) >= effect:
            break
        cuts.remove(smallest.index)
    judged = []
    for step, (cut, before, after) in zip(steps, _sides(levels, cuts), strict=True):
        plain = is_plain(before, after, least_noise)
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
    """A step moves the fastest builds or the slowest. A new mix of the same modes moves neither.

    A short run in one mode is luck, so a young level must go beyond what was seen before.
    """
    old, new = (np.sort(side * np.sign(size)) for side in (before[-FAR:], after[:FAR]))
    near, far = (
        new[way * (len(new) // 10) - (way < 0)] - old[way * (len(old) // 10) - (way < 0)]
        for way in (1, -1)
    )
    return bool(max(far, near if len(new) >= NEAR * 2 // 3 else far) < abs(size) / 4)


def _tamed(*parts: Array) -> tuple[Array, float]:
    """The parts joined, with spikes drawn in; and the squared error of a flat level for each."""
    fit = np.concatenate([np.full(len(part), middle(part)) for part in parts])
    residuals = np.concatenate(parts) - fit
    reach = 3 * spread(residuals)
    residuals = residuals.clip(-reach, reach)
    return fit + residuals, float(residuals @ residuals)


def _is_abrupt(before: Array, after: Array) -> bool:
    """Whether two flat levels fit far better than one slope."""
    levels, step_error = _tamed(before[-2 * NEAR :], after[: 2 * NEAR])
    time, levels = np.arange(len(levels)) - (len(levels) - 1) / 2, levels - levels.mean()
    line_error = levels @ levels - (levels @ time) ** 2 / (time @ time)
    return bool(line_error - step_error > _DECISIVE * step_error / len(levels))


def _creeps(levels: Array, steps: list[Shift], effect: float) -> Iterator[Shift]:
    """A drift shows as a staircase of blurred cuts or, while it is young, as no cut at all."""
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
    """The best fit of a slope between two flat levels, unless steps fit about as well."""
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
