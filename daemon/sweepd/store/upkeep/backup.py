"""A copy of the database as it was at one moment."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from sweepd.model.base.errors import Conflict
from sweepd.store import files
from sweepd.store.database import FILE_NAME, Database, is_damage
from sweepd.store.files import File


class Damaged(Conflict):
    pass


def size(db: Database) -> int:
    return int(db.value("PRAGMA page_count") * db.value("PRAGMA page_size"))


def checked_copy(state_dir: Path, folder: Path) -> Path:
    """One step in one read transaction, so the writer neither waits nor makes it start again.

    SQLite copies pages without reading them, so the copy is checked. May raise `Damaged`.
    """
    target = folder / FILE_NAME
    try:
        with (
            # A connection of its own has no good page in memory to hide a bad one on disk.
            contextlib.closing(Database(state_dir, writable=False)) as db,
            contextlib.closing(sqlite3.connect(target)) as copied,
        ):
            db.connection.backup(copied)
            # In WAL mode, a look at the copy would leave files beside it.
            copied.execute("PRAGMA journal_mode = DELETE")
            fault = _first_fault(copied)
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        fault = str(error)
    if fault:
        raise Damaged(f"{state_dir / FILE_NAME} is damaged ({fault}); restore an earlier backup")
    return target


def _first_fault(copy: sqlite3.Connection) -> str:
    if not copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
        return "it is empty"
    [(verdict,)] = copy.execute("PRAGMA integrity_check(1)")
    if verdict != "ok":
        return str(verdict.splitlines()[-1])
    # That checks structure alone, and the pages of a log have next to none.
    for run, name, digest, data in copy.execute(
        "SELECT run, name, sha256, data FROM files WHERE data IS NOT NULL"
    ):
        if hashlib.sha256(data).hexdigest() != digest:
            return f"{name} of run {run} does not match its digest"
    return ""


@contextlib.contextmanager
def editing(copy: Path) -> Iterator[Database]:
    with contextlib.closing(Database(copy.parent, writable=True)) as db, db.transaction():
        yield db


def stored_files(copy: Database) -> Iterator[File]:
    """Those whose content is not in the database."""
    sql = (
        f"SELECT rowid, {', '.join(File._fields)} FROM files "
        "WHERE rowid > ? AND key IS NOT NULL ORDER BY rowid LIMIT 500"
    )
    after = 0
    while rows := copy.all(sql, (after,)):
        yield from (File(*row[1:]) for row in rows)
        after = rows[-1][0]


def is_still_stored(db: Database, file: File) -> bool:
    now = files.named(db, *file[:4])
    return now is not None and now.key is not None


def mark_in_spool(copy: Database, file: File, is_there: bool) -> None:
    """A daemon that starts on the copy uploads what is in its spool."""
    sql = "UPDATE files SET spooled = ? WHERE run = ? AND idx = ? AND attempt = ? AND name = ?"
    copy.execute(sql, (is_there, *file[:4]))
