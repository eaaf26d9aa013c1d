"""The items that are servers. Each is one start of a service."""

from sweepd.model.run.plan import SERVICE_IDS
from sweepd.model.run.progress import Counts
from sweepd.store.database import Database, Row

READY, USED, FED = "ready", "used", "fed"
"""The roles of a server, in rising order: it became ready, an item has ended on it, and an item
that may have left something there for a later stage has succeeded."""


def promote(db: Database, run: int, server: int, role: str) -> None:
    sql = "UPDATE items SET role = ? WHERE run = ? AND idx = ? AND role IS NOT ?"
    db.execute(sql, (role, run, server, FED))


def has_lost_feed(db: Database, run: int, ids: range, build: str | None, params: str) -> bool:
    """Whether a server of this service, build and parameters has ended after it was fed."""
    sql = """SELECT 1 FROM items WHERE run = ? AND idx >= ? AND idx < ? AND build IS ?
        AND params = ? AND role = ? AND state IN ('succeeded', 'failed', 'cancelled') LIMIT 1"""
    return bool(db.all(sql, (run, ids.start, ids.stop, build, params, FED)))


def counts(db: Database, run: int, ids: range) -> Counts:
    sql = """SELECT count(*), 0, total(state = 'succeeded'), total(state = 'failed'),
        total(state = 'cancelled') FROM items WHERE run = ? AND idx >= ? AND idx < ?"""
    return Counts(*map(int, db.all(sql, (run, ids.start, ids.stop))[0]))


def latest(
    db: Database, run: int, ids: range, build: str | None, params: str, limit: int
) -> list[Row]:
    """The last starts of a service for this build and these parameters, newest first."""
    sql = """SELECT * FROM items WHERE run = ? AND idx >= ? AND idx < ? AND build IS ?
        AND params = ? ORDER BY idx DESC LIMIT ?"""
    return db.all(sql, (run, ids.start, ids.stop, build, params, limit))


def ended(db: Database, run: int, limit: int) -> list[Row]:
    """The last servers that have ended, oldest first, each with its `outcome` and its `host`."""
    sql = """SELECT stage, params, build, role, outcome, host
        FROM attempts JOIN items USING (run, idx)
        WHERE run = ? AND idx >= ? AND outcome IS NOT NULL ORDER BY attempts.ended DESC LIMIT ?"""
    return db.all(sql, (run, SERVICE_IDS.start, limit))[::-1]


def cancel_all(db: Database, run: int, reason: str) -> None:
    sql = """UPDATE items SET state = 'cancelled', reason = ? WHERE run = ? AND idx >= ?
        AND state IN ('ready', 'launched', 'running')"""
    db.execute(sql, (reason, run, SERVICE_IDS.start))
