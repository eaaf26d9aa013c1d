"""Series of results over builds, their changes, and the runs that have yet to be recorded."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence

from sweepd.model.base.values import Machine
from sweepd.model.history.series import Change, Found, Point, Series
from sweepd.model.run.definition import Definition
from sweepd.store import build_labels, machines
from sweepd.store.database import Database, Row, marks, to_json

IMPORT = 0
"""Stands in for the run of imported values."""

_OF_SWEEP = "series IN (SELECT id FROM history_series WHERE sweep = ?1)"
_NAMING_A_BUILD = [
    *((table, "build") for table in ("values", "changes", "suspects", "inherited")),
    ("changes", "since"),
    ("suspects", "good"),
]
_CHANGE_COLUMNS = [field.name for field in dataclasses.fields(Change)]


def mark_due(db: Database, run: int) -> None:
    sql = "INSERT INTO history_due VALUES (?, 1) ON CONFLICT DO UPDATE SET mark = mark + 1"
    db.execute(sql, (run,))


def first_due(db: Database) -> tuple[int, int] | None:
    """Return the next run to record, and the mark to give to `settle`."""
    row = db.one("SELECT run, mark FROM history_due ORDER BY run LIMIT 1")
    return (row["run"], row["mark"]) if row else None


def settle(db: Database, run: int, mark: int) -> None:
    """Note that a run is recorded, unless it was parsed again while it was being read."""
    db.execute("DELETE FROM history_due WHERE run = ? AND mark = ?", (run, mark))


def save_sweep(db: Database, definition: Definition, reference: str | None) -> None:
    values = (definition.file.name, to_json(definition.to_json()), reference)
    db.execute("INSERT OR REPLACE INTO history_sweeps VALUES (?, ?, ?)", values)


def definition(db: Database, sweep: str) -> Definition | None:
    text = db.value("SELECT definition FROM history_sweeps WHERE sweep = ?", (sweep,))
    return Definition.from_json(json.loads(text)) if text else None


def identities(db: Database, sweep: str) -> set[str]:
    sql = "SELECT identity FROM history_series WHERE sweep = ?"
    return {row[0] for row in db.all(sql, (sweep,))}


def sweeps(db: Database) -> list[str]:
    return [row[0] for row in db.all("SELECT DISTINCT sweep FROM history_series ORDER BY sweep")]


def all_series(db: Database, sweep: str) -> dict[int, Series]:
    rows = db.all("SELECT id, json FROM history_series WHERE sweep = ? ORDER BY id", (sweep,))
    return {row["id"]: _series(row) for row in rows}


def series_at(db: Database, sweep: str, build: str) -> list[Series]:
    """Return the series that have values for the build."""
    has_values = "SELECT 1 FROM history_values WHERE series = id AND build = ?"
    sql = f"SELECT json FROM history_series WHERE sweep = ? AND EXISTS ({has_values})"
    return list(map(_series, db.all(sql, (sweep, build))))


def runs_at(db: Database, series: Iterable[Series], build: str) -> set[int]:
    """Return the runs that gave these series values for the build, with `IMPORT` for any import."""
    sql = (
        "SELECT run FROM history_series JOIN history_values ON series = id "
        "WHERE sweep = ? AND identity = ? AND build = ?"
    )
    return {run for each in series for (run,) in db.all(sql, (each.sweep, each.identity, build))}


def save_series(db: Database, series: Series) -> int:
    """Return the series' id. Another unit starts another series, unless the old one had none."""
    key = (series.sweep, series.identity, series.unit)
    known = db.one(
        "SELECT id, stale FROM history_series WHERE sweep = ? AND identity = ? AND unit IN (?, '')",
        key,
    )
    number, stale = known or (None, 0)
    values = (number, *key, to_json(dataclasses.asdict(series)), stale + 1)
    cursor = db.execute("INSERT OR REPLACE INTO history_series VALUES (?, ?, ?, ?, ?, ?)", values)
    return cursor.lastrowid or 0


def rename_series(db: Database, sweep: str, old: str, new: str) -> None:
    """Give a series a new identity, unless another series has it already."""
    sql = "UPDATE OR IGNORE history_series SET identity = ? WHERE sweep = ? AND identity = ?"
    db.execute(sql, (new, sweep, old))


