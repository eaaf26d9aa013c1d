"""Outputs that are yet to be published, and what was last put at each address."""

from collections.abc import Iterable

from sweepd.store.database import Database, Row


def mark_due(db: Database, run: int, indexes: Iterable[int]) -> None:
    db.many("INSERT OR IGNORE INTO publications_due VALUES (?, ?)", [(run, i) for i in indexes])


def due(db: Database, run: int, limit: int) -> list[Row]:
    """The items' rows."""
    sql = "SELECT items.* FROM publications_due JOIN items USING (run, idx) WHERE run = ? LIMIT ?"
    return db.all(sql, (run, limit))


def done(db: Database, run: int, indexes: Iterable[int], put: list[tuple[str, str, str]]) -> None:
    db.many("DELETE FROM publications_due WHERE run = ? AND idx = ?", [(run, i) for i in indexes])
    db.many("INSERT OR REPLACE INTO published VALUES (?, ?, ?)", put)


def abandon(db: Database, run: int) -> None:
    db.execute("DELETE FROM publications_due WHERE run = ?", (run,))


def last_put(db: Database, uri: str) -> tuple[str, str] | None:
    """The content's SHA-256, and the version that the store gave it."""
    row = db.one("SELECT sha256, version FROM published WHERE uri = ?", (uri,))
    return (row[0], row[1]) if row else None
