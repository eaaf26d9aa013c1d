"""`[tune]`: a tuner proposes trials, and then the leaders are measured afresh."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from sweepd.analysis.kinds import Tools, limited_points
from sweepd.analysis.objective import Goal
from sweepd.analysis.phrases import quantity
from sweepd.analysis.results import (
    LEADER,
    TRIAL,
    Tallies,
    Tally,
    broken_constraints,
    constraint_excess,
    point_key,
)
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.summary import median
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Params, label
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Interim, Round, Sample
from sweepd.model.sweep.search import Interval, Tune
from sweepd.model.sweep.study import Study, Trial

_MAX_BATCHES_OF_LEADERS = 3
_LEADERS_SHARE_OF_TIME = 1 / 3


def strategy(definition: Definition, tools: Tools) -> "TuneStrategy":
    sweep, space = definition.sweep, definition.space
    assert sweep.tune
    tune = definition.options.applied_to(sweep.tune)
    try:
        suggest = tools.find_tuner(tune.tuner)
    except Refused as refusal:
        raise Refused(f"tune.tuner: {refusal}") from None
    workloads = limited_points(space.workloads(), "tune")
    # Trials proposed together know less of each other, so workloads fill the slots first.
    width = math.ceil((sweep.parallelism or 1) / max(1, len(workloads) * sweep.repetitions))
    return TuneStrategy(
        workloads=workloads,
        workload_names=space.all_workloads.names,
        build=definition.options.build,
        goal=Goal.of(sweep),
        tune=tune,
        max_time=tune.max_time,
        suggest=suggest,
        repetitions=sweep.repetitions,
        width=width,
        allows=space.allows,
    )


@dataclass(kw_only=True)
class TuneStrategy:
    workloads: Sequence[Params]
    workload_names: Collection[str]
    build: str | None
    goal: Goal
    tune: Tune
    suggest: Callable[[Study], Params]
    max_time: float | None = None
    repetitions: int = 1
    width: int = 1
    """How many trials are proposed at once for each workload."""
    allows: Callable[[Params], bool] = lambda params: True
    """Returns False for a point that the sweep excludes."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        tallies = Tallies(budget.watch(samples), self.workload_names, self.goal)
        searches = [_Search(self, workload, tallies) for workload in self.workloads]
        if blocks := self._blocks(searches, budget):
            interim = self._interim(searches, blocks, budget)
            return shuffled_blocks(blocks, shuffler(self.tune.seed, number), interim=interim)
        trials = sum(len(search.trials) for search in searches)
        failure = "; ".join(filter(None, (search.failure() for search in searches)))
        failed = sum(trial.state == "failed" for search in searches for trial in search.trials)
        reason = f"{trials} trials"
        if failed:
            reason += f", of which {failed} failed"
        if budget.ran_out:
            reason += "; max_time ran out"
        return Conclusion({"trials": trials}, failure, reason)

    def _interim(
        self, searches: Sequence["_Search"], blocks: Sequence[Block], budget: TimeBudget
    ) -> Interim:
        is_trying = blocks[0][0].role == TRIAL
        said = [searches[0].best_so_far(), "" if is_trying else "measuring the leaders afresh"]
        each = min(self.tune.trials, Study(self.tune.space, (), self.tune.seed).size)
        return Interim(
            spent=sum(len(search.trials) for search in searches),
            budget=int(each) * len(searches),
            noun="trials",
            items_each=self.repetitions if is_trying else 0,
            time_share=budget.share_spent,
            so_far="; ".join(filter(None, said)),
        )

    def _blocks(self, searches: Sequence["_Search"], budget: TimeBudget) -> list[Block]:
        """Return what runs next. Trials stop while there is still time to measure the leaders."""
        leaders = self.tune.leaders + (self.tune.baseline is not None)
        reserve = len(searches) * leaders * max(self.tune.leader_runs, self.repetitions)
        kept_back = min(reserve, budget.capacity * _LEADERS_SHARE_OF_TIME)
        wanted = sum(search.trials_wanted for search in searches) * self.repetitions
        has_time = not wanted or budget.affords(wanted + kept_back)
        trials = [search.trial_blocks() if has_time else [] for search in searches]
        finished = (search for search, own in zip(searches, trials, strict=True) if not own)
        return [*itertools.chain(*trials), *budget.fit(each.leader_blocks() for each in finished)]


