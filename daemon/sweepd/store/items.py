"""Items: making them, moving them along, and reading them back."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from sweepd import api
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import Json, Phase
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Sample
from sweepd.store import attempts
from sweepd.store.database import Database, Row, marks, to_json

PAGE = 2000
PHASE_OF_STATE: dict[str, Phase] = {
    "ready": "queued",
    "waiting": "queued",
    "launched": "queued",
    "running": "running",
    "succeeded": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
}


class ItemStatus(NamedTuple):
    """What a look at the cache, or the end of an attempt, makes of an item."""

    state: str
    reason: str = ""
    seen: float | None = None
    cached: bool = False
    metrics: str | None = None
    output: str | None = None
    result_run: int | None = None
    result_idx: int | None = None
    result_attempt: int | None = None


class NewItem(NamedTuple):
    idx: int
    turn: int
    role: str
    params: str
    repetition: int
    build: str | None
    key: bytes | None
    locks: str | None
    status: ItemStatus


def pack_metrics(metrics: Iterable[Metric]) -> str:
    return to_json([metric.packed() for metric in metrics])


def unpack_metrics(text: str | None) -> list[Metric]:
    return [Metric(*packed) for packed in json.loads(text)] if text else []


def result_attempt(row: Row) -> tuple[int, int, int]:
    return row["result_run"], row["result_idx"], row["result_attempt"]


def insert(db: Database, run: int, round_number: int, new: Iterable[NewItem]) -> None:
    columns = ["run", "round", *NewItem._fields[:-1], *ItemStatus._fields]
    db.many(
        f"INSERT INTO items ({', '.join(columns)}) VALUES ({marks(columns)})",
        [(run, round_number, *item[:-1], *item.status) for item in new],
    )


def set_statuses(db: Database, run: int, statuses: Iterable[tuple[int, ItemStatus]]) -> None:
    assignments = ", ".join(f"{column} = ?" for column in ItemStatus._fields)
    db.many(
        f"UPDATE items SET {assignments} WHERE run = ? AND idx = ?",
        [(*status, run, index) for index, status in statuses],
    )


def set_state(db: Database, run: int, indexes: Iterable[int], state: str) -> None:
    sql = "UPDATE items SET state = ? WHERE run = ? AND idx = ?"
    db.many(sql, [(state, run, index) for index in indexes])


def set_inputs(db: Database, run: int, marked: Iterable[tuple[int, str]]) -> None:
    sql = "UPDATE items SET inputs = ? WHERE run = ? AND idx = ?"
    db.many(sql, [(mark, run, index) for index, mark in marked])


def requeue(db: Database, run: int, index: int, spent: Json, not_before: float) -> None:
    """After an attempt that is to be tried again."""
    db.execute(
        "UPDATE items SET state = 'ready', attempts = attempts + 1, spent = ?, not_before = ? "
        "WHERE run = ? AND idx = ?",
        (to_json(spent), not_before, run, index),
    )


def pack_locks(names: Sequence[str]) -> str | None:
    """Those that begin with the same names sort together."""
    return "".join(f"{to_json(name)}," for name in names) or None


_READY = "WHERE run = ? AND state = 'ready' AND not_before <= ?"


def ready(db: Database, run: int, now: float, limit: int, locks: str | None = None) -> list[Row]:
    if locks is None:
        sql = f"SELECT * FROM items INDEXED BY items_ready {_READY} ORDER BY turn LIMIT ?"
        return db.all(sql, (run, now, limit))
    sql = f"SELECT * FROM items INDEXED BY items_by_locks {_READY} AND locks = ?"
    return db.all(f"{sql} ORDER BY turn LIMIT ?", (run, now, locks, limit))


def ready_past_locks(db: Database, run: int, now: float, passed: Sequence[str]) -> Row | None:
    """In the order of their locks, the first after all whose locks begin with these names."""
    sql = f"SELECT * FROM items INDEXED BY items_by_locks {_READY} AND locks > ?"
    after = f"{pack_locks(passed)}~" if passed else ""
    return db.one(f"{sql} ORDER BY locks, turn LIMIT 1", (run, now, after))


def next_due(db: Database, run: int) -> float | None:
    """When the first ready item may start. For when none may now, since it reads them all."""
    sql = (
        "SELECT min(not_before) FROM items INDEXED BY items_ready WHERE run = ? AND state = 'ready'"
    )
    due: float | None = db.value(sql, (run,))
    return due


def waiting(db: Database, run: int, after_turn: int, limit: int) -> list[Row]:
    return db.all(
        "SELECT * FROM items INDEXED BY items_waiting "
        "WHERE run = ? AND state = 'waiting' AND turn > ? ORDER BY turn LIMIT ?",
        (run, after_turn, limit),
    )


def cancel_unlaunched(db: Database, run: int, limit: int) -> int:
    cancelled = 0
    for state in ("ready", "waiting"):
        cancelled += db.execute(
            "UPDATE items SET state = 'cancelled', reason = 'cancelled' WHERE run = ?1 AND idx IN "
            f"(SELECT idx FROM items INDEXED BY items_{state} "
            f"WHERE run = ?1 AND state = '{state}' LIMIT ?2)",
            (run, limit),
        ).rowcount
    return cancelled


def cancel_launched(db: Database, run: int, reason: str) -> int:
    sql = "UPDATE items SET state = 'cancelled', reason = ? WHERE run = ? AND state IN "
    return db.execute(f"{sql} ('launched', 'running')", (reason, run)).rowcount


def get(db: Database, run: int, index: int) -> Row:
    if row := db.one("SELECT * FROM items WHERE run = ? AND idx = ?", (run, index)):
        return row
    raise NotFound(f"run {run} has no item {index}; `sweepd items {run}` shows them")


def among(db: Database, run: int, indexes: Sequence[int]) -> dict[int, Row]:
    sql = f"SELECT * FROM items WHERE run = ? AND idx IN ({marks(indexes)})"
    return {row["idx"]: row for row in db.all(sql, (run, *indexes))}


def page(
    db: Database, run: int, after: int, limit: int, phase: str | None = None, *, flaky: bool = False
) -> list[Row]:
    states = [state for state, its_phase in PHASE_OF_STATE.items() if phase in (None, its_phase)]
    sql = f"SELECT * FROM items WHERE run = ? AND idx > ? AND state IN ({marks(states)})"
    sql += " AND state = 'succeeded' AND attempts > 0" * flaky
    return db.all(f"{sql} ORDER BY idx LIMIT ?", (run, after, *states, limit))


def each(db: Database, run: int, phase: str | None = None) -> Iterator[Row]:
    """In index order, a page at a time, so that no read stays open."""
    after = -1
    while rows := page(db, run, after, PAGE, phase):
        yield from rows
        after = rows[-1]["idx"]


def samples(db: Database, run: int, *, with_measures: bool = False) -> Iterator[Sample]:
    spans = attempts.spans(db, run) if with_measures else {}
    for row in each(db, run):
        attempt = attempts.get(db, *result_attempt(row)) if with_measures else None
        yield Sample(
            index=row["idx"],
            params=json.loads(row["params"]),
            repetition=row["repetition"],
            build=row["build"],
            role=row["role"],
            round=row["round"],
            phase=PHASE_OF_STATE[row["state"]],
            cached=bool(row["cached"]),
            metrics=unpack_metrics(row["metrics"]),
            reason=row["reason"],
            span=spans.get(row["idx"]),
            measures=attempts.measures(attempt) if attempt else {},
            host=attempt["host"] if attempt else "",
        )


def count_from(db: Database, run: int, index: int) -> int:
    return int(db.value("SELECT count(*) FROM items WHERE run = ? AND idx >= ?", (run, index)))


def failures(db: Database, run: int) -> Iterator[tuple[int, str]]:
    return ((row["idx"], row["reason"]) for row in each(db, run, "failed"))


def has_outputs(db: Database, run: int) -> bool:
    return bool(db.one("SELECT 1 FROM items WHERE run = ? AND output IS NOT NULL", (run,)))


def outputs(db: Database, run: int) -> Iterator[str]:
    """Each item's `output` as JSON, in index order. One that did not succeed is a hole."""
    for row in each(db, run):
        yield (row["state"] == "succeeded" and row["output"]) or "null"


def views(db: Database, run: int, rows: Sequence[Row]) -> list[api.Item]:
    """Items as users see them."""
    tries = attempts.views(db, run, [row["idx"] for row in rows])
    return [
        {
            "index": row["idx"],
            "params": json.loads(row["params"]),
            "repetition": row["repetition"],
            "build": row["build"],
            "phase": PHASE_OF_STATE[row["state"]],
            "reason": row["reason"],
            "cached": bool(row["cached"]),
            "cached_from": row["result_run"] if row["cached"] else None,
            "output": json.loads(row["output"] or "null"),
            "attempts": tries.get(row["idx"], []),
            "metrics": [
                cast(api.Metric, metric.to_json()) for metric in unpack_metrics(row["metrics"])
            ],
        }
        for row in rows
    ]
