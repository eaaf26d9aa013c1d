"""Where a step lies in a range of commits, given noisy pairs of measurements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_TAIL_FREEDOM = 4
_REWEIGHTINGS = 8
_MEMORIES = (0.0, 0.5, 0.9)


class Pair(NamedTuple):
    """Two commits, by position, that ran back to back. Levels are on a log scale."""

    earlier: int
    later: int
    earlier_level: float
    later_level: float


def culprit_chances(pairs: Sequence[Pair], last: int) -> Array:
    """For each position from 0 to `last`, the chance that it is the first at the new level.

    Levels must be signed so that the step goes up. A pair's difference is immune to drift of the
    machine, while its mean says more but only as far as the machine holds still. So the two get
    separate noise levels, and means are also tried against their recent past.
    """
    earlier, later, earlier_level, later_level = np.array(pairs, dtype=float).T
    # All positions between two measured commits explain the data equally well.
    ends = np.unique(np.r_[earlier, later]).astype(int)
    earlier_up, later_up = (1.0 * (side >= ends[1:, None]) for side in (earlier, later))
    differences, means = later_level - earlier_level, (earlier_level + later_level) / 2
    fits = [
        _fit(
            (differences, later_up - earlier_up),
            (_beyond_past(means, memory), _beyond_past((earlier_up + later_up) / 2, memory)),
        )
        for memory in _MEMORIES
    ]
    likelihood = np.logaddexp.reduce(fits, axis=0)
    chances = np.zeros(last + 1)
    chances[1:] = np.repeat(np.exp(likelihood - likelihood.max()), np.diff(ends))
    return np.asarray(chances / chances.sum())


def _beyond_past(series: Array, memory: float) -> Array:
    """Each value less `memory` times the one before it. The first has none, and is dropped."""
    return series[..., 1:] - memory * series[..., :-1]


def _fit(differences: tuple[Array, Array], means: tuple[Array, Array]) -> Array:
    """Each hypothesis's log likelihood under Student's t noise, with its best step and level.

    Both arguments are observations, then a row for each hypothesis of what a unit step adds.
    """
    (gap, gap_shape), (mean, mean_shape) = differences, means
    floor = 0.02 * float(np.median(np.abs(gap[gap != 0]))) if gap.any() else 1.0
    gap_weight, mean_weight = np.ones_like(gap_shape), np.ones_like(mean_shape)
    gap_noise = mean_noise = np.ones((len(gap_shape), 1))
    for _ in range(_REWEIGHTINGS):
        centred = mean - _total(mean_weight * mean) / _total(mean_weight)
        shape = mean_shape - _total(mean_weight * mean_shape) / _total(mean_weight)
        gap_trust, mean_trust = gap_weight / gap_noise**2, mean_weight / mean_noise**2
        step = np.maximum(
            (_total(gap_trust * gap_shape * gap) + _total(mean_trust * shape * centred))
            / (_total(gap_trust * gap_shape**2) + _total(mean_trust * shape**2)),
            0,
        )
        gap_noise, gap_weight, gap_fit = _reweigh(gap - step * gap_shape, gap_weight, floor)
        mean_noise, mean_weight, mean_fit = _reweigh(centred - step * shape, mean_weight, floor)
    return gap_fit + mean_fit


def _reweigh(residuals: Array, weights: Array, floor: float) -> tuple[Array, Array, Array]:
    """One step of EM: the noise level, each residual's new weight, and the log likelihood."""
    noise = np.maximum(np.sqrt(_total(weights * residuals**2) / _total(weights)), floor)
    stretch = 1 + (residuals / noise) ** 2 / _TAIL_FREEDOM
    fit = -(np.log(noise) + (_TAIL_FREEDOM + 1) / 2 * np.log(stretch)).sum(axis=1)
    return noise, (1 + 1 / _TAIL_FREEDOM) / stretch, fit


def _total(rows: Array) -> Array:
    return np.asarray(rows.sum(axis=1, keepdims=True))
