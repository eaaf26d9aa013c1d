"""A test on pairs of measurements that stays valid however often it is consulted.

If two builds are alike and each pair runs in random order, a pair's log ratio is as likely to be
positive as negative, whatever the noise looks like. So no way of betting on its sign can expect a
gain, and by Ville's inequality the chance of ever multiplying a stake by 1/alpha is at most alpha.
Trying every other centre in place of zero gives the interval.
"""

import bisect
import copy
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sweepd.analysis.summary import median

ALPHA = 0.05
# Four gamblers share the stake. The first expects a plain change, and holds a little back so that
# a spike cannot ruin it. The second suits ragged noise: it stakes less, on little more than the
# sign. The last two are timid enough to profit, in the long run, from a change far below the noise.
_BOLDNESS = np.array([[1.0], [8.0], [1.0], [1.0]])
_MAX_STAKED = np.array([[0.95], [0.4], [0.25], [0.07]])
_SHARE = np.array([0.695, 0.245, 0.04, 0.02])
MAX_LOG_RATIO = 20.0
FINEST = 1e-12
_NOISE_MEMORY = 200
_MAX_RATIOS_AT_ONCE = 10_000


def log_ratio(base: float, head: float) -> float:
    """log(head / base), extended to zero and to negative values; swapping them flips its sign."""
    if base == head:
        return 0.0
    if min(base, head) > 0 or max(base, head) < 0:
        size = min(abs(math.log(abs(head)) - math.log(abs(base))), MAX_LOG_RATIO)
    else:
        size = MAX_LOG_RATIO
    return size if head > base else -size


@functools.cache
def fewest_pairs(alpha: float) -> int:
    """Return the fewest pairs that can give a verdict, however plain the change."""
    return next(n for n in itertools.count(1) if PairedTest([1.0] * n, alpha).shows(1))


