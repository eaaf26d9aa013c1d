"""A run's results: statistics for every candidate, and the best of each workload with its ties."""

import dataclasses
import marshal
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweepd.analysis.front import Front, beaters
from sweepd.analysis.objective import (
    Goal,
    MetricKey,
    metric_key,
    metric_title,
    not_measured,
    with_direction,
)
from sweepd.analysis.ranking import Ranking, Runs
from sweepd.analysis.summary import median, summarise
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule, Selector
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.search import Bounds, Tune

MAX_POINTS = 25_000
"""The most points that results describe by default. Any others are only counted."""

RACE, TRIAL, LEADER = "race", "trial", "leader"
BASE, HEAD, PROBE = "base", "head", "probe"
"""The marks that strategies leave in `Sample.role`."""
BASE_IN_TURN, HEAD_IN_TURN = "base in turn", "head in turn"
SIDE_IN_TURN = {BASE_IN_TURN: BASE, HEAD_IN_TURN: HEAD}
"""The roles of the pairs that are timed in turn beside a stand-in for time, with their sides."""


class _PackedValues(Mapping[MetricKey, list[float]]):
    """A tally's values in a tenth of the memory, for a workload with very many candidates."""

    __slots__ = ("_packed", "names")

    def __init__(self, names: tuple[MetricKey, ...], values: Iterable[list[float]]) -> None:
        self.names, self._packed = names, marshal.dumps(list(values))

    def __getitem__(self, key: MetricKey) -> list[float]:
        return self.unpacked()[key]

    def __iter__(self) -> Iterator[MetricKey]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def unpacked(self) -> dict[MetricKey, list[float]]:
        return dict(zip(self.names, marshal.loads(self._packed), strict=True))


@dataclass(slots=True)
class Tally:
    """Everything measured at one point."""

    params: Params
    build: str | None = None
    role: str = ""
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    cached: int = 0
    reason: str = ""
    """Why its first failed item failed."""
    values: dict[MetricKey, list[float]] | _PackedValues = field(default_factory=dict)
    turns: list[int] = field(default_factory=list)
    """The repetition of each item that succeeded."""
    objective: Metric | None = None
    """The metric that ranks it, once `Tallies.find_objective` has been called."""
    others: Sequence[Metric | None] = ()
    """Likewise, the metric of each further objective."""

    def add(self, sample: Sample, seen: dict[MetricKey, Metric]) -> None:
        """Count the sample, and leave an example of each of its metrics in `seen`."""
        if sample.phase == "succeeded":
            self.succeeded += 1
            self.turns.append(sample.repetition)
            self.cached += sample.cached
            self.values = values = self.all_values()
            for metric in sample.metrics:
                key = metric_key(metric)
                if key in values:
                    values[key].append(metric.value)
                else:
                    values[key] = [metric.value]
                    seen.setdefault(key, metric)
        elif sample.phase == "failed":
            self.failed += 1
            self.reason = self.reason or sample.reason
        else:
            self.unfinished += 1

    def all_values(self) -> dict[MetricKey, list[float]]:
        return self.values if isinstance(self.values, dict) else self.values.unpacked()

    def of(self, metric: Metric) -> list[float]:
        return self.values.get(metric_key(metric), [])

    @property
    def scores(self) -> list[float]:
        return self.of(self.objective) if self.objective else []

    @property
    def costs(self) -> list[float]:
        """The scores, signed so that lower is better."""
        higher = self.objective and self.objective.better == "higher"
        return [-score for score in self.scores] if higher else self.scores

    @property
    def runs(self) -> dict[int, float]:
        """The costs by turn. A point that is listed twice has none to tell its values apart."""
        costs = self.costs
        has_turns = len(set(self.turns)) == len(costs)
        return dict(zip(self.turns, costs, strict=False) if has_turns else enumerate(costs))

    @property
    def by_objective(self) -> list["Tally"]:
        """The tally as each objective alone would rank it."""
        return [self, *(dataclasses.replace(self, objective=m, others=()) for m in self.others)]

    @property
    def median_costs(self) -> tuple[float, ...]:
        return tuple(median(each.costs) for each in self.by_objective)

    @property
    def can_win(self) -> bool:
        measured = min(len(each.scores) for each in self.by_objective)
        return not self.failed and 0 < self.succeeded <= measured


def runs_by_objective(tallies: Iterable[Tally]) -> list[Sequence[Runs]]:
    return list(zip(*([each.runs for each in t.by_objective] for t in tallies), strict=True))