def stale_series(db: Database, limit: int) -> list[tuple[int, Series, int]]:
    """Return the series to search, each between its id and the mark for `mark_searched`."""
    rows = db.all("SELECT * FROM history_series WHERE stale ORDER BY id LIMIT ?", (limit,))
    return [(row["id"], _series(row), row["stale"]) for row in rows]


def mark_stale(db: Database, series: int) -> None:
    db.execute("UPDATE history_series SET stale = stale + 1 WHERE id = ?", (series,))


def mark_searched(db: Database, series: int, mark: int) -> bool:
    """Mark a series as searched. Return False if it was written to during the search."""
    sql = "UPDATE history_series SET stale = 0 WHERE id = ? AND stale = ?"
    return bool(db.execute(sql, (series, mark)).rowcount)


def is_current(db: Database) -> bool:
    return first_due(db) is None and not stale_series(db, 1)


def positions(db: Database, sweep: str) -> dict[str, int | None]:
    sql = "SELECT build, position FROM history_builds WHERE sweep = ?"
    return {row["build"]: row["position"] for row in db.all(sql, (sweep,))}


def save_positions(db: Database, sweep: str, placed: Mapping[str, int | None]) -> None:
    sql = "INSERT OR REPLACE INTO history_builds VALUES (?, ?, ?)"
    db.many(sql, [(sweep, *each) for each in placed.items()])


def rename_builds(db: Database, sweep: str, new_names: Mapping[str, str]) -> None:
    names = [(sweep, *each) for each in new_names.items()]
    for table, column in _NAMING_A_BUILD:
        where = f"{_OF_SWEEP} AND {column} = ?2"
        db.many(f"UPDATE OR REPLACE history_{table} SET {column} = ?3 WHERE {where}", names)
    db.many("DELETE FROM history_builds WHERE sweep = ? AND build = ?", [n[:2] for n in names])


def save_values(
    db: Database, run: int, rows: Sequence[tuple[int, str, Sequence[float], Machine | None]]
) -> None:
    """Store a run's rows, each of which is a series, a build, its values and their machine."""
    number = machines.numbers(db, (row[3] for row in rows)).get
    db.many(
        "INSERT OR REPLACE INTO history_values VALUES (?, ?, ?, ?, ?)",
        [(series, build, run, to_json(values), number(on)) for series, build, values, on in rows],
    )


def withdraw_imported(db: Database, sweep: str, points: Sequence[tuple[str, str]]) -> None:
    """Delete what was imported for each of these, which is a series' identity and a build."""
    sql = (
        "DELETE FROM history_values WHERE run = ? AND build = ? AND series IN "
        "(SELECT id FROM history_series WHERE sweep = ? AND identity = ?) RETURNING series"
    )
    for identity, build in points:
        for row in db.all(sql, (IMPORT, build, sweep, identity)):
            mark_stale(db, row["series"])


def forget_values(db: Database, run: int) -> None:
    for row in db.all("DELETE FROM history_values WHERE run = ? RETURNING series", (run,)):
        mark_stale(db, row["series"])


_POINTS = (
    "SELECT b.build, group_concat(v.json) AS lists, group_concat(v.run) AS runs, "
    "v.machine, max(length(v.json)) "  # The machine is that of the run with the most samples.
    "FROM history_builds AS b CROSS JOIN history_values AS v "
    "WHERE b.sweep = ?1 AND b.position IS NOT NULL AND v.series = ?2 AND v.build = b.build"
)


def points(db: Database, sweep: str, series: int, limit: int) -> list[Point]:
    """Return a series' latest builds, oldest first."""
    sql = f"{_POINTS} GROUP BY b.position ORDER BY b.position DESC LIMIT ?3"
    known = machines.every(db)
    return [_point(row, known) for row in reversed(db.all(sql, (sweep, series, limit)))]


def reference_point(db: Database, sweep: str, series: int) -> Point | None:
    """Return the first point since the pinned build or the last accepted change, if later."""
    since = db.value(
        "SELECT max(position) FROM history_builds WHERE sweep = ?1 AND build IN ("
        "SELECT reference FROM history_sweeps WHERE sweep = ?1 "
        "UNION SELECT build FROM history_changes WHERE series = ?2 AND accepted)",
        (sweep, series),
    )
    sql = f"{_POINTS} AND (?3 IS NULL OR b.position >= ?3) GROUP BY b.position ORDER BY b.position"
    row = db.one(f"{sql} LIMIT 1", (sweep, series, since))
    return _point(row, machines.every(db)) if row else None


