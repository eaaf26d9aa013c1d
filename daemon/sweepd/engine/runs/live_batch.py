"""A batch from when it is prepared until it is released, and the form in which it is stored."""

import json
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from pydantic import BaseModel, Field

from sweepd.engine.runs.confinement import confined
from sweepd.engine.runs.context import RunContext, Scope, StageContext
from sweepd.engine.runs.own_code import listing_changes, with_own_code, with_remote_check
from sweepd.engine.runs.server_tasks import files_read, with_port_check, wrapped
from sweepd.engine.runs.suites.driver import with_listing
from sweepd.engine.runs.suites.packing import PackedBatch, adapted
from sweepd.engine.services.backends import checked_handle
from sweepd.engine.services.folder_copies import FolderCopy
from sweepd.model.base.sending import host_env
from sweepd.model.base.values import Json, Outcome
from sweepd.model.run.plan import STEP_STAGES
from sweepd.model.sweep.keys import MAIN
from sweepd.plugin import Batch, ExecutorType, Input, Shape, Task
from sweepd.plugin._executor import Checkout
from sweepd.store import attempts, batches
from sweepd.store.database import Database, Row, to_json


class Endpoint(BaseModel):
    """Where a server listens."""

    address: str
    """By which other hosts reach it."""
    port: int
    host: str
    """As its executor names it."""
    is_tcp: bool = False


class ServerUse(TypedDict):
    """A server, the items of a batch that use it, and the variables by which they find it."""

    server: int
    items: list[int]
    env: dict[str, str]
    local_port: NotRequired[int]
    """Its TCP port, if that is on the items' own host."""


class BatchState(BaseModel):
    """What changes in a batch's life, and is stored each time."""

    handle: Json
    submitted: bool = False
    pending: str
    """A bit for each position whose end is not recorded, in hex."""
    stops: dict[int, Outcome] = Field(default_factory=dict)
    """Jobs that are to be stopped, with the outcome that their tasks then get."""
    stops_sent: int = 0
    endpoint: Endpoint | None = None
    """For a server, once it has been ready."""


@dataclass
class Allocation:
    """What a batch takes from others. It stands from the moment that its items are picked."""

    executor: str
    width: int
    locks: list[str] = field(default_factory=list)
    exclusive: bool = False
    keys: list[bytes | None] = field(default_factory=list)
    """Cache keys, by position."""
    stamps: list[str] = field(default_factory=list)
    """By position, where keys cover files: how those stood at the launch."""
    points: list[str] = field(default_factory=list)
    """By position, where the executor learns pins."""
    host: str = ""
    memory: int = 0
    """For each job, of an executor that shares its memory out."""
    stage: str = MAIN
    handed: list[dict[str, str]] = field(default_factory=list)
    """By position, for a stage with needs: the digests of what the task was handed."""
    in_stamps: dict[str, int] = field(default_factory=dict)
    """How each `$SWEEPD_IN` that local tasks share stood at the launch."""
    packing: Json | None = None
    """For a suite: the `Packing` by which each job becomes one task."""
    is_server: bool = False
    files_read: dict[str, str] = field(default_factory=dict)
    """For a server: the version of each file that it may read, as it stood at the launch."""
    servers: list[ServerUse] = field(default_factory=list)
    is_queue: bool = False
    """For the users of servers: it has more jobs than slots."""
    avoid_hosts: list[str] = field(default_factory=list)

    @property
    def takes_slots(self) -> bool:
        """A step or a server does not wait for a slot, and does not fill one."""
        return not (self.is_server or self.stage in STEP_STAGES)


@dataclass
class TaskStatus:
    """What the backend last said of a task that has not ended."""

    running: bool
    reason: str
    since: float
    details: tuple[object, ...] = ()


