"""The items that are builds, setups and teardowns, and what their runs hold of them."""

import json
from collections.abc import Iterable
from typing import NamedTuple, cast

from sweepd.model.run.definition import Variant
from sweepd.model.run.plan import StepKind
from sweepd.model.run.progress import Counts
from sweepd.store import attempts, items
from sweepd.store.database import Database, Row, marks, to_json

PRIVATE = "private"
"""The role of a build that the run makes for itself alone, since sharing one went wrong."""
SWITCH, LOST = "switch", "lost"
"""The roles of a setup that is to be torn down early: for the next one, or to be done again."""


class Step(NamedTuple):
    id: int
    kind: StepKind
    variant: Variant
    state: str
    reason: str
    role: str
    key: str | None
    attempts: int
    """The number of its latest attempt, or of the one that is to come."""
    spent: dict[str, int]
    result: tuple[int, int, int] | None
    """The run, id and number of the attempt that ended it."""
    is_reused: bool
    artifact: str | None
    """For a build: the name of the kept build that it makes or uses."""
    held_since: float | None

    @property
    def number(self) -> int:
        """What users call it. Steps count from 1, in the order in which they were asked for."""
        return -self.id

    @property
    def is_held(self) -> bool:
        """The run has its own copy of this build, or has yet to tear this setup down."""
        return self.held_since is not None

    @property
    def has_failed(self) -> bool:
        """A step that was cancelled after it had begun is of no more use than one that failed."""
        return self.state == "failed" or (self.state == "cancelled" and self.result is not None)


def of_row(row: Row) -> Step:
    return Step(
        id=row["idx"],
        kind=cast(StepKind, row["stage"].removeprefix("steps.")),
        variant=Variant(row["build"], tuple(json.loads(row["params"]).items())),
        key=row["key"] and row["key"].hex(),
        spent=json.loads(row["spent"]),
        result=None if row["result_run"] is None else items.result_attempt(row),
        is_reused=bool(row["cached"]),
        **{name: row[name] for name in ("state", "reason", "role", "attempts", "artifact")},
        held_since=row["held_since"],
    )


def get(db: Database, run: int, step_id: int) -> Step:
    return of_row(items.get(db, run, step_id))


def of_run(db: Database, run: int) -> list[Step]:
    """In the order in which they were asked for."""
    sql = "SELECT * FROM items WHERE run = ? AND idx < 0 ORDER BY idx DESC"
    return [of_row(row) for row in db.all(sql, (run,))]


def kept_for(db: Database, run: int, variants: Iterable[Variant]) -> list[Step]:
    """The run's kept builds, of any commit, that have the values of one of these variants."""
    wanted = list({to_json(dict(variant.values)) for variant in variants})
    sql = "SELECT * FROM items WHERE run = ? AND idx < 0 AND artifact IS NOT NULL AND params IN"
    return [of_row(row) for row in db.all(f"{sql} ({marks(wanted)})", (run, *wanted))]


def counts(db: Database, run: int, stage: str) -> Counts:
    sql = """SELECT count(*), 0, total(state = 'succeeded'), total(state = 'failed'),
        total(state = 'cancelled'), total(cached)
        FROM items WHERE run = ? AND idx < 0 AND stage = ?"""
    return Counts(*map(int, db.all(sql, (run, stage))[0]))


def set_held(db: Database, run: int, step_id: int, since: float | None) -> None:
    db.execute("UPDATE items SET held_since = ? WHERE run = ? AND idx = ?", (since, run, step_id))


def set_role(db: Database, run: int, step_id: int, role: str) -> None:
    db.execute("UPDATE items SET role = ? WHERE run = ? AND idx = ?", (role, run, step_id))


def attempt_of(db: Database, run: int, step: Step) -> Row | None:
    """The attempt whose log and outputs are the step's, if it has run a script."""
    if step.is_reused and step.result:
        return attempts.get(db, *step.result)
    return attempts.latest(db, run, step.id)
