"""Items: making them, moving them along, and reading them back.

The column `idx` is an item's id, which is unique in its run. The ids of a stage form a range.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from sweepd import api
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import Json, Phase
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.plan import MAIN_IDS, index_of
from sweepd.model.run.sample import Failure, Sample
from sweepd.store import attempts, runs
from sweepd.store.database import Database, Row, marks, to_json

PAGE = 2000
AWAITS_KEY, AWAITS_VERDICT = -1, -2
"""In `waits_for`, instead of an id: another item with its key, or an earlier stage's verdict."""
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
    failure: Failure | None = None
    waits_for: int | None = None
    artifact: str | None = None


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


@contextlib.contextmanager
def scratch_table(state_dir: Path) -> Iterator[Database]:
    """A connection on which an empty temporary table stands in for that of the items."""
    with contextlib.closing(Database(state_dir, writable=False)) as db:
        schema = db.value("SELECT sql FROM sqlite_master WHERE name = 'items'")
        db.execute("PRAGMA query_only = OFF")
        db.execute("PRAGMA temp_store = FILE")
        db.execute(schema.replace("CREATE TABLE", "CREATE TEMP TABLE", 1))
        yield db


def insert(db: Database, run: int, stage: str, round_number: int, new: Iterable[NewItem]) -> None:
    columns = ["run", "stage", "round", *NewItem._fields[:-1], *ItemStatus._fields]
    db.many(
        f"INSERT INTO items ({', '.join(columns)}) VALUES ({marks(columns)})",
        [(run, stage, round_number, *item[:-1], *item.status) for item in new],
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


def set_keys(db: Database, run: int, keyed: Iterable[tuple[int, bytes | None]]) -> None:
    sql = "UPDATE items SET key = ? WHERE run = ? AND idx = ?"
    db.many(sql, [(key, run, item_id) for item_id, key in keyed if key])


def set_spent(db: Database, run: int, item_id: int, spent: Mapping[str, int]) -> None:
    sql = "UPDATE items SET spent = ? WHERE run = ? AND idx = ?"
    db.execute(sql, (to_json(dict(spent)), run, item_id))


def count_attempt(db: Database, run: int, item_id: int) -> None:
    db.execute("UPDATE items SET attempts = attempts + 1 WHERE run = ? AND idx = ?", (run, item_id))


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


_READY = "WHERE run = ? AND stage = ? AND state = 'ready' AND not_before <= ?"
_WAITING = "items INDEXED BY items_waiting"
_WAITS_FOR = "WHERE run = ? AND stage = ? AND state = 'waiting' AND waits_for IS ?"


def ready(
    db: Database, run: int, stage: str, now: float, limit: int, locks: str | None = None
) -> list[Row]:
    if locks is None:
        sql = f"SELECT * FROM items INDEXED BY items_ready {_READY} ORDER BY turn LIMIT ?"
        return db.all(sql, (run, stage, now, limit))
    sql = f"SELECT * FROM items INDEXED BY items_by_locks {_READY} AND locks = ?"
    return db.all(f"{sql} ORDER BY turn LIMIT ?", (run, stage, now, locks, limit))


def ready_past_locks(
    db: Database, run: int, stage: str, now: float, passed: Sequence[str]
) -> Row | None:
    """In the order of their locks, the first after all whose locks begin with these names."""
    sql = f"SELECT * FROM items INDEXED BY items_by_locks {_READY} AND locks > ?"
    after = f"{pack_locks(passed)}~" if passed else ""
    return db.one(f"{sql} ORDER BY locks, turn LIMIT 1", (run, stage, now, after))


def next_due(db: Database, run: int, stage: str) -> float | None:
    """When the first ready item may start. It reads them all, so ask only if none may now."""
    sql = f"SELECT min(not_before) FROM items INDEXED BY items_ready {_READY}"
    due: float | None = db.value(sql, (run, stage, math.inf))
    return due


def set_waiting(db: Database, run: int, ids: Iterable[int], waits_for: int | None) -> None:
    sql = "UPDATE items SET state = 'waiting', waits_for = ? WHERE run = ? AND idx = ?"
    db.many(sql, [(waits_for, run, item_id) for item_id in ids])


def waiters(
    db: Database, run: int, stage: str, waits_for: int | None, limit: int = -1
) -> list[Row]:
    """The items that wait for this. With None, those whose wait is over."""
    sql = f"SELECT * FROM {_WAITING} {_WAITS_FOR} ORDER BY turn LIMIT ?"
    return db.all(sql, (run, stage, waits_for, limit))


def wake_waiters(db: Database, run: int, stage: str, ended: Iterable[int]) -> None:
    sql = f"UPDATE {_WAITING} SET waits_for = NULL {_WAITS_FOR}"
    db.many(sql, [(run, stage, waits_for) for waits_for in ended])


def wake_if_ended(db: Database, run: int, ids: Iterable[int]) -> None:
    """Ends the wait of those of these items whose awaited item has ended."""
    db.many(
        "UPDATE items SET waits_for = NULL WHERE run = ?1 AND idx = ?2 AND waits_for >= 0 AND "
        "(SELECT state FROM items AS other WHERE other.run = ?1 AND other.idx = items.waits_for) "
        "IN ('succeeded', 'failed', 'cancelled')",
        [(run, item_id) for item_id in ids],
    )


def cancel_unlaunched(db: Database, run: int, stage: str, limit: int) -> int:
    cancelled = 0
    for state in ("ready", "waiting"):
        cancelled += db.execute(
            "UPDATE items SET state = 'cancelled', reason = 'cancelled' WHERE run = ?1 AND idx IN "
            f"(SELECT idx FROM items INDEXED BY items_{state} "
            f"WHERE run = ?1 AND stage = ?2 AND state = '{state}' LIMIT ?3)",
            (run, stage, limit),
        ).rowcount
    return cancelled


def cancel_launched(db: Database, run: int, stage: str, reason: str) -> int:
    sql = "UPDATE items SET state = 'cancelled', reason = ? WHERE run = ? AND stage = ?"
    return db.execute(f"{sql} AND state IN ('launched', 'running')", (reason, run, stage)).rowcount


def get(db: Database, run: int, index: int) -> Row:
    if row := db.one("SELECT * FROM items WHERE run = ? AND idx = ?", (run, index)):
        return row
    if any(index in stage.ids for stage in runs.progress(db, run).stages):
        raise NotFound(f"item {index_of(index)} of run {run} has not begun, and is only counted")
    raise NotFound(f"run {run} has no item {index_of(index)}; `sweepd items {run}` shows them")


def among(db: Database, run: int, indexes: Sequence[int]) -> dict[int, Row]:
    sql = f"SELECT * FROM items WHERE run = ? AND idx IN ({marks(indexes)})"
    return {row["idx"]: row for row in db.all(sql, (run, *indexes))}


def page(
    db: Database,
    run: int,
    after: int,
    limit: int,
    phase: str | None = None,
    *,
    flaky: bool = False,
    ids: range = MAIN_IDS,
) -> list[Row]:
    """The first items among `ids` whose id is above `after`."""
    states = [state for state, its_phase in PHASE_OF_STATE.items() if phase in (None, its_phase)]
    sql = (
        f"SELECT * FROM items WHERE run = ? AND idx >= ? AND idx < ? AND state IN ({marks(states)})"
    )
    if flaky:
        sql += " AND state = 'succeeded' AND attempts > 0"
    arguments = (run, max(after + 1, ids.start), ids.stop, *states, limit)
    return db.all(f"{sql} ORDER BY idx LIMIT ?", arguments)


def each(db: Database, run: int, phase: str | None = None, ids: range = MAIN_IDS) -> Iterator[Row]:
    """In the order of their ids, a page at a time, so that no read stays open."""
    after = -1
    while rows := page(db, run, after, PAGE, phase, ids=ids):
        yield from rows
        after = rows[-1]["idx"]


def outlines(db: Database, run: int, ids: Sequence[int]) -> Iterator[Row]:
    """The id, turn, state and parameters of each of these items."""
    for start in range(0, len(ids), PAGE):
        some = list(ids[start : start + PAGE])
        sql = f"SELECT idx, turn, state, params FROM items WHERE run = ? AND idx IN ({marks(some)})"
        yield from db.all(sql, (run, *some))


def success_at(db: Database, run: int, ids: range, params: Json, repetition: int) -> int | None:
    """The id of the item that succeeded with these parameters and this repetition."""
    sql = """SELECT idx FROM items WHERE run = ? AND idx >= ? AND idx < ? AND params = ?
        AND repetition = ? AND state = 'succeeded' ORDER BY idx DESC LIMIT 1"""
    found: int | None = db.value(sql, (run, ids.start, ids.stop, to_json(params), repetition))
    return found


def unfinished(db: Database, run: int, ids: range) -> list[int]:
    sql = """SELECT idx FROM items WHERE run = ? AND idx >= ? AND idx < ?
        AND state NOT IN ('succeeded', 'failed', 'cancelled')"""
    return [row[0] for row in db.all(sql, (run, ids.start, ids.stop))]


def parameter_names(db: Database, run: int, ids: range) -> frozenset[str]:
    sql = """SELECT DISTINCT each.key FROM items, json_each(params) AS each
        WHERE run = ? AND idx >= ? AND idx < ?"""
    return frozenset(row[0] for row in db.all(sql, (run, ids.start, ids.stop)))


def samples(
    db: Database, run: int, ids: range = MAIN_IDS, *, with_measures: bool = False
) -> Iterator[Sample]:
    """The items of one stage as analysis sees them, by their indexes."""
    spans, spanned = {}, range(0)
    for row in each(db, run, ids=ids):
        if with_measures and row["idx"] not in spanned:  # All at once would take too much memory.
            spanned = range(row["idx"], row["idx"] + PAGE)
            spans = attempts.spans(db, run, spanned)
        attempt = attempts.get(db, *result_attempt(row)) if with_measures else None
        yield Sample(
            index=index_of(row["idx"]),
            params=json.loads(row["params"]),
            repetition=row["repetition"],
            build=row["build"],
            role=row["role"],
            round=row["round"],
            phase=PHASE_OF_STATE[row["state"]],
            cached=bool(row["cached"]),
            metrics=unpack_metrics(row["metrics"]),
            reason=row["reason"],
            failure=row["failure"],
            span=spans.get(row["idx"]),
            measures=attempts.measures(attempt) if attempt else {},
            host=attempt["host"] if attempt else "",
        )


def count(db: Database, run: int, ids: range) -> int:
    sql = "SELECT count(*) FROM items WHERE run = ? AND idx >= ? AND idx < ?"
    return int(db.value(sql, (run, ids.start, ids.stop)))


def failures(db: Database, run: int, ids: range = MAIN_IDS) -> Iterator[tuple[int, str]]:
    """The index and the reason of each failed item of one stage."""
    return ((index_of(row["idx"]), row["reason"]) for row in each(db, run, "failed", ids))


def has_outputs(db: Database, run: int, ids: range) -> bool:
    sql = "SELECT 1 FROM items WHERE run = ? AND idx >= ? AND idx < ? AND output IS NOT NULL"
    return bool(db.one(sql, (run, ids.start, ids.stop)))


def outputs_json(db: Database, run: int, ids: range) -> Iterator[bytes]:
    """A JSON array of the `output` for each id. It is null for an item that did not succeed."""
    yield b"["
    for start in ids[::PAGE]:
        some = range(start, min(start + PAGE, ids.stop))
        rows = page(db, run, -1, PAGE, "succeeded", ids=some)
        outputs = {row["idx"]: row["output"] for row in rows}
        texts = ",".join(outputs.get(item_id) or "null" for item_id in some)
        yield (texts if start == ids.start else f",{texts}").encode()
    yield b"]"


def views(db: Database, run: int, rows: Sequence[Row]) -> list[api.Item]:
    """Items as users see them."""
    tries = attempts.views(db, run, [row["idx"] for row in rows])
    return [
        {
            "stage": row["stage"],
            "index": index_of(row["idx"]),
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
