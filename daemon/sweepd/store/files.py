"""Logs and outputs: small ones whole, and where to find the large ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sweepd import api
from sweepd.model.base.values import Phase
from sweepd.store.database import Database, marks

LOG = "log"
OUTPUTS = "outputs/"


class File(NamedTuple):
    run: int
    idx: int
    attempt: int
    name: str
    size: int
    sha256: str
    executable: bool
    key: str | None
    spooled: bool
    data: bytes | None


_SELECT = f"SELECT {', '.join(File._fields)} FROM files"


def view(file: File) -> api.StoredFile:
    return {
        "name": file.name.removeprefix(OUTPUTS),
        "size": file.size,
        "sha256": file.sha256,
        "executable": bool(file.executable),
    }


def insert(db: Database, files: Iterable[File]) -> None:
    db.many(f"INSERT INTO files ({', '.join(File._fields)}) VALUES ({marks(File._fields)})", files)


def of_attempt(db: Database, run: int, index: int, attempt: int) -> dict[str, File]:
    rows = db.all(f"{_SELECT} WHERE run = ? AND idx = ? AND attempt = ?", (run, index, attempt))
    return {row["name"]: File(*row) for row in rows}


def named(db: Database, run: int, index: int, attempt: int, name: str) -> File | None:
    sql = f"{_SELECT} WHERE run = ? AND idx = ? AND attempt = ? AND name = ?"
    row = db.one(sql, (run, index, attempt, name))
    return File(*row) if row else None


def outputs_of_run(
    db: Database, run: int, after_index: int = -1, phase: str | None = None
) -> Iterator[tuple[int, Phase, File]]:
    """Each ended item's output files, with its index and phase. A hit's belong to another run."""
    columns = ", ".join(f"files.{column}" for column in File._fields)
    sql = (
        f"SELECT items.idx, state, {columns} FROM items JOIN files "
        "ON (files.run, files.idx, attempt) = (result_run, result_idx, result_attempt) "
        "WHERE items.run = ? AND name != 'log' AND (items.idx, name) > (?, ?) AND items.idx >= ?2 "
        "AND state = coalesce(?, state) ORDER BY items.idx, name LIMIT 200"
    )
    after = (after_index + 1, "")
    while rows := db.all(sql, (run, *after, phase)):
        yield from ((row[0], row[1], File(*row[2:])) for row in rows)
        after = rows[-1][0], rows[-1]["name"]


def spooled(db: Database, limit: int, skip: int = 0) -> list[File]:
    sql = f"{_SELECT} INDEXED BY files_spooled WHERE spooled LIMIT ? OFFSET ?"
    return [File(*row) for row in db.all(sql, (limit, skip))]


def any_spooled(db: Database, run: int) -> bool:
    return bool(
        db.one("SELECT 1 FROM files INDEXED BY files_spooled WHERE spooled AND run = ?", (run,))
    )


def mark_uploaded(db: Database, files: Iterable[File]) -> None:
    sql = "UPDATE files SET spooled = 0 WHERE run = ? AND idx = ? AND attempt = ? AND name = ?"
    db.many(sql, [file[:4] for file in files])