@dataclass(slots=True)
class Workload:
    params: Params
    tallies: dict[tuple[str, str | None, str], Tally] = field(default_factory=dict)
    is_whole: bool = True
    """False if it has more candidates than could be kept."""

    def with_role(self, role: str) -> list[Tally]:
        return [tally for tally in self.tallies.values() if tally.role == role]

    def trials(self, tune: Tune) -> list[list[Tally]]:
        """Return each trial's tallies, one for each rung that it has reached."""
        found: dict[str, list[Tally]] = {}
        for tally in self.with_role(TRIAL):
            found.setdefault(point_key(tune.split_rung(tally.params)[0]), []).append(tally)
        return list(found.values())

    def metrics(self, seen: Mapping[MetricKey, Metric]) -> list[Metric]:
        keys = dict.fromkeys(key for tally in self.tallies.values() for key in tally.values)
        return [seen[key] for key in keys]


class Tallies:
    """Workloads and their candidates, in order of first appearance."""

    def __init__(
        self,
        samples: Iterable[Sample],
        workload_names: Collection[str],
        goal: Goal,
        max_points: int | None = None,
    ) -> None:
        self.seen: dict[MetricKey, Metric] = {}
        self.omitted = 0
        """How many samples were left out because `max_points` was reached."""
        self._names = frozenset(workload_names)
        self._max_points = max_points
        self._points = 0
        self._workloads: dict[str, Workload] = {}
        self._goals = [goal, *(goal.aimed_at([other]) for other in goal.others)]
        self._picks: dict[tuple[tuple[MetricKey, ...], ...], list[list[Metric | None]]] = {}
        self._layouts: dict[tuple[MetricKey, ...], tuple[MetricKey, ...]] = {}
        for sample in samples:
            self._add(sample)

    def one_by_one(
        self, samples: Iterable[Sample], count_from: Callable[[int], int] | None = None
    ) -> Iterator[Workload]:
        """Read samples that come point by point, and yield each workload once it is complete.

        With `count_from`, which counts those from an index on, none is read past the limit.
        """
        last = None
        for sample in samples:
            tally = self._add(sample)
            if tally is None and count_from:
                self.omitted += count_from(sample.index + 1)
                break
            if len(self._workloads) > 1:
                yield self._workloads.pop(next(iter(self._workloads)))
            elif last and last is not tally:
                last.values = _PackedValues(self._layout(last), last.all_values().values())
            last = tally
        yield from self

    def _layout(self, tally: Tally) -> tuple[MetricKey, ...]:
        """Return the keys of a tally's metrics, as one object that like tallies share."""
        keys = tuple(tally.values)
        return self._layouts.setdefault(keys, keys)

    def __iter__(self) -> Iterator[Workload]:
        return iter(self._workloads.values())

    def get(self, params: Params) -> Workload:
        return self._workloads.get(point_key(params)) or Workload(params)

    def find_objective(self, workload: Workload, *, needed: bool = True) -> Metric | None:
        """Mark the objective in each of the workload's tallies, and return an example of it."""
        measured = [tally for tally in workload.tallies.values() if tally.succeeded]
        keys = tuple(map(self._layout, measured))
        if measured and keys not in self._picks:
            metrics = [[self.seen[key] for key in each] for each in keys]
            try:
                self._picks[keys] = [goal.pick(metrics) for goal in self._goals]
            except Refused:
                if needed:
                    raise
                self._picks[keys] = [[None] * len(keys)]
        picks = self._picks.get(keys, [[]])
        for tally, metric, *others in zip(measured, *picks, strict=True):
            tally.objective, tally.others = metric, others or ()
        examples = [next(filter(None, each), None) for each in picks]
        for example in filter(None, examples if needed else ()):
            with_direction(example)
        return examples[0]

    def _add(self, sample: Sample) -> Tally | None:
        shared: Params = {}
        own: Params = {}
        for name, value in sample.params.items():
            (shared if name in self._names else own)[name] = value
        workload = self._workloads.get(name := point_key(shared))
        if workload is None:
            if self._max_points is not None and self._points >= self._max_points:
                self.omitted += 1
                return None
            workload = self._workloads[name] = Workload(shared)
        tally = workload.tallies.get(key := (point_key(own), sample.build, sample.role))
        if tally is None:
            if self._max_points is not None and len(workload.tallies) >= MAX_POINTS:
                self.omitted += 1
                workload.is_whole = False
                return None
            tally = workload.tallies[key] = Tally(own, sample.build, sample.role)
            self._points += 1
        tally.add(sample, self.seen)
        return tally


def point_key(params: Params) -> str:
    """Return a key for a point. Unlike the values themselves, it keeps 1, 1.0 and true apart."""
    return repr(sorted(params.items())) if params else ""


def constraint_excess(
    tally: Tally, constraints: Mapping[str, Bounds], metrics: Collection[Metric]
) -> dict[str, float]:
    """Return how far each constraint's worst median is out of bounds. Zero or less is inside.

    A constraint that this point did not measure is left out.
    """
    excess = {}
    for name, bounds in constraints.items():
        selector = Selector.parse(name)
        matches = [metric for metric in metrics if selector.matches(metric)]
        if metrics and not matches:
            raise not_measured(f"tune.constraints.{name}", name, metrics)
        if measured := [values for metric in matches if (values := tally.of(metric))]:
            excess[name] = max(bounds.excess(median(values)) for values in measured)
    return excess


