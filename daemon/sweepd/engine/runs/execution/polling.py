"""On a worker: one poll of one batch, turned into updates that are safe to store."""

import dataclasses
import logging
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    JsonValue,
    Strict,
    StrictBytes,
    ValidationError,
)

from sweepd.analysis.phrases import some
from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.execution.collector import Collector, Result
from sweepd.engine.runs.execution.log_masking import secrets_to_mask, with_masked_log
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.needs import stamp_of
from sweepd.engine.runs.reuse import Keys
from sweepd.engine.runs.steps.builds import shared_writes
from sweepd.engine.runs.suites.packing import PackedBatch, adapted
from sweepd.engine.services.backends import Backend, checked_handle
from sweepd.engine.services.inputs import InputScan
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.base.values import Json, Outcome
from sweepd.model.run.definition import Variant
from sweepd.model.sweep.cache_key import HALF
from sweepd.plugin import Batch, Handle, Link, LogPart, Machine, Observation, Task
from sweepd.store import steps

_Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
_Seconds = Annotated[float, Strict(), Field(allow_inf_nan=False, gt=-1e11, lt=1e11)]
# A limit makes pydantic read the text, and so refuse one that cannot be encoded.
_Text = Annotated[str, Strict(), Field(max_length=10_000)]
_Name = Annotated[str, Strict(), Field(pattern=r"^[a-z][a-z0-9_.]{0,63}$")]
_Amount = Annotated[float, Strict(), Field(allow_inf_nan=False, ge=0, lt=2**63)]


def _storable_machine(machine: Machine) -> Machine:
    cpu, cores, kernel = machine
    words = all(
        type(each) is str and len(each) <= 200 and each.isprintable() for each in (cpu, kernel)
    )
    if not words or not (cores is None or (type(cores) is int and 0 < cores < 2**31)):
        raise ValueError("cpu and kernel should be short lines, and cores a count or None")
    return machine


def _storable_part(part: LogPart) -> LogPart:
    start, end, labels, host = part
    if not (type(start) is type(end) is int and 0 <= start <= end < 2**63):
        raise ValueError("start and end should be a range of bytes")
    texts = [host, *labels, *labels.values()] if type(labels) is dict else [None]
    if not all(type(each) is str and each.isprintable() for each in texts):
        raise ValueError("labels should be a dict of lines of text, and host a line")
    return part


class _Storable(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)

    state: Literal["queued", "running", "ended", "skipped"]
    reason: InstanceOf[str] | None
    external_id: _Text | int
    host: _Text
    links: Sequence[InstanceOf[Link]] | None
    outcome: Outcome | None
    exit_code: _Whole | None
    wall_time: _Seconds | None
    cpu_time: _Seconds | None
    max_rss: _Whole | None
    measures: Annotated[Mapping[_Name, _Amount], Field(max_length=100)]
    log: StrictBytes | InstanceOf[Path] | None
    log_incomplete: bool
    measured: tuple[_Whole, _Whole] | None
    measured_parts: Sequence[Annotated[InstanceOf[LogPart], AfterValidator(_storable_part)]]
    outputs: InstanceOf[Path] | None
    pins: dict[str, JsonValue] | None
    expires_at: float | None
    machine: Annotated[InstanceOf[Machine], AfterValidator(_storable_machine)] | None


def fault_in(seen: Observation) -> str:
    """The first field that is wrong, with its value and what it should be. Empty if none is."""
    try:
        _Storable.model_validate(seen)
    except ValidationError as error:
        first = error.errors()[0]
        value = reprlib.repr(first["input"])
        return f"{first['loc'][0]}={value}: {first['msg'].removeprefix('Input ')}"
    return ""


log = logging.getLogger(__name__)

MAX_ENDS_AT_ONCE = 2000


class TaskUpdate(NamedTuple):
    seen: Observation
    result: Result | None
    """For an attempt that ended."""


@dataclass(frozen=True)
class Poll:
    batch: Batch
    packed: PackedBatch | None
    allocation: Allocation
    handle: Handle
    pending: frozenset[int]
    secrets: frozenset[bytes]
    pins: Mapping[str, Json]
    may_postpone: bool
    """An attempt whose files cannot be kept just now may be left for a later poll."""


@dataclass
class PollResult:
    handle: Handle
    secrets: frozenset[bytes]
    updates: list[TaskUpdate] = field(default_factory=list)
    has_more: bool = False
    unstored: str = ""
    """Why an attempt was left for a later poll."""


def known_secrets(
    backend: Backend, batch: Batch, earlier: frozenset[bytes]
) -> tuple[frozenset[bytes], str]:
    """Asked at the launch and at the end, since a secret may be rotated in between.

    Also returns why outputs cannot be masked, if so.
    """
    try:
        now = backend.executor.secret_values(batch.shape) if batch.shape.secrets else ()
    except Refused as error:
        return earlier, "" if earlier else f"its outputs cannot be masked: {error}"
    return earlier.union(now), ""


