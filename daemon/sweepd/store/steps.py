"""The builds, setups and teardowns of runs."""

import json

from sweepd.model.run.steps import Step, Variant
from sweepd.store import attempts
from sweepd.store.database import Database, Row, to_json

_COLUMNS = {"idx", "kind", "variant", "state", "workspace"}


def save(db: Database, run: int, step: Step) -> None:
    build, values = step.variant
    details = step.model_dump_json(exclude=_COLUMNS, exclude_defaults=True)
    db.execute(
        "INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(run, step.idx, step.kind, build, to_json(dict(values))),
            *(step.state, step.workspace, details),
        ),
    )


def _step(row: Row) -> Step:
    variant = Variant(row["build"], tuple(json.loads(row["params"]).items()))
    columns = {name: row[name] for name in _COLUMNS - {"variant"}}
    return Step(variant=variant, **columns, **json.loads(row["details"]))


def of_run(db: Database, run: int) -> list[Step]:
    """In the order in which they were asked for."""
    sql = "SELECT * FROM steps WHERE run = ? ORDER BY idx DESC"
    return [_step(row) for row in db.all(sql, (run,))]


def attempt_of(db: Database, run: int, step: Step) -> Row | None:
    """The attempt whose log and outputs are the step's, if it has run a script."""
    return attempts.get(db, *step.reuses) if step.reuses else attempts.latest(db, run, step.idx)
