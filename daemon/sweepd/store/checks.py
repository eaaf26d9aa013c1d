"""The checks of history's suspects and changes."""

from sweepd.model.history.series import Check
from sweepd.store.database import Database


def save(db: Database, check: Check, ended: float | None = None) -> None:
    values = (check.id, check.sweep, ended, check.seconds, check.model_dump_json(exclude={"id"}))
    check.id = db.execute(
        "INSERT OR REPLACE INTO history_checks VALUES (?, ?, ?, ?, ?)", values
    ).lastrowid
    sql = "INSERT OR IGNORE INTO history_checked VALUES (?, ?)"
    db.many(sql, [(each.series, check.build) for each in check.suspected])


def under_way(db: Database) -> list[Check]:
    rows = db.all("SELECT id, json FROM history_checks WHERE ended IS NULL")
    return [
        Check.model_validate_json(row["json"]).model_copy(update={"id": row["id"]}) for row in rows
    ]


def was_checked(db: Database, series: int, build: str) -> bool:
    return bool(
        db.one("SELECT 1 FROM history_checked WHERE series = ? AND build = ?", (series, build))
    )


def allow_again(db: Database, series: int, build: str) -> None:
    db.execute("DELETE FROM history_checked WHERE series = ? AND build = ?", (series, build))


def seconds_since(db: Database, sweep: str, moment: float) -> float:
    sql = "SELECT total(seconds) FROM history_checks WHERE sweep = ? AND ended > ?"
    return float(db.value(sql, (sweep, moment)))


def forget_before(db: Database, sweep: str, moment: float) -> None:
    db.execute("DELETE FROM history_checks WHERE sweep = ? AND ended < ?", (sweep, moment))


def sweeps_with_suspects(db: Database) -> list[str]:
    """Return the sweeps that have a suspect which has not been checked."""
    rows = db.all(
        "SELECT DISTINCT sweep FROM history_suspects AS u "
        "CROSS JOIN history_series AS s ON s.id = u.series WHERE NOT dismissed AND NOT EXISTS "
        "(SELECT 1 FROM history_checked AS c WHERE (c.series, c.build) = (u.series, u.build))"
    )
    return [row[0] for row in rows]
