"""A run's results: statistics for every candidate, and the best of each workload with its ties."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from sweepd.analysis.objective import MetricKey, metric_title, the_objective, with_direction
from sweepd.analysis.ranking import tied_with, without_spikes
from sweepd.analysis.summary import mean, median, summarise
from sweepd.analysis.tally import (
    BASE,
    HEAD,
    PROBE,
    RACE,
    TRIAL,
    Tallies,
    Tally,
    Workload,
    broken_constraints,
)
from sweepd.model.errors import Refused
from sweepd.model.metric import Metric
from sweepd.model.sample import Sample
from sweepd.model.search import Bounds, Tune
from sweepd.model.values import Json

MAX_POINTS = 25_000
"""Beyond this many, further workloads are counted and left out, so that memory stays bounded."""

_BUILD_ROLES = (BASE, HEAD, PROBE)


def build_results(
    samples: Iterable[Sample],
    *,
    workload_names: Collection[str],
    objective: str | None,
    declared: Sequence[str],
    needs_objective: bool,
    tune: Tune | None = None,
    max_points: int = MAX_POINTS,
) -> Json:
    """Recompute everything from `samples`. `tune` brings the constraints and the baseline."""
    tallies = Tallies(workload_names, max_points)
    for sample in samples:
        tallies.add(sample)
    chooser = _Chooser(tallies.seen, objective, declared, needs_objective)
    workloads = [_describe(workload, tallies.seen, chooser, tune) for workload in tallies]
    chosen = list(chooser.chosen.values())
    alike = chosen[0] if len({(each.name, each.unit) for each in chosen}) == 1 else None
    return {
        "objective": objective or (alike.name if alike else None),
        "unit": alike.unit if alike else None,
        "better": alike.better if alike else None,
        "workloads": workloads,
        "omitted_items": tallies.omitted,
    }


class _Chooser:
    """Finds each workload's objective, since labels can differ from one workload to the next."""

    def __init__(
        self,
        seen: Mapping[MetricKey, Metric],
        objective: str | None,
        declared: Sequence[str],
        needed: bool,
    ) -> None:
        self._seen, self._objective, self._declared = seen, objective, declared
        self._needed = needed
        self._answers: dict[tuple[MetricKey, ...], Metric | None] = {}
        self.chosen: dict[tuple[MetricKey, ...], Metric] = {}

    def __call__(self, workload: Workload) -> Metric | None:
        keys = tuple({key: None for tally in workload.tallies.values() for key in tally.values})
        if keys not in self._answers:
            self._answers[keys] = None
            builds_differ = any(role in _BUILD_ROLES for _, _, role in workload.tallies)
            measured = any(tally.succeeded for tally in workload.tallies.values())
            needed = self._needed and measured and not builds_differ
            with contextlib.suppress(*(() if needed else (Refused,))):
                found = the_objective(workload.metrics(self._seen), self._objective, self._declared)
                self._answers[keys] = self.chosen[keys] = found
                with_direction(found)
        return self._answers[keys]


def _describe(
    workload: Workload, seen: Mapping[MetricKey, Metric], choose: _Chooser, tune: Tune | None
) -> Json:
    objective = choose(workload)
    constraints = tune.constraints if tune else {}
    metrics = workload.metrics(seen) if constraints else []
    # A trial was picked for looking good, so its own figure flatters it and never ranks.
    tallies = [tally for tally in workload.tallies.values() if tally.role != TRIAL]
    entries = [_candidate(tally, objective, seen) for tally in tallies]
    if tune:
        baseline = tune.baseline_point()
        for tally, entry in zip(tallies, entries, strict=True):
            entry["violates"] = broken_constraints(tally, constraints, metrics)
            entry["baseline"] = tally.params == baseline
    described: Json = {
        "params": workload.params,
        "objective": metric_title(objective) if objective else None,
        "best": None,
        "tied": [],
        "candidates": entries,
    }
    if objective:
        contenders = [
            (tally, entry)
            for tally, entry in zip(tallies, entries, strict=True)
            if tally.can_win(objective)
            and tally.role not in _BUILD_ROLES
            and not entry.get("violates")
        ]
        if contenders:
            described |= _rank(contenders, objective)
    if trials := workload.with_role(TRIAL):
        described["trials"] = len(trials)
        described["progress"] = _progress(trials, objective, constraints, metrics)
    return described


def _candidate(tally: Tally, objective: Metric | None, seen: Mapping[MetricKey, Metric]) -> Json:
    entry: Json = {
        "params": tally.params,
        **summarise(tally.of(objective) if objective else ()),
        "failed": tally.failed,
        "unfinished": tally.unfinished,
        "cached": tally.cached,
        "rank": None,
        "metrics": [
            {
                "metric": metric_title(metric := seen[key]),
                "name": metric.name,
                "labels": dict(metric.labels),
                "unit": metric.unit,
                "better": metric.better,
                **summarise(values),
            }
            for key, values in tally.values.items()
        ],
    }
    if not objective:
        entry["samples"] = tally.succeeded
    if tally.role in _BUILD_ROLES:
        entry["build"] = tally.build
    return entry


def _rank(contenders: Sequence[tuple[Tally, Json]], objective: Metric) -> Json:
    if len(contenders) == 1:
        tally, entry = contenders[0]
        entry["rank"] = 1
        return {"best": tally.params}
    costs = [tally.costs(objective) for tally, _ in contenders]
    if contenders[0][0].role == RACE:
        # A race has no runs to spare, and a median would waste a third of them.
        scores = [(mean(each), median(each)) for each in without_spikes(costs)]
    else:
        scores = [(median(each), mean(each)) for each in costs]
    order = sorted(range(len(costs)), key=scores.__getitem__)
    for rank, position in enumerate(order, 1):
        contenders[position][1]["rank"] = rank
    tied = set(tied_with(order[0], costs))
    return {
        "best": contenders[order[0]][0].params,
        "tied": [contenders[position][0].params for position in order if position in tied],
    }


def _progress(
    trials: Sequence[Tally],
    objective: Metric | None,
    constraints: Mapping[str, Bounds],
    metrics: Collection[Metric],
) -> list[Json]:
    progress, best = [], None
    for number, trial in enumerate(trials):
        values = trial.of(objective) if objective else []
        value = median(values) if values else None
        violates = broken_constraints(trial, constraints, metrics)
        if objective and value is not None and trial.can_win(objective) and not violates:
            better = max if objective.better == "higher" else min
            best = value if best is None else better(best, value)
        progress.append(
            {
                "trial": number,
                "params": trial.params,
                "value": value,
                "failed": trial.failed,
                "violates": violates,
                "best_so_far": best,
            }
        )
    return progress
