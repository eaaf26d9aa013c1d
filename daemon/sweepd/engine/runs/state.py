"""Runs and batches that are under way, as the pass holds them. SQLite can rebuild them all."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from sweepd.model.base.values import FINAL_PHASES, Json, Outcome, Phase
from sweepd.model.run.progress import Counts, Ending, Progress
from sweepd.model.run.record import Event, timestamp
from sweepd.model.run.sample import Strategy
from sweepd.model.run.submission import Definition
from sweepd.plugin import Batch, ExecutorType, Input, Shape, Task
from sweepd.store import runs
from sweepd.store.database import Database, Row, to_json

if TYPE_CHECKING:
    from sweepd.engine.runs.expansion import Chunk
    from sweepd.engine.runs.task_factory import Recipe


def event_now(phase: Phase, **fields: Any) -> Event:
    return Event(phase=phase, occurred_at=timestamp(datetime.now(UTC)), **fields)


class BatchState(BaseModel):
    """What changes in a batch's life, and is stored each time."""

    handle: Json
    submitted: bool = False
    pending: str
    """A bit for each position whose end is not recorded, in hex."""
    stops: dict[int, Outcome] = Field(default_factory=dict)
    """Jobs that are to be stopped, with the outcome that their tasks then get."""
    stops_sent: int = 0


@dataclass
class Claim:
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


@dataclass
class Sighting:
    running: bool
    reason: str
    since: float
    details: tuple[object, ...] = ()


class LiveBatch:
    def __init__(self, batch: Batch, claim: Claim, state: BatchState) -> None:
        self.name, self.batch, self.claim, self.state = batch.name, batch, claim, state
        self.job_of = [number for number, job in enumerate(batch.jobs) for _ in job]
        bits = reversed(bin(int(state.pending, 16))[2:])
        self.pending = {position for position, bit in enumerate(bits) if bit == "1"}
        self.open_jobs = Counter(self.job_of[position] for position in self.pending)
        self.sightings: dict[int, Sighting] = {}
        self.created = time.time()
        self.poll_at = 0.0
        self.polled_from = 0.0
        """The Unix time at which the latest good poll began."""
        self.jobs_run = 0
        self.secrets: set[bytes] = set()

    @property
    def is_step(self) -> bool:
        return self.batch.tasks[0].index < 0

    @property
    def slots_in_use(self) -> int:
        return 0 if self.is_step else min(self.claim.width, len(self.open_jobs))

    def close(self, position: int) -> None:
        self.pending.remove(position)
        self.sightings.pop(position, None)
        job = self.job_of[position]
        self.open_jobs[job] -= 1
        if not self.open_jobs[job]:
            del self.open_jobs[job]

    def state_json(self) -> str:
        self.state.pending = pending_bits(self.pending)
        return self.state.model_dump_json()


def pending_bits(positions: set[int] | range) -> str:
    return hex(sum(1 << position for position in positions))


def contents_json(batch: Batch, claim: Claim, settings: Json) -> str:
    """All that never changes about a batch, so that a later daemon hands over the same one."""
    return to_json(
        {
            "shape": {**vars(batch.shape), "folder": str(batch.shape.folder), "settings": settings},
            "pins": batch.pins,
            "claim": {**vars(claim), "keys": [key and key.hex() for key in claim.keys]},
            "jobs": [[_packed(task) for task in job] for job in batch.jobs],
        }
    )


def _packed(task: Task) -> list[object]:
    inputs = [vars(item) for item in task.inputs]
    identity = [task.position, task.index, task.attempt]
    rest = [task.argv, task.env, str(task.workdir), task.values, task.previous, task.pins]
    return [*identity, *rest, inputs]


def _unpacked(packed: list[Any]) -> Task:
    position, index, attempt, argv, env, workdir, values, previous, pins, inputs = packed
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
        inputs=[Input(**item) for item in inputs],
    )


def stored_batch(row: Row, executor_type: ExecutorType) -> LiveBatch:
    stored = json.loads(row["json"])
    shape, claim = stored["shape"], Claim(**stored["claim"])
    claim.keys = [bytes.fromhex(key) if key else None for key in stored["claim"]["keys"]]
    shape["settings"] = executor_type.settings.model_validate(shape["settings"])
    batch = Batch(
        name=row["name"],
        run=row["run"],
        shape=Shape(**shape | {"folder": Path(shape["folder"])}),
        jobs=[[_unpacked(task) for task in job] for job in stored["jobs"]],
        width=claim.width,
        pins=stored["pins"],
    )
    return LiveBatch(batch, claim, BatchState.model_validate_json(row["state"]))


class LiveRun:
    recipe: "Recipe"
    strategy: Strategy

    def __init__(self, row: Row, definition: Definition) -> None:
        record = json.loads(row["record"])
        self.id: int = row["id"]
        self.label = f"{self.id}-{row['nonce']}"
        self.created: float = row["created"]
        self.definition, self.sweep = definition, definition.sweep
        self.phase: Phase = row["phase"]
        self.status: str = record["custom_info"].get("status", "")
        self.counts = Counts(**json.loads(row["counts"]))
        self.progress = Progress.model_validate_json(row["progress"])
        self._phase_version: int = record["phase_version"]
        self._saved = (row["counts"], row["progress"])

        self.is_loaded = False
        """It has its recipe, strategy and batches."""
        self.batches: dict[str, LiveBatch] = {}
        self.forming: Claim | None = None
        self.stopping = threading.Event()
        self.planned: Iterator[Any] | None = None
        self.chunk: Chunk | None = None
        self.recheck_after: int | None = -1
        """Waiting items after this turn are due another look at the cache."""
        self.has_waiting = True
        self.checked_out: set[int] = set()
        self.lacks_outputs = ""
        self.ready_at = 0.0
        """Unix time before which no item is ready."""
        self.paused_until = 0.0
        self.last_dispatch = -math.inf
        self.seconds_per_job: float | None = None
        self.held_back = ""
        """Why dispatch passed it over, if a person would want to know."""

    @property
    def has_ended(self) -> bool:
        return self.phase in FINAL_PHASES

    def active_claims(self) -> Iterator[Claim]:
        yield from (batch.claim for batch in self.batches.values() if batch.pending)
        if self.forming:
            yield self.forming

    def end_as(self, ending: Ending) -> None:
        """The first cause stands, but a later failure spoils a success."""
        current = self.progress.ending
        if current is None or current.phase == "succeeded":
            self.progress.ending = ending
        elif ending.phase == "failed" and ending.reason not in current.reason:
            current.reason += f"; {ending.reason}"
        self.stopping.set()

    def fail(self, reason: str) -> None:
        self.end_as(Ending(phase="failed", reason=reason))

    def warn(self, warning: str) -> None:
        if warning not in self.progress.warnings and len(self.progress.warnings) < 10:
            self.progress.warnings.append(warning)

    def announce(self, db: Database, phase: Phase, **fields: Any) -> None:
        self._phase_version = self._phase_version + 1 if phase == self.phase else 0
        self.phase = phase
        runs.apply_event(db, self.id, event_now(phase, phase_version=self._phase_version, **fields))

    def save(self, db: Database) -> None:
        now = (to_json(vars(self.counts)), self.progress.model_dump_json())
        if now != self._saved:
            runs.save_progress(db, self.id, *now)
            self._saved = now