def broken_constraints(
    tally: Tally, constraints: Mapping[str, Bounds], metrics: Collection[Metric]
) -> list[str]:
    """Return the constraints that a measured point is not shown to keep."""
    if not constraints or not tally.succeeded:
        return []
    excess = constraint_excess(tally, constraints, metrics)
    return [name for name in constraints if excess.get(name, 1) > 0]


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
        other_objectives: Sequence[str] = (),
        rules: Mapping[str, MetricRule] | None = None,
        tune: Tune | None = None,
        max_points: int | None = MAX_POINTS,
        in_order: bool = False,
        count_from: Callable[[int], int] | None = None,
    ) -> None:
        goal = Goal(objective, declared, rules or {}, others=other_objectives)
        self._tallies = Tallies(() if in_order else samples, workload_names, goal, max_points)
        self._workloads = (
            self._tallies.one_by_one(samples, count_from) if in_order else iter(self._tallies)
        )
        self._objective, self._needs_objective, self._tune = objective, needs_objective, tune
        constrained = (Selector.parse(name).name for name in (tune.constraints if tune else ()))
        self._others = other_objectives
        self._named = {*constrained, *declared, *(Selector.parse(o).name for o in other_objectives)}
        self._kinds: dict[tuple[str, str], Metric] = {}

    def workloads(self) -> Iterator[Json]:
        """Describe each workload. Its `candidates` are described only as they are read."""
        for workload in self._workloads:
            builds_differ = any(role in _BUILD_ROLES for _, _, role in workload.tallies)
            needed = self._needs_objective and not builds_differ
            if example := self._tallies.find_objective(workload, needed=needed):
                self._kinds[example.name, example.unit] = example
            yield self._describe(workload, example)

    def outline(self, workloads: object) -> Json:
        """Return the JSON around the workloads, which is known only once all have been read."""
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
        baseline = tune and (point := tune.baseline_point()) and point | tune.ladder[-1]
        metrics = workload.metrics(seen) if tune else []
        # A trial was picked for looking good, so its own figure flatters it. It ranks only as a
        # last resort.
        stand_in = _stand_in(workload, tune, metrics) if tune and objective else []
        tallies = stand_in or [tally for tally in workload.tallies.values() if tally.role != TRIAL]
        violations = [broken_constraints(tally, constraints, metrics) for tally in tallies]
        contenders = [
            at
            for at, tally in enumerate(tallies if objective and workload.is_whole else ())
            if tally.can_win and tally.role not in _BUILD_ROLES and not violations[at]
        ]
        order: list[int] = []
        front: list[int] = []
        if self._others:
            front, tied = _front([tallies[at] for at in contenders])
            ranks = dict.fromkeys(contenders, 2) | {contenders[position]: 1 for position in front}
        else:
            order, tied = _rank([tallies[at] for at in contenders])
            ranks = {contenders[position]: rank for rank, position in enumerate(order, 1)}

        def candidate(at: int) -> Json:
            entry = _candidate(tallies[at], seen, ranks.get(at))
            if len(order) > 1 and at in ranks:
                entry |= _ratio(tallies[at], tallies[contenders[order[0]]])
            if self._others:
                entry["on_front"] = ranks.get(at) == 1
                entry["objectives"] = [m and metric_title(m) for m in _objectives(tallies[at])]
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
        if self._others:
            described["front"] = [tallies[contenders[position]].params for position in front]
            examples = zip(
                *(_objectives(t) for t in workload.tallies.values() if t.others), strict=True
            )
            described["objectives"] = [_title(next(filter(None, each))) for each in examples]
        if not workload.is_whole:
            described["too_many_candidates"] = True
        if constraints:
            described["constraints"] = _limits(constraints, metrics)
        # A trial that stands in has no fresh runs to set against the baseline's.
        for tally in tallies if baseline and order and not stand_in else ():
            best = tallies[contenders[order[0]]]
            if tally.params == baseline and tally is not best and tally.can_win:
                described |= _gain(best, tally, broken_constraints(tally, constraints, metrics))
        # A tuning's leaders beat the other trials, so only the baseline can spoil their win.
        is_open = not tune or any(tallies[at].params == baseline for at in contenders)
        if tied and len(tied) + 1 == len(order) and is_open:
            described["all_tied"] = True
        if tune and (trials := workload.trials(tune)):
            described["trials"] = len(trials)
            described["remeasured"] = not stand_in
            described["progress"] = _progress(trials, objective, tune, metrics)
        return described


