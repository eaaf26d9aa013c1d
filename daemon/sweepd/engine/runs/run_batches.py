"""The batches that one run holds."""

import secrets
from collections.abc import Iterator
from typing import NamedTuple

from sweepd.engine.runs.confinement import confined
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.live_batch import (
    Allocation,
    BatchState,
    LiveBatch,
    TaskStatus,
    contents_json,
    pending_bits,
    stored_batch,
)
from sweepd.engine.runs.own_code import with_own_code
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.services.backends import checked_handle
from sweepd.engine.services.folder_copies import FolderCopy
from sweepd.model.base.values import Json
from sweepd.plugin import Batch
from sweepd.store import attempts, batches


class NewBatch(NamedTuple):
    batch: Batch
    allocation: Allocation
    state: BatchState
    contents: str


def batch_name(run: int) -> str:
    return f"sweepd-{run}-{secrets.token_hex(6)}"


def prepare_batch(
    context: RunContext, batch: Batch, allocation: Allocation, settings: Json
) -> NewBatch:
    """On a worker."""
    backend = context.services.backend(allocation.executor)
    batch = confined(context, backend, batch)
    definition, state_dir = context.definition, context.services.state_dir
    if not backend.executor.remote:
        batch = with_own_code(definition, state_dir, batch)
    if definition.works_in_copies:
        for workdir in {task.workdir for task in batch.tasks if task.index >= 0}:
            FolderCopy(definition.folder, workdir, state_dir).note_ready()
    handle = checked_handle(backend.call(lambda executor: executor.prepare(batch)))
    state = BatchState(handle=handle, pending=pending_bits(range(len(batch.tasks))))
    return NewBatch(batch, allocation, state, contents_json(batch, allocation, settings))


class RunBatches(Part):
    def __init__(self, scope: RunScope) -> None:
        """Raises `Refused` if the config lacks an executor that one of them is on."""
        super().__init__(scope)
        self._live: dict[str, LiveBatch] = {}
        self.reserved: Allocation | None = None
        """For the batch that a worker is preparing. A run prepares one at a time."""
        self._reserved_for = ""
        for row in batches.of_run(self._db, self._id):
            kind = self._services.backend(row["executor"]).type
            environment = self._context.definition.caller_env
            live = stored_batch(row, kind, self._clock.time(), environment)
            self._live[live.name] = live
            self._recall_statuses(live)
        self._state.counts.running = sum(
            status.running for live in self if not live.is_step for status in live.statuses.values()
        )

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

    @property
    def has_items_in_flight(self) -> bool:
        return bool(self.reserved and self.reserved.keys) or any(
            live.pending and not live.is_step for live in self
        )

    def reserve(self, allocation: Allocation, worker_key: str) -> None:
        self.reserved, self._reserved_for = allocation, worker_key

    def is_reservation_orphaned(self) -> bool:
        """Its worker has failed."""
        return self.reserved is not None and not self._workers.is_busy(self._reserved_for)

    def end_reservation(self) -> Allocation | None:
        reserved, self.reserved = self.reserved, None
        return reserved

    def add(self, new: NewBatch) -> None:
        """Nothing is submitted before this row is committed."""
        name, executor = new.batch.name, new.allocation.executor
        state = new.state.model_dump_json()
        batches.insert(self._db, name, self._id, executor, state, new.contents)
        self._live[name] = LiveBatch(new.batch, new.allocation, new.state, self._clock.time())

    def released(self, live: LiveBatch) -> None:
        batches.delete(self._db, live.name)
        del self._live[live.name]

    def abandon(self, live: LiveBatch) -> None:
        batches.abandon(self._db, live.name, self._clock.time())
        del self._live[live.name]
