"""Connections, transactions and migrations, and the checks made before a database is opened.

SQLite takes an empty file for a new database, and applies whatever log lies beside a database. So a
lost, cut or mismatched database is told from a new one before SQLite sees it.
"""

import contextlib
import json
import logging
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sweepd.model.base.errors import Refused

Row: TypeAlias = sqlite3.Row
Arguments: TypeAlias = Sequence[object] | Mapping[str, object]
DatabaseError = sqlite3.Error

log = logging.getLogger(__name__)
_OUTAGES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)

FILE_NAME = "sweepd.db"
CHECKPOINT_WAIT_SECONDS = 10
_MIGRATIONS = Path(__file__).with_name("migrations")
# This file holds the number of the latest start, as the header does unless it is an older copy.
STAMP_NAME = "sweepd.starts"
_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sHB9xI28xI")
_WAL_FORMAT = 2

# Without an adapter, sqlite3 searches for one at each such value, which is a third of an insert.
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), lambda _: None)

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, state_dir: Path, *, writable: bool, name: str = FILE_NAME) -> None:
        self.path, self._writable = state_dir / name, writable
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
        """Commits all of a block or none of it. A transaction inside another is a savepoint."""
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

    def is_unusable_after(self, error: BaseException) -> bool:
        """Tells whether an error in a transaction is the disk's or SQLite's, not a statement's."""
        return not self.connection.in_transaction or _code(error) in _OUTAGES

    def close(self) -> None:
        """The writer leaves everything in the one file, so that a copy of it is whole.

        SQLite does so only for the last connection to close, and other threads keep theirs.
        """
        if self._writable and not _empty_log(self, CHECKPOINT_WAIT_SECONDS):
            log.warning("%s is whole only with %s-wal: copy both", self.path, self.path.name)
        self.connection.close()


def _empty_log(database: Database, seconds: float) -> bool:
    """Moves the log into the file. Returns False if a reader blocks that or the disk is full."""
    try:
        usual = database.value("PRAGMA busy_timeout")
        database.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        is_blocked = database.value("PRAGMA wal_checkpoint(TRUNCATE)")
        database.execute(f"PRAGMA busy_timeout = {usual}")
    except sqlite3.Error:
        return False
    return not is_blocked


def open_for_writing(state_dir: Path) -> Database:
    """Create or upgrade the database. One from a newer release is left untouched."""
    path = state_dir / FILE_NAME
    try:
        if not path.exists():
            _check_unused(path)
            _create(path)
        is_whole = _check_file(path)
        database = Database(state_dir, writable=True)
        if not is_whole and database.value("PRAGMA quick_check(1)") != "ok":
            raise _refusal(path, "is cut short")
        _migrate(database)
    except (sqlite3.DatabaseError, OSError) as error:
        raise Refused(f"{path}: cannot open it: {error}; if damaged, restore a backup") from None
    # A daemon must start on a full disk too, since `gc` needs one.
    with contextlib.suppress(sqlite3.OperationalError, OSError):
        _stamp(database)
    return database


class _Header(NamedTuple):
    magic: bytes
    page_size: int
    write_format: int
    pages: int
    user_version: int


def _refusal(path: Path, fault: str) -> Refused:
    return Refused(
        f"{path}: {fault}; restore a backup, or move {path.parent} away to start with nothing"
    )


def _latest_start(path: Path) -> int:
    try:
        return int(path.with_name(STAMP_NAME).read_text())
    except (FileNotFoundError, ValueError):
        return 0


def _check_unused(path: Path) -> None:
    """Refuses a used state folder. The first release left a log and ballast, but no stamp."""
    signs = (STAMP_NAME, f"{path.name}-wal", "ballast", "spool/*")
    if any(next(path.parent.glob(sign), None) for sign in signs):
        raise _refusal(path, "is missing, but this state folder has been used")


def _check_file(path: Path) -> bool:
    """Refuses a damaged database. Returns False if only a check of every page can tell."""
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
    size, wal = path.stat().st_size, path.with_name(f"{path.name}-wal")
    if len(start) < _HEADER.size:
        raise _refusal(path, f"is cut short, to {size} bytes")
    header = _Header._make(_HEADER.unpack(start))
    if header.magic != _MAGIC:
        raise _refusal(path, "is damaged, or is not a database")
    has_log = wal.exists() and wal.stat().st_size > 0
    if has_log and (
        header.write_format != _WAL_FORMAT or header.user_version < _latest_start(path)
    ):
        raise Refused(
            f"{wal}: is left from the database that {path.name} replaced, and would damage it; "
            f"delete it (or, if you restored the two together, delete {STAMP_NAME})"
        )
    is_short = size < header.pages * header.page_size
    # A crash during a checkpoint leaves the file short too, with the rest in the log.
    if is_short and not has_log:
        raise _refusal(path, f"is cut short, to {size} of {header.pages * header.page_size} bytes")
    return not is_short


def _create(path: Path) -> None:
    """Makes a database under another name first, so that a crash leaves none that looks damaged."""
    new = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{new.name}*"):
        leftover.unlink()
    new.touch(0o600)
    with contextlib.closing(Database(path.parent, writable=True, name=new.name)) as database:
        _migrate(database)
        if not _empty_log(database, 0):
            raise Refused(f"{path}: cannot write it; make room on its disk")
    new.replace(path)


def _stamp(database: Database) -> None:
    """Counts this start in the header and then in the stamp, so only an older copy is behind."""
    start = max(database.value("PRAGMA user_version"), _latest_start(database.path)) + 1
    database.execute(f"PRAGMA user_version = {start}")
    if _empty_log(database, 0):
        database.path.with_name(STAMP_NAME).write_text(f"{start}\n")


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
    """Returns a value that is chosen once for the life of the state folder."""
    database.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, first_value))
    return str(database.value("SELECT value FROM facts WHERE name = ?", (name,)))