class LiveBatch:
    def __init__(self, batch: Batch, allocation: Allocation, state: BatchState, now: float) -> None:
        self.name, self.batch, self.allocation, self.state = batch.name, batch, allocation, state
        self.packed = PackedBatch(batch, allocation.packing) if allocation.packing else None
        self.created = now
        self.polled_from = 0.0
        """The Unix time at which the latest good poll began."""
        self.job_of = [number for number, job in enumerate(batch.jobs) for _ in job]
        bits = reversed(bin(int(state.pending, 16))[2:])
        self.pending = {position for position, bit in enumerate(bits) if bit == "1"}
        self.open_jobs = Counter(self.job_of[position] for position in self.pending)
        self.statuses: dict[int, TaskStatus] = {}
        self.jobs_run = 0

    @property
    def slots_in_use(self) -> int:
        return min(self.allocation.width, len(self.open_jobs)) if self.allocation.takes_slots else 0

    def close(self, position: int) -> None:
        self.pending.remove(position)
        self.statuses.pop(position, None)
        job = self.job_of[position]
        self.open_jobs[job] -= 1
        if not self.open_jobs[job]:
            del self.open_jobs[job]

    def stop_jobs(self, scope: Scope, jobs: Iterable[int], outcome: Outcome) -> None:
        """Stores that these jobs are to be stopped. A job keeps the first cause that it got."""
        stops, before = self.state.stops, len(self.state.stops)
        for job in jobs:
            stops.setdefault(job, outcome)
        if len(stops) > before:
            self.save(scope.db)
            if not before:  # a stop should not sit out the back-off of the call that it replaces
                scope.workers.forget_failure(self.name)

    def save(self, db: Database) -> None:
        self.state.pending = pending_bits(self.pending)
        batches.save_state(db, self.name, self.state.model_dump_json())


def pending_bits(positions: Iterable[int]) -> str:
    return hex(sum(1 << position for position in positions))


def contents_json(batch: Batch, allocation: Allocation, settings: Json) -> str:
    """All that never changes about a batch, so that a later daemon hands over the same one.

    A caller's whole environment is left out, for `stored_batch` to put back.
    """
    shape = {**vars(batch.shape), "folder": str(batch.shape.folder), "settings": settings}
    inputs = _InputTable()
    jobs = [[_packed(task, inputs) for task in job] for job in batch.jobs]
    return to_json(
        {
            "shape": shape | {"host_env": host_env(batch.shape.host_env)},
            "pins": batch.pins,
            "claim": {**vars(allocation), "keys": [key and key.hex() for key in allocation.keys]},
            "jobs": jobs,
            "inputs": inputs.rows,
        }
    )


class _InputTable:
    """Tasks may share thousands of inputs, so each is stored once, and tasks name spans of rows."""

    def __init__(self) -> None:
        self.rows: list[Json] = []
        self._row_of: dict[int, int] = {}
        self._spans_of: dict[int, list[list[int]]] = {}

    def spans(self, inputs: Sequence[Input]) -> list[list[int]]:
        if id(inputs) not in self._spans_of:
            spans = self._spans_of[id(inputs)] = []
            for item in inputs:
                row = self._row_of.setdefault(id(item), len(self.rows))
                if row == len(self.rows):
                    self.rows.append(vars(item))
                if spans and spans[-1][1] == row:
                    spans[-1][1] += 1
                else:
                    spans.append([row, row + 1])
        return self._spans_of[id(inputs)]


def _packed(task: Task, inputs: _InputTable) -> list[object]:
    identity = [task.position, task.index, task.attempt]
    rest = [task.argv, task.env, str(task.workdir), task.values, task.previous, task.pins]
    return [*identity, *rest, inputs.spans(task.inputs), *task.checkouts]


def _unpacked(packed: list[Any], table: list[Input] | None) -> Task:
    position, index, attempt, argv, env, workdir, values, previous, pins, inputs, *rest = packed
    return Task(
        position=position,
        index=index,
        attempt=attempt,
        argv=argv,
        env=env,
        workdir=Path(workdir),
        values=values,
        previous=previous,
        pins=pins,
        checkouts=[Checkout(*each) for each in rest],
        inputs=[Input(**item) for item in inputs]  # format 3 has no table
        if table is None
        else [item for start, end in inputs for item in table[start:end]],
    )


def _allocation(stored: Json, stage: str) -> Allocation:
    keys = [bytes.fromhex(key) if key else None for key in stored["claim"]["keys"]]
    return Allocation(**stored["claim"] | {"keys": keys, "stage": stage})


def stored_allocation(row: Row) -> Allocation:
    return _allocation(json.loads(row["json"]), row["stage"])


def stored_batch(
    row: Row, executor_type: ExecutorType, now: float, caller_env: Mapping[str, str] = {}
) -> LiveBatch:
    stored = json.loads(row["json"])
    shape, allocation = stored["shape"], _allocation(stored, row["stage"])
    shape["settings"] = executor_type.settings.model_validate(shape["settings"])
    if caller_env and shape["host_env"]:
        shape["host_env"] = {**caller_env, **shape["host_env"]}
    table = [Input(**item) for item in stored["inputs"]] if "inputs" in stored else None
    batch = Batch(
        name=row["name"],
        run=row["run"],
        shape=Shape(**shape | {"folder": Path(shape["folder"])}),
        jobs=[[_unpacked(task, table) for task in job] for job in stored["jobs"]],
        width=allocation.width,
        pins=stored["pins"],
        host=allocation.host,
        avoid_hosts=allocation.avoid_hosts,
    )
    return LiveBatch(batch, allocation, BatchState.model_validate_json(row["state"]), now)


