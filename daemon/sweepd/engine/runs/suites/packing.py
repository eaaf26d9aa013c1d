"""Runs all the tasks of a job as one task, which starts a suite's driver.

The engine and the store know a task for each item, and an executor knows one for each job. Jobs
map one to one, and nothing is remembered that the stored batch cannot give again. So cancels,
restarts and retries work as they do for any batch. Calls here block.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from sweepd.engine.runs.suites.driver import ITEM_FILES, RESULTS, driver_command
from sweepd.engine.services.folders import held_inside
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import read_file
from sweepd.model.base.values import Better, Json, Outcome
from sweepd.model.metrics.metric import Metric
from sweepd.model.sweep.suite import BENCHMARK, ITERATIONS, TIME
from sweepd.plugin import Batch, Executor, Handle, Observation, Task

MAX_TASKS_IN_A_JOB = 2000
MAX_RESULTS_BYTES = 64 * 2**20
LOG_TAIL_BYTES = 4096

# Benchmarks share a process, so it cannot have the variables that tell them apart.
_OF_ONE_ITEM = {BENCHMARK, "SWEEPD_INDEX", "SWEEPD_REPETITION", "SWEEPD_ATTEMPT", "SWEEPD_BUILT"}
_SIGNALLED = 128
_WITHHELD = "what it printed is left out, since this executor's secrets cannot be masked in it"


@dataclass(slots=True, kw_only=True)
class BenchmarkEnd(Observation):
    """How one item of a packed job ended. It has none of the times of the job's whole process."""

    metrics: Sequence[Metric] = ()
    job_seconds: float | None = None


class _Figure(BaseModel):
    name: str
    value: float
    unit: str
    better: Better | None = None
    labels: dict[str, str] = Field(default_factory=dict)


class _Line(BaseModel):
    """What the driver says of one item."""

    position: int
    status: Literal["ok", "absent", "skipped", "edited", "failed", "timed_out"]
    reason: str = ""
    log: str = ""
    iterations: int = 0
    metrics: list[_Figure] = Field(default_factory=list)
    measures: dict[str, float] = Field(default_factory=dict)


class Packing(BaseModel):
    """What a batch's tasks do not say of how to pack them. It is stored with the batch."""

    request: Json
    """The keys of the driver's request that all jobs share."""
    python: str
    """The interpreter that runs the driver."""
    builds: dict[str, dict[str, str]]
    """By id: the `folder` and `built` of each build, as the driver finds them."""
    lenders: dict[str, str]
    """For the id of each task's build, that of the build whose benchmarks it runs."""
    workdir: str | None
    """For a remote job: the folder on the daemon's host that holds its inputs."""
    pairs: list[int] = Field(default_factory=list)
    """The position of the first task of each pair."""


class PackedBatch:
    """A batch in both forms: with a task for each item, and with a task for each job."""

    def __init__(self, items: Batch, packing: Json) -> None:
        self.items, self._packing = items, Packing.model_validate(packing)
        self._pairs = set(self._packing.pairs)
        self.job_of = [number for number, job in enumerate(items.jobs) for _ in job]

    def groups(self, job: int) -> Iterator[list[Task]]:
        """The job's pairs, and its items that are measured alone."""
        tasks = iter(self.items.jobs[job])
        for task in tasks:
            yield [task, next(tasks)] if task.position in self._pairs else [task]

    @functools.cached_property
    def packed(self) -> Batch:
        jobs = [[self._pack(job)] for job in range(len(self.items.jobs))]
        return dataclasses.replace(self.items, jobs=jobs)

    def _pack(self, job: int) -> Task:
        packing, tasks = self._packing, self.items.jobs[job]
        first, used = tasks[0], dict.fromkeys(map(_build_id, tasks))
        heads = list(dict.fromkeys(packing.lenders[name] for name in used))
        request = packing.request | {
            "builds": {name: packing.builds[name] for name in [*used, *heads]},
            "head": heads[0],
            "groups": [[self._item(task) for task in group] for group in self.groups(job)],
        }
        inputs = {(each.uri, each.name): each for task in tasks for each in task.inputs}
        return Task(
            position=job,
            index=first.index,
            attempt=first.attempt,
            argv=driver_command(request, packing.python),
            env={name: first.env[name] for name in ("SWEEPD_RUN", "SWEEPD_INDEX")},
            workdir=Path(packing.workdir or first.workdir),
            values=first.values,
            inputs=list(inputs.values()),
            checkouts=list(dict.fromkeys(each for task in tasks for each in task.checkouts)),
        )

    def _item(self, task: Task) -> Json:
        return {
            "position": task.position,
            "benchmark": task.values[BENCHMARK],
            "repetition": int(task.env["SWEEPD_REPETITION"]),
            "build": _build_id(task),
            "head": self._packing.lenders[_build_id(task)],
            "env": {name: text for name, text in task.env.items() if name not in _OF_ONE_ITEM},
        }


def _build_id(task: Task) -> str:
    """A build is known by the name of its `$SWEEPD_BUILT`."""
    return os.path.basename(task.env["SWEEPD_BUILT"])


