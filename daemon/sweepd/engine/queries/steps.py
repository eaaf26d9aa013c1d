"""A run's steps as users see them. A step's number is its index without the sign."""

import itertools
import re

from sweepd import api
from sweepd.model.base.errors import NotFound
from sweepd.model.run.steps import STEP_KINDS, Step
from sweepd.store import attempts, files, steps
from sweepd.store.database import Database


def matching(db: Database, run: int, which: str, build: str | None = None) -> list[Step]:
    """`which` is a step's number or a kind. Those that failed come first."""
    if which not in STEP_KINDS and not re.fullmatch(r"[0-9]{1,9}", which):
        raise NotFound("a step is `build`, `setup`, `teardown` or a number")
    found = [
        step
        for step in steps.of_run(db, run)
        if which in (step.kind, str(-step.idx))
        and (step.variant.build or "").startswith(build or "")
    ]
    return sorted(found, key=lambda step: not step.failure)


def page(db: Database, run: int, after: int, limit: int) -> list[api.Step]:
    """Those that had no script to run are left out."""
    views = (view(db, run, step) for step in steps.of_run(db, run) if -step.idx > after)
    return list(itertools.islice(filter(None, views), limit))


def view(db: Database, run: int, step: Step) -> api.Step | None:
    maker, index, last = step.reuses or (run, step.idx, step.attempt)
    tries = attempts.views(db, maker, [index]).get(index, [])
    if step.reuses:  # its maker may have built again since
        tries = [attempt for attempt in tries if attempt["number"] <= last]
    if step.is_settled and not (tries or step.reuses):
        return None
    stored = files.of_attempt(db, maker, index, tries[-1]["number"]) if tries else {}
    return {
        "number": -step.idx,
        "kind": step.kind,
        "build": step.variant.build,
        "params": dict(step.variant.values),
        "reused_from": maker if step.reuses else None,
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
