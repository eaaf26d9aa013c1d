"""Kept builds: which there are, who uses them, and which go first."""

from sweepd.store.database import Database, Row

_UNDER_WAY = "SELECT id FROM runs WHERE live AND ended IS NULL"
_USERS = f"SELECT 1 FROM steps WHERE workspace = name AND run IN ({_UNDER_WAY})"


def begin(db: Database, name: str, key: str, run: int, index: int, now: float) -> None:
    db.execute(
        "INSERT INTO workspaces (name, key, state, last_used, maker_run, maker_idx) "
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
    """One that is kept, or else one that a run is building."""
    return db.one(
        "SELECT * FROM workspaces WHERE key = ? AND (state = 'kept' OR "
        f"state = 'building' AND maker_run IN ({_UNDER_WAY})) ORDER BY state = 'building'",
        (key,),
    )


def key_of(db: Database, name: str) -> str:
    return str(db.value("SELECT key FROM workspaces WHERE name = ?", (name,)))


def note_use(db: Database, name: str, now: float) -> None:
    db.execute("UPDATE workspaces SET last_used = ? WHERE name = ?", (now, name))


def retire(db: Database, name: str) -> None:
    db.execute("UPDATE workspaces SET state = 'retired' WHERE name = ?", (name,))


def has_other_users(db: Database, name: str, run: int) -> bool:
    """Runs whose items may be at work in it."""
    users = f"{_USERS} AND run != ? AND steps.state = 'succeeded'"
    return bool(
        db.one(f"SELECT 1 FROM workspaces WHERE name = ? AND EXISTS ({users})", (name, run))
    )


def other_user_since(db: Database, name: str, run: int, since: float) -> int | None:
    """A run whose items may have been at work in it at some time since then."""
    user: int | None = db.value(
        "SELECT run FROM steps CROSS JOIN runs ON id = run WHERE workspace = ? AND run != ? "
        "AND steps.state = 'succeeded' AND (ended IS NULL OR ended > ?) LIMIT 1",
        (name, run, since),
    )
    return user


def retire_beyond(db: Database, most_bytes: int) -> None:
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
        (most_bytes,),
    )


def forget_unwanted(db: Database) -> int:
    """Their folders are then no one's."""
    sql = f"DELETE FROM workspaces WHERE state != 'kept' AND NOT EXISTS ({_USERS})"
    return db.execute(sql).rowcount


def names(db: Database) -> set[str]:
    return {row[0] for row in db.all("SELECT name FROM workspaces")}
