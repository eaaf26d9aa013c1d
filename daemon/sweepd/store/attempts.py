"""Attempts, one row each from the time that the backend first speaks of them."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sweepd import api
from sweepd.model.base.values import Json
from sweepd.model.metrics.measures import Measures
from sweepd.model.metrics.reading import LogPart
from sweepd.model.run.record import timestamp
from sweepd.store.database import Database, Row, marks, to_json


class Attempt(NamedTuple):
    run: int
    idx: int
    number: int
    batch: str
    position: int
    outcome: str | None
    exit_code: int | None
    reason: str
    external_id: str
    host: str
    links: str
    queued: float | None
    started: float | None
    ended: float | None
    measures: str | None
    measured_from: int | None
    measured_to: int | None
    log_incomplete: bool
    machine: int | None = None
    measured_parts: str | None = None


# What an observation leaves out is not forgotten, and the first report gives the time.
_MERGE = {
    "external_id": "coalesce(nullif(excluded.external_id, ''), external_id)",
    "host": "coalesce(nullif(excluded.host, ''), host)",
    "links": "coalesce(nullif(excluded.links, '[]'), links)",
    "queued": "coalesce(queued, excluded.queued)",
    "started": "coalesce(started, excluded.started)",
}
_UPSERT = (
    f"INSERT INTO attempts ({', '.join(Attempt._fields)}) VALUES ({marks(Attempt._fields)}) "
    "ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{name} = {_MERGE.get(name, f'excluded.{name}')}" for name in Attempt._fields[3:])
)
_ONE = "run = ? AND idx = ? AND number = ?"


def save(db: Database, rows: Iterable[Attempt]) -> None:
    db.many(_UPSERT, rows)


def forget(db: Database, keys: Iterable[tuple[int, int, int]]) -> None:
    """For attempts that never began, and so do not count."""
    db.many(f"DELETE FROM attempts WHERE {_ONE}", keys)


def cancel_open(db: Database, run: int, batch: str, reason: str, now: float) -> None:
    db.execute(
        "UPDATE attempts SET outcome = 'cancelled', reason = ?, ended = ?, log_incomplete = 1 "
        "WHERE run = ? AND batch = ? AND outcome IS NULL",
        (reason, now, run, batch),
    )


def get(db: Database, run: int, index: int, number: int) -> Row | None:
    return db.one(f"SELECT * FROM attempts WHERE {_ONE}", (run, index, number))


def spans(db: Database, run: int, ids: range) -> dict[int, tuple[float, float]]:
    """For each item that ran, the start of its first attempt and the end of its last."""
    rows = db.all(
        "SELECT idx, min(coalesce(started, ended)), max(ended) FROM attempts "
        "WHERE run = ? AND idx >= ? AND idx < ? AND ended IS NOT NULL GROUP BY idx",
        (run, ids.start, ids.stop),
    )
    return {index: (started, ended) for index, started, ended in rows}


def measures(row: Row) -> Measures:
    return dict(json.loads(row["measures"] or "{}"))


def measured_parts(row: Row) -> list[LogPart]:
    return [LogPart(*part) for part in json.loads(row["measured_parts"] or "[]")]


def latest(db: Database, run: int, index: int) -> Row | None:
    sql = "SELECT * FROM attempts WHERE run = ? AND idx = ? ORDER BY number DESC LIMIT 1"
    return db.one(sql, (run, index))


def save_report(
    db: Database, key: tuple[int, int, int], batch: str, position: int, reported: Json
) -> None:
    """A task may speak before any poll has seen it."""
    db.execute(
        "INSERT INTO attempts (run, idx, number, batch, position, reported, reason, external_id, "
        "host, links, log_incomplete) VALUES (?, ?, ?, ?, ?, ?, '', '', '', '[]', 0) "
        "ON CONFLICT DO UPDATE SET reported = excluded.reported",
        (*key, batch, position, to_json(reported)),
    )


def views(db: Database, run: int, indexes: Sequence[int]) -> dict[int, list[api.Attempt]]:
    sql = f"SELECT * FROM attempts WHERE run = ? AND idx IN ({marks(indexes)}) ORDER BY idx, number"
    found: dict[int, list[api.Attempt]] = {}
    for row in db.all(sql, (run, *indexes)):
        found.setdefault(row["idx"], []).append(_view(row))
    return found


def _view(row: Row) -> api.Attempt:
    reported = json.loads(row["reported"] or "{}")
    own_reason = "" if row["outcome"] else reported.get("reason", "")
    return {
        "number": row["number"],
        "outcome": row["outcome"],
        "exit_code": row["exit_code"],
        "reason": own_reason or row["reason"],
        "external_id": row["external_id"],
        "host": row["host"],
        "logs": json.loads(row["links"]) + reported.get("logs", []),
        "log_incomplete": bool(row["log_incomplete"]),
        "custom_info": reported.get("custom_info", {}),
        "started_at": _time(row["started"]),
        "ended_at": _time(row["ended"]),
    }


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(datetime.fromtimestamp(seconds, UTC))
