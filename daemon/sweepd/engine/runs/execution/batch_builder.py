"""From picked items to a stored batch."""

import dataclasses
import json
from dataclasses import dataclass, field

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.items.cache_waits import CacheWaits
from sweepd.engine.runs.items.item_queue import ItemQueue
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.run_batches import NewBatch, RunBatches, batch_name, prepare_batch
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.sweep import cache_key
from sweepd.plugin import Batch, Task
from sweepd.store import cache, items
from sweepd.store.database import Row, to_json
from sweepd.store.items import ItemStatus

BUILD_BATCH = "batch"


@dataclass
class _Built:
    new: NewBatch | None = None
    rows: list[Row] = field(default_factory=list)
    """By position."""
    input_marks: list[tuple[int, str]] = field(default_factory=list)
    failures: list[tuple[int, ItemStatus]] = field(default_factory=list)


def point_of(row: Row) -> str:
    return to_json([row["params"], row["build"]])


class BatchBuilder(Part):
    def __init__(
        self, scope: RunScope, batches: RunBatches, queue: ItemQueue, waits: CacheWaits
    ) -> None:
        super().__init__(scope)
        self._batches, self._queue, self._waits = batches, queue, waits

    def is_free(self) -> bool:
        """Picked items stay `ready` until their batch is stored, so there is one at a time."""
        return not self._batches.reserved and self._workers.is_free(BUILD_BATCH)

    def start(self, template: JobTemplate, jobs: list[list[Row]], allocation: Allocation) -> None:
        context, rows = self._context, [row for job in jobs for row in job]
        allocation.keys = [row["key"] for row in rows]
        self._batches.reserve(allocation, BUILD_BATCH)
        self._waits.hold(allocation.keys)
        self._queue.batch_dispatched()
        pins = self._state.progress.pins.get(template.limits.pin_key or "", {}).get("values", {})

        def refused(reason: str) -> None:
            rejected = ItemStatus("failed", f"rejected: {reason}")
            self._store(_Built(failures=[(row["idx"], rejected) for row in rows]))

        self._workers.start(
            BUILD_BATCH,
            lambda: _build(context, template, jobs, allocation, pins),
            self._store,
            refused,
            pool=self._services.backend(allocation.executor).pool,
        )

    def drop_reservation(self) -> None:
        if reserved := self._batches.end_reservation():
            self._waits.release(reserved.keys)

    def _store(self, built: _Built) -> None:
        self.drop_reservation()
        state = self._state
        if state.progress.ending:
            return
        self._queue.set_statuses(built.failures)
        if new := built.new:
            self._waits.hold(new.allocation.keys)
            items.set_state(self._db, self._id, [row["idx"] for row in built.rows], "launched")
            items.set_inputs(self._db, self._id, built.input_marks)
            self._batches.add(new)
            if state.phase != "running":
                self._services.meter.queue_seconds.observe(self._clock.time() - state.created)
                state.announce("running")


def _build(
    context: RunContext,
    template: JobTemplate,
    jobs: list[list[Row]],
    reserved: Allocation,
    pins: Json,
) -> _Built:
    built, scan = _Built(), context.tasks.scan_inputs(context.services)
    if tasks := _make_tasks(context, template, jobs, scan, built):
        batch = Batch(
            name=batch_name(context.id),
            run=context.id,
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
            keys=[row["key"] for row in built.rows],
            stamps=context.tasks.stamps(batch.tasks, scan) if is_stamped else [],
            points=[point_of(row) for row in built.rows] if template.limits.learns_pins else [],
        )
        for row in built.rows if context.sweep.inputs else ():
            params, build = json.loads(row["params"]), row["build"]
            mark = context.tasks.inputs_mark(context.definition, params, build, scan)
            built.input_marks.append((row["idx"], mark))
        built.new = prepare_batch(context, batch, allocation, template.settings)
    return built


def _make_tasks(
    context: RunContext,
    template: JobTemplate,
    jobs: list[list[Row]],
    scan: InputScan,
    built: _Built,
) -> list[list[Task]]:
    made: list[list[Task]] = []
    size = 0
    for job in jobs:
        tasks: list[Task] = []
        rows: list[Row] = []
        for row in job:
            params, position = json.loads(row["params"]), len(built.rows) + len(rows)
            try:
                task = context.tasks.task(context.id, position, row, params, scan)
            except Refused as error:
                built.failures.append((row["idx"], ItemStatus("failed", str(error))))
                continue
            _add_earlier_results(context, template, task, row, params)
            size += _size(task, remote=context.tasks.remote)
            tasks.append(task)
            rows.append(row)
        if made and size > template.limits.max_bytes:
            break
        if tasks:
            made.append(tasks)
            built.rows += rows
    return made


def _size(task: Task, *, remote: bool) -> int:
    size = sum(map(len, task.argv)) + sum(map(len, task.env)) + sum(map(len, task.env.values()))
    # A local task's inputs are sent nowhere, and cost it only a reference each.
    size += sum(len(item.name) + 100 for item in task.inputs) if remote else 8 * len(task.inputs)
    return size + (len(to_json(task.previous)) if task.previous else 0)


def _add_earlier_results(
    context: RunContext, template: JobTemplate, task: Task, row: Row, params: Params
) -> None:
    if context.sweep.previous:
        identity = cache_key.identity(context.definition.file.name, params, row["repetition"])
        task.previous = cache.previous(context.services.reader(), identity)
        task.pins = task.previous.get("pins") or {}
    if template.limits.learns_pins:
        learnt = cache.learnt_pins(context.services.reader(), context.id, point_of(row))
        task.pins = learnt or task.pins
