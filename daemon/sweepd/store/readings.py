"""The values of axes with `after`, each time that they were read."""

import dataclasses
import json

from sweepd.model.run.plan import Stage
from sweepd.model.sweep.axes import Axis
from sweepd.store.database import Database, to_json

_ONE = "run = ? AND stage = ? AND axis = ?"


def save(
    db: Database,
    run: int,
    stage: str,
    build: str | None,
    number: int,
    axis: Axis,
    *,
    is_of_step: bool,
) -> None:
    """`number` counts the readings of this axis for this stage and build."""
    row = (run, stage, build or "", axis.key, number, is_of_step, to_json(vars(axis)))
    db.execute("INSERT OR REPLACE INTO readings VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def get(
    db: Database, run: int, stage: str, build: str | None, key: str, number: int
) -> Axis | None:
    sql = f"SELECT json FROM readings WHERE {_ONE} AND build = ? AND number = ?"
    text = db.value(sql, (run, stage, key, build or "", number))
    return Axis.from_json(json.loads(text)) if text else None


def with_axis_names(db: Database, run: int, stage: Stage) -> Stage:
    """A CSV that is read late names its columns only then."""
    sql = f"SELECT json_extract(json, '$.names') FROM readings WHERE {_ONE} ORDER BY rowid LIMIT 1"
    named = [
        dataclasses.replace(axis, names=json.loads(names))
        for axis in stage.definition.late_axes
        if not axis.names and (names := db.value(sql, (run, stage.name, axis.key)))
    ]
    if not named:
        return stage
    return dataclasses.replace(stage, definition=stage.definition.with_axes(named))


def copy_for_retry(db: Database, old_run: int, new_run: int) -> None:
    """What was read from a stage's outputs is read again, since that stage may now give others."""
    db.execute(
        "INSERT INTO readings SELECT ?, stage, build, axis, number, is_of_step, json "
        "FROM readings WHERE run = ? AND is_of_step",
        (new_run, old_run),
    )
