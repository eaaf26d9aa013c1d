"""Finds the front of trade-offs: the candidates that no other beats on every objective."""

import itertools
from collections.abc import Iterator, Sequence

from sweepd.analysis.ranking import Ranking, Runs

# Each candidate is tested against only this many others, so that thousands stay affordable.
_MAX_RIVALS = 8


def beaters(costs: Sequence[Sequence[float]]) -> Iterator[list[int]]:
    """Yield for each point a few of those that beat it, strongest first. Lower costs are better."""
    import numpy as np  # The daemon starts without it.

    if not costs:
        return
    table = np.array(costs).T
    order = np.argsort(table.argsort(kind="stable").argsort().sum(axis=0), kind="stable")
    ordered = np.ascontiguousarray(table[:, order])
    for own in table.T[:, :, None]:
        is_beater = (ordered <= own).all(axis=0) & (ordered < own).any(axis=0)
        yield order[is_beater][:_MAX_RIVALS].tolist()


def depths(costs: Sequence[Sequence[float]]) -> list[int]:
    """Return each point's depth: 0 on the front, 1 on the front of the rest, and so on."""
    import numpy as np

    table, found = np.array(costs), np.zeros(len(costs), int)
    # Whatever beats a point sorts before it, and so has its depth already.
    for at in sorted(range(len(costs)), key=lambda at: tuple(costs[at])):
        is_beater = (table <= table[at]).all(axis=1) & (table < table[at]).any(axis=1)
        found[at] = found[is_beater].max(initial=-1) + 1
    return list(found.tolist())


class Front:
    """Judges candidates by several objectives, each of which has a `Ranking` of its own."""

    def __init__(self, objectives: Sequence[Sequence[Runs]], strictness: float = 1) -> None:
        """`objectives` holds, for each objective, the runs of every candidate."""
        self._objectives, self._strictness = objectives, strictness
        self._rankings = [Ranking(candidates) for candidates in objectives]
        levels = list(zip(*(ranking.levels for ranking in self._rankings), strict=True))
        self._beaters = list(beaters(levels))
        self.is_exact = all(ranking.is_exact for ranking in self._rankings)
        """Something was repeated, and nothing varied."""

    def apparent(self) -> list[int]:
        """Return those that no other seems to beat, best in the first objective first."""
        return [at for at in self._rankings[0].order if not self._beaters[at]]

    def members(self) -> list[int]:
        """Return those that no other is shown to beat, best in the first objective first."""
        return [
            at
            for at in self._rankings[0].order
            if not any(self._is_shown_to_beat(rival, at) for rival in self._beaters[at])
        ]

    def tied(self, members: Sequence[int]) -> list[int]:
        """Return the members whose place may be luck, as they win nothing for sure from another."""
        rivals = {at: set(self._beaters[at]).intersection(members) for at in members}
        for ranking in self._rankings:
            order = [at for at in ranking.order if at in rivals]
            for gap in range(1, _MAX_RIVALS // 2):
                for one, other in zip(order, order[gap:], strict=False):
                    rivals[one].add(other)
                    rivals[other].add(one)
        return [at for at in members if not all(any(self._leads(at, r)) for r in rivals[at])]

    def _leads(self, one: int, other: int) -> Iterator[bool]:
        return (ranking.is_ahead(one, other, self._strictness) for ranking in self._rankings)

    def _is_shown_to_beat(self, one: int, other: int) -> bool:
        leads = list(self._leads(one, other))
        open_ones = itertools.compress(self._objectives, [not lead for lead in leads])
        return any(leads) and all(_are_level(each[one], each[other]) for each in open_ones)


def _are_level(one: Runs, other: Runs) -> bool:
    """Whether both had the very same value in each of several turns, as a size may."""
    turns = one.keys() & other.keys()
    return len(turns) > 1 and all(one[turn] == other[turn] for turn in turns)
