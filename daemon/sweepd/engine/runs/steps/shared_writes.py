"""Finds out whether another run may have changed what an item read. Calls here block.

Each run works in its own copy of a kept build, but baked paths lead all of them to the original.
"""

from collections.abc import Iterable

from sweepd.analysis.phrases import some
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.execution.collector import Result
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.model.run.steps import Step
from sweepd.plugin import Task
from sweepd.store import steps, workspaces


def shared_writes(context: RunContext, build: Step) -> list[str]:
    """The files that were written in a kept build while this run and another were using it."""
    if not build.workspace or build.copied_at is None:
        return []
    kept, db = KeptBuild(context.services.state_dir, build.workspace), context.services.reader()
    names = []
    if workspaces.other_user_since(db, build.workspace, context.id, build.copied_at):
        changed, added = kept.writes()
        names = [name.partition("/")[2] or name for name in changed + added]
    # A run that finds writes moves to another build, and then no longer shows as a user.
    if names:
        kept.note_spoilt(names)
    return names or kept.spoilt_by()


def void_spoilt(context: RunContext, ended: Iterable[tuple[Task, Result]]) -> None:
    """Turn the results of items that may have read such writes into attempts to be repeated."""
    results = [
        result
        for task, result in ended
        if task.index >= 0 and result.outcome in ("succeeded", "failed", "invalid")
    ]
    if not (results and context.sweep.steps.build):
        return
    builds = steps.of_run(context.services.reader(), context.id)
    if names := [name for step in builds for name in shared_writes(context, step)]:
        for result in results:
            result.outcome, result.metrics, result.output = "infra_failed", None, None
            result.reason = (
                f"{some(names)} in its kept build changed while another run or shell was using it"
            )
