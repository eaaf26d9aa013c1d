"""Series of results over builds, their changes, and the runs that have yet to be recorded."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence

from sweepd.model.history import Change, Point, Series
from sweepd.model.submission import Definition
from sweepd.store.database import Database, Row, marks, to_json

IMPORT = 0
"""Stands in for the run of imported values."""

_CHANGE_COLUMNS = [field.name for field in dataclasses.fields(Change)]


def owe(db: Database, run: int) -> None:
    db.execute("INSERT OR IGNORE INTO history_due VALUES (?)", (run,))


def first_owed(db: Database) -> int | None:
    run: int | None = db.value("SELECT min(run) FROM history_due")
    return run


def settle(db: Database, run: int) -> None:
    db.execute("DELETE FROM history_due WHERE run = ?", (run,))


def save_definition(db: Database, sweep: str, definition: Definition) -> None:
    text = to_json(definition.to_json())
    db.execute("INSERT OR REPLACE INTO history_sweeps VALUES (?, ?)", (sweep, text))


def definition(db: Database, sweep: str) -> Definition | None:
    text = db.value("SELECT definition FROM history_sweeps WHERE sweep = ?", (sweep,))
    return Definition.from_json(json.loads(text)) if text else None


def sweeps(db: Database) -> list[str]:
    return [row[0] for row in db.all("SELECT DISTINCT sweep FROM history_series ORDER BY sweep")]


def all_series(db: Database, sweep: str) -> dict[int, Series]:
    rows = db.all("SELECT id, json FROM history_series WHERE sweep = ? ORDER BY id", (sweep,))
    return {row["id"]: _series(row) for row in rows}


def save_series(db: Database, series: Series) -> int:
    """Values in another unit start another series. Those with none take the first that comes."""
    key, text = (series.sweep, series.identity, series.unit), to_json(vars(series))
    known = db.value(
        "SELECT id FROM history_series WHERE sweep = ? AND identity = ? AND unit IN (?, '')", key
    )
    sql = "INSERT OR REPLACE INTO history_series VALUES (?, ?, ?, ?, ?)"
    return int(db.execute(sql, (known, *key, text)).lastrowid or 0)


def positions(db: Database, sweep: str) -> dict[str, int | None]:
    sql = "SELECT build, position FROM history_builds WHERE sweep = ?"
    return {row["build"]: row["position"] for row in db.all(sql, (sweep,))}


def save_positions(db: Database, sweep: str, placed: Mapping[str, int | None]) -> None:
    sql = "INSERT OR REPLACE INTO history_builds VALUES (?, ?, ?)"
    db.many(sql, [(sweep, *each) for each in placed.items()])


def save_values(db: Database, series: int, build: str, run: int, values: Sequence[float]) -> None:
    sql = "INSERT OR REPLACE INTO history_values VALUES (?, ?, ?, ?)"
    db.execute(sql, (series, build, run, to_json(values)))


def points(db: Database, sweep: str, series: int, limit: int) -> list[Point]:
    """The latest builds, oldest first. Two names for one commit make one point."""
    rows = db.all(
        "SELECT max(b.build) AS build, group_concat(v.json) AS lists, group_concat(v.run) AS runs "
        "FROM history_builds AS b CROSS JOIN history_values AS v "
        "WHERE b.sweep = ? AND b.position IS NOT NULL AND v.series = ? AND v.build = b.build "
        "GROUP BY b.position ORDER BY b.position DESC LIMIT ?",
        (sweep, series, limit),
    )
    return [
        Point(
            row["build"],
            [value for values in json.loads(f"[{row['lists']}]") for value in values],
            sorted(set(json.loads(f"[{row['runs']}]")) - {IMPORT}),
        )
        for row in reversed(rows)
    ]


def changes_of_series(db: Database, series: int) -> list[Change]:
    return list(map(_change, db.all("SELECT * FROM history_changes WHERE series = ?", (series,))))


def save_changes(db: Database, series: int, changes: Iterable[Change]) -> None:
    columns = ["series", *_CHANGE_COLUMNS]
    db.many(
        f"INSERT OR REPLACE INTO history_changes ({', '.join(columns)}) VALUES ({marks(columns)})",
        [(series, *dataclasses.astuple(change)) for change in changes],
    )


def _select_changes(
    db: Database, where: str, *arguments: object
) -> list[tuple[int, Series, Change]]:
    rows = db.all(
        "SELECT c.*, s.json FROM history_changes AS c JOIN history_series AS s ON s.id = c.series "
        "JOIN history_builds AS b ON b.sweep = s.sweep AND b.build = c.build "
        f"WHERE b.position IS NOT NULL AND NOT c.withdrawn AND {where} "
        "ORDER BY s.sweep, b.position, c.id",
        arguments,
    )
    return [(row["series"], _series(row), _change(row)) for row in rows]


def changes(db: Database, sweep: str) -> list[tuple[int, Series, Change]]:
    """Oldest first, each after its series and that series' id."""
    return _select_changes(db, "s.sweep = ?", sweep)


def unannounced(db: Database) -> list[tuple[int, Series, Change]]:
    return _select_changes(db, "NOT c.announced")


def open_changes(db: Database) -> list[tuple[int, Series, Change]]:
    """Of all sweeps, those that were announced, and neither accepted nor refuted."""
    return _select_changes(db, "c.announced AND NOT c.accepted AND c.confirmed IS NOT 0")


def _series(row: Row) -> Series:
    return Series(**json.loads(row["json"]))


def _change(row: Row) -> Change:
    columns = {name: row[name] for name in _CHANGE_COLUMNS}
    for flag in ("accepted", "withdrawn", "announced", "confirmed"):
        columns[flag] = None if columns[flag] is None else bool(columns[flag])
    return Change(**columns)
