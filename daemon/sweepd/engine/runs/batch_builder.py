"""From picked items to a stored batch. Nothing is submitted before that row is committed."""

import json
import secrets
import time
from dataclasses import dataclass, field

from sweepd.engine.loop import Engine
from sweepd.engine.runs.state import (
    BatchState,
    Claim,
    LiveBatch,
    LiveRun,
    contents_json,
    pending_bits,
)
from sweepd.engine.runs.task_factory import Form
from sweepd.engine.services.inputs import Inputs
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.sweep import cache_key
from sweepd.plugin import Batch, Handle, Task
from sweepd.store import batches, cache, items
from sweepd.store.database import Row, to_json
from sweepd.store.items import Standing


@dataclass
class _Formed:
    batch: Batch | None
    handle: Handle
    rows: list[Row]
    """By position."""
    failures: list[tuple[int, Standing]]
    stamps: list[str] = field(default_factory=list)


def batch_name(run: LiveRun) -> str:
    return f"sweepd-{run.id}-{secrets.token_hex(6)}"


def point_of(row: Row) -> str:
    return to_json([row["params"], row["build"]])


def add_batch(
    engine: Engine, run: LiveRun, batch: Batch, claim: Claim, settings: Json, handle: Handle
) -> None:
    state = BatchState(handle=handle, pending=pending_bits(range(len(batch.tasks))))
    contents = contents_json(batch, claim, settings)
    batches.insert(engine.db, batch.name, run.id, claim.executor, state.model_dump_json(), contents)
    run.batches[batch.name] = LiveBatch(batch, claim, state)


def claim_keys(engine: Engine, keys: list[bytes | None]) -> None:
    engine.keys_in_flight.update(filter(None, keys))


def free_keys(engine: Engine, keys: list[bytes | None]) -> None:
    in_flight = engine.keys_in_flight
    for key in filter(None, keys):
        if (count := in_flight.pop(key)) > 1:
            in_flight[key] = count - 1
    if any(keys):
        for run in engine.runs.values():
            if run.has_waiting:
                run.recheck_after = -1


def form_batch(
    engine: Engine, run: LiveRun, form: Form, jobs: list[list[Row]], claim: Claim
) -> None:
    """The items stay `ready` meanwhile, so a run forms one batch at a time."""
    run.forming = claim
    claim.keys = [row["key"] for job in jobs for row in job]
    claim_keys(engine, claim.keys)
    backend = engine.services.backend(claim.executor)
    pins = run.progress.pins.get(form.limits.pin_key or "", {}).get("values", {})

    def work() -> _Formed:
        formed = _Formed(None, {}, [], [])
        if tasks := _make_tasks(engine, run, form, jobs, formed):
            width = min(claim.width, len(tasks))
            batch = formed.batch = Batch(
                name=batch_name(run),
                run=run.id,
                shape=form.shape,
                jobs=tasks,
                width=width,
                pins=pins,
            )
            formed.handle = backend.call(lambda executor: executor.prepare(batch))
        return formed

    def done(formed: _Formed) -> None:
        drop_forming(engine, run)
        if run.progress.ending:
            return
        items.set_standings(engine.db, run.id, formed.failures)
        run.counts.failed += len(formed.failures)
        if batch := formed.batch:
            claim.width, claim.keys = batch.width, [row["key"] for row in formed.rows]
            claim.stamps = formed.stamps
            claim.points = [point_of(row) for row in formed.rows] if claim.points else []
            claim_keys(engine, claim.keys)
            items.set_state(engine.db, run.id, [task.index for task in batch.tasks], "launched")
            add_batch(engine, run, batch, claim, form.settings, formed.handle)
            if run.phase != "running":
                engine.services.meter.queue_seconds.observe(time.time() - run.created)
                run.announce(engine.db, "running")

    def refused(reason: str) -> None:
        rejected = Standing("failed", f"rejected: {reason}")
        done(_Formed(None, {}, [], [(row["idx"], rejected) for job in jobs for row in job]))

    engine.workers.start(("form", run.id), work, done, refused, pool=backend.pool)


def drop_forming(engine: Engine, run: LiveRun) -> None:
    if run.forming:
        free_keys(engine, run.forming.keys)
        run.forming = None


def _make_tasks(
    engine: Engine, run: LiveRun, form: Form, jobs: list[list[Row]], formed: _Formed
) -> list[list[Task]]:
    look = Inputs(engine.services.blobs.storage, hashes=run.recipe.remote)
    made: list[list[Task]] = []
    size = 0
    for job in jobs:
        tasks: list[Task] = []
        rows: list[Row] = []
        for row in job:
            params = json.loads(row["params"])
            try:
                task = run.recipe.task(run.id, len(formed.rows) + len(rows), row, params, look)
            except Refused as error:
                formed.failures.append((row["idx"], Standing("failed", str(error))))
                continue
            _pass_on(engine, run, form, task, row, params)
            size += _size(task)
            tasks.append(task)
            rows.append(row)
        if made and size > form.limits.max_bytes:
            break
        if tasks:
            made.append(tasks)
            formed.rows += rows
    if run.sweep.cache and run.recipe.reads_files:
        formed.stamps = run.recipe.stamps([task for job in made for task in job], look)
    return made


def _size(task: Task) -> int:
    size = sum(map(len, task.argv)) + sum(map(len, task.env)) + sum(map(len, task.env.values()))
    size += sum(len(item.name) + 100 for item in task.inputs)
    return size + (len(to_json(task.previous)) if task.previous else 0)


def _pass_on(
    engine: Engine, run: LiveRun, form: Form, task: Task, row: Row, params: Params
) -> None:
    """Give the task what earlier results left for it."""
    if run.sweep.previous:
        identity = cache_key.identity(run.definition.file.name, params, row["repetition"])
        task.previous = cache.previous(engine.services.reader(), identity)
        task.pins = task.previous.get("pins") or {}
    if form.limits.learns_pins:
        task.pins = cache.learnt_pins(engine.services.reader(), run.id, point_of(row)) or task.pins
