"""Logs and outputs: small ones whole, and where to find the large ones."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sweepd import api
from sweepd.model.base.values import Phase
from sweepd.model.run.plan import MAIN_IDS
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


_OUTPUTS = (
    f"SELECT items.idx, state, {', '.join(f'files.{column}' for column in File._fields)} "
    "FROM items CROSS JOIN files "
    "ON (files.run, files.idx, attempt) = (result_run, result_idx, result_attempt) "
    "WHERE items.run = ? AND name != 'log'"
)
_PAGE = 200


def outputs_of_run(
    db: Database,
    run: int,
    after_id: int = -1,
    phase: str | None = None,
    ids: range = MAIN_IDS,
    after_name: str | None = None,
) -> Iterator[tuple[int, Phase, File]]:
    """Each ended item's output files, with its id and phase. A hit's belong to another run.

    They start after the item `after_id`, or after its file `after_name`.
    """
    sql = (
        f"{_OUTPUTS} AND items.idx >= ? AND name > iif(items.idx = ?2, ?, '') AND items.idx < ? "
        f"AND state = coalesce(?, state) ORDER BY items.idx, name LIMIT {_PAGE}"
    )
    after = (max(after_id + 1, ids.start), "")
    if after_name is not None and after_id >= ids.start:
        after = (after_id, OUTPUTS + after_name)
    while rows := db.all(sql, (run, *after, ids.stop, phase)):
        yield from ((row[0], row[1], File(*row[2:])) for row in rows)
        after = rows[-1][0], rows[-1]["name"]


def outputs_of_items(
    db: Database, run: int, ids: Sequence[int], at: str = ""
) -> Iterator[tuple[int, File]]:
    """The outputs of these items, or only the one with the path `at`, or those in that folder."""
    sql = f"{_OUTPUTS} AND items.idx = ? AND name >= ? AND name < ? ORDER BY name LIMIT {_PAGE}"
    path = OUTPUTS + at if at else OUTPUTS.rstrip("/")
    for item_id in ids:
        # `0` follows `/`, so this range holds the path, its folder's files and a few neighbours.
        start, count = path, _PAGE
        while count == _PAGE:
            rows = db.all(sql, (run, item_id, start, f"{path}0"))
            for row in rows:
                if row["name"] == path or row["name"].startswith(f"{path}/"):
                    yield item_id, File(*row[2:])
            start, count = f"{rows[-1]['name']}\x01" if rows else "", len(rows)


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
