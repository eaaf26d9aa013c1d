"""Which candidate leads, and which others the data cannot tell from it."""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from sweepd.analysis.summary import deviation, mean, median, robust_deviation

Costs: TypeAlias = Sequence[float]
"""One candidate's measurements, signed so that lower is better."""

# 5% is shared between two directions and two tests, and then between the leader's rivals.
_LEVEL = 0.05 / 4
_FEWEST_FOR_OWN_NOISE = 3
_CLIP_AT_SIGMAS = 3.0


def on_log_scale(candidates: Sequence[Costs]) -> Sequence[Costs]:
    """Noise grows with the level, and logs even that out. Around zero there are none to take."""
    every = list(itertools.chain(*candidates))
    sign = 1 if min(every) > 0 else -1 if max(every) < 0 else 0
    if not sign:
        return candidates
    return [[sign * math.log(sign * cost) for cost in costs] for costs in candidates]


def tied_with(leader: int, candidates: Sequence[Costs], strictness: float = 1) -> list[int]:
    """The positions of the candidates that are not shown to be behind the leader."""
    if len(candidates) == 1:
        return []
    level, pooled = _LEVEL / strictness / (len(candidates) - 1), pooled_noise(candidates)
    ahead = candidates[leader]
    return [
        position
        for position, costs in enumerate(candidates)
        if position != leader
        and _welch_p(ahead, costs, pooled) > level
        and not _is_behind_by_ranks(ahead, costs, level)
    ]


def pooled_noise(candidates: Sequence[Costs]) -> tuple[float, int]:
    """The standard deviation within candidates, and its degrees of freedom."""
    repeated = [costs for costs in candidates if len(costs) > 1]
    freedom = sum(len(costs) - 1 for costs in repeated)
    shares = (deviation(costs) * math.sqrt((len(costs) - 1) / freedom) for costs in repeated)
    return math.hypot(*shares), freedom


def steady_means(candidates: Sequence[Costs]) -> list[float]:
    """Far-out values are first pulled in, so that a mean is both precise and safe."""
    steps = [after - before for costs in candidates for before, after in itertools.pairwise(costs)]
    reach = _CLIP_AT_SIGMAS * robust_deviation(steps) / math.sqrt(2) if steps else 0.0

    def steady(costs: Costs) -> float:
        if len(costs) < _FEWEST_FOR_OWN_NOISE or not reach:
            return mean(costs)
        centre = median(costs)
        return mean([min(max(cost, centre - reach), centre + reach) for cost in costs])

    return [steady(costs) for costs in candidates]


def _welch_p(ahead: Costs, behind: Costs, pooled: tuple[float, int]) -> float:
    """One-sided. A candidate with few samples borrows the noise of the whole workload."""
    if not pooled[1]:
        return 1.0
    errors = []
    for costs in (ahead, behind):
        has_own = len(costs) >= _FEWEST_FOR_OWN_NOISE
        noise, degrees = (deviation(costs), len(costs) - 1) if has_own else pooled
        errors.append((noise / math.sqrt(len(costs)), degrees))
    gap, error = mean(behind) - mean(ahead), math.hypot(errors[0][0], errors[1][0])
    if not error:
        return 0.0 if gap > 0 else 1.0
    from scipy.special import stdtr  # Heavy, and only noisy rankings need it.

    freedom = 1 / sum((part / error) ** 4 / degrees for part, degrees in errors)
    return float(stdtr(min(freedom, pooled[1]), -gap / error))


def _is_behind_by_ranks(ahead: Costs, behind: Costs, level: float) -> bool:
    """One-sided Mann-Whitney, which sees past a spike."""
    # So few values fall in any given order by luck too often, whatever the normal tail says.
    too_few = math.comb(len(ahead) + len(behind), len(ahead)) * Fraction(level) < 1
    if too_few or max(behind) <= min(ahead):
        return False
    places = {cost: place for place, cost in enumerate(sorted({*ahead, *behind}))}
    orders = (tuple(sorted(places[cost] for cost in costs)) for costs in (ahead, behind))
    return _rank_sum_p(*orders) <= level


@functools.lru_cache(maxsize=1024)
def _rank_sum_p(ahead: tuple[int, ...], behind: tuple[int, ...]) -> float:
    """A call takes a millisecond, and thousands of small workloads share a few orders."""
    from scipy.stats import mannwhitneyu  # Heavier still, so it is asked last.

    return float(mannwhitneyu(ahead, behind, alternative="less", method="asymptotic").pvalue)
