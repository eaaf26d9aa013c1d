"""Finds the successes that a retry may keep, in the runs before it. Calls here block.

A run takes over earlier successes only as its items get rows. So a retry that was cut short has
not taken them all, and the next retry looks past it for the items that it never tried.
"""

import functools
import json
from collections.abc import Sequence

from sweepd.engine.runs.context import StageContext
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import Params
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import plan_stages
from sweepd.model.run.sample import Planned
from sweepd.model.sweep import cache_key
from sweepd.store import items, runs, steps
from sweepd.store.database import Row


class RetriedRuns:
    """The earlier runs as one stage of a retry sees them. What it reads of each is read once."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._reader = context, context.services.reader
        self.definition = functools.cache(self._read_definition)
        self.kept_builds = functools.cache(self._read_kept_builds)
        self._ids = functools.cache(self._read_ids)

    def successes(self, planned: Sequence[Planned], first_id: int) -> list[Row | None]:
        """For each item, the row in which it succeeded, if that is how it was last tried."""
        last: dict[int, Row] = {}
        for run in self._runs:
            if untried := [item for item in planned if item.offset not in last]:
                last |= self._tried_in(run, untried, first_id)
        rows = (last.get(item.offset) for item in planned)
        return [row if row and row["state"] == "succeeded" else None for row in rows]

    @functools.cached_property
    def _runs(self) -> list[int]:
        """The newest comes first."""
        db, found, run = self._reader(), [], self._context.definition.retry_of
        while run and runs.exists(db, run):
            found.append(run)
            stages = runs.progress(db, run).stages
            if all(stage.verdict and not stage.counts.cancelled for stage in stages):
                break
            run = runs.definition(db, run).retry_of
        return found

    def _tried_in(self, run: int, planned: Sequence[Planned], first_id: int) -> dict[int, Row]:
        """Their rows by their offsets. An edit or a new axis may have moved an item."""
        definition = self._context.definition
        identities = [_identity(i.params, i.repetition, i.build, i.role) for i in planned]
        may_have_moved = definition.is_edited or definition.traits.overlaps_rounds
        if may_have_moved or self._context.run.sweep.stages:
            ids = [self._ids(run).get(identity, -1) for identity in identities]
        else:
            ids = [first_id + item.offset for item in planned]
        rows = map(items.among(self._reader(), run, [at for at in ids if at >= 0]).get, ids)
        return {
            item.offset: row
            for item, row, identity in zip(planned, rows, identities, strict=True)
            if row and _was_tried(row) and _identity_of(row) == identity
        }

    def _read_ids(self, run: int) -> dict[bytes, int]:
        """The id of each item that was tried. Of a point that is listed twice, a success counts."""
        db, found = self._reader(), {}
        try:
            ids = runs.stage_ids(db, run, self._context.stage.name)
        except NotFound:  # an edit has added the stage
            return {}
        for row in filter(_was_tried, items.each(db, run, ids=ids)):
            if (identity := _identity_of(row)) not in found or row["state"] == "succeeded":
                found[identity] = row["idx"]
        return found

    def _read_definition(self, run: int) -> Definition:
        stages = plan_stages(runs.definition(self._reader(), run))
        return stages[self._context.stage.name].definition

    def _read_kept_builds(self, run: int) -> dict[Variant, str]:
        earlier = steps.of_run(self._reader(), run)
        return {step.variant: step.artifact for step in earlier if step.artifact}


def _was_tried(row: Row) -> bool:
    return row["result_run"] is not None or bool(row["attempts"])


def _identity(params: Params, repetition: int, build: str | None, role: str) -> bytes:
    return cache_key.identity(f"{role} {build}", params, repetition)


def _identity_of(row: Row) -> bytes:
    return _identity(json.loads(row["params"]), row["repetition"], row["build"], row["role"])
