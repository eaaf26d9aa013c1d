"""The pull requests that triggers follow, what is yet to be posted, and what was accepted."""

import json
from collections.abc import Collection
from typing import NamedTuple

from sweepd.model.history.series import Slowdown
from sweepd.store.database import Database, to_json

_AT = "sweep = ? AND forge = ? AND repository = ?"


class Place(NamedTuple):
    sweep: str
    forge: str
    repository: str


class StoredPost(NamedTuple):
    id: int
    place: Place
    json: str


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


def add_post(db: Database, place: Place, topic: str, text: str, *, is_urgent: bool) -> None:
    sql = "INSERT OR REPLACE INTO forge_posts VALUES (NULL, ?, ?, ?, ?, ?, ?)"
    db.execute(sql, (*place, topic, is_urgent, text))


def next_post(db: Database, forge: str, but: Collection[int]) -> StoredPost | None:
    """The newest urgent one, or else the oldest."""
    row = db.one(
        "SELECT sweep, forge, repository, id, json FROM forge_posts WHERE id = ("
        "SELECT id FROM forge_posts WHERE forge = ? AND id NOT IN (SELECT value FROM json_each(?)) "
        "ORDER BY iif(is_urgent, -id, id) LIMIT 1)",
        (forge, to_json(list(but))),
    )
    return StoredPost(row["id"], Place(*row[:3]), row["json"]) if row else None


def has_post(db: Database, post: int) -> bool:
    return db.one("SELECT 1 FROM forge_posts WHERE id = ?", (post,)) is not None


def remove_post(db: Database, post: int) -> None:
    db.execute("DELETE FROM forge_posts WHERE id = ?", (post,))


def posts_pending(db: Database) -> dict[str, int]:
    return {row[0]: row[1] for row in db.all("SELECT forge, count(*) FROM forge_posts GROUP BY 1")}


def save_accepted(db: Database, sweep: str, first: str, last: str, slowdown: Slowdown) -> None:
    values = (sweep, first, last, to_json(slowdown.sizes))
    db.execute("INSERT OR REPLACE INTO history_accepted VALUES (?, ?, ?, ?)", values)


def any_accepted(db: Database, sweep: str) -> bool:
    return db.one("SELECT 1 FROM history_accepted WHERE sweep = ?", (sweep,)) is not None


def accepted_within(db: Database, sweep: str, after: int, up_to: int) -> list[Slowdown]:
    """Those that reached the branch between these two positions."""
    rows = db.all(
        "SELECT json FROM history_accepted AS a "
        "CROSS JOIN history_builds AS f ON (f.sweep, f.build) = (a.sweep, a.first) "
        "CROSS JOIN history_builds AS l ON (l.sweep, l.build) = (a.sweep, a.last) "
        "WHERE a.sweep = ? AND l.position > ? AND f.position <= ?",
        (sweep, after, up_to),
    )
    return [Slowdown(json.loads(row[0])) for row in rows]
