"""Connections, transactions and migrations."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from sweepd.model.base.errors import Refused

Row: TypeAlias = sqlite3.Row
Arguments: TypeAlias = Sequence[object] | Mapping[str, object]
DatabaseError = sqlite3.Error

FILE_NAME = "sweepd.db"
_MIGRATIONS = Path(__file__).with_name("migrations")

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, state_dir: Path, *, writable: bool) -> None:
        self.path = state_dir / FILE_NAME
        self.connection = sqlite3.connect(
            self.path, isolation_level=None, timeout=30, check_same_thread=False
        )
        self.connection.row_factory = sqlite3.Row
        self.execute("PRAGMA synchronous = FULL" if writable else "PRAGMA query_only = ON")
        self.execute("PRAGMA temp_store = MEMORY")
        if writable:
            self.execute("PRAGMA cache_size = -32000")
            self.execute("PRAGMA journal_size_limit = 16000000")

    def execute(self, sql: str, arguments: Arguments = ()) -> sqlite3.Cursor:
        return self.connection.execute(sql, arguments)

    def many(self, sql: str, rows: Iterable[Arguments]) -> None:
        self.connection.executemany(sql, rows)

    def all(self, sql: str, arguments: Arguments = ()) -> list[Row]:
        return self.execute(sql, arguments).fetchall()

    def one(self, sql: str, arguments: Arguments = ()) -> Row | None:
        with contextlib.closing(self.execute(sql, arguments)) as cursor:
            row: Row | None = cursor.fetchone()
        return row

    def value(self, sql: str, arguments: Arguments = ()) -> Any:
        row = self.one(sql, arguments)
        return row[0] if row else None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another becomes a savepoint."""
        nested = self.connection.in_transaction
        self.execute("SAVEPOINT inner" if nested else "BEGIN IMMEDIATE")
        try:
            yield
            self.execute("RELEASE inner" if nested else "COMMIT")
        except BaseException:
            if self.connection.in_transaction:  # SQLite ends it by itself on a full disk
                self.execute("ROLLBACK TO inner" if nested else "ROLLBACK")
                if nested:
                    self.execute("RELEASE inner")
            raise

    def close(self) -> None:
        self.connection.close()


def open_for_writing(state_dir: Path) -> Database:
    """Create or upgrade the database. One from a newer release is left untouched."""
    path = state_dir / FILE_NAME
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    try:
        database = Database(state_dir, writable=True)
        _migrate(database)
    except sqlite3.DatabaseError as error:
        raise Refused(f"{path}: cannot open it: {error}; if damaged, restore a backup") from None
    return database


def _migrate(database: Database) -> None:
    scripts = {path.stem: path.read_text() for path in sorted(_MIGRATIONS.glob("*.sql"))}
    applied: set[str] = set()
    if database.one("SELECT 1 FROM sqlite_master WHERE name = '_sqlite_migrations'"):
        applied = {row["name"] for row in database.all("SELECT name FROM _sqlite_migrations")}
    if unknown := applied - scripts.keys():
        raise Refused(
            f"{database.path}: was written by a newer sweepd (format {max(unknown)}); "
            "upgrade sweepd, or restore a backup made by this version"
        )
    if not applied:
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")
    database.execute("PRAGMA journal_mode = WAL")
    if applied == scripts.keys():
        return
    import sqlite_utils  # it imports numpy, which an ordinary start can do without

    migrations = sqlite_utils.Migrations("sweepd")
    for name, script in scripts.items():
        migrations(name=name)(lambda db, script=script: db.executescript(script))
    migrations.apply(sqlite_utils.Database(database.connection, execute_plugins=False))


def fact(database: Database, name: str, first_value: str) -> str:
    """A value that is chosen once for the life of the state folder."""
    database.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, first_value))
    return str(database.value("SELECT value FROM facts WHERE name = ?", (name,)))
