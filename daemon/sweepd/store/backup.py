"""A copy of the database as it was at one moment."""

import contextlib
import sqlite3
from pathlib import Path

from sweepd.store.database import Database


def size(db: Database) -> int:
    return int(db.value("PRAGMA page_count") * db.value("PRAGMA page_size"))


def copy(db: Database, target: Path) -> None:
    """One step in one read transaction, so the writer neither waits nor makes it start again."""
    with contextlib.closing(sqlite3.connect(target)) as copied:
        db.connection.backup(copied)
        # In WAL mode, a look at the copy would leave files beside it.
        copied.execute("PRAGMA journal_mode = DELETE")
