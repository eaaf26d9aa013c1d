"""Parting what candidates cost from how fast the machine was in each turn.

In a turn, each candidate that is still in the running runs once. A turn's number is the
repetition of its items.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from sweepd.analysis.summary import mean, median, robust_deviation

Runs: TypeAlias = Mapping[int, float]
"""One candidate's costs by turn. Lower is better."""

_REWEIGHTINGS = 8
_TAIL_FREEDOM = 2
_DIGITS = 12


def on_log_scale(candidates: Sequence[Runs]) -> list[Runs]:
    """Noise grows with the level, and logs even that out. Around zero there are none to take."""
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
        """Best first. Rounding errors do not part equal candidates."""
        return sorted(range(len(self._levels)), key=lambda at: round(self._levels[at], _DIGITS))

    def gap(self, ahead: int, behind: int) -> float:
        return self._levels[behind] - self._levels[ahead]

    def _first_guess(self) -> tuple[dict[int, float], list[float]]:
        """Each turn is set against those before it, whose candidates include its own."""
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
        """False if there is no noise to weigh."""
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
        """Each turn's sum of squared residuals, and its degrees of freedom.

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
