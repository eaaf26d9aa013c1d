"""A run's results: statistics for every candidate, and the best of each workload with its ties."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sweepd.analysis.objective import Goal, MetricKey, metric_title
from sweepd.analysis.ranking import on_log_scale, steady_means, tied_with
from sweepd.analysis.summary import mean, median, summarise
from sweepd.analysis.tally import (
    BASE,
    HEAD,
    MAX_POINTS,
    PROBE,
    RACE,
    TRIAL,
    Tallies,
    Tally,
    Workload,
    broken_constraints,
)
from sweepd.model.base.values import Json
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import Selector
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.search import Bounds, Tune

__all__ = ["MAX_POINTS", "build_results"]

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
    tallies = Tallies(samples, workload_names, Goal(objective, declared), max_points)
    named = [Selector.parse(name).name for name in (tune.constraints if tune else ())] + [*declared]
    workloads, kinds = [], {}
    for workload in tallies:
        builds_differ = any(role in _BUILD_ROLES for _, _, role in workload.tallies)
        if example := tallies.find_objective(
            workload, needed=needs_objective and not builds_differ
        ):
            kinds[example.name, example.unit] = example
        workloads.append(_describe(workload, tallies.seen, example, tune))
        if named:
            _put_first(named, workloads[-1])
    alike = next(iter(kinds.values())) if len(kinds) == 1 else None
    return {
        "objective": objective or (alike.name if alike else None),
        "unit": alike.unit if alike else None,
        "better": alike.better if alike else None,
        "workloads": workloads,
        "omitted_items": tallies.omitted,
    }


def _put_first(names: Sequence[str], workload: Json) -> None:
    """A table has room for few metrics, and those that the sweep names matter most."""
    for candidate in workload["candidates"]:
        candidate["metrics"].sort(key=lambda each: each["name"] not in names)


def _describe(
    workload: Workload,
    seen: Mapping[MetricKey, Metric],
    objective: Metric | None,
    tune: Tune | None,
) -> Json:
    constraints = tune.constraints if tune else {}
    metrics = workload.metrics(seen) if tune else []
    # A trial was picked for looking good, so its own figure flatters it and never ranks.
    tallies = [tally for tally in workload.tallies.values() if tally.role != TRIAL]
    entries = [_candidate(tally, seen) for tally in tallies]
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
    if objective and workload.is_whole:
        contenders = [
            (tally, entry)
            for tally, entry in zip(tallies, entries, strict=True)
            if tally.can_win and tally.role not in _BUILD_ROLES and not entry.get("violates")
        ]
        if contenders:
            described |= _rank(contenders)
    if trials := workload.with_role(TRIAL):
        described["trials"] = len(trials)
        described["progress"] = _progress(trials, objective, constraints, metrics)
    return described


def _candidate(tally: Tally, seen: Mapping[MetricKey, Metric]) -> Json:
    entry: Json = {
        "params": tally.params,
        "objective": metric_title(tally.objective) if tally.objective else None,
        **summarise(tally.scores),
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
    if not tally.objective:
        entry["samples"] = tally.succeeded
    if tally.role in _BUILD_ROLES:
        entry["build"] = tally.build
    return entry


def _rank(contenders: Sequence[tuple[Tally, Json]]) -> Json:
    if len(contenders) == 1:
        tally, entry = contenders[0]
        entry["rank"] = 1
        return {"best": tally.params}
    costs = [tally.costs for tally, _ in contenders]
    logs = on_log_scale(costs)
    if contenders[0][0].role == RACE:
        # A race has no runs to spare, and a median would waste a third of them.
        scores = [(each, 0.0) for each in steady_means(logs)]
    else:
        scores = [(median(each), mean(each)) for each in costs]
    order = sorted(range(len(costs)), key=scores.__getitem__)
    for rank, position in enumerate(order, 1):
        contenders[position][1]["rank"] = rank
    tied = set(tied_with(order[0], logs))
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
