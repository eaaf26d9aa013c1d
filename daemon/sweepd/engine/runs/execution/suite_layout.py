"""Works out, as a suite's batch is launched, what its driver must be told besides its tasks."""

import itertools
from collections.abc import Sequence

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.profiling import driver_tool
from sweepd.engine.runs.suites.driver import local_python, remote_python
from sweepd.engine.runs.suites.packing import Packing
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Variant
from sweepd.model.run.progress import StageProgress
from sweepd.plugin import Batch
from sweepd.plugin._executor import Checkout
from sweepd.store.database import Row


def plan_packing(
    context: StageContext,
    template: JobTemplate,
    progress: StageProgress,
    batch: Batch,
    rows: list[Row],
) -> Json | None:
    """A stored `Packing`, or None if the batch is no suite's. `rows` are its items, by position."""
    sweep, definition, folders = context.sweep, context.definition, context.run.folders
    if not sweep.suite:
        return None
    request: Json = {"mode": "measure", "suite": sweep.suite.model_dump(), "timeout": sweep.timeout}
    request["tool"] = driver_tool(progress.method or definition.method, template.profiler)
    variants = {
        Variant.of(row["build"], task.values, sweep.steps.build_for): task
        for row, task in zip(rows, batch.tasks, strict=True)
    }
    lenders = {own: own._replace(build=definition.benchmarks_from) for own in variants}
    for variant in variants:
        folders.make_cache(variant)
    is_remote, places = context.tasks.remote, {}
    for own, task in variants.items():
        places[own] = _folders(context, own, task.checkouts[:1])
        places[lenders[own]] = _folders(context, lenders[own], task.checkouts[-1:])
    return Packing(
        request=request,
        python=remote_python(sweep.suite.python) if is_remote else local_python(),
        builds={folders.built(variant).name: paths for variant, paths in places.items()},
        lenders={folders.built(own).name: folders.built(v).name for own, v in lenders.items()},
        workdir=str(folders.root) if is_remote else None,
        pairs=_pairs(progress, batch, rows),
    ).model_dump()


def _folders(context: StageContext, variant: Variant, sent: Sequence[Checkout]) -> dict[str, str]:
    """A remote job starts in one of the run's checkouts, which lie side by side."""
    if sent:
        return {"folder": f"../../{sent[0].name}/src", "built": f"../../{sent[0].name}/built"}
    folders = context.run.folders
    return {"folder": str(folders.workdir(variant)), "built": str(folders.built(variant))}


def _pairs(progress: StageProgress, batch: Batch, rows: list[Row]) -> list[int]:
    groups = [progress.group_of(row["turn"]) for row in rows]
    return [
        first.position
        for job in (batch.jobs if progress.together == 2 else ())
        for first, second in itertools.pairwise(job)
        if groups[first.position] == groups[second.position]
    ]
