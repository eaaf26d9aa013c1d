"""An attempt's log, whether it is stored or still being written."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sweepd import api
from sweepd.engine.queries.steps import matching
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.plan import index_of
from sweepd.store import attempts, files, items, runs, steps
from sweepd.store.database import Database, Row

_SMALL_LOG_BYTES = 8192

LiveLog: TypeAlias = Callable[[Row, int], Iterator[bytes]]
"""Reads an attempt that has not ended, from an offset."""


@dataclass(frozen=True)
class LogPart:
    attempt: int
    is_complete: bool
    """No more will come of this attempt."""
    content: Iterator[bytes]
    offset: int = 0
    """Where the content starts."""


class Stretch(NamedTuple):
    offset: int = 0
    tail: int | None = None
    """Of what follows the offset, only the last so many bytes."""


def item_log(
    services: Services, live_log: LiveLog, run: int, item_id: int, number: int | None, part: Stretch
) -> LogPart:
    """By default the latest attempt's. For a cache hit, that of the attempt that it reuses."""
    db = services.reader()
    runs.get(db, run)
    item = items.get(db, run, item_id)
    has_ended = item["state"] in FINAL_PHASES
    if item["cached"] and number is None:
        attempt = attempts.get(db, *items.result_attempt(item))
    elif number is None:
        attempt = attempts.latest(db, run, item_id)
    else:
        attempt = attempts.get(db, run, item_id, number)
        if attempt is None and (has_ended or number > item["attempts"]):
            raise NotFound(f"item {index_of(item_id)} of run {run} has no attempt {number}")
    if attempt is None:
        return LogPart(number or 0, has_ended, iter(()))
    return _attempt_log(services, live_log, attempt, part)


def ended_logs(db: Database, run: int, ids: range, after: int, limit: int) -> Iterator[api.ItemLog]:
    """Only small logs come whole, so that a reply is small and waits for no storage."""
    for index, item in enumerate(
        items.page(db, run, ids.start + after, limit, ids=ids), start=after + 1
    ):
        if index_of(item["idx"]) != index or item["state"] not in FINAL_PHASES:
            return
        file = files.named(db, *items.result_attempt(item), files.LOG)
        data = b"" if file is None else file.data if file.size <= _SMALL_LOG_BYTES else None
        if file and data and hashlib.sha256(data).hexdigest() != file.sha256:
            data = None  # Asked for by itself, it is reported as damaged.
        if item["result_run"] is None and item["attempts"]:
            data = None  # It ended between two attempts, and has the log of the earlier one.
        yield {
            "stage": item["stage"],
            "index": index,
            "base64": None if data is None else b64encode(data).decode(),
        }


class WhichStep(NamedTuple):
    name: str
    """Its number, or its kind: then one that failed, or else the first."""
    build: str | None = None
    attempt: int | None = None


def step_log(
    services: Services, live_log: LiveLog, run: int, which: WhichStep, part: Stretch
) -> LogPart:
    """For a build that was reused, it is that of the run that made it."""
    db = services.reader()
    has_ended = runs.get(db, run)["phase"] in FINAL_PHASES
    fitting = matching(db, run, which.name, which.build)
    for step in fitting:
        attempt = steps.attempt_of(db, run, step)
        if attempt and which.attempt is not None:
            attempt = attempts.get(db, attempt["run"], attempt["idx"], which.attempt)
            if not attempt:
                raise NotFound(f"that {step.kind} of run {run} has no attempt {which.attempt}")
        if attempt:
            return _attempt_log(services, live_log, attempt, part)
    is_numbered = which.name.isdigit()
    if is_numbered and fitting:
        return LogPart(0, has_ended or fitting[0].state in FINAL_PHASES, iter(()))
    if has_ended:
        name = f"step {which.name}" if is_numbered else which.name
        of_build = f" for build {which.build}" if which.build else ""
        raise NotFound(f"run {run} ran no {name}{of_build}")
    return LogPart(0, False, iter(()))


def _attempt_log(services: Services, live_log: LiveLog, attempt: Row, part: Stretch) -> LogPart:
    number, (offset, tail) = attempt["number"], part
    if attempt["outcome"] is None:
        if tail is None:
            return LogPart(number, False, live_log(attempt, offset), offset)
        kept = b""
        for chunk in live_log(attempt, offset):  # an executor does not say how long it is
            offset += max(0, len(kept) + len(chunk) - tail)
            kept = (kept + chunk)[-tail:]
        return LogPart(number, False, iter([kept]), offset)
    file = files.named(services.reader(), attempt["run"], attempt["idx"], number, files.LOG)
    if not file:
        return LogPart(number, True, iter(()), offset)
    offset = offset if tail is None else max(offset, file.size - tail)
    return LogPart(number, True, services.blobs.read(file, offset), offset)
