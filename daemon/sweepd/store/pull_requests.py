"""The pull requests that triggers follow, and the slowdowns that were accepted on them."""

import json
from typing import NamedTuple

from sweepd.model.history.series import Slowdown
from sweepd.store.database import Database, to_json

_AT = "sweep = ? AND forge = ? AND repository = ?"


class Place(NamedTuple):
    sweep: str
    forge: str
    repository: str


def places(db: Database) -> list[Place]:
    sql = "SELECT DISTINCT sweep, forge, repository FROM pull_requests"
    return [Place(*row) for row in db.all(sql)]


def followed(db: Database, place: Place) -> list[str]:
    return [row[0] for row in db.all(f"SELECT json FROM pull_requests WHERE {_AT}", place)]


def save(db: Database, place: Place, number: int, text: str) -> None:
    sql = "INSERT OR REPLACE INTO pull_requests VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (*place, number, text))


def forget(db: Database, place: Place, number: int) -> None:
    db.execute(f"DELETE FROM pull_requests WHERE {_AT} AND number = ?", (*place, number))


def save_accepted(db: Database, sweep: str, first: str, last: str, slowdown: Slowdown) -> None:
    values = (sweep, first, last, to_json(slowdown.sizes))
    db.execute("INSERT OR REPLACE INTO history_accepted VALUES (?, ?, ?, ?)", values)


def any_accepted(db: Database, sweep: str) -> bool:
    return db.one("SELECT 1 FROM history_accepted WHERE sweep = ?", (sweep,)) is not None


def accepted_within(db: Database, sweep: str, after: int, up_to: int) -> list[Slowdown]:
    """Return the accepted slowdowns that reached the branch between these two positions."""
    rows = db.all(
        "SELECT json FROM history_accepted AS a "
        "CROSS JOIN history_builds AS f ON (f.sweep, f.build) = (a.sweep, a.first) "
        "CROSS JOIN history_builds AS l ON (l.sweep, l.build) = (a.sweep, a.last) "
        "WHERE a.sweep = ? AND l.position > ? AND f.position <= ?",
        (sweep, after, up_to),
    )
    return [Slowdown(json.loads(row[0])) for row in rows]