class NewBatch(NamedTuple):
    batch: Batch
    allocation: Allocation
    state: BatchState
    contents: str
    packed: PackedBatch | None = None


def batch_name(run: int) -> str:
    return f"sweepd-{run}-{secrets.token_hex(6)}"


def prepare_batch(
    context: StageContext, batch: Batch, allocation: Allocation, settings: Json
) -> NewBatch:
    """On a worker: the last changes to a batch, and the executor's first handle for it."""
    run, step, state_dir = context.run, context.stage.step, context.services.state_dir
    backend = run.services.backend(allocation.executor)
    batch = confined(run, backend, batch)
    definition = run.definition if step else context.definition
    if not backend.executor.remote:
        batch = with_own_code(definition, state_dir, batch, is_build=step == "build")
    elif step != "build":
        batch = with_remote_check(definition, run.folders, batch)
    if step == "build" and run.sweep.suite:
        env = {} if backend.executor.remote else listing_changes(run.definition, state_dir, batch)
        batch = with_listing(batch, run.sweep.suite, env)
    if run.definition.works_in_copies and step in (None, "teardown"):
        for workdir in {task.workdir for task in batch.tasks}:
            FolderCopy(run.definition.folder, workdir, state_dir).note_ready()
    if context.sweep.services:
        batch = _with_servers(context, batch, allocation)
    packed = PackedBatch(batch, allocation.packing) if allocation.packing else None
    handle = checked_handle(backend.call(lambda it: adapted(it, packed).prepare(batch)))
    state = BatchState(handle=handle, pending=pending_bits(range(len(batch.tasks))))
    return NewBatch(batch, allocation, state, contents_json(batch, allocation, settings), packed)


def _with_servers(context: StageContext, batch: Batch, allocation: Allocation) -> Batch:
    batch = replace(batch, avoid_hosts=allocation.avoid_hosts)
    if allocation.is_server:
        allocation.files_read = files_read(context.tasks, batch)
        return wrapped(batch, context.sweep.services[allocation.stage])
    for task in batch.tasks:
        for use in allocation.servers:
            if task.index in use["items"]:
                task.env = {**task.env, **use["env"]}
    ports = (use["local_port"] for use in allocation.servers if "local_port" in use)
    return with_port_check(batch, ports)


class RunBatches:
    """The batches that one run holds."""

    def __init__(self, scope: Scope, context: RunContext) -> None:
        """Raises `Refused` if the config lacks an executor that one of them is on."""
        self._db, self._clock, self._id = scope.db, scope.clock, context.id
        self._live: dict[str, LiveBatch] = {}
        for row in batches.of_run(self._db, self._id):
            kind = context.services.backend(row["executor"]).type
            live = stored_batch(row, kind, self._clock.time(), context.definition.caller_env)
            self._live[live.name] = live
            self._recall_statuses(live)

    def _recall_statuses(self, live: LiveBatch) -> None:
        for position in live.pending:
            task = live.batch.tasks[position]
            row = attempts.get(self._db, self._id, task.index, task.attempt)
            if row and (since := row["started"] or row["queued"]):
                running = row["started"] is not None
                live.statuses[position] = TaskStatus(running, row["reason"], since)

    def __iter__(self) -> Iterator[LiveBatch]:
        return iter(list(self._live.values()))

    def __len__(self) -> int:
        return len(self._live)

    def get(self, name: str) -> LiveBatch | None:
        return self._live.get(name)

    def add(self, new: NewBatch) -> None:
        """Nothing is submitted before this row is committed."""
        name, executor = new.batch.name, new.allocation.executor
        state = new.state.model_dump_json()
        batches.insert(
            self._db, name, self._id, new.allocation.stage, executor, state, new.contents
        )
        self._live[name] = LiveBatch(new.batch, new.allocation, new.state, self._clock.time())
        self._live[name].packed = new.packed  # so that it is not packed a second time

    def released(self, live: LiveBatch) -> None:
        batches.delete(self._db, live.name)
        del self._live[live.name]

    def abandon(self, live: LiveBatch) -> None:
        batches.abandon(self._db, live.name, self._clock.time())
        del self._live[live.name]