def poll(context: StageContext, asked: Poll) -> PollResult:
    backend = context.services.backend(asked.allocation.executor)
    told, handle = backend.call(
        lambda it: adapted(it, asked.packed).poll(asked.batch, asked.handle, asked.pending)
    )
    seen = {each.position: each for each in told if each.position in asked.pending}
    ends = [position for position, each in seen.items() if each.state == "ended"]
    for position in ends[MAX_ENDS_AT_ONCE:]:
        del seen[position]
    secrets, unmaskable = asked.secrets, ""
    if ends:
        secrets, unmaskable = known_secrets(backend, asked.batch, secrets)
    result = PollResult(checked_handle(handle), secrets, has_more=len(ends) > MAX_ENDS_AT_ONCE)
    in_logs = secrets_to_mask(context.services, backend) if ends else ()
    if ends and asked.packed:  # these logs came in an output, which no executor masks
        in_logs = secrets.union(context.services.known_secrets())
    collector = Collector(context, list(secrets))
    for each in seen.values():
        try:
            result.updates.append(_update(collector, asked.batch, each, unmaskable, in_logs))
        except (SweepdError, OSError) as error:
            reason = f"its result cannot be stored: {describe(error)}"
            if asked.may_postpone:
                result.unstored = collector.tidy(reason)
            else:
                result.updates.append(_ended_as(collector, each, "infra_failed", reason))
        except Exception as error:
            log.exception("run %d: cannot collect an attempt", context.run.id)
            reason = f"its result cannot be collected: {describe(error)}"
            result.updates.append(_ended_as(collector, each, "malformed", reason))
    if asked.allocation.stamps:
        _check_inputs_held_still(context, asked, result.updates)
    ended = [(asked.batch.tasks[seen.position], it) for seen, it in result.updates if it]
    _void_if_build_changed(context, ended)
    _void_if_handed_files_changed(context, asked.allocation, ended)
    return result


def _ended_as(collector: Collector, seen: Observation, outcome: Outcome, reason: str) -> TaskUpdate:
    bare = Observation(position=int(seen.position), state="ended")
    return TaskUpdate(bare, Result(outcome, collector.tidy(reason)))


def _update(
    collector: Collector,
    batch: Batch,
    seen: Observation,
    unmaskable: str,
    in_logs: Collection[bytes],
) -> TaskUpdate:
    if fault := fault_in(seen):
        return _ended_as(collector, seen, "malformed", f"its executor reported {fault}")
    if seen.state != "ended":
        return TaskUpdate(dataclasses.replace(seen, reason=collector.tidy(seen.reason)), None)
    if unmaskable and seen.outputs:
        seen = dataclasses.replace(seen, outputs=None, outcome="infra_failed", reason=unmaskable)
    seen = with_masked_log(seen, in_logs)
    return TaskUpdate(seen, collector.collect(batch, seen))


def _check_inputs_held_still(context: StageContext, asked: Poll, updates: list[TaskUpdate]) -> None:
    """If an input changed after it was hashed, the result is not the one that its key names."""
    allocation = asked.allocation
    keyed = [
        (asked.batch.tasks[seen.position], key, result)
        for seen, result in updates
        if result and result.outcome == "succeeded" and (key := allocation.keys[seen.position])
    ]
    scan = context.tasks.scan_inputs(context.services, afresh=True)
    keys = Keys(context.tasks, asked.pins, scan)
    stamps = context.tasks.stamps([task for task, _, _ in keyed], scan)
    for (task, key, result), stamp in zip(keyed, stamps, strict=True):
        try:
            handed = allocation.handed[task.position] if allocation.handed else {}
            now = keys.second_half(dict(task.values), task.values["build"] or None, handed)
        except SweepdError:
            now = None
        result.is_reusable = stamp == allocation.stamps[task.position] and now == key[HALF:]


def _void_if_handed_files_changed(
    context: StageContext, allocation: Allocation, ended: list[tuple[Task, Result]]
) -> None:
    scan = InputScan(context.services.blobs.storage, hashes=False)
    for task, result in ended if allocation.in_stamps else ():
        folder = task.env["SWEEPD_IN"]
        stamp = allocation.in_stamps.get(folder)
        is_judged = stamp is not None and result.outcome == "succeeded"
        if is_judged and stamp != stamp_of(Path(folder), scan):
            result.outcome, result.failure, result.metrics = "invalid", "outputs", None
            result.reason = "an item wrote in $SWEEPD_IN, which items share; copy the files first"


def _void_if_build_changed(context: StageContext, ended: list[tuple[Task, Result]]) -> None:
    """Has those items repeated that may have read what another run wrote in a shared build."""
    results = [
        result for _, result in ended if result.outcome in ("succeeded", "failed", "invalid")
    ]
    if not (results and context.sweep.steps.build):
        return
    used = (Variant.of(None, task.values, context.sweep.steps.build_for) for task, _ in ended)
    builds = steps.kept_for(context.services.reader(), context.run.id, used)
    if names := [name for step in builds for name in shared_writes(context.run, step)]:
        for result in results:
            result.outcome, result.metrics, result.output = "infra_failed", None, None
            result.reason = (
                f"{some(names)} in its kept build changed while another run or shell was using it"
            )
