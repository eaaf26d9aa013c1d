"""Which candidate leads, and which others the data cannot tell from it."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from sweepd.analysis.levels import Levels, Runs, on_log_scale
from sweepd.analysis.summary import deviation, mean, median

Costs: TypeAlias = Sequence[float]

# 5% is shared between two directions and three tests, and then between the leader's rivals.
_LEVEL = 0.05 / 6
_FEWEST_FOR_OWN_NOISE = 3
_FREEDOM_BORROWED = 4
_CLIP_AT_MEDIANS = 3.0
# In standard deviations. It keeps one unlucky run from putting a candidate out for good.
_BENEFIT_OF_DOUBT = 0.5


class Ranking:
    """Two candidates are compared only in the turns that both ran in, so that drift cancels."""

    def __init__(self, candidates: Sequence[Runs]) -> None:
        self._candidates = on_log_scale(candidates)
        self._levels = levels = Levels(self._candidates)
        self.order = levels.order()
        """Positions, best first."""
        self._turn_noise = levels.noise_by_turn()
        self._pooled = _pooled_noise([list(runs.values()) for runs in self._candidates])

    @property
    def is_exact(self) -> bool:
        """Something was repeated, and nothing varied."""
        return self._pooled[1] > 0 and not self._pooled[0]

    def tied(self, strictness: float = 1) -> list[int]:
        """Those that are not shown to be behind the leader, best first."""
        leader, *rivals = self.order
        level = _LEVEL / strictness / max(1, len(rivals))
        return [at for at in rivals if not self._is_behind(leader, at, level)]

    def lags(self) -> dict[int, float]:
        """Roughly how many standard errors each is behind the leader. Empty if noise is unknown.

        It guides what to run next, and is no test.
        """
        squares, freedom = (sum(each[n] for each in self._turn_noise.values()) for n in (0, 1))
        if freedom < 1 or not squares:
            return {}
        leader, noise = self.order[0], math.sqrt(squares / freedom)
        weights = [1 / len(runs) for runs in self._candidates]
        return {
            at: (self._levels.gap(leader, at) / noise - _BENEFIT_OF_DOUBT * weights[at])
            / math.sqrt(weights[at] + weights[leader])
            for at in self.order[1:]
        }

    def _is_behind(self, leader: int, rival: int, level: float) -> bool:
        first, second = self._candidates[leader], self._candidates[rival]
        if not (turns := sorted(first.keys() & second.keys())):
            return False
        ahead, behind = ([runs[turn] for turn in turns] for runs in (first, second))
        # Where the machine holds still, pairing wastes half the degrees of freedom.
        return (
            self._paired_p(turns, ahead, behind) <= level
            or _welch_p(ahead, behind, self._pooled) <= level
            or _is_behind_by_ranks(ahead, behind, level)
        )

    def _paired_p(self, turns: Sequence[int], ahead: Costs, behind: Costs) -> float:
        """One-sided. The rest of the field lends a little of what it shows of the noise."""
        gaps = [b - a for a, b in zip(ahead, behind, strict=True)]
        if reach := _CLIP_AT_MEDIANS * median([abs(gap) for gap in gaps]):
            gaps = [min(max(gap, -reach), reach) for gap in gaps]
        degrees = len(gaps) - 1
        own = deviation(gaps) ** 2 if degrees else 0.0
        known = [self._turn_noise[turn] for turn in turns if turn in self._turn_noise]
        squares, freedom = sum(each[0] for each in known), sum(each[1] for each in known)
        borrowed = min(round(freedom - degrees, 6), _FREEDOM_BORROWED)
        if borrowed >= 1:
            field = 2 * squares / freedom
            variance = max(own, (degrees * own + borrowed * field) / (degrees + borrowed))
            return _t_tail(mean(gaps), math.sqrt(variance / len(gaps)), degrees + borrowed)
        # With a coarse clock, a few gaps are often equal by chance.
        return (
            _t_tail(mean(gaps), math.sqrt(own / len(gaps)), degrees) if own or degrees > 3 else 1.0
        )


def _t_tail(gap: float, error: float, freedom: float) -> float:
    if not error:
        return 0.0 if gap > 0 else 1.0
    from scipy.special import stdtr  # Heavy, and only noisy rankings need it.

    return float(stdtr(freedom, -gap / error))


def _pooled_noise(candidates: Sequence[Costs]) -> tuple[float, int]:
    """The standard deviation within candidates, and its degrees of freedom."""
    repeated = [costs for costs in candidates if len(costs) > 1]
    freedom = sum(len(costs) - 1 for costs in repeated)
    shares = (deviation(costs) * math.sqrt((len(costs) - 1) / freedom) for costs in repeated)
    return math.hypot(*shares), freedom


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
    freedom = 1 / sum((part / error) ** 4 / degrees for part, degrees in errors) if error else 1
    return _t_tail(gap, error, min(freedom, pooled[1]))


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
