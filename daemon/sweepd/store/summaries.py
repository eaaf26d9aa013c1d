"""What /metrics shows, kept so that reading it costs the same however many runs are stored."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweepd.model.run.progress import Counts
from sweepd.plugin import Gauge
from sweepd.store.database import Database, to_json


class Latest(NamedTuple):
    sweep: str
    ended: float
    succeeded: float | None
    watched: bool


class Due(NamedTuple):
    sequence: int
    run: int
    reparsed: bool


def due(db: Database, limit: int) -> list[Due]:
    """The runs that await a summary, in the order in which they ended or were parsed again."""
    rows = db.all(
        f"SELECT {', '.join(Due._fields)} FROM summaries_due ORDER BY sequence LIMIT ?", (limit,)
    )
    return [Due(*row) for row in rows]


def mark_reparsed(db: Database, run: int) -> None:
    db.execute("INSERT INTO summaries_due (run, reparsed) VALUES (?, 1)", (run,))


def mark_done(db: Database, done: Due) -> None:
    db.execute("DELETE FROM summaries_due WHERE sequence = ?", (done.sequence,))


def last_success(db: Database, sweep: str) -> float | None:
    succeeded: float | None = db.value("SELECT succeeded FROM latest WHERE sweep = ?", (sweep,))
    return succeeded


def latest_end(db: Database, sweep: str) -> float | None:
    ended: float | None = db.value("SELECT ended FROM latest WHERE sweep = ?", (sweep,))
    return ended


def save_latest(db: Database, latest: Latest, gauges: Sequence[Gauge]) -> None:
    text = to_json([(gauge.name, gauge.labels, gauge.value) for gauge in gauges])
    db.execute("INSERT OR REPLACE INTO latest VALUES (?, ?, ?, ?, ?)", (*latest, text))


def latest_gauges(db: Database) -> Iterator[tuple[str, dict[str, str], float]]:
    for row in db.all("SELECT gauges FROM latest ORDER BY sweep"):
        yield from json.loads(row["gauges"])


def all_latest(db: Database) -> list[Latest]:
    """Each sweep's latest summary, the most recent first."""
    rows = db.all(f"SELECT {', '.join(Latest._fields)} FROM latest ORDER BY ended DESC")
    return [Latest(*row) for row in rows]


def forget_latest(db: Database, sweep: str) -> None:
    db.execute("DELETE FROM latest WHERE sweep = ?", (sweep,))


def run_totals(db: Database) -> dict[str, int]:
    return {row["phase"]: row["runs"] for row in db.all("SELECT * FROM run_totals")}


def item_totals(db: Database) -> Counts:
    return Counts(**{row["name"]: row["items"] for row in db.all("SELECT * FROM item_totals")})


def uploads_pending(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM files INDEXED BY files_spooled WHERE spooled"))
