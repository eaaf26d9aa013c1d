"""A run's results: statistics for every candidate, and the best of each workload with its ties."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweepd.analysis.objective import Goal, MetricKey, metric_title
from sweepd.analysis.ranking import Ranking
from sweepd.analysis.summary import median, summarise
from sweepd.analysis.tally import (
    BASE,
    HEAD,
    LEADER,
    MAX_POINTS,
    PROBE,
    TRIAL,
    Tallies,
    Tally,
    Workload,
    broken_constraints,
    point_key,
)
from sweepd.model.base.values import Json
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule, Selector
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.search import Bounds, Tune

__all__ = ["MAX_POINTS", "Results", "build_results"]

_BUILD_ROLES = (BASE, HEAD, PROBE)


class Results:
    """Recomputes everything from `samples`, once. `tune` brings the constraints and the baseline.

    If the samples are `in_order`, point by point, only one workload is in memory at a time.
    """

    def __init__(
        self,
        samples: Iterable[Sample],
        *,
        workload_names: Collection[str],
        objective: str | None,
        declared: Sequence[str],
        needs_objective: bool,
        rules: Mapping[str, MetricRule] | None = None,
        tune: Tune | None = None,
        max_points: int | None = MAX_POINTS,
        in_order: bool = False,
        count_from: Callable[[int], int] | None = None,
    ) -> None:
        goal = Goal(objective, declared, rules or {})
        self._tallies = Tallies(() if in_order else samples, workload_names, goal, max_points)
        self._workloads = (
            self._tallies.one_by_one(samples, count_from) if in_order else iter(self._tallies)
        )
        self._objective, self._needs_objective, self._tune = objective, needs_objective, tune
        constrained = (Selector.parse(name).name for name in (tune.constraints if tune else ()))
        self._named = {*constrained, *declared}
        self._kinds: dict[tuple[str, str], Metric] = {}

    def workloads(self) -> Iterator[Json]:
        """Each one's `candidates` are described only as they are read."""
        for workload in self._workloads:
            builds_differ = any(role in _BUILD_ROLES for _, _, role in workload.tallies)
            needed = self._needs_objective and not builds_differ
            if example := self._tallies.find_objective(workload, needed=needed):
                self._kinds[example.name, example.unit] = example
            yield self._describe(workload, example)

    def outline(self, workloads: object) -> Json:
        """What goes around the workloads. It is known only once all have been read."""
        alike = next(iter(self._kinds.values())) if len(self._kinds) == 1 else None
        return {
            "objective": self._objective or (alike.name if alike else None),
            "unit": alike.unit if alike else None,
            "better": alike.better if alike else None,
            "workloads": workloads,
            "omitted_items": self._tallies.omitted,
        }

    def to_json(self) -> Json:
        return self.outline([w | {"candidates": list(w["candidates"])} for w in self.workloads()])

    def _describe(self, workload: Workload, objective: Metric | None) -> Json:
        tune, seen = self._tune, self._tallies.seen
        constraints = tune.constraints if tune else {}
        baseline = tune.baseline_point() if tune else None
        metrics = workload.metrics(seen) if tune else []
        # A trial was picked for looking good, so its own figure flatters it. It ranks only as a
        # last resort.
        stand_in = _stand_in(workload, constraints, metrics) if tune and objective else []
        tallies = stand_in or [tally for tally in workload.tallies.values() if tally.role != TRIAL]
        violations = [broken_constraints(tally, constraints, metrics) for tally in tallies]
        contenders = [
            at
            for at, tally in enumerate(tallies if objective and workload.is_whole else ())
            if tally.can_win and tally.role not in _BUILD_ROLES and not violations[at]
        ]
        order, tied = _rank([tallies[at] for at in contenders])
        ranks = {contenders[position]: rank for rank, position in enumerate(order, 1)}

        def candidate(at: int) -> Json:
            entry = _candidate(tallies[at], seen, ranks.get(at))
            if len(order) > 1 and at in ranks:
                entry |= _ratio(tallies[at], tallies[contenders[order[0]]])
            if self._named:
                # A table has room for few metrics, and those that the sweep names matter most.
                entry["metrics"].sort(key=lambda each: each["name"] not in self._named)
            if tune:
                entry |= {"violates": violations[at], "baseline": tallies[at].params == baseline}
                entry["remeasured"] = not stand_in
            return entry

        described: Json = {
            "params": workload.params,
            "objective": metric_title(objective) if objective else None,
            "best": tallies[contenders[order[0]]].params if order else None,
            "tied": [tallies[contenders[position]].params for position in tied],
            "candidates": _Candidates(len(tallies), candidate),
        }
        if not workload.is_whole:
            described["too_many_candidates"] = True
        if constraints:
            described["constraints"] = _limits(constraints, metrics)
        # A trial that stands in has no fresh runs to set against the baseline's.
        for tally in tallies if baseline and order and not stand_in else ():
            best = tallies[contenders[order[0]]]
            if tally.params == baseline and tally is not best and tally.can_win:
                described |= _gain(best, tally)
        # A tuning's leaders beat the other trials, so only the baseline can spoil their win.
        is_open = not tune or any(tallies[at].params == baseline for at in contenders)
        if tied and len(tied) + 1 == len(order) and is_open:
            described["all_tied"] = True
        if trials := workload.with_role(TRIAL):
            described["trials"] = len(trials)
            described["remeasured"] = not stand_in
            described["progress"] = _progress(trials, objective, constraints, metrics)
        return described


