"""Builds that look off. A series has at most one that is open, and keeps those dismissed."""

import dataclasses

from sweepd.model.history.series import Suspect
from sweepd.store.database import Database, Row
from sweepd.store.machines import pack_change, unpack_change


def of_series(db: Database, series: int) -> list[Suspect]:
    return list(map(_suspect, db.all("SELECT * FROM history_suspects WHERE series = ?", (series,))))


def open_in(db: Database, sweep: str) -> dict[int, Suspect]:
    """Return the open suspects of a sweep, by series."""
    rows = db.all(
        "SELECT u.* FROM history_series AS s CROSS JOIN history_suspects AS u ON u.series = s.id "
        "WHERE s.sweep = ? AND NOT u.dismissed",
        (sweep,),
    )
    return {row["series"]: _suspect(row) for row in rows}


def replace_open(db: Database, series: int, suspect: Suspect | None) -> None:
    db.execute("DELETE FROM history_suspects WHERE series = ? AND NOT dismissed", (series,))
    if suspect:
        _insert(db, series, suspect, "IGNORE")


def dismiss(db: Database, series: int, suspect: Suspect) -> None:
    _insert(db, series, dataclasses.replace(suspect, dismissed=True), "REPLACE")


def _insert(db: Database, series: int, suspect: Suspect, on_conflict: str) -> None:
    levels = (suspect.before, suspect.after, pack_change(suspect.machine_change))
    db.execute(
        f"INSERT OR {on_conflict} INTO history_suspects VALUES (?, ?, ?, ?, ?, ?, ?)",
        (series, suspect.build, suspect.good, *levels, suspect.dismissed),
    )


def _suspect(row: Row) -> Suspect:
    return Suspect(
        **{name: row[name] for name in ("build", "good", "before", "after")},
        machine_change=unpack_change(row["machine_change"]),
        dismissed=bool(row["dismissed"]),
    )
