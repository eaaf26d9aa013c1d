"""`[tune]`: a tuner proposes trials, and then the leaders are measured afresh."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from sweepd.analysis.front import depths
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
from sweepd.model.base.values import Params, as_text, label
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Interim, Planned, Round, Sample
from sweepd.model.sweep.search import MAX_LEADERS, Interval, Tune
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
    return TuneStrategy(
        workloads=limited_points(space.workloads(), "tune"),
        workload_names=space.all_workloads.names,
        build=definition.options.build,
        goal=Goal.of(sweep),
        tune=tune,
        max_time=tune.max_time,
        suggest=suggest,
        repetitions=sweep.repetitions,
        slots=sweep.parallelism or 1,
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
    slots: int = 1
    """How many items run at once."""
    allows: Callable[[Params], bool] = lambda params: True
    """Returns False for a point that the sweep excludes."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        tallies = Tallies(map(_judged, budget.watch(samples)), self.workload_names, self.goal)
        searches = [_Search(self, workload, tallies) for workload in self.workloads]
        blocks = self._blocks(searches, budget)
        if blocks or any(search.running for search in searches):
            interim = self._interim(searches, blocks, budget)
            return shuffled_blocks(blocks, shuffler(self.tune.seed, number), interim=interim)
        trials = sum(len(search.trials) for search in searches)
        failure = "; ".join(filter(None, (search.failure() for search in searches)))
        failed = sum(
            trial.latest.state == "failed" for search in searches for trial in search.trials
        )
        reason = f"{trials} trial{'' if trials == 1 else 's'}"
        if failed:
            reason += f", of which {failed} failed"
        if any(search.is_all_reused for search in searches):
            reason += "; earlier runs filled `trials`, so raise it to try new points"
        if budget.ran_out:
            reason += "; max_time ran out"
        return Conclusion({"trials": trials}, failure, reason)

    def study(self, trials: Iterable[Trial] = ()) -> Study:
        return Study(self.tune.dimensions, tuple(trials), self.tune.seed, self.tune.conditions)

    def as_trial(self, params: Params) -> Planned | None:
        tune = self.tune
        shared = {name: value for name, value in params.items() if name not in tune.names}
        workload = self._workloads_by_text.get(_text_key(shared))
        point = {name: tune.spelt(name, params[name]) for name in tune.space if name in params}
        rung = {name: params.get(name, "") for name in tune.rungs}
        if workload is None or None in point.values() or label(rung) != label(tune.ladder[0]):
            return None
        whole = workload | cast(Params, point) | tune.ladder[0]
        is_possible = self.study().holds(cast(Params, point)) and self.allows(whole)
        return Planned(0, whole, 0, self.build, TRIAL) if is_possible else None

    @cached_property
    def _workloads_by_text(self) -> dict[str, Params]:
        return {_text_key(workload): workload for workload in self.workloads}

    def warm_round(self, earlier: Sequence[Sample]) -> Round:
        tallies = Tallies(earlier, self.workload_names, self.goal)
        searches = (_Search(self, workload, tallies) for workload in self.workloads)
        blocks = [block for search in searches for block in search.warm_blocks()]
        return shuffled_blocks(blocks, shuffler(self.tune.seed, 0))

    def _interim(
        self, searches: Sequence["_Search"], blocks: Sequence[Block], budget: TimeBudget
    ) -> Interim:
        is_trying = any(search.is_trying for search in searches)
        said = [searches[0].best_so_far(), "" if is_trying else "measuring the leaders afresh"]
        return Interim(
            spent=sum(t.state != "pending" for search in searches for t in search.trials),
            budget=int(min(self.tune.trials, self.study().size)) * len(searches),
            noun="trials",
            items_each=self.repetitions if is_trying and not self.tune.rungs else 0,
            time_share=budget.share_spent,
            so_far="; ".join(filter(None, said)),
        )

    def _blocks(self, searches: Sequence["_Search"], budget: TimeBudget) -> list[Block]:
        """Return what runs next. Trials stop while there is still time to measure the leaders."""
        running = sum(search.running for search in searches)
        idle = [search for search in searches if not search.running and search.may_try]
        weight = self._leaders_weight(searches)
        runs = max(self.tune.leader_runs, self.repetitions) * weight
        reserve = sum(search.leader_count for search in searches) * runs if self.max_time else 0
        kept_back = min(reserve, budget.capacity * _LEADERS_SHARE_OF_TIME)
        wanted = max(self.slots, running + len(idle) * self.repetitions)
        if not any(each.may_try for each in searches) or budget.affords(wanted + kept_back):
            # Trials that run together know less of each other, so workloads fill the slots first.
            running += self.repetitions * sum(search.add_item() for search in idle)
            while running < self.slots and (added := sum(each.add_item() for each in searches)):
                running += added * self.repetitions
        trials = (search.trial_blocks() for search in searches)
        finished = (search for search in searches if not (search.running or search.added))
        leaders = budget.fit((search.leader_blocks() for search in finished), weight)
        if (blocks := [*itertools.chain(*trials), *leaders]) or running:
            return blocks
        # Time has run out, but a figure from an early rung is no answer.
        return [block for search in searches for block in search.last_resort_blocks()]

    def _leaders_weight(self, searches: Sequence["_Search"]) -> float:
        """Estimate how many times longer a leader's item takes than the average item so far."""
        for name, values in self.tune.rungs.items():
            tallies = (tally for search in searches for own in search.tried for tally in own)
            if sizes := [cast(float, tally.params[name]) for tally in tallies]:
                return values[-1] * len(sizes) / sum(sizes)
        return 1


