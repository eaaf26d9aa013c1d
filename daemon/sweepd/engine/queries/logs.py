"""An attempt's log, whether it is stored or still being written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.store import attempts, files, items, runs, steps
from sweepd.store.database import Row

LiveLog: TypeAlias = Callable[[Row, int], Iterator[bytes]]
"""Reads an attempt that has not ended, from an offset."""


@dataclass(frozen=True)
class LogPart:
    attempt: int
    is_complete: bool
    """No more will come of this attempt."""
    content: Iterator[bytes]


def item_log(
    services: Services, live_log: LiveLog, run: int, index: int, number: int | None, offset: int
) -> LogPart:
    """By default the latest attempt's. For a cache hit, that of the attempt that it reuses."""
    db = services.reader()
    runs.get(db, run)
    item = items.get(db, run, index)
    has_ended = item["state"] in FINAL_PHASES
    if item["cached"] and number is None:
        attempt = attempts.get(db, *items.result_attempt(item))
    elif number is None:
        attempt = attempts.latest(db, run, index)
    else:
        attempt = attempts.get(db, run, index, number)
        if attempt is None and (has_ended or number > item["attempts"]):
            raise NotFound(f"item {index} of run {run} has no attempt {number}")
    if attempt is None:
        return LogPart(number or 0, has_ended, iter(()))
    return _attempt_log(services, live_log, attempt, offset)


def step_log(
    services: Services, live_log: LiveLog, run: int, step: str, build: str | None, offset: int
) -> LogPart:
    """By default that of one that failed, or else of the first.

    For a build that was reused, it is that of the run that made it.
    """
    db = services.reader()
    row = runs.get(db, run)
    fitting = [
        each
        for each in steps.of_run(db, run)
        if each.kind == step and (each.variant.build or "").startswith(build or "")
    ]
    for each in sorted(fitting, key=lambda each: not each.failure):
        if attempt := steps.attempt_of(db, run, each):
            return _attempt_log(services, live_log, attempt, offset)
    if row["phase"] in FINAL_PHASES:
        raise NotFound(f"run {run} ran no {step}" + (f" for build {build}" if build else ""))
    return LogPart(0, False, iter(()))


def _attempt_log(services: Services, live_log: LiveLog, attempt: Row, offset: int) -> LogPart:
    number = attempt["number"]
    if attempt["outcome"] is None:
        return LogPart(number, False, live_log(attempt, offset))
    file = files.named(services.reader(), attempt["run"], attempt["idx"], number, files.LOG)
    return LogPart(number, True, services.blobs.read(file, offset) if file else iter(()))
