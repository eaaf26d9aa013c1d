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


class Record(NamedTuple):
    """What a sweep's earlier runs have left for its next one to build on."""

    failing: Sequence[str] = ()
    """The parameters, as JSON, of each point that still fails."""
    durations: Sequence[float] = ()
    """The seconds that its latest successful runs took, oldest first."""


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
    db.execute(
        f"INSERT INTO latest ({', '.join(Latest._fields)}, gauges) VALUES (?1, ?2, ?3, ?4, ?5) "
        "ON CONFLICT DO UPDATE SET ended = ?2, succeeded = ?3, watched = ?4, gauges = ?5",
        (*latest, text),
    )


def record(db: Database, sweep: str) -> Record:
    row = db.one("SELECT failing, durations FROM latest WHERE sweep = ?", (sweep,))
    return Record(*map(json.loads, row)) if row else Record()


def save_record(db: Database, sweep: str, new: Record) -> None:
    sql = "UPDATE latest SET failing = ?, durations = ? WHERE sweep = ?"
    db.execute(sql, (*map(to_json, new), sweep))


def usual_seconds(db: Database) -> dict[str, float]:
    """Return the longest of each sweep's durations, so that a slow night raises no alert."""
    rows = db.all("SELECT sweep, max(value) FROM latest, json_each(durations) GROUP BY sweep")
    return {row[0]: row[1] for row in rows}


def points(db: Database, run: int, ids: range, limit: int, *, passed: bool) -> list[str]:
    """Return the parameters, as JSON, for which all of a stage's items succeeded, or not all."""
    rows = db.all(
        "SELECT params FROM items WHERE run = ? AND idx >= ? AND idx < ? "
        "GROUP BY params HAVING min(state = 'succeeded') = ? LIMIT ?",
        (run, ids.start, ids.stop, passed, limit),
    )
    return [row["params"] for row in rows]


def gauges_of(db: Database, sweep: str) -> list[tuple[str, dict[str, str], float]]:
    return list(json.loads(db.value("SELECT gauges FROM latest WHERE sweep = ?", (sweep,)) or "[]"))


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