def _judged(sample: Sample) -> Sample:
    """A cancelled item will never have a result, so its trial must not be waited for."""
    is_cancelled = sample.phase == "cancelled"
    return dataclasses.replace(sample, phase="failed") if is_cancelled else sample


def _text_key(params: Params) -> str:
    return point_key({name: as_text(value) for name, value in params.items()})


def _best_first(trials: Sequence[Trial]) -> list[tuple[int, Trial]]:
    """Order results of one rung, with each one's depth: 0 if no other beats it.

    Those that break a constraint follow, the nearest miss first, and then those with no result.
    """
    good = sorted((trial for trial in trials if trial.is_feasible), key=lambda t: t.costs)
    has_several = any(trial.other_costs for trial in good)
    found = depths([trial.costs for trial in good]) if has_several else range(len(good))
    rest = sorted(
        (trial for trial in trials if not trial.is_feasible),
        key=lambda trial: max(trial.excess.values(), default=math.inf),
    )
    ranked = sorted(zip(found, good, strict=True), key=lambda pair: pair[0])
    return ranked + [(len(trials), trial) for trial in rest]


class _Search:
    """One workload's study, rebuilt from the samples in every round."""

    def __init__(self, strategy: TuneStrategy, params: Params, tallies: Tallies) -> None:
        self.strategy, self.tune, self.params = strategy, strategy.tune, params
        workload = tallies.get(params)
        self.tried, self.leaders = workload.trials(self.tune), workload.with_role(LEADER)
        self.running = sum(tally.unfinished for tally in workload.tallies.values())
        self.metrics = workload.metrics(tallies.seen)
        tallies.find_objective(workload)
        self.trials = [
            dataclasses.replace(self._as_trial(first), later=tuple(map(self._as_trial, later)))
            for first, *later in self.tried
        ]
        self.added: list[Params] = []
        """The points, each with its rung, that this round is to run."""
        self._excluded: list[Trial] = []

    def _as_trial(self, tally: Tally) -> Trial:
        point = self.tune.split_rung(tally.params)[0]
        if tally.unfinished:
            return Trial(point, "pending")
        if tally.can_win:
            excess = constraint_excess(tally, self.tune.constraints, self.metrics)
            if len(excess) == len(self.tune.constraints):
                cost, *others = tally.median_costs
                return Trial(point, "succeeded", cost, excess, tuple(others))
        return Trial(point, "failed")

    def _at_rung(self, rung: int) -> list[Trial]:
        return [(trial, *trial.later)[rung] for trial in self.trials if len(trial.later) >= rung]

    @cached_property
    def _standings(self) -> list[tuple[int, Trial]]:
        """The trials that kept the constraints, by the rung that they reached and then by merit."""
        standings: list[tuple[int, Trial]] = []
        for rung in reversed(range(len(self.tune.ladder))):
            own = [t.latest for t in self.trials if len(t.later) == rung and t.latest.is_feasible]
            standings += [(len(standings) + depth, trial) for depth, trial in _best_first(own)]
        return standings

    @property
    def _front_size(self) -> int:
        return sum(depth == 0 for depth, _ in self._standings)

    def best_so_far(self) -> str:
        where = f" for {label(self.params)}" if self.params else ""
        if self.strategy.goal.others and self._standings:
            return f"trials on the front so far{where}: {self._front_size}"
        for trial, (*_, best) in zip(self.trials, self.tried, strict=False):
            if self._standings and trial.latest is self._standings[0][1] and best.objective:
                score = quantity(median(best.scores), best.objective.unit)
                figure = f"{best.objective.name} {score}"
                return f"best trial so far{where}: {label(best.params)} ({figure})"
        return ""

    # Trials.

    @property
    def may_try(self) -> bool:
        """Whether a trial may yet be begun or promoted."""
        return len(self.trials) < self.tune.trials or bool(self.tune.rungs and not self.leaders)

    @property
    def is_trying(self) -> bool:
        return any(trial.latest.state == "pending" for trial in self.trials)

    @property
    def is_all_reused(self) -> bool:
        """Whether a warm start left no room for a new point, even of a space that has grown."""
        is_full = self.tune.trials <= len(self.trials) < self.strategy.study().size
        return is_full and all(first.cached for first, *_ in self.tried)

    def add_item(self) -> bool:
        """Promote a trial or begin one, and return whether there was either to do."""
        if self.leaders:
            return False
        if self._promote(math.floor):
            return True
        if len(self.trials) < self.tune.trials and (point := self._next_point()):
            self.trials.append(Trial(point, "pending"))
            self.added.append(point | self.tune.ladder[0])
            return True
        # No more trials are coming, so a rung's share is rounded up, and one reaches the last.
        return self._promote(math.ceil)

    def _promote(self, rounded: Callable[[float], int]) -> bool:
        """Send on a trial that is among the best of its rung so far, without awaiting the rest.

        If the next rung's value is three times as high, a third go on, and never more than half.
        """
        places = {point_key(trial.params): at for at, trial in enumerate(self.trials)}
        steps = [step for values in self.tune.rungs.values() for step in itertools.pairwise(values)]
        for rung, (value, next_value) in reversed(list(enumerate(steps))):
            ended = [trial for trial in self._at_rung(rung) if trial.state != "pending"]
            quota = rounded(min(len(ended) / 2, len(ended) * value / next_value))
            for _, result in _best_first(ended)[:quota]:
                trial = self.trials[at := places[point_key(result.params)]]
                if result.state == "succeeded" and len(trial.later) == rung:
                    later = (*trial.later, Trial(trial.params, "pending"))
                    self.trials[at] = dataclasses.replace(trial, later=later)
                    self.added.append(trial.params | self.tune.ladder[rung + 1])
                    return True
        return False

    def trial_blocks(self) -> list[Block]:
        return self._blocks(self.added, TRIAL, range(self.strategy.repetitions))

    def warm_blocks(self) -> list[Block]:
        """Return the earlier trials: the best, if there are too many, and room for the baseline."""
        baseline, room = self.tune.baseline_point(), self.tune.trials
        others = [t for t in self.trials if not baseline or label(t.params) != label(baseline)]
        dropped = {id(trial) for _, trial in _best_first(others)[room - bool(baseline) :]}
        points = [t.params | self.tune.ladder[0] for t in self.trials if id(t) not in dropped]
        return self._blocks(points, TRIAL, range(self.strategy.repetitions))

    def _blocks(self, points: Sequence[Params], role: str, repetitions: range) -> list[Block]:
        return [
            [Wanted(self.params | each, repetition, self.strategy.build, role) for each in points]
            for repetition in (repetitions if points else ())
        ]

    def _next_point(self) -> Params | None:
        """Propose a point. Excluded ones are shown to the tuner as failures, to steer it away."""
        baseline = self.tune.baseline_point()
        for attempt in range(1000):
            study = self.strategy.study([*self.trials, *self._excluded])
            point = baseline if baseline and study.is_new(baseline) else None
            if not point and (point := study.random_new_point()) and attempt < 5:
                suggested = self._suggestion(study)
                point = suggested if study.is_new(suggested) else point
            if point is None or self.strategy.allows(self.params | point):
                return point
            self._excluded.append(Trial(point, "failed"))
        return None

    def _suggestion(self, study: Study) -> Params:
        tuner = f"tune.tuner: {self.tune.tuner!r}"
        try:
            point = study.active(dict(self.strategy.suggest(study)))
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
            if name in point
        }

    # Leaders.

    @property
    def leader_count(self) -> int:
        """With several objectives, every trial of the front is a leader."""
        return min(max(self.tune.leaders, self._front_size), MAX_LEADERS) + bool(self.tune.baseline)

    def leader_blocks(self) -> list[Block]:
        """Return the leaders' next turns. The baseline runs in each, to be measured beside them."""
        # Repetition numbers of their own keep these runs from being the trial's cache hits.
        turns = (turn + 1 for tally in self.leaders for turn in tally.turns)
        first = max(turns, default=self.strategy.repetitions)
        runs = max(self.tune.leader_runs, self.strategy.repetitions)
        # `max_time` allows only one turn until it is known how long an item takes.
        if short := [
            tally for tally in self.leaders if not tally.failed and tally.succeeded < runs
        ]:
            points = [self._point(tally) for tally in short]
            runs -= max(tally.succeeded for tally in short)
        else:
            points = self._new_leaders()
        tried = (trial.params for trial in self.trials)
        has_failed = any(t.failed and self._is_baseline(self._point(t)) for t in self.leaders)
        if points and not has_failed and not any(map(self._is_baseline, points)):
            points += filter(self._is_baseline, tried)
        points = [point | self.tune.ladder[-1] for point in points]
        return self._blocks(points, LEADER, range(first, first + runs))

    def last_resort_blocks(self) -> list[Block]:
        """Return one run of the best trial at the last rung, if no answer has been there."""
        if self.leaders or any(t.is_feasible for t in self._at_rung(len(self.tune.ladder) - 1)):
            return []
        return [block[:1] for block in self.leader_blocks()[:1]]

    def _point(self, tally: Tally) -> Params:
        return self.tune.split_rung(tally.params)[0]

    @cached_property
    def _baseline_key(self) -> str | None:
        return point_key(point) if (point := self.tune.baseline_point()) else None

    def _is_baseline(self, point: Params) -> bool:
        return point_key(point) == self._baseline_key

    def _new_leaders(self) -> list[Params]:
        """Return the best trials, or the next best if none of those held up when run afresh."""
        count = self.leader_count - bool(self.tune.baseline)
        rivals = [tally for tally in self.leaders if not self._is_baseline(self._point(tally))]
        is_spent = len(self.leaders) >= _MAX_BATCHES_OF_LEADERS * count
        if is_spent or any(map(self._holds_up, rivals)):
            return []
        points = [trial.params for _, trial in self._standings]
        if any(map(self._holds_up, self.leaders)):
            # Only the baseline is left, and it must not win over trials that looked better.
            points = list(itertools.takewhile(lambda each: not self._is_baseline(each), points))
        measured = {point_key(self._point(tally)) for tally in self.leaders}
        points = [point for point in points if point_key(point) not in measured]
        if not measured and (size := self._front_size) > count:
            return [points[round(n * (size - 1) / (count - 1))] for n in range(count)]
        return points[:count]

    def _holds_up(self, tally: Tally) -> bool:
        return tally.can_win and not broken_constraints(tally, self.tune.constraints, self.metrics)

    def failure(self) -> str:
        if any(map(self._holds_up, self.leaders)) or (not self.leaders and self._standings):
            return ""
        where = f" for {label(self.params)}" if self.params else ""
        if self.leaders:
            return f"no leader{where} succeeded and kept the constraints when measured afresh"
        if any(trial.latest.state == "succeeded" for trial in self.trials):
            return f"none of {len(self.trials)} trials{where} kept the constraints"
        reason = next((f": {tally.reason}" for *_, tally in self.tried if tally.reason), "")
        return f"none of {len(self.trials)} trials{where} succeeded{reason}"
