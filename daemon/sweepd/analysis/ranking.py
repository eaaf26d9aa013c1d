"""Finds which candidate leads, and which others the data cannot tell from it.

In a turn, each candidate that is still in the running runs once. A turn's number is the
repetition of its items.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias

from sweepd.analysis.summary import deviation, mean, median, robust_deviation

Runs: TypeAlias = Mapping[int, float]
"""One candidate's costs by turn. Lower is better."""

_REWEIGHTINGS = 8
_TAIL_FREEDOM = 2
_DIGITS = 12


def on_log_scale(candidates: Sequence[Runs]) -> list[Runs]:
    """Take logs, since noise grows with the level. Costs around zero are only scaled."""
    every = [cost for runs in candidates for cost in runs.values()]
    if sign := 1 if min(every) > 0 else -1 if max(every) < 0 else 0:
        return [{t: sign * math.log(sign * cost) for t, cost in r.items()} for r in candidates]
    size = max(map(abs, every)) or 1
    return [{turn: cost / size for turn, cost in runs.items()} for runs in candidates]


class Levels:
    """Fits cost = the candidate's level + the turn's shift, under noise with heavy tails."""

    def __init__(self, candidates: Sequence[Runs]) -> None:
        self._candidates = candidates
        self._turns: dict[int, list[int]] = defaultdict(list)
        for at, runs in enumerate(candidates):
            for turn in runs:
                self._turns[turn].append(at)
        self._shifts, self._levels = self._first_guess()
        for _ in range(_REWEIGHTINGS):
            if not self._refine():
                break

    def order(self) -> list[int]:
        """Return the positions, best first. Rounding errors do not part equal candidates."""
        return sorted(range(len(self._levels)), key=self.rounded().__getitem__)

    def rounded(self) -> list[float]:
        return [round(level, _DIGITS) for level in self._levels]

    def gap(self, ahead: int, behind: int) -> float:
        return self._levels[behind] - self._levels[ahead]

    def _first_guess(self) -> tuple[dict[int, float], list[float]]:
        """Guess the shifts and levels, by setting each turn against those before it."""
        shifts = {}
        totals, counts = [0.0] * len(self._candidates), [0] * len(self._candidates)
        for turn, members in sorted(self._turns.items()):
            costs = [(at, self._candidates[at][turn]) for at in members]
            gaps = [cost - totals[at] / counts[at] for at, cost in costs if counts[at]]
            shifts[turn] = median(gaps) if gaps else 0.0
            for at, cost in costs:
                totals[at] += cost - shifts[turn]
                counts[at] += 1
        steadied = ([cost - shifts[t] for t, cost in runs.items()] for runs in self._candidates)
        return shifts, list(map(median, steadied))

    def _residual(self, at: int, turn: int) -> float:
        return self._candidates[at][turn] - self._levels[at] - self._shifts[turn]

    def _refine(self) -> bool:
        """Improve the fit by one step. Return False if there is no noise to weigh."""
        residuals = [
            {turn: self._residual(at, turn) for turn in runs}
            for at, runs in enumerate(self._candidates)
        ]
        telling = [each for own in residuals if len(own) > 1 for each in own.values()]
        scale = robust_deviation(telling) if telling else 0.0
        if round(scale, _DIGITS) == 0:
            return False

        def centre(values: Sequence[float]) -> float:
            weights = [1 / (_TAIL_FREEDOM + (value / scale) ** 2) for value in values]
            return sum(w * value for w, value in zip(weights, values, strict=True)) / sum(weights)

        moves = {
            turn: centre([residuals[at][turn] for at in members])
            for turn, members in self._turns.items()
        }
        for turn, move in moves.items():
            self._shifts[turn] += move
        for at, own in enumerate(residuals):
            self._levels[at] += centre([each - moves[turn] for turn, each in own.items()])
        return True

    def noise_by_turn(self) -> dict[int, tuple[float, float]]:
        """Return each turn's sum of squared residuals, and its degrees of freedom.

        The robust fit lets one value bear all of a misfit, so residuals are centred afresh.
        """
        offsets = [
            mean([self._residual(at, turn) for turn in runs])
            for at, runs in enumerate(self._candidates)
        ]
        found = {}
        for turn, members in self._turns.items():
            if repeated := [at for at in members if len(self._candidates[at]) > 1]:
                misses = [self._residual(at, turn) - offsets[at] for at in repeated]
                centre = mean(misses)
                free = sum(1 - 1 / len(self._candidates[at]) for at in repeated)
                squares = sum((miss - centre) ** 2 for miss in misses)
                found[turn] = squares, free * (1 - 1 / len(repeated))
        return found


