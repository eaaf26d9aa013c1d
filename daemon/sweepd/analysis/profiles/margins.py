"""How far each function's change is uncertain, when there are only a few pairs.

A function's noise has two parts. The speed of the machine scales a whole run, and is known only
from the pairs. What is left, mostly the luck of sampling, shows in each run by itself, and is
alike from function to function. So that part has many more degrees of freedom.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import polygamma, stdtrit

Array = NDArray[np.float64]

# A larger function is too much of its run to be told apart from that run's speed.
_LARGEST_SHARE_TO_SPLIT = 0.2
_FEWEST_TO_POOL, _MOST_FREEDOM_BORROWED = 8, 12.0
_TINY = 1e-100


def margins(costs: Array, totals: Array, resolution: float, alpha: float) -> Array:
    """Half of each interval, such that all hold together with a chance of 1 - `alpha`.

    `costs` is by function, build and pair, and `totals` by build and pair.
    """
    count, _, pairs = costs.shape
    if pairs < 2:
        return np.full(count, np.inf)
    variance = (costs[:, -1] - costs[:, 0]).var(axis=1, ddof=1)
    freedom = np.full(count, pairs - 1.0)
    if resolution and totals.mean(axis=1).all():
        shares = (costs.mean(axis=2) / totals.mean(axis=1)).max(axis=1)
        if (small := shares <= _LARGEST_SHARE_TO_SPLIT).any():
            variance[small], freedom[small] = _split_noise(costs[small], totals, shares[small])
    # A few small counts may agree by chance, so noise is never less than one sample.
    error = np.sqrt(np.maximum(variance, resolution**2) / pairs)
    return np.asarray(error * stdtrit(freedom, 1 - alpha / 2 / max(1, count)))


def _split_noise(costs: Array, totals: Array, shares: Array) -> tuple[Array, Array]:
    """The variance of a pair's difference, and its degrees of freedom by Satterthwaite's rule."""
    degrees = costs.shape[2] - 1
    expected = costs.mean(axis=2, keepdims=True) * totals / totals.mean(axis=1, keepdims=True)
    of_speed = (expected[:, -1] - expected[:, 0]).var(axis=1, ddof=1)
    # A function's own noise moves its run's total too, which hides that share of it.
    by_build = (costs - expected).var(axis=2, ddof=1) / (1 - shares[:, None]) ** 2 + _TINY
    own = by_build.sum(axis=1)
    own_freedom = degrees * own**2 / (by_build**2).sum(axis=1)
    own, own_freedom = _pooled(own, own_freedom, costs.mean(axis=(1, 2)))
    variance = of_speed + own
    return variance, variance**2 / (of_speed**2 / degrees + own**2 / own_freedom)


def _pooled(variance: Array, freedom: Array, sizes: Array) -> tuple[Array, Array]:
    """Sampling gives a variance in step with a function's size. The closer the functions keep to
    one such rate, the more each learns from the rest, as in Smyth's moderated t-test."""
    if len(sizes) < _FEWEST_TO_POOL:
        return variance, freedom
    rates = variance / sizes
    unexplained = np.log(rates).var(ddof=1) - polygamma(1, freedom / 2).mean()
    borrowed = _MOST_FREEDOM_BORROWED
    if unexplained > polygamma(1, borrowed / 2):
        borrowed = brentq(lambda each: polygamma(1, each / 2) - unexplained, 1e-6, borrowed)
    pooled = (freedom * variance + borrowed * rates.mean() * sizes) / (freedom + borrowed)
    # Quiet neighbours are no reason to doubt a function's own noise.
    return np.maximum(pooled, variance), freedom + borrowed
