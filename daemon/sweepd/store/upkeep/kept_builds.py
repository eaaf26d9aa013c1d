"""Which kept builds must go: to make room, or because the run that made them is going."""

from collections.abc import Iterable

from sweepd.store.database import Database, to_json

_STEPS_UNDER_WAY = "steps WHERE run IN (SELECT id FROM runs WHERE live AND ended IS NULL)"


def size_being_copied(db: Database) -> int:
    """The size of the largest build of which a run is waiting for its own copy."""
    sql = f"""SELECT coalesce(max(size), 0) FROM workspaces WHERE name IN (
        SELECT workspace FROM {_STEPS_UNDER_WAY} AND state = 'copying')"""
    return int(db.value(sql))


def longest_unused(db: Database, size: int) -> list[str]:
    """Enough of them to free that many bytes, if there are. Those in use are left out."""
    sql = f"""SELECT name FROM (
        SELECT name, sum(size) OVER (ORDER BY last_used, name) - size AS freed_before
        FROM workspaces WHERE state = 'kept' AND name NOT IN (
            SELECT workspace FROM {_STEPS_UNDER_WAY} AND workspace IS NOT NULL)
    ) WHERE freed_before < ?"""
    return [row[0] for row in db.all(sql, (size,))]


def makers(db: Database) -> dict[str, int]:
    """The run that made each kept build, by the build's name."""
    rows = db.all("SELECT name, maker_run FROM workspaces WHERE state = 'kept'")
    return {row["name"]: row["maker_run"] for row in rows}


def retire_those_of(db: Database, runs: Iterable[int]) -> None:
    """A run that reuses a build shows its maker's log and files, so it cannot outlast those."""
    sql = """UPDATE workspaces SET state = 'retired'
    WHERE maker_run IN (SELECT value FROM json_each(?))"""
    db.execute(sql, (to_json(list(runs)),))


def retire(db: Database, names: Iterable[str]) -> None:
    db.many("UPDATE workspaces SET state = 'retired' WHERE name = ?", [(name,) for name in names])
