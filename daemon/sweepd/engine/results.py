"""A run's statistics, always computed afresh from all its samples."""

from sweepd.analysis.results import MAX_POINTS, build_results
from sweepd.model.values import Json
from sweepd.store import items, runs
from sweepd.store.database import Database


def results(db: Database, run: int, max_points: int = MAX_POINTS) -> Json:
    definition = runs.definition(db, run)
    sweep = definition.sweep
    return build_results(
        items.samples(db, run),
        workload_names=definition.space.all_workloads.names,
        objective=sweep.objective,
        declared=list(sweep.metrics),
        needs_objective=sweep.ranks,
        tune=sweep.tune,
        max_points=max_points,
    )