class PackingAdapter:
    """Makes an executor's calls for one packed batch, in terms of its items."""

    def __init__(self, executor: Executor, batch: PackedBatch) -> None:
        self._executor, self._batch = executor, batch

    def prepare(self, batch: Batch) -> Handle:
        return self._executor.prepare(self._batch.packed)

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        return self._executor.submit(self._batch.packed, handle)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        return self._executor.cancel(self._batch.packed, handle, jobs)

    def release(self, batch: Batch, handle: Handle) -> None:
        self._executor.release(self._batch.packed, handle)

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        jobs = {self._batch.job_of[position] for position in pending}
        told, handle = self._executor.poll(self._batch.packed, handle, jobs)
        wholes = {whole.position: whole for whole in told if whole.position in jobs}.values()
        seen = (each for whole in wholes for each in self._unpack(whole))
        return [each for each in seen if each.position in pending], handle

    def _unpack(self, whole: Observation) -> Iterator[Observation]:
        tasks = self._batch.items.jobs[whole.position]
        if whole.state == "ended":
            yield from self._ends(whole)
        elif whole.state == "skipped":
            yield from (Observation(position=task.position, state="skipped") for task in tasks)
        else:  # the first item stands for the job, since it is not known which one is running
            yield dataclasses.replace(whole, position=tasks[0].position)

    def _ends(self, whole: Observation) -> Iterator[Observation]:
        lines, unfinished = _read_lines(whole.outputs), []
        may_quote = self._can_mask_secrets()
        for group in self._batch.groups(whole.position):
            # Half a pair is of no use, so it is done again with the other half.
            if all(task.position in lines for task in group):
                yield from (_finished(whole, lines[t.position], may_quote) for t in group)
            else:
                unfinished.append(group)
        if unfinished:
            yield from _cut_short(whole, unfinished, has_results=bool(lines))

    def _can_mask_secrets(self) -> bool:
        """An item's log comes in an output, which only the daemon can mask."""
        shape = self._batch.items.shape
        with contextlib.suppress(Refused):
            return not shape.secrets or bool(self._executor.secret_values(shape))
        return False


def adapted(executor: Executor, packed: PackedBatch | None) -> Executor | PackingAdapter:
    """What takes the calls about a batch, which is `packed` if it is a suite's."""
    return PackingAdapter(executor, packed) if packed else executor


def _read_lines(outputs: Path | None) -> dict[int, _Line]:
    """The driver's results by position. A line that was torn by its death is passed over."""
    if not outputs or outputs.is_symlink():
        return {}
    try:
        with held_inside(outputs, outputs / RESULTS) as held:
            content = read_file(held, MAX_RESULTS_BYTES)
    except (FileNotFoundError, PermissionError):
        return {}
    lines = {}
    for text in content.splitlines():
        with contextlib.suppress(ValidationError):
            line = _Line.model_validate_json(text)
            lines[line.position] = line
    return lines


def _end_in(
    whole: Observation, position: int, outcome: Outcome | None, reason: str
) -> BenchmarkEnd:
    return BenchmarkEnd(
        position=position,
        state="ended",
        outcome=outcome,
        reason=reason,
        external_id=whole.external_id,
        host=whole.host,
        links=whole.links,
        machine=whole.machine,
        expires_at=whole.expires_at,
        job_seconds=whole.wall_time,
    )


def _finished(whole: Observation, line: _Line, may_quote: bool) -> BenchmarkEnd:
    status = line.status
    reason, log = (line.reason, line.log) if may_quote else (line.reason and _WITHHELD, "")
    outcome = status if status == "failed" or status == "timed_out" else "succeeded"
    end = _end_in(whole, line.position, outcome, reason)
    end.log = (log if reason in log else f"{log}\n{reason}\n".lstrip()).encode(errors="replace")
    end.measures = line.measures | {ITERATIONS: line.iterations}
    if status in ("absent", "skipped", "edited"):
        end.measures = {status: 1}
    elif status == "ok":
        end.metrics = [
            Metric(each.name, each.value, each.unit, each.better, each.labels, each.name == TIME)
            for each in line.metrics
        ]
    assert whole.outputs
    folder = whole.outputs / ITEM_FILES / str(line.position)
    if os.path.isdir(folder) and not folder.parent.is_symlink():
        end.outputs = folder
    return end


def _cut_short(
    whole: Observation, groups: list[list[Task]], *, has_results: bool
) -> Iterator[Observation]:
    """The ends of the items that the driver did not finish.

    If it died at work, the first group may be to blame, and so spends a retry. The others are
    queued again for free. Any other cause, such as a missing Python or a cancel, holds for all.
    """
    log, outcome, reason = _tail(whole.log), whole.outcome, whole.reason
    is_killed = outcome == "out_of_memory" or (whole.exit_code or 0) > _SIGNALLED
    has_died = outcome != "cancelled" and (has_results or is_killed)
    if outcome in ("failed", "succeeded"):
        outcome = "infra_failed" if has_died else "failed"
        last_words = log.decode(errors="replace").strip().rpartition("\n")[2]
        reason = ": ".join(filter(None, ["the suite's driver stopped early", reason, last_words]))
    for number, group in enumerate(groups):
        for task in group:
            if has_died and number:
                yield Observation(position=task.position, state="skipped")
            else:
                end = _end_in(whole, task.position, outcome, reason)
                end.log = log
                yield end


def _tail(log: bytes | Path) -> bytes:
    if not isinstance(log, Path):
        return (log or b"")[-LOG_TAIL_BYTES:]
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - LOG_TAIL_BYTES, 0))
        return file.read(LOG_TAIL_BYTES)
