"""A run's steps as users see them."""

import itertools
import re

from sweepd import api
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.plan import STEP_KINDS
from sweepd.store import attempts, files, steps
from sweepd.store.database import Database
from sweepd.store.steps import Step


def matching(db: Database, run: int, which: str, build: str | None = None) -> list[Step]:
    """`which` is a step's number or a kind. Those that failed come first."""
    if which not in STEP_KINDS and not re.fullmatch(r"[0-9]{1,9}", which):
        raise NotFound("a step is `build`, `setup`, `teardown` or a number")
    found = [
        step
        for step in steps.of_run(db, run)
        if which in (step.kind, str(step.number))
        and (step.variant.build or "").startswith(build or "")
    ]
    return sorted(found, key=lambda step: not step.has_failed)


def page(db: Database, run: int, after: int, limit: int) -> list[api.Step]:
    """Those that had no script to run are left out."""
    views = (view(db, run, step) for step in steps.of_run(db, run) if step.number > after)
    return list(itertools.islice(filter(None, views), limit))


def view(db: Database, run: int, step: Step) -> api.Step | None:
    reused = step.result if step.is_reused else None
    maker, index, last = reused or (run, step.id, step.attempts)
    tries = attempts.views(db, maker, [index]).get(index, [])
    if reused:  # its maker may have built again since
        tries = [attempt for attempt in tries if attempt["number"] <= last]
    if step.state in FINAL_PHASES and not (tries or reused):
        return None
    stored = files.of_attempt(db, maker, index, tries[-1]["number"]) if tries else {}
    return {
        "number": step.number,
        "kind": step.kind,
        "build": step.variant.build,
        "params": dict(step.variant.values),
        "reused_from": maker if reused else None,
        "attempts": tries,
        "outputs": [files.view(file) for name, file in sorted(stored.items()) if name != files.LOG],
    }


def output(db: Database, run: int, which: str, name: str) -> files.File:
    for step in matching(db, run, which):
        attempt = steps.attempt_of(db, run, step)
        key = attempt and (attempt["run"], attempt["idx"], attempt["number"])
        if key and (file := files.named(db, *key, files.OUTPUTS + name)):
            return file
    raise NotFound(f"step {which} of run {run} has no output {name!r}")