def _point(row: Row, known: Mapping[int, Machine]) -> Point:
    build, lists, runs, machine, _ = row
    # This runs for every point of every search, and `json` takes three times as long.
    values = list(map(float, lists[1:-1].replace("],[", ",").split(",")))
    return Point(build, values, sorted({*map(int, runs.split(","))} - {IMPORT}), known.get(machine))


def inherited_build(db: Database, series: int) -> str | None:
    """Return the last build of the part of a series whose changes are not announced."""
    build: str | None = db.value("SELECT build FROM history_inherited WHERE series = ?", (series,))
    return build


def inherit(db: Database, sweep: str, builds: Iterable[tuple[int, str]]) -> None:
    """Move each series' inherited build on to the last of the builds that are paired with it."""
    at = "(SELECT position FROM history_builds WHERE sweep = ?1 AND build = {})"
    sql = (
        f"INSERT INTO history_inherited SELECT ?2, ?3 WHERE {at.format('?3')} IS NOT NULL "
        "ON CONFLICT DO UPDATE SET build = ?3 "
        f"WHERE ifnull({at.format('history_inherited.build')} < {at.format('?3')}, TRUE)"
    )
    db.many(sql, [(sweep, *each) for each in builds])


def changes_of_series(db: Database, series: int) -> list[Change]:
    return list(map(_change, db.all("SELECT * FROM history_changes WHERE series = ?", (series,))))


def save_changes(db: Database, series: int, changes: Iterable[Change]) -> None:
    columns = ["series", *_CHANGE_COLUMNS]
    db.many(
        f"INSERT OR REPLACE INTO history_changes ({', '.join(columns)}) VALUES ({marks(columns)})",
        [(series, *_packed(change).values()) for change in changes],
    )


def _packed(change: Change) -> dict[str, object]:
    columns = {name: getattr(change, name) for name in _CHANGE_COLUMNS}
    return columns | {
        "machine_change": machines.pack_change(change.machine_change),
        "profile": change.profile and to_json(change.profile),
    }


# The series' last build before a step, unless that is the build next to it.
_GOOD = (
    "SELECT iif(p.position < b.position - 1, p.build, NULL) FROM history_builds AS p "
    "WHERE c.kind = 'step' AND p.sweep = s.sweep AND p.position < b.position AND EXISTS "
    "(SELECT 1 FROM history_values AS v WHERE v.series = s.id AND v.build = p.build) "
    "ORDER BY p.position DESC LIMIT 1"
)


def _select_changes(db: Database, where: str, *arguments: object) -> list[Found]:
    rows = db.all(
        f"SELECT c.*, s.json, ({_GOOD}) AS good FROM history_changes AS c "
        "CROSS JOIN history_series AS s ON s.id = c.series "
        "CROSS JOIN history_builds AS b ON b.sweep = s.sweep AND b.build = c.build "
        f"WHERE b.position IS NOT NULL AND NOT c.withdrawn AND {where} "
        "ORDER BY s.sweep, b.position, c.id",
        arguments,
    )
    named = [(row["build"], row["since"], row["culprit"], row["good"]) for row in rows]
    known = build_labels.of(db, (build for each in named for build in each))
    return [
        Found(
            row["series"],
            _series(row),
            _change(row),
            {b: known[b] for b in own if b in known},
            row["good"],
        )
        for row, own in zip(rows, named, strict=True)
    ]


def changes(db: Database, sweep: str) -> list[Found]:
    """Return a sweep's changes, oldest first."""
    return _select_changes(db, "s.sweep = ?", sweep)


def unannounced(db: Database) -> list[Found]:
    return _select_changes(db, "NOT c.announced")


def open_changes(db: Database) -> list[Found]:
    """Return every sweep's changes that are not accepted, refuted or still being checked."""
    return _select_changes(db, "c.announced AND NOT c.accepted AND c.confirmed IS NOT 0")


def _series(row: Row) -> Series:
    return Series(**json.loads(row["json"]))


def _change(row: Row) -> Change:
    columns = {name: row[name] for name in _CHANGE_COLUMNS}
    for flag in ("accepted", "withdrawn", "announced", "confirmed", "suite"):
        columns[flag] = None if columns[flag] is None else bool(columns[flag])
    columns["machine_change"] = machines.unpack_change(columns["machine_change"])
    columns["profile"] = columns["profile"] and json.loads(columns["profile"])
    return Change(**columns)
