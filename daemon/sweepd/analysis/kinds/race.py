"""`[race]`: repetitions go to the candidates that could still win."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweepd.analysis.front import Front
from sweepd.analysis.kinds import Tools, limited_points
from sweepd.analysis.objective import Goal
from sweepd.analysis.ranking import Ranking
from sweepd.analysis.results import RACE, Tallies, Tally, runs_by_objective
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Params
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Interim, Round, Sample, Strategy
from sweepd.model.sweep.search import default_turns

_MIN_FOR_A_WINNER = 3
# Looking after every round gives luck many chances, so stopping early takes more than the
# evidence that would be enough at the end.
_STRICTNESS = 10
_ROUNDS = 12
_WITHIN_REACH = 1.25
"""How many standard errors a rival may lag behind the closest one, and still run."""
_DUEL_FROM = 0.9
"""The share of the budget after which only two candidates run."""


def strategy(definition: Definition, tools: Tools) -> Strategy:
    sweep, space = definition.sweep, definition.space
    assert sweep.race
    race = definition.options.applied_to(sweep.race)
    if race.until == "order":
        if len(sweep.objectives) > 1:
            raise Refused(
                'race.until: "order" needs one objective; remove it to race for the front'
            )
        from sweepd.analysis.kinds import time  # It imports numpy, which other races do without.

        return time.strategy(definition, tools)
    limited_points(space.points(), "race")
    fields = [
        (workload, [space.all_candidates[number] for number in numbers])
        for workload in space.workloads()
        if (numbers := space.candidate_numbers(workload))
    ]
    count = max((len(candidates) for _, candidates in fields), default=0)
    if race.max_runs and race.max_runs < count:
        raise Refused(f"race.max_runs: cannot run each of {count} candidates once; raise it")
    return RaceStrategy(
        fields=fields,
        workload_names=space.all_workloads.names,
        build=definition.options.build,
        goal=Goal.of(sweep),
        seed=definition.seed,
        max_runs=race.max_runs,
        max_time=race.max_time,
        repetitions=sweep.repetitions,
    )


@dataclass(kw_only=True)
class RaceStrategy:
    """Runs each workload's candidates in turns, and drops those that fall behind."""

    fields: Sequence[tuple[Params, Sequence[Params]]]
    """Each workload, with its candidates."""
    workload_names: Collection[str]
    build: str | None
    goal: Goal
    seed: int
    max_runs: int | None
    max_time: float | None = None
    repetitions: int = 1
    """How often every candidate runs before any is dropped."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        tallies = Tallies(budget.watch(samples), self.workload_names, self.goal)
        capacity = budget.capacity / max(1, len(self.fields))
        queues = (list(self._blocks(*field, tallies, capacity)) for field in self.fields)
        if blocks := budget.fit(queues):
            interim = Interim(
                spent=sum(_runs(tally) for each in tallies for tally in each.tallies.values()),
                budget=sum(self._max_runs(candidates) for _, candidates in self.fields),
                noun="runs",
                time_share=budget.share_spent,
            )
            return shuffled_blocks(blocks, shuffler(self.seed, number), interim=interim)
        return Conclusion(reason="max_time ran out" if budget.ran_out else "")

    def _max_runs(self, candidates: Sequence[Params]) -> int:
        return self.max_runs or default_turns(self.repetitions) * len(candidates)

    def _blocks(
        self, params: Params, candidates: Sequence[Params], tallies: Tallies, capacity: float
    ) -> Iterator[Block]:
        """Yield one workload's next turns. Each has a repetition number of its own."""
        max_runs = self._max_runs(candidates)
        workload = tallies.get(params)
        field = workload.with_role(RACE)
        begun = max((1 + max(tally.turns, default=0) for tally in field), default=0)
        turns = range(begun, min(self.repetitions, max_runs // len(candidates)))
        if not turns:
            tallies.find_objective(workload)
            spent = sum(map(_runs, field))
            running = [tally for tally in field if tally.can_win]
            share_spent, left = spent / min(max_runs, capacity), max_runs - spent
            if self.goal.others:
                candidates = _unbeaten(running, left)
            else:
                candidates = _contenders(running, share_spent, left)
            if candidates:
                size = min(left, int(min(max_runs, capacity)) // _ROUNDS)
                turns = range(begun, begun + max(1, size // len(candidates)))
        for turn in turns:
            yield [Wanted(params | each, turn, self.build, RACE) for each in candidates]


def _runs(tally: Tally) -> int:
    return tally.succeeded + tally.failed + tally.unfinished


def _unbeaten(running: Sequence[Tally], left: int) -> list[Params]:
    """Return those that may be on the front, or none once it is clear which are."""
    if not running:
        return []
    front = Front(runs_by_objective(running), _STRICTNESS)
    members = front.members()
    is_clear = front.is_exact or not front.tied(members)
    if is_clear and min(running[at].succeeded for at in members) >= _MIN_FOR_A_WINNER:
        return []
    # Those that seem beaten are the first to go without, when too few runs are left for all.
    apparent = set(front.apparent())
    members.sort(key=lambda at: at not in apparent)
    return [running[at].params for at in members[:left]] if left >= min(2, len(members)) else []


def _contenders(running: Sequence[Tally], share_spent: float, left: int) -> list[Params]:
    """Return the leader and its closest rivals. Their number falls at least geometrically, to 2."""
    if not running or left < min(2, len(running)):
        return []
    ranking = Ranking([tally.runs for tally in running])
    leader, rivals = ranking.order[0], ranking.tied(_STRICTNESS)
    if not rivals or ranking.is_exact:
        # One or two good runs do not show that a candidate works every time.
        if min(running[at].succeeded for at in (leader, *rivals)) >= _MIN_FOR_A_WINNER:
            return []
        rivals = rivals or ranking.order[1:2]
        width = 1 + len(rivals)
    else:
        width = max(2, round(len(running) * (2 / len(running)) ** (share_spent / _DUEL_FROM)))
        if lags := ranking.lags():
            rivals.sort(key=lags.__getitem__)
            # Too few runs are left to show that each is behind, so they go to finding the best.
            if left < _MIN_FOR_A_WINNER * len(running):
                rivals = [at for at in rivals if lags[at] <= lags[rivals[0]] + _WITHIN_REACH]
    return [running[at].params for at in [leader, *rivals][: min(width, left)]]
