"""Cache entries, and the other things that one result passes on to later items."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sweepd.model.base.values import Json, Params
from sweepd.model.sweep.cache_key import HALF, Parts
from sweepd.store.database import Database, marks, to_json


class Entry(NamedTuple):
    key: bytes
    run: int
    idx: int
    attempt: int
    created: float
    expires: float | None
    parsing: str
    has_stored_files: bool
    metrics: str
    output: str | None
    side_files: str | None = None


_COLUMNS = ", ".join(Entry._fields)


def put(db: Database, entries: Iterable[Entry]) -> None:
    db.many(f"INSERT OR REPLACE INTO cache ({_COLUMNS}) VALUES ({marks(Entry._fields)})", entries)


def drop(db: Database, key: bytes) -> None:
    db.execute("DELETE FROM cache WHERE key = ?", (key,))


def drop_run(db: Database, run: int) -> int:
    """Returns how many entries the run had made."""
    return db.execute("DELETE FROM cache WHERE run = ?", (run,)).rowcount


def find(db: Database, keys: Sequence[bytes]) -> dict[bytes, Entry]:
    rows = db.all(f"SELECT {_COLUMNS} FROM cache WHERE key IN ({marks(keys)})", keys)
    return {row[0]: Entry._make(row) for row in rows}


def tuned_points(db: Database, sweep: str, before: int, limit: int) -> list[Params]:
    """The parameters of the newest cached items of a sweep's earlier tunings, oldest first."""
    rows = db.all(
        "SELECT params FROM runs CROSS JOIN cache ON cache.run = runs.id "
        "CROSS JOIN items ON items.run = cache.run AND items.idx = cache.idx "
        "WHERE sweep = ? AND id < ? AND kind = 'tune' AND stage = 'main' AND repetition = 0 "
        "ORDER BY id DESC, items.idx DESC LIMIT ?",
        (sweep, before, limit),
    )
    return [json.loads(row[0]) for row in reversed(rows)]


def remember_parts(db: Database, parts: Mapping[bytes, Parts]) -> None:
    rows = [(digest, to_json(named)) for digest, named in parts.items()]
    db.many("INSERT OR IGNORE INTO key_parts VALUES (?, ?)", rows)


def last_parts(db: Database, identity: bytes) -> tuple[int, Parts] | None:
    """The run and the key's parts of the newest entry for this item, whatever its key."""
    row = db.one(
        f"SELECT run, json FROM cache JOIN key_parts ON digest = substr(key, {HALF + 1}) "
        "WHERE key BETWEEN ? AND ? ORDER BY created DESC LIMIT 1",
        (identity, identity + b"\xff" * HALF),
    )
    return (row["run"], json.loads(row["json"])) if row else None


def learn_pins(db: Database, run: int, point: str, pins: Json) -> None:
    """The first result decides."""
    db.execute("INSERT OR IGNORE INTO pins VALUES (?, ?, ?)", (run, point, to_json(pins)))


def learnt_pins(db: Database, run: int, point: str) -> Json | None:
    text = db.value("SELECT json FROM pins WHERE run = ? AND point = ?", (run, point))
    return None if text is None else dict(json.loads(text))


def copy_pins(db: Database, old_run: int, new_run: int) -> None:
    db.execute("INSERT INTO pins SELECT ?, point, json FROM pins WHERE run = ?", (new_run, old_run))


def set_previous(db: Database, identity: bytes, result: Json) -> None:
    db.execute("INSERT OR REPLACE INTO previous VALUES (?, ?)", (identity, to_json(result)))


def previous(db: Database, identity: bytes) -> Json:
    text = db.value("SELECT json FROM previous WHERE identity = ?", (identity,))
    return dict(json.loads(text or "{}"))