Costs: TypeAlias = Sequence[float]

# 5% is shared between two directions and three tests, and then between the leader's rivals.
_LEVEL = 0.05 / 6
_MIN_FOR_OWN_NOISE = 3
_FREEDOM_BORROWED = 4
_CLIP_AT_MEDIANS = 3.0
# In standard deviations. It keeps one unlucky run from putting a candidate out for good.
_BENEFIT_OF_DOUBT = 0.5


class Ranking:
    """Orders candidates. Two are compared only in the turns that they share, so drift cancels."""

    def __init__(self, candidates: Sequence[Runs]) -> None:
        self._candidates = on_log_scale(candidates)
        self._levels = levels = Levels(self._candidates)
        self.order = levels.order()
        """The candidates' positions, best first."""
        self.levels = levels.rounded()
        """Each candidate's cost without the drift between turns, on a scale of its own."""
        self._turn_noise = levels.noise_by_turn()
        self._pooled = _pooled_noise([list(runs.values()) for runs in self._candidates])

    @property
    def is_exact(self) -> bool:
        """Whether something was repeated, and nothing varied."""
        return self._pooled[1] > 0 and not self._pooled[0]

    def tied(self, strictness: float = 1) -> list[int]:
        """Return the candidates that are not shown to be behind the leader, best first."""
        leader, *rivals = self.order
        return [at for at in rivals if not self.is_ahead(leader, at, strictness)]

    def is_ahead(self, one: int, other: int, strictness: float = 1) -> bool:
        """Whether the data show that `one` is better, allowing for the number of candidates."""
        return self._is_behind(one, other, _LEVEL / strictness / max(1, len(self.order) - 1))

    def lags(self) -> dict[int, float]:
        """Estimate how many standard errors each rival lags the leader by, if noise is known.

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
        """Return a one-sided paired p-value. The other candidates help to estimate the noise."""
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
    """Return the standard deviation within candidates, and its degrees of freedom."""
    repeated = [costs for costs in candidates if len(costs) > 1]
    freedom = sum(len(costs) - 1 for costs in repeated)
    shares = (deviation(costs) * math.sqrt((len(costs) - 1) / freedom) for costs in repeated)
    return math.hypot(*shares), freedom


def _welch_p(ahead: Costs, behind: Costs, pooled: tuple[float, int]) -> float:
    """Return Welch's one-sided p-value. A candidate with few samples takes the pooled noise."""
    if not pooled[1]:
        return 1.0
    errors = []
    for costs in (ahead, behind):
        has_own = len(costs) >= _MIN_FOR_OWN_NOISE
        noise, degrees = (deviation(costs), len(costs) - 1) if has_own else pooled
        errors.append((noise / math.sqrt(len(costs)), degrees))
    gap, error = mean(behind) - mean(ahead), math.hypot(errors[0][0], errors[1][0])
    freedom = 1 / sum((part / error) ** 4 / degrees for part, degrees in errors) if error else 1
    return _t_tail(gap, error, min(freedom, pooled[1]))


def _is_behind_by_ranks(ahead: Costs, behind: Costs, level: float) -> bool:
    """Apply the one-sided Mann-Whitney test, which sees past a spike."""
    # So few values fall in any given order by luck too often, whatever the normal tail says.
    too_few = math.comb(len(ahead) + len(behind), len(ahead)) * Fraction(level) < 1
    if too_few or max(behind) <= min(ahead):
        return False
    return _rank_sum_p(ahead, behind) <= level


def _rank_sum_p(ahead: Costs, behind: Costs) -> float:
    """Return the p-value by the normal approximation, corrected for ties and continuity.

    `scipy.stats.mannwhitneyu` gives the same, but importing it takes tens of megabytes.
    """
    ordered = sorted(ahead)
    # An equal cost counts as half a win.
    wins = sum(bisect_left(ordered, cost) + bisect_right(ordered, cost) for cost in behind) / 2
    pairs, count = len(ahead) * len(behind), len(ahead) + len(behind)
    ties = sum(size**3 - size for size in Counter([*ahead, *behind]).values())
    variance = pairs / 12 * (count + 1 - ties / (count * (count - 1)))
    return math.erfc((wins - pairs / 2 - 0.5) / math.sqrt(2 * variance)) / 2
