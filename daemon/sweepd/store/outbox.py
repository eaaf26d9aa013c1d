"""Reports that are yet to be delivered."""

import json
from collections.abc import Iterable
from datetime import datetime

from sweepd.plugin import Gauge, Report
from sweepd.store.database import Database, to_json


def add(db: Database, reporters: Iterable[str], report: Report) -> None:
    plain = {"time": report.time.isoformat(), "gauges": [vars(gauge) for gauge in report.gauges]}
    text = to_json(vars(report) | plain)
    sql = "INSERT INTO outbox (reporter, json) VALUES (?, ?)"
    db.many(sql, [(reporter, text) for reporter in reporters])


def first(db: Database, reporter: str) -> tuple[int, Report] | None:
    row = db.one("SELECT * FROM outbox WHERE reporter = ? ORDER BY sequence LIMIT 1", (reporter,))
    if row is None:
        return None
    fields = json.loads(row["json"])
    fields["time"] = datetime.fromisoformat(fields["time"])
    fields["gauges"] = [Gauge(**gauge) for gauge in fields["gauges"]]
    return row["sequence"], Report(**fields)


def remove(db: Database, sequence: int) -> None:
    db.execute("DELETE FROM outbox WHERE sequence = ?", (sequence,))


def remove_all(db: Database, reporter: str) -> None:
    db.execute("DELETE FROM outbox WHERE reporter = ?", (reporter,))


def pending(db: Database) -> dict[str, int]:
    return {row[0]: row[1] for row in db.all("SELECT reporter, count(*) FROM outbox GROUP BY 1")}