class PairedTest:
    """Tests the centre of the pairs' log ratios, given oldest first.

    `known` is a range that holds the centre for other reasons, as it does for an exact metric.
    """

    def __init__(
        self,
        ratios: Sequence[float],
        alpha: float = ALPHA,
        known: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self._ratios = np.array(ratios)
        self._noise = np.array(_noise_before_each(ratios))
        self._alpha, self._known = alpha, known
        self._centre: float | None = None

    def at(self, alpha: float) -> Self:
        other = copy.copy(self)
        other._alpha = alpha
        return other

    def shows(self, direction: int, beyond: float = 0.0) -> bool:
        """Whether the centre is above (1) or below (-1) `beyond`."""
        if direction * (self._known[direction < 0] - beyond) > 0:
            return True
        winnings = _gains(direction * (self._ratios - beyond) / self._noise).sum(axis=1)
        return bool(np.logaddexp.reduce(winnings - self._goals()) >= 0)

    def _goals(self) -> NDArray[np.float64]:
        """Return the log of the winnings with which each gambler would prove its case alone."""
        return _goals_at(self._alpha)

    def centre(self) -> float:
        """Return the Hodges-Lehmann estimate: nearly as precise as a mean, but blind to spikes."""
        if self._centre is None:
            ratios = self._ratios.tolist()
            if len(ratios) <= _NOISE_MEMORY:
                ratios = [
                    (a + b) / 2 for a, b in itertools.combinations_with_replacement(ratios, 2)
                ]
            self._centre = median(ratios) if ratios else math.nan
        return self._centre

    def edge(self, direction: int) -> float:
        """Return the interval's low (1) or high (-1) end."""
        return self.edges([self], direction)[0]

    @staticmethod
    def edges(tests: Sequence["PairedTest"], direction: int) -> list[float]:
        """Return each test's `edge`. Thousands are found together far sooner than one by one."""
        by_length: dict[int, list[int]] = defaultdict(list)
        for place, test in enumerate(tests):
            by_length[len(test._ratios)].append(place)
        found = np.empty(len(tests))
        for length, places in by_length.items():
            step = max(1, _MAX_RATIOS_AT_ONCE // max(1, length))
            for chunk in (places[start : start + step] for start in range(0, len(places), step)):
                alike = [tests[place] for place in chunk]
                found[chunk] = direction * _low_ends(
                    direction * np.array([test._ratios for test in alike]),
                    np.array([test._noise for test in alike]),
                    np.array([test._goals() for test in alike]),
                    direction * np.array([test._known[direction < 0] for test in alike]),
                )
        return list(found.tolist())

    def pairs_to_show(self, direction: int, beyond: float = 0.0, shift: float = 0.0) -> float:
        """Estimate how many more pairs `shows` needs. It may be infinite.

        They are taken to be like the pairs so far, with `shift` added to each.
        """
        if self.shows(direction, beyond):
            return 0
        winnings = _gains(direction * (self._ratios - beyond) / self._noise).sum(axis=1)
        rates = _gains(direction * (self._ratios + shift - beyond) / self._noise[-1]).mean(axis=1)
        lacking = self._goals() - winnings
        return float(min(lacking[rates > 0] / rates[rates > 0], default=math.inf))

    def smallest_shown(self, pairs: int) -> float:
        """Return the smallest log ratio that so many such pairs would show nine times in ten."""
        if pairs < fewest_pairs(self._alpha):
            return math.inf
        scatter = self._ratios - self.centre()
        missed, shown = 0.0, MAX_LOG_RATIO
        while shown - missed > 1e-6:
            middle = (missed + shown) / 2
            gains = _gains((np.r_[scatter, -scatter] + middle) / self._noise[-1])
            unlucky = pairs * gains.mean(axis=1) - 1.28 * math.sqrt(pairs) * gains.std(axis=1)
            if np.logaddexp.reduce(unlucky - self._goals()) >= 0:
                shown = middle
            else:
                missed = middle
        return shown


@functools.lru_cache(maxsize=64)
def _goals_at(alpha: float) -> NDArray[np.float64]:
    return np.asarray(np.log(2 / alpha / _SHARE))


def _low_ends(
    ratios: NDArray[np.float64],
    noise: NDArray[np.float64],
    goals: NDArray[np.float64],
    known: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Bisect for the low end of the interval of each row. Evidence falls towards the data."""

    def is_above(bounds: NDArray[np.float64]) -> NDArray[np.bool_]:
        winnings = _gains(((ratios - bounds[:, None]) / noise)[:, None, :]).sum(axis=2)
        return np.asarray((known > bounds) | (np.logaddexp.reduce(winnings - goals, axis=1) >= 0))

    lowest = np.full(len(ratios), -2 * MAX_LOG_RATIO)
    if not (has_end := is_above(lowest)).any():
        return lowest
    ruled_out, plausible = lowest, np.full(len(ratios), MAX_LOG_RATIO)
    while plausible[0] - ruled_out[0] > 1e-7:
        middle = (plausible + ruled_out) / 2
        above = is_above(middle)
        ruled_out, plausible = (
            np.where(above, middle, ruled_out),
            np.where(above, plausible, middle),
        )
    return np.where(has_end, plausible, lowest)


def _gains(surprises: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each gambler and bet, the log of the factor by which its money grows."""
    return np.asarray(np.log1p(_MAX_STAKED * np.tanh(_BOLDNESS * surprises)))


def _noise_before_each(ratios: Sequence[float]) -> list[float]:
    """Estimate the noise before each pair, since only earlier pairs may size a bet."""
    noise: list[float] = []
    steps: list[float] = []
    for count in range(len(ratios)):
        if 2 <= count <= _NOISE_MEMORY:
            bisect.insort(steps, abs(ratios[count - 1] - ratios[count - 2]))
        noise.append(max(steps[(len(steps) - 1) // 2] if steps else 0.0, FINEST / 1000))
    return noise
