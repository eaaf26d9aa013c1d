"""Which runs still have files, who needs them, and taking them away."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sweepd.store.database import Database

_KEPT = "files INDEXED BY files_kept WHERE (key IS NOT NULL OR data IS NOT NULL)"


class Holding(NamedTuple):
    """The files of one run. Its users are the run, and those that borrowed from it."""

    run: int
    sweep: str
    files: int
    size: int
    last_used: float
    """When the last of its users ended."""
    recency: int
    """The best place that a user has among the sweep's runs; the newest has 1."""


def note_loans(db: Database, borrower: int, lenders: Iterable[int | None]) -> None:
    rows = [(lender, borrower) for lender in set(lenders) if lender not in (None, borrower)]
    db.many("INSERT OR IGNORE INTO loans VALUES (?, ?)", rows)


def holdings(db: Database) -> list[Holding]:
    """The longest unused first."""
    rows = db.all(
        f"""
        WITH held AS (SELECT run, count(*) AS files, sum(size) AS size FROM {_KEPT} GROUP BY run),
        users AS (SELECT run, run AS user FROM held UNION ALL SELECT lender, borrower FROM loans),
        placed AS (
            SELECT id, sweep, coalesce(ended, 1e18) AS ended,
                row_number() OVER (PARTITION BY sweep ORDER BY id DESC) AS recency
            FROM runs
        )
        SELECT run, sweep, files, size, max(ended) AS last_used, min(recency)
        FROM held JOIN users USING (run) JOIN placed ON id = user
        GROUP BY run ORDER BY last_used, run
        """
    )
    return [Holding(*row) for row in rows]


def is_in_use(db: Database, holding: Holding) -> bool:
    """A user is under way or has ended since `holdings` looked, or an upload is pending."""
    return bool(
        db.one(
            """
            SELECT 1 FROM runs
            WHERE id IN (SELECT :run UNION ALL SELECT borrower FROM loans WHERE lender = :run)
                AND (live OR ended IS NULL OR ended > :last_used)
            UNION ALL SELECT 1 FROM files INDEXED BY files_spooled WHERE spooled AND run = :run
            """,
            holding._asdict(),
        )
    )


def drop_cache_entries(db: Database, run: int) -> int:
    """An entry with no files cannot dangle, so it stays."""
    return db.execute(
        "DELETE FROM cache WHERE run = ? AND EXISTS (SELECT 1 FROM files "
        "WHERE (files.run, files.idx, files.attempt) = (cache.run, cache.idx, cache.attempt))",
        (run,),
    ).rowcount


def kept_files(db: Database, run: int, limit: int) -> list[tuple[int, str | None]]:
    """Row ids, each with its key in storage."""
    rows = db.all(f"SELECT rowid, key FROM {_KEPT} AND run = ? LIMIT ?", (run, limit))
    return [(row[0], row[1]) for row in rows]


def mark_deleted(db: Database, row_ids: Sequence[int]) -> None:
    """The rows stay, so that a reader is told what became of the file."""
    db.many("UPDATE files SET key = NULL, data = NULL WHERE rowid = ?", [(n,) for n in row_ids])
    give_back_pages(db)


def give_back_pages(db: Database) -> None:
    # The driver stops at each page that is given back.
    for _ in range(db.value("PRAGMA freelist_count") if db.value("PRAGMA auto_vacuum") else 0):
        db.execute("PRAGMA incremental_vacuum(1)").close()


def shrink_file(db: Database) -> None:
    """Pages that were given back leave the file at a checkpoint. This one waits for no one."""
    db.value("PRAGMA wal_checkpoint(PASSIVE)")
