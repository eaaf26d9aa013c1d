"""Kept builds: which there are, who uses them, and which go first."""

from collections.abc import Iterable

from sweepd.store.database import Database, Row, to_json

_UNDER_WAY = "SELECT id FROM runs WHERE live AND ended IS NULL"
_USERS = f"SELECT 1 FROM items WHERE artifact = name AND run IN ({_UNDER_WAY})"


def begin(db: Database, name: str, key: str, run: int, index: int, now: float) -> None:
    db.execute(
        "INSERT OR IGNORE INTO workspaces (name, key, state, last_used, maker_run, maker_idx) "
        "VALUES (?, ?, 'building', ?, ?, ?)",
        (name, key, now, run, index),
    )


def keep(db: Database, name: str, size: int, attempt: int) -> None:
    """It takes the place of any other with its key."""
    db.execute(
        "UPDATE workspaces SET state = 'retired' "
        "WHERE state = 'kept' AND key = (SELECT key FROM workspaces WHERE name = ?)",
        (name,),
    )
    sql = "UPDATE workspaces SET state = 'kept', size = ?, maker_attempt = ? WHERE name = ?"
    db.execute(sql, (size, attempt, name))


def find(db: Database, key: str) -> Row | None:
    return db.one("SELECT * FROM workspaces WHERE key = ? AND state = 'kept'", (key,))


def key_of(db: Database, name: str) -> str:
    return str(db.value("SELECT key FROM workspaces WHERE name = ?", (name,)))


def note_use(db: Database, name: str, now: float) -> bool:
    """Returns False if there is no such build any more."""
    return bool(
        db.execute("UPDATE workspaces SET last_used = ? WHERE name = ?", (now, name)).rowcount
    )


def has_other_users(db: Database, name: str, run: int) -> bool:
    """Runs whose items may be at work in it."""
    users = f"{_USERS} AND run != ? AND held_since IS NOT NULL"
    return bool(
        db.one(f"SELECT 1 FROM workspaces WHERE name = ? AND EXISTS ({users})", (name, run))
    )


def other_user_since(db: Database, name: str, run: int, since: float) -> int | None:
    """A run whose items may have been at work in it at some time since then."""
    user: int | None = db.value(
        "SELECT run FROM items CROSS JOIN runs ON id = run WHERE artifact = ? AND run != ? "
        "AND held_since IS NOT NULL AND (ended IS NULL OR ended > ?) LIMIT 1",
        (name, run, since),
    )
    return user


def retire_beyond(db: Database, max_bytes: int) -> None:
    """Those that have gone unused for longest, until the rest fit. Those in use stay."""
    db.execute(
        f"""
        UPDATE workspaces SET state = 'retired' WHERE name IN (
            SELECT name FROM (
                SELECT name, sum(size) OVER (ORDER BY last_used DESC, name) AS total
                FROM workspaces WHERE state = 'kept'
            ) WHERE total > ? AND NOT EXISTS ({_USERS})
        )
        """,
        (max_bytes,),
    )


def forget_unwanted(db: Database) -> int:
    """Their folders are then no one's."""
    sql = f"DELETE FROM workspaces WHERE state != 'kept' AND NOT EXISTS ({_USERS})"
    return db.execute(sql).rowcount


def names(db: Database) -> set[str]:
    return {row[0] for row in db.all("SELECT name FROM workspaces")}


def size_being_copied(db: Database) -> int:
    """The size of the largest build of which a run is waiting for its own copy."""
    users = f"{_USERS} AND items.state = 'succeeded' AND held_since IS NULL"
    sql = f"SELECT coalesce(max(size), 0) FROM workspaces WHERE EXISTS ({users})"
    return int(db.value(sql))


def longest_unused(db: Database, size: int) -> list[str]:
    """Enough of them to free that many bytes, if there are. Those in use are left out."""
    sql = f"""SELECT name FROM (
        SELECT name, sum(size) OVER (ORDER BY last_used, name) - size AS freed_before
        FROM workspaces WHERE state = 'kept' AND NOT EXISTS ({_USERS})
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