def build_results(samples: Iterable[Sample], **options: Any) -> Json:
    """Return all of `Results` as one JSON document."""
    return Results(samples, **options).to_json()


@dataclass(frozen=True, slots=True)
class _Candidates:
    count: int
    describe: Callable[[int], Json]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Json]:
        return map(self.describe, range(self.count))


def _objectives(tally: Tally) -> list[Metric | None]:
    return [tally.objective, *tally.others]


def _title(metric: Metric) -> Json:
    return {
        "metric": metric_title(metric),
        "name": metric.name,
        "labels": dict(metric.labels),
        "unit": metric.unit,
        "better": metric.better,
    }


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
            _title(seen[key]) | summarise(values) for key, values in tally.all_values().items()
        ],
    }
    if not tally.objective:
        entry["samples"] = tally.succeeded
    if tally.role in _BUILD_ROLES:
        entry["build"] = tally.build
    return entry


def _ratio(tally: Tally, other: Tally) -> Json:
    """Return the ratio of two tallies within the turns that they share, or None across zero."""
    own, others = tally.runs, other.runs
    pairs = [(own[turn], others[turn]) for turn in own.keys() & others.keys()]
    pairs = pairs or [(median(tally.costs), median(other.costs))]
    ratios = [mine / theirs if theirs else 0 for mine, theirs in pairs]
    found = summarise(ratios if all(0 < each < math.inf for each in ratios) else [])
    low, high = (None, None) if tally is other else (found["low"], found["high"])
    return {"ratio": found["median"], "ratio_low": low, "ratio_high": high}


def _gain(best: Tally, baseline: Tally, violates: list[str]) -> Json:
    change, low, high = (None if r is None else r - 1 for r in _ratio(best, baseline).values())
    if change is None:
        return {}
    is_better = change < 0 if best.costs[0] > 0 else change > 0  # the ratio is one of costs
    if baseline.scores[0] < 0:  # a larger ratio is then a fall
        change, low, high = (None if end is None else -end for end in (change, high, low))
    gain = {"change": change, "low": low, "high": high}
    return {"over_baseline": gain | {"is_better": is_better, "baseline_violates": violates}}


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
    """Return the positions of all, best first, and of those that are tied with the best."""
    if len(contenders) < 2:
        return list(range(len(contenders))), []
    ranking = Ranking([tally.runs for tally in contenders])
    return ranking.order, ranking.tied()


def _front(contenders: Sequence[Tally]) -> tuple[list[int], list[int]]:
    """Return the positions of the front's members, and of those whose place may be luck."""
    if len(contenders) < 2:
        return list(range(len(contenders))), []
    front = Front(runs_by_objective(contenders))
    # Single runs can show nothing, and a front of every candidate would be no answer.
    if all(tally.succeeded == 1 for tally in contenders):
        return front.apparent(), front.apparent()
    members = front.members()
    return members, front.tied(members)


def _stand_in(workload: Workload, tune: Tune, metrics: Collection[Metric]) -> list[Tally]:
    """Return the best trials, if the tuning does not yet have a result of every leader."""
    leaders = workload.with_role(LEADER)
    if leaders and all(tally.succeeded or tally.failed for tally in leaders):
        return []

    def holds_up(tally: Tally) -> bool:
        return not tally.failed and not broken_constraints(tally, tune.constraints, metrics)

    def point(tally: Tally) -> str:
        return point_key(tune.split_rung(tally.params)[0])

    fallen = {point(tally) for tally in leaders if not holds_up(tally)}
    latest = (
        next((t for t in reversed(own) if t.succeeded or t.failed), own[0])
        for own in workload.trials(tune)
    )
    trials = [t for t in latest if t.can_win and holds_up(t) and point(t) not in fallen]
    # Figures from different rungs cannot be compared.
    highest = max((tune.split_rung(tally.params)[1] for tally in trials), default=0)
    trials = [tally for tally in trials if tune.split_rung(tally.params)[1] == highest]
    if not any(tally.others for tally in trials):
        return sorted(trials, key=lambda tally: tally.median_costs)[:1]
    beaten = beaters([tally.median_costs for tally in trials])
    return [tally for tally, others in zip(trials, beaten, strict=True) if not others]


def _progress(
    trials: Sequence[Sequence[Tally]],
    objective: Metric | None,
    tune: Tune,
    metrics: Collection[Metric],
) -> list[Json]:
    """Describe each trial at the highest rung that it has reached."""
    progress, best = [], None
    for number, (*earlier, trial) in enumerate(trials):
        values = trial.scores
        value = median(values) if values else None
        violates = broken_constraints(trial, tune.constraints, metrics)
        rungs_left = len(tune.ladder) - 1 - len(earlier)
        if objective and value is not None and trial.can_win and not (violates or rungs_left):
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
                "rungs_left": rungs_left,
            }
        )
    return progress
