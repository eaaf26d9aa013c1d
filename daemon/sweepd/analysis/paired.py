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
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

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
        return np.asarray(np.log(2 / self._alpha / _SHARE))

    def centre(self) -> float:
        """Return the Hodges-Lehmann estimate: nearly as precise as a mean, but blind to spikes."""
        if len(self._ratios) > _NOISE_MEMORY:
            return float(np.median(self._ratios))
        first, second = np.triu_indices(len(self._ratios))
        return float(np.median(self._ratios[first] + self._ratios[second]) / 2)

    def edge(self, direction: int) -> float:
        """Return the interval's low (1) or high (-1) end. Evidence falls towards the data."""
        ruled_out, plausible = -direction * 2 * MAX_LOG_RATIO, direction * MAX_LOG_RATIO
        if not self.shows(direction, ruled_out):
            return ruled_out
        while abs(plausible - ruled_out) > 1e-7:
            middle = (plausible + ruled_out) / 2
            if self.shows(direction, middle):
                ruled_out = middle
            else:
                plausible = middle
        return plausible

    def pairs_to_show(self, direction: int, beyond: float = 0.0) -> float:
        """Estimate how many more pairs like those so far `shows` needs. It may be infinite."""
        if self.shows(direction, beyond):
            return 0
        winnings = _gains(direction * (self._ratios - beyond) / self._noise).sum(axis=1)
        rates = _gains(direction * (self._ratios - beyond) / self._noise[-1]).mean(axis=1)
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
