"""On a worker: voids results that another run may have changed, through a shared kept build."""

from collections.abc import Iterable

from sweepd.analysis.phrases import some
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.execution.collector import Result
from sweepd.engine.runs.steps.shared_writes import shared_writes
from sweepd.plugin import Task
from sweepd.store import steps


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
