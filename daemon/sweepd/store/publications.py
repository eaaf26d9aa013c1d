"""Outputs that are yet to be published, and what was last put at each address."""

from collections.abc import Iterable
from typing import NamedTuple

from sweepd.store.database import Database, Row


class Published(NamedTuple):
    uri: str
    sha256: str
    version: str
    """As the store gave it. Another version at that address is someone else's."""
    publisher: str
    """The sweep."""
    prefix: str
    """The item's, from the sweep's `publish`."""


def mark_due(db: Database, run: int, indexes: Iterable[int]) -> None:
    db.many("INSERT OR IGNORE INTO publications_due VALUES (?, ?)", [(run, i) for i in indexes])


def due(db: Database, run: int, limit: int) -> list[Row]:
    """The items' rows."""
    sql = "SELECT items.* FROM publications_due JOIN items USING (run, idx) WHERE run = ? LIMIT ?"
    return db.all(sql, (run, limit))


def done(db: Database, run: int, indexes: Iterable[int]) -> None:
    db.many("DELETE FROM publications_due WHERE run = ? AND idx = ?", [(run, i) for i in indexes])


def replace(db: Database, sweep: str, prefix: str, now: Iterable[Published]) -> None:
    """Note all that the sweep now has at that prefix."""
    db.execute("DELETE FROM published WHERE prefix = ? AND publisher = ?", (prefix, sweep))
    db.many("INSERT OR REPLACE INTO published VALUES (?, ?, ?, ?, ?)", now)


def at_prefix(db: Database, sweep: str, prefix: str) -> list[Published]:
    sql = "SELECT * FROM published WHERE prefix = ? AND publisher = ?"
    return [Published(*row) for row in db.all(sql, (prefix, sweep))]


def abandon(db: Database, run: int) -> None:
    db.execute("DELETE FROM publications_due WHERE run = ?", (run,))


def last_put(db: Database, uri: str) -> tuple[str, str] | None:
    """The content's SHA-256, and the version that the store gave it."""
    row = db.one("SELECT sha256, version FROM published WHERE uri = ?", (uri,))
    return (row[0], row[1]) if row else None
