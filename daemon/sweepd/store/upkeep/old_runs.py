"""Dropping runs altogether, and sweeps.

A run goes in one step, with its row in `runs`, so no one opens a run that is half there. Its
other rows, the remains, follow a few at a time. Its events go last, and so mark what is left to do.
"""

import json
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from sweepd.model.sweep.cache_key import HALF
from sweepd.store.database import Database, to_json
from sweepd.store.upkeep.retention import give_back_pages

# Each table of remains, in the order of deletion, with the column that divides a run's rows.
REMAINS = {
    "files": "rowid",
    "attempts": "idx",
    "items": "idx",
    "readings": "rowid",
    "pins": "point",
    "answers": "run",
    "definitions": "run",
    "events": "sequence",
}
# A run with a row in one of these has work outstanding.
OUTSTANDING = ("batches", "summaries_due", "history_due", "publications_due")

_GROUP = f"""
WITH RECURSIVE members (id) AS (
    SELECT :run
    UNION SELECT borrower FROM members JOIN loans ON lender = members.id
    UNION SELECT runs.id FROM members JOIN runs ON parent = members.id
)
SELECT id, sweep, live
    OR {" OR ".join(f"id IN (SELECT run FROM {table})" for table in OUTSTANDING)}
    OR EXISTS (SELECT 1 FROM files INDEXED BY files_spooled WHERE spooled AND run = id)
    OR EXISTS (SELECT 1 FROM history_changes AS c WHERE NOT announced AND c.run = runs.id)
    AS is_busy
FROM members CROSS JOIN runs USING (id)"""


class OldRun(NamedTuple):
    id: int
    parent: int | None
    recency: int
    """Its place among its sweep's runs; the newest has 1."""


class SharedRows(NamedTuple):
    delete: str
    keys: list[tuple[object, ...]]


def ended_before(db: Database, moment: float) -> list[OldRun]:
    """Newest first, so that borrowers mostly come before their lenders."""
    sql = """
    SELECT id, parent, recency FROM (
        SELECT id, parent, ended, row_number() OVER (PARTITION BY sweep ORDER BY id DESC) AS recency
        FROM runs
    ) WHERE ended < ? ORDER BY id DESC"""
    return [OldRun(*row) for row in db.all(sql, (moment,))] if moment > 0 else []


def droppable_group(db: Database, run: int, allowed: Container[int]) -> dict[int, str]:
    """The run and all that must go with it, each with its sweep; or nothing if one must stay.

    Those are its children and the runs that borrow from it, and theirs. Loans can form a circle.
    """
    rows = db.all(_GROUP, {"run": run})
    if any(row["is_busy"] or row["id"] not in allowed for row in rows):
        return {}
    return {row["id"]: row["sweep"] for row in rows}


def delete_cache_entries(db: Database, runs: Iterable[int], limit: int) -> bool:
    """True if there may be more."""
    sql = """DELETE FROM cache WHERE key IN (
        SELECT key FROM cache WHERE run IN (SELECT value FROM json_each(?)) LIMIT ?)"""
    return db.execute(sql, (to_json(list(runs)), limit)).rowcount == limit


def drop(db: Database, runs: Iterable[int]) -> None:
    """The totals are of stored runs, so these leave them. SQLite never gives their ids again."""
    for run in runs:
        [(phase, counts)] = db.all("DELETE FROM runs WHERE id = ? RETURNING phase, counts", (run,))
        db.execute("UPDATE run_totals SET runs = runs - 1 WHERE phase = ?", (phase,))
        db.many(
            "UPDATE item_totals SET items = items - ?2 WHERE name = ?1", json.loads(counts).items()
        )


def with_remains(db: Database) -> list[int]:
    sql = "SELECT DISTINCT run FROM events WHERE run NOT IN (SELECT id FROM runs)"
    return [row[0] for row in db.all(sql)]


def delete_remains(db: Database, run: int, limit: int) -> bool:
    """About `limit` rows. True if there may be more. Delete the files' content first."""
    for table, column in REMAINS.items():
        some = f"SELECT {column} FROM {table} WHERE run = ?1 LIMIT ?2"
        sql = f"DELETE FROM {table} WHERE run = ?1 AND {column} IN ({some})"
        limit -= db.execute(sql, (run, limit)).rowcount
        if limit <= 0:
            break
    give_back_pages(db)
    return limit <= 0


def unused_shared_rows(db: Database, limit: int) -> Iterator[SharedRows]:
    """Rows that no index finds by run: dropped runs' loans, and the parts of keys that have gone.

    Parts only explain a miss in `plan`, so little is lost if a run takes one up meanwhile.
    """
    digest = f"substr(key, {HALF + 1})"
    for select, delete in (
        (
            "SELECT lender, borrower FROM loans WHERE borrower NOT IN (SELECT id FROM runs)",
            "DELETE FROM loans WHERE lender = ? AND borrower = ?",
        ),
        (
            f"SELECT digest FROM key_parts EXCEPT SELECT {digest} FROM cache EXCEPT "
            f"SELECT {digest} FROM items WHERE run IN (SELECT id FROM runs WHERE live)",
            "DELETE FROM key_parts WHERE digest = ?",
        ),
    ):
        keys = [tuple(row) for row in db.all(select)]
        for start in range(0, len(keys), limit):
            yield SharedRows(delete, keys[start : start + limit])


def delete_shared_rows(db: Database, rows: SharedRows) -> None:
    db.many(*rows)


def with_builds(db: Database) -> list[int]:
    """The stored runs that may have a `[source]`, oldest first."""
    return [row[0] for row in db.all("SELECT id FROM runs WHERE build IS NOT NULL ORDER BY id")]


def of_sweep(db: Database, sweep: str) -> list[int]:
    """Newest first, so that borrowers mostly come before their lenders."""
    sql = "SELECT id FROM runs WHERE sweep = ? ORDER BY id DESC"
    return [row[0] for row in db.all(sql, (sweep,))]


def series_count(db: Database, sweep: str) -> int:
    return int(db.value("SELECT count(*) FROM history_series WHERE sweep = ?", (sweep,)))


def is_known(db: Database, sweep: str) -> bool:
    tables = _tables_with(db, "sweep")
    return any(db.one(f"SELECT 1 FROM {table} WHERE sweep = ?", (sweep,)) for table in tables)


def delete_all_but_runs(db: Database, sweep: str) -> None:
    """Tables are found by their columns, so that one which is added later cannot be missed."""
    own_series = "SELECT id FROM history_series WHERE sweep = ?"
    for table in _tables_with(db, "series"):
        db.execute(f"DELETE FROM {table} WHERE series IN ({own_series})", (sweep,))
    for table in set(_tables_with(db, "sweep")) - {"runs"}:
        db.execute(f"DELETE FROM {table} WHERE sweep = ?", (sweep,))
    own_runs = "SELECT id FROM runs WHERE sweep = ?"
    db.execute(f"DELETE FROM previous WHERE json_extract(json, '$.run') IN ({own_runs})", (sweep,))


def _tables_with(db: Database, column: str) -> list[str]:
    sql = """SELECT t.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND c.name = ?"""
    return [row[0] for row in db.all(sql, (column,))]
