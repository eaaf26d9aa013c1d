"""Works out, as a suite's batch is launched, what its driver must be told besides its tasks."""

import itertools

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.profiling import driver_tool
from sweepd.engine.runs.suites.driver import local_python
from sweepd.engine.runs.suites.packing import Packing
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Variant
from sweepd.model.run.progress import StageProgress
from sweepd.plugin import Batch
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
        Variant.of(row["build"], task.values, sweep.steps.build_for)
        for row, task in zip(rows, batch.tasks, strict=True)
    }
    lenders = {own: own._replace(build=definition.benchmarks_from) for own in variants}
    for variant in variants:
        folders.make_cache(variant)
    is_remote = context.tasks.remote
    return Packing(
        request=request,
        python=_remote_python(sweep.suite.python) if is_remote else local_python(),
        builds={
            folders.built(v).name: _folders(context, v) for v in {*variants, *lenders.values()}
        },
        lenders={folders.built(own).name: folders.built(v).name for own, v in lenders.items()},
        workdir=str(folders.root) if is_remote else None,
        pairs=_pairs(progress, batch, rows),
    ).model_dump()


def _remote_python(python: str) -> str:
    """The project's interpreter is known to be there and new enough, unless it is in a build."""
    return "python3" if "/" in python and not python.startswith("/") else python


def _folders(context: StageContext, variant: Variant) -> dict[str, str]:
    """A remote job unpacks its builds where it starts, so there their names are their paths."""
    folders, is_remote = context.run.folders, context.tasks.remote
    paths = {"folder": folders.workdir(variant), "built": folders.built(variant)}
    return {key: path.name if is_remote else str(path) for key, path in paths.items()}


def _pairs(progress: StageProgress, batch: Batch, rows: list[Row]) -> list[int]:
    groups = [progress.group_of(row["turn"]) for row in rows]
    return [
        first.position
        for job in (batch.jobs if progress.together == 2 else ())
        for first, second in itertools.pairwise(job)
        if groups[first.position] == groups[second.position]
    ]
