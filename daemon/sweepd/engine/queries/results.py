"""A run's statistics, always computed afresh from all its samples."""

import itertools

from sweepd.analysis.results import MAX_POINTS, build_results
from sweepd.model.base.values import Json
from sweepd.store import items, runs
from sweepd.store.database import Database


def results(db: Database, run: int, max_points: int = MAX_POINTS) -> Json:
    definition = runs.definition(db, run)
    sweep = definition.sweep
    samples = items.samples(db, run)
    # A grid's indexes go point by point, so what lies beyond the limit need not even be read.
    enough = (max_points + 1) * sweep.repetitions if definition.kind == "grid" else None
    found = build_results(
        itertools.takewhile(lambda sample: enough is None or sample.index < enough, samples),
        workload_names=definition.space.all_workloads.names,
        objective=sweep.objective,
        declared=list(sweep.metrics),
        needs_objective=sweep.ranks,
        tune=sweep.tune,
        max_points=max_points,
    )
    if enough is not None:
        found["omitted_items"] += items.count_from(db, run, enough)
    return found