def build_results(samples: Iterable[Sample], **options: Any) -> Json:
    """All of `Results` at once."""
    return Results(samples, **options).to_json()


@dataclass(frozen=True, slots=True)
class _Candidates:
    count: int
    describe: Callable[[int], Json]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Json]:
        return map(self.describe, range(self.count))


def _candidate(tally: Tally, seen: Mapping[MetricKey, Metric], rank: int | None) -> Json:
    entry: Json = {
        "params": tally.params,
        "objective": metric_title(tally.objective) if tally.objective else None,
        **summarise(tally.scores),
        "failed": tally.failed,
        "unfinished": tally.unfinished,
        "cached": tally.cached,
        "rank": rank,
        "metrics": [
            {
                "metric": metric_title(metric := seen[key]),
                "name": metric.name,
                "labels": dict(metric.labels),
                "unit": metric.unit,
                "better": metric.better,
                **summarise(values),
            }
            for key, values in tally.all_values().items()
        ],
    }
    if not tally.objective:
        entry["samples"] = tally.succeeded
    if tally.role in _BUILD_ROLES:
        entry["build"] = tally.build
    return entry


def _ratio(tally: Tally, other: Tally) -> Json:
    """Taken within the turns that both ran in, so that drift cancels. None across zero."""
    own, others = tally.runs, other.runs
    pairs = [(own[turn], others[turn]) for turn in own.keys() & others.keys()]
    pairs = pairs or [(median(tally.costs), median(other.costs))]
    ratios = [mine / theirs if theirs else 0 for mine, theirs in pairs]
    found = summarise(ratios if all(0 < each < math.inf for each in ratios) else [])
    low, high = (None, None) if tally is other else (found["low"], found["high"])
    return {"ratio": found["median"], "ratio_low": low, "ratio_high": high}


def _gain(best: Tally, baseline: Tally) -> Json:
    change, low, high = (None if r is None else r - 1 for r in _ratio(best, baseline).values())
    if change is None:
        return {}
    if baseline.scores[0] < 0:  # a larger ratio is then a fall
        change, low, high = (None if end is None else -end for end in (change, high, low))
    return {"over_baseline": {"change": change, "low": low, "high": high}}


def _limits(constraints: Mapping[str, Bounds], metrics: Collection[Metric]) -> list[Json]:
    limits = []
    for name, bounds in constraints.items():
        matches = list(filter(Selector.parse(name).matches, metrics))
        unit, titles = matches[0].unit if matches else "", list(map(metric_title, matches))
        limits.append(
            {"name": name, "min": bounds.min, "max": bounds.max, "unit": unit, "metrics": titles}
        )
    return limits


def _rank(contenders: Sequence[Tally]) -> tuple[list[int], list[int]]:
    """The positions of all, best first, and of those that are tied with the best."""
    if len(contenders) < 2:
        return list(range(len(contenders))), []
    ranking = Ranking([tally.runs for tally in contenders])
    return ranking.order, ranking.tied()


def _stand_in(
    workload: Workload, constraints: Mapping[str, Bounds], metrics: Collection[Metric]
) -> list[Tally]:
    """The best trial, if the tuning has not got as far as one result of every leader."""
    leaders = workload.with_role(LEADER)
    if leaders and all(tally.succeeded or tally.failed for tally in leaders):
        return []

    def holds_up(tally: Tally) -> bool:
        return not tally.failed and not broken_constraints(tally, constraints, metrics)

    fallen = {point_key(tally.params) for tally in leaders if not holds_up(tally)}
    trials = [
        tally
        for tally in workload.with_role(TRIAL)
        if tally.can_win and holds_up(tally) and point_key(tally.params) not in fallen
    ]
    return sorted(trials, key=lambda tally: median(tally.costs))[:1]


def _progress(
    trials: Sequence[Tally],
    objective: Metric | None,
    constraints: Mapping[str, Bounds],
    metrics: Collection[Metric],
) -> list[Json]:
    progress, best = [], None
    for number, trial in enumerate(trials):
        values = trial.scores
        value = median(values) if values else None
        violates = broken_constraints(trial, constraints, metrics)
        if objective and value is not None and trial.can_win and not violates:
            better = max if objective.better == "higher" else min
            best = value if best is None else better(best, value)
        progress.append(
            {
                "trial": number,
                "params": trial.params,
                "value": value,
                "medians": {metric_title(m): median(trial.of(m)) for m in metrics if trial.of(m)},
                "failed": trial.failed,
                "violates": violates,
                "best_so_far": best,
            }
        )
    return progress