class _Search:
    """One workload's study, rebuilt from the samples in every round."""

    def __init__(self, strategy: TuneStrategy, params: Params, tallies: Tallies) -> None:
        self.strategy, self.tune, self.params = strategy, strategy.tune, params
        workload = tallies.get(params)
        self.tried, self.leaders = workload.with_role(TRIAL), workload.with_role(LEADER)
        self.metrics = workload.metrics(tallies.seen)
        tallies.find_objective(workload)
        self.trials = [self._as_trial(tally) for tally in self.tried]

    def _as_trial(self, tally: Tally) -> Trial:
        if tally.can_win:
            excess = constraint_excess(tally, self.tune.constraints, self.metrics)
            if len(excess) == len(self.tune.constraints):
                return Trial(tally.params, "succeeded", median(tally.costs), excess)
        return Trial(tally.params, "failed")

    def best_so_far(self) -> str:
        tried = zip(self.tried, self.trials, strict=True)
        feasible = [tally for tally, trial in tried if trial.is_feasible]
        best = min(feasible, key=lambda tally: median(tally.costs), default=None)
        if not best or not best.objective:
            return ""
        where = f" for {label(self.params)}" if self.params else ""
        score = f"{best.objective.name} {quantity(median(best.scores), best.objective.unit)}"
        return f"best trial so far{where}: {label(best.params)} ({score})"

    @property
    def trials_wanted(self) -> int:
        return min(self.strategy.width, self.tune.trials - len(self.trials))

    def trial_blocks(self) -> list[Block]:
        points = [] if self.leaders else self._new_points()
        return self._blocks(points, TRIAL, range(self.strategy.repetitions))

    def leader_blocks(self) -> list[Block]:
        # Repetition numbers of their own keep these runs from being the trial's cache hits.
        first = self.strategy.repetitions
        runs = max(self.tune.leader_runs, first)
        return self._blocks(self._new_leaders(), LEADER, range(first, first + runs))

    def _blocks(self, points: Sequence[Params], role: str, repetitions: range) -> list[Block]:
        return [
            [Wanted(self.params | each, repetition, self.strategy.build, role) for each in points]
            for repetition in (repetitions if points else ())
        ]

    def _new_points(self) -> list[Params]:
        points: list[Params] = []
        trials = list(self.trials)
        while len(points) < self.trials_wanted and (point := self._next_point(trials)):
            points.append(point)
            trials.append(Trial(point, "pending"))
        return points

    def _next_point(self, trials: list[Trial]) -> Params | None:
        """Propose a point. Excluded ones join `trials` as failures, to steer the tuner away."""
        point = None if trials else self.tune.baseline_point()
        for attempt in range(1000):
            study = Study(self.tune.space, tuple(trials), self.tune.seed)
            if point is None and attempt < 5 and len(trials) < study.size:
                point = self._suggestion(study)
            if point is None or not study.is_new(point):
                point = study.random_new_point()
            if point is None or self.strategy.allows(self.params | point):
                return point
            trials.append(Trial(point, "failed"))
            point = None
        return None

    def _suggestion(self, study: Study) -> Params:
        tuner = f"tune.tuner: {self.tune.tuner!r}"
        try:
            point = dict(self.strategy.suggest(study))
            inside = study.holds(point)
        except Exception as error:
            raise Refused(f"{tuner} failed with {type(error).__name__}: {error}") from error
        if not inside:
            raise Refused(f"{tuner} proposed {label(point)}, which is outside the space")
        return {
            name: dimension.nearest(cast(float, point[name]))
            if isinstance(dimension, Interval)
            else point[name]
            for name, dimension in study.space.items()
        }

    def _new_leaders(self) -> list[Params]:
        """Return the best trials, or the next best if none of those held up when run afresh."""
        if self._has_winner() or len(self.leaders) >= _MAX_BATCHES_OF_LEADERS * self.tune.leaders:
            return []
        measured = {point_key(tally.params) for tally in self.leaders}
        feasible = [t for t in self.trials if t.is_feasible and point_key(t.params) not in measured]
        feasible.sort(key=lambda trial: math.inf if trial.cost is None else trial.cost)
        points = [trial.params for trial in feasible[: self.tune.leaders]]
        baseline = self.tune.baseline_point()
        was_tried = {point_key(trial.params) for trial in self.trials}
        if points and baseline and point_key(baseline) in was_tried - measured:
            points = [each for each in points if point_key(each) != point_key(baseline)]
            points.append(baseline)
        return points

    def _has_winner(self) -> bool:
        return any(
            tally.can_win and not broken_constraints(tally, self.tune.constraints, self.metrics)
            for tally in self.leaders
        )

    def failure(self) -> str:
        if self._has_winner() or (not self.leaders and any(t.is_feasible for t in self.trials)):
            return ""
        where = f" for {label(self.params)}" if self.params else ""
        if self.leaders:
            return f"no leader{where} succeeded and kept the constraints when measured afresh"
        if any(trial.state == "succeeded" for trial in self.trials):
            return f"none of {len(self.trials)} trials{where} kept the constraints"
        reason = next((f": {tally.reason}" for tally in self.tried if tally.reason), "")
        return f"none of {len(self.trials)} trials{where} succeeded{reason}"
