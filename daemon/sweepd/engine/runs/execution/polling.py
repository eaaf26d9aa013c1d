"""On a worker: one poll of one batch, turned into updates that are safe to store."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.execution.collector import Collector, Result
from sweepd.engine.runs.execution.log_masking import secrets_to_mask, with_masked_log
from sweepd.engine.runs.execution.observation_check import fault_in
from sweepd.engine.runs.items.cache_lookup import Keys
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.services.backends import Backend, checked_handle
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.base.values import Json, Outcome
from sweepd.model.sweep.cache_key import HALF
from sweepd.plugin import Batch, Handle, Observation

log = logging.getLogger(__name__)

MAX_ENDS_AT_ONCE = 2000


class TaskUpdate(NamedTuple):
    seen: Observation
    result: Result | None
    """For an attempt that ended."""


@dataclass(frozen=True)
class Poll:
    batch: Batch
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


def poll(context: RunContext, asked: Poll) -> PollResult:
    backend = context.services.backend(asked.allocation.executor)
    told, handle = backend.call(lambda it: it.poll(asked.batch, asked.handle, asked.pending))
    seen = {each.position: each for each in told if each.position in asked.pending}
    ends = [position for position, each in seen.items() if each.state == "ended"]
    for position in ends[MAX_ENDS_AT_ONCE:]:
        del seen[position]
    secrets, unmaskable = asked.secrets, ""
    if ends:
        secrets, unmaskable = known_secrets(backend, asked.batch, secrets)
    result = PollResult(checked_handle(handle), secrets, has_more=len(ends) > MAX_ENDS_AT_ONCE)
    collector = Collector(context, list(secrets))
    in_logs = secrets_to_mask(context.services, backend) if ends else ()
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
            log.exception("run %d: cannot collect an attempt", context.id)
            reason = f"its result cannot be collected: {describe(error)}"
            result.updates.append(_ended_as(collector, each, "malformed", reason))
    if asked.allocation.stamps:
        _check_inputs_held_still(context, asked, result.updates)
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


def _check_inputs_held_still(context: RunContext, asked: Poll, updates: list[TaskUpdate]) -> None:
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
            now = keys.second_half(dict(task.values), task.values["build"] or None)
        except SweepdError:
            now = None
        result.is_reusable = stamp == allocation.stamps[task.position] and now == key[HALF:]
