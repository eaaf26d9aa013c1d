"""A test on pairs of measurements that stays valid however often it is consulted.

If two builds are alike and each pair runs in random order, a pair's log ratio is as likely to be
positive as negative, whatever the noise looks like. So no way of betting on its sign can expect a
gain, and by Ville's inequality the chance of ever multiplying a stake by 1/alpha is at most alpha.
Trying every other centre in place of zero gives the interval.
"""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from sweepd.model.base.values import Better

Verdict: TypeAlias = Literal["worse", "better", "same", "undecided"]

ALPHA = 0.05
# Three gamblers share the stake. Two expect a small and a large change in normal noise, and hold
# a little back so that a spike cannot ruin them. The third suits ragged noise: it stakes less,
# on little more than the sign.
_BOLDNESS = np.array([[0.5], [1.5], [20.0]])
_MOST_STAKED = np.array([[0.95], [0.95], [0.35]])
_SHARE = np.array([0.15, 0.57, 0.28])
_LARGEST_LOG_RATIO = 20.0
_FINEST = 1e-12
_NOISE_MEMORY = 200


def log_ratio(base: float, head: float) -> float:
    """log(head / base), extended to zero and to negative values; swapping them flips its sign."""
    if base == head:
        return 0.0
    if min(base, head) > 0 or max(base, head) < 0:
        size = min(abs(math.log(abs(head)) - math.log(abs(base))), _LARGEST_LOG_RATIO)
    else:
        size = _LARGEST_LOG_RATIO
    return size if head > base else -size


def fewest_pairs(alpha: float) -> int:
    """No verdict can come sooner, however plain the change."""
    return next(n for n in itertools.count(1) if PairedTest([1.0] * n, alpha).shows(1))


class PairedTest:
    """`ratios` are the pairs' log ratios, oldest first."""

    def __init__(self, ratios: Sequence[float], alpha: float = ALPHA) -> None:
        self._ratios = np.array(ratios)
        self._noise = np.array(_noise_before_each(ratios))
        self._enough = math.log(2 / alpha)

    def evidence(self, direction: int, beyond: float = 0.0) -> float:
        """The log of the winnings from betting on a centre above (1) or below (-1) `beyond`."""
        surprise = direction * (self._ratios - beyond) / self._noise
        winnings = np.log1p(_MOST_STAKED * np.tanh(_BOLDNESS * surprise)).sum(axis=1)
        return float(np.logaddexp.reduce(winnings + np.log(_SHARE)))

    def shows(self, direction: int, beyond: float = 0.0) -> bool:
        return self.evidence(direction, beyond) >= self._enough

    def centre(self) -> float:
        """The Hodges-Lehmann estimate, which is nearly as precise as a mean and ignores spikes."""
        if len(self._ratios) > _NOISE_MEMORY:
            return float(np.median(self._ratios))
        first, second = np.triu_indices(len(self._ratios))
        return float(np.median(self._ratios[first] + self._ratios[second]) / 2)

    def verdict(self, better: Better, min_effect: float) -> Verdict:
        least = math.log1p(-min_effect) if min_effect < 1 else -2 * _LARGEST_LOG_RATIO
        most = math.log1p(min_effect)
        for direction, margin in ((1, most), (-1, least)):
            if self.shows(direction) and direction * (self.centre() - margin) >= -_FINEST:
                return "better" if (direction > 0) == (better == "higher") else "worse"
        within = self.shows(1, least - _FINEST) and self.shows(-1, most + _FINEST)
        return "same" if within else "undecided"

    def estimate(self) -> tuple[float | None, float | None, float | None]:
        """head/base - 1, then its interval. None stands for no finite figure."""
        low, high = self._edge(1), self._edge(-1)
        centre = self.centre()
        return _as_change(centre), _as_change(min(low, centre)), _as_change(max(high, centre))

    def _edge(self, direction: int) -> float:
        """Evidence falls steadily as the centre under test moves towards the data."""
        ruled_out, plausible = -direction * 2 * _LARGEST_LOG_RATIO, direction * _LARGEST_LOG_RATIO
        if not self.shows(direction, ruled_out):
            return ruled_out
        while abs(plausible - ruled_out) > 1e-7:
            middle = (plausible + ruled_out) / 2
            if self.shows(direction, middle):
                ruled_out = middle
            else:
                plausible = middle
        return plausible


def _as_change(ratio: float) -> float | None:
    return math.expm1(ratio) if ratio < _LARGEST_LOG_RATIO / 2 else None


def _noise_before_each(ratios: Sequence[float]) -> list[float]:
    """A bet may be sized by earlier pairs only. With too few, it goes on the sign alone."""
    noise: list[float] = []
    steps: list[float] = []
    for count in range(len(ratios)):
        if 2 <= count <= _NOISE_MEMORY:
            bisect.insort(steps, abs(ratios[count - 1] - ratios[count - 2]))
        noise.append(max(steps[(len(steps) - 1) // 2] if steps else 0.0, _FINEST / 1000))
    return noise
