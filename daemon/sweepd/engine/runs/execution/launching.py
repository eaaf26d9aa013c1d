"""Turns the items that the scheduler picked into a stored batch."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.execution.suite_layout import plan_packing
from sweepd.engine.runs.live_batch import (
    Allocation,
    NewBatch,
    RunBatches,
    batch_name,
    prepare_batch,
)
from sweepd.engine.runs.needs import Group, Handed, is_shared_folder, stamp_of
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.tasks import StepTasks
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.run.progress import StageProgress
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.cache_key import Parts
from sweepd.model.sweep.keys import MAIN
from sweepd.plugin import Batch, Task
from sweepd.plugin._launcher import own_inputs
from sweepd.store import cache, items
from sweepd.store.database import Row, to_json
from sweepd.store.items import ItemStatus

PREPARE = "prepare"


@dataclass
class _Prepared:
    """What a worker made of the picked items: a batch, and the failures of those left out."""

    new: NewBatch | None = None
    rows: list[Row] = field(default_factory=list)
    """By position."""
    handed: list[Parts] = field(default_factory=list)
    input_marks: list[tuple[int, str]] = field(default_factory=list)
    failures: list[tuple[int, ItemStatus]] = field(default_factory=list)


def point_of(row: Row) -> str:
    """Items at one point share the pins that the first of them learns."""
    point = [row["params"], row["build"]]
    return to_json(point if row["stage"] == MAIN else [*point, row["stage"]])


def launch(
    stage: LiveStage,
    batches: RunBatches,
    template: JobTemplate,
    jobs: list[list[Row]],
    allocation: Allocation,
) -> None:
    """Has a worker prepare the batch. Its items stay `ready` until that has been stored."""
    scope, context, rows = stage.scope, stage.context, [row for job in jobs for row in job]
    allocation.keys = [row["key"] for row in rows]
    stage.reserved = allocation
    stage.hold_keys(allocation.keys)
    stage.batch_dispatched()
    pins = scope.state.progress.pins.get(template.limits.pin_key or "", {}).get("values", {})
    progress = stage.progress.model_copy()

    def store(prepared: _Prepared) -> None:
        state = scope.state
        stage.end_reservation()
        if stage.is_stopping:
            return
        stage.set_statuses(prepared.failures)
        if new := prepared.new:
            stage.hold_keys(new.allocation.keys)
            items.set_state(scope.db, state.id, [row["idx"] for row in prepared.rows], "launched")
            items.set_inputs(scope.db, state.id, prepared.input_marks)
            batches.add(new)
            if isinstance(context.tasks, StepTasks) and context.tasks.missing_outputs:
                state.progress.missing_outputs = context.tasks.missing_outputs
            if state.phase != "running" and not stage.step:
                context.services.meter.queue_seconds.observe(scope.clock.time() - state.created)
                state.announce("running")

    def refused(reason: str) -> None:
        rejected = ItemStatus("failed", f"rejected: {reason}", failure="input")
        store(_Prepared(failures=[(row["idx"], rejected) for row in rows]))

    scope.workers.start(
        stage.job(PREPARE),
        lambda: _prepare(context, template, jobs, allocation, pins, progress),
        store,
        refused,
        pool=context.services.backend(allocation.executor).pool,
    )


def _prepare(
    context: StageContext,
    template: JobTemplate,
    jobs: list[list[Row]],
    reserved: Allocation,
    pins: Json,
    progress: StageProgress,
) -> _Prepared:
    prepared, scan = _Prepared(), context.tasks.scan_inputs(context.services)
    in_scan = InputScan(context.services.blobs.storage, hashes=False)
    if tasks := _make_tasks(context, template, jobs, reserved.host, scan, in_scan, prepared):
        batch = Batch(
            name=batch_name(context.run.id),
            run=context.run.id,
            shape=template.shape,
            jobs=tasks,
            width=min(reserved.width, len(tasks)),
            pins=pins,
            host=reserved.host,
        )
        is_stamped = context.sweep.cache and context.tasks.reads_files
        allocation = dataclasses.replace(
            reserved,
            width=batch.width,
            keys=[row["key"] for row in prepared.rows],
            stamps=context.tasks.stamps(batch.tasks, scan) if is_stamped else [],
            points=[point_of(row) for row in prepared.rows] if template.limits.learns_pins else [],
            handed=prepared.handed if context.sweep.is_handed_files else [],
            in_stamps=_in_stamps(context, batch, in_scan),
            packing=plan_packing(context, template, progress, batch, prepared.rows),
        )
        is_marked = context.sweep.inputs or context.sweep.is_handed_files
        for row, handed in zip(prepared.rows, prepared.handed, strict=True) if is_marked else ():
            params, build = json.loads(row["params"]), row["build"]
            mark = context.tasks.inputs_mark(context.definition, params, build, scan, handed)
            prepared.input_marks.append((row["idx"], mark))
        prepared.new = prepare_batch(context, batch, allocation, template.settings)
    return prepared


def _make_tasks(
    context: StageContext,
    template: JobTemplate,
    jobs: list[list[Row]],
    host: str,
    scan: InputScan,
    in_scan: InputScan,
    prepared: _Prepared,
) -> list[list[Task]]:
    made: list[list[Task]] = []
    size = 0
    groups: dict[object, Group] = {}
    for job in jobs:
        tasks: list[Task] = []
        rows: list[Row] = []
        digests: list[Parts] = []
        for row in job:
            params, position = json.loads(row["params"]), len(prepared.rows) + len(rows)
            try:
                handed, folder = _hand_over(context, row, params, groups, in_scan)
                task = context.tasks.task(
                    context.run.id, position, row, params, scan, folder, template, host
                )
            except Refused as error:
                prepared.failures.append(
                    (row["idx"], ItemStatus("failed", str(error), failure="input"))
                )
                continue
            _add_earlier_results(context, template, task, row, params)
            if not context.sweep.suite:  # a packed job sends little for each item
                size += _size(task, remote=context.tasks.remote)
            tasks.append(task)
            rows.append(row)
            digests.append(handed)
        if made and size > template.limits.max_bytes:
            break
        if tasks:
            made.append(tasks)
            prepared.rows += rows
            prepared.handed += digests
    return made


def _hand_over(
    context: StageContext, row: Row, params: Params, groups: dict[object, Group], scan: InputScan
) -> tuple[Parts, Path | None]:
    """The digests of what the item is handed by earlier stages, and the folder that holds it."""
    if not context.sweep.is_handed_files:
        return {}, None
    handed = context.needs.resolve(params, row["build"], groups, row["repetition"])
    if not isinstance(handed, Handed):
        raise Refused(handed.reason or "what it needs is no longer there")
    return handed.digests, context.needs.lay_out(handed, context.run.folders.handed, scan)


def _in_stamps(context: StageContext, batch: Batch, scan: InputScan) -> dict[str, int]:
    """A remote task gets copies, so only local ones can disturb each other."""
    if context.tasks.remote or not context.sweep.is_handed_files:
        return {}
    folders = map(Path, {task.env["SWEEPD_IN"] for task in batch.tasks})
    return {str(folder): stamp_of(folder, scan) for folder in folders if is_shared_folder(folder)}


def _size(task: Task, *, remote: bool) -> int:
    size = sum(map(len, task.argv)) + sum(map(len, task.env)) + sum(map(len, task.env.values()))
    # A local task's inputs are sent nowhere, and cost it only a reference each.
    size += sum(len(x.name) + 100 for x in own_inputs(task)) if remote else 8 * len(task.inputs)
    return size + (len(to_json(task.previous)) if task.previous else 0)


def _add_earlier_results(
    context: StageContext, template: JobTemplate, task: Task, row: Row, params: Params
) -> None:
    if context.sweep.previous:
        identity = cache_key.identity(context.definition.cache_name, params, row["repetition"])
        task.previous = cache.previous(context.services.reader(), identity)
        task.pins = task.previous.get("pins") or {}
    if template.limits.learns_pins:
        learnt = cache.learnt_pins(context.services.reader(), context.run.id, point_of(row))
        task.pins = learnt or task.pins
