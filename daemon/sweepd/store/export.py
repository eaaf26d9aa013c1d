"""Reads runs and history for `sweepd export`, a page at a time."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime

from sweepd import api
from sweepd.model.base.errors import NotFound, Refused, suggestion
from sweepd.model.base.values import Json
from sweepd.model.run.plan import ALL_IDS, index_of
from sweepd.model.sweep.keys import MAIN
from sweepd.store import build_labels, items, runs
from sweepd.store.database import Database, Row
from sweepd.store.history import IMPORT

PAGE_BYTES = 2**19
"""A page ends once it has taken about this much from the database."""
_ROW_BYTES = 200
_sorted_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode

# The history names a run that had no build, and later turns a tag or a short id into a commit.
_BUILD_IN_HISTORY = "(SELECT build FROM history_values WHERE run = runs.id LIMIT 1)"
_RUNS = f"""
SELECT sweep, id, nonce, iif(ended IS NULL, NULL, json_array(reparses, {_BUILD_IN_HISTORY}))
FROM runs WHERE sweep = coalesce(?, sweep) ORDER BY id"""
# History outlives the runs that retention drops, and imported values never had a run.
_ONLY_IN_HISTORY = f"""
SELECT sweep, run FROM (SELECT DISTINCT run FROM history_values) AS known JOIN history_series
ON id = (SELECT series FROM history_values WHERE run = known.run LIMIT 1)
WHERE run != {IMPORT} AND run NOT IN (SELECT id FROM runs) AND sweep = coalesce(?1, sweep)
UNION SELECT sweep, NULL FROM history_series WHERE sweep = coalesce(?1, sweep)
AND EXISTS (SELECT 1 FROM history_values WHERE run = {IMPORT} AND series = id)"""
_VALUES = """
SELECT series, build, v.json AS figures, s.json AS title
FROM history_values AS v INDEXED BY history_values_of_run CROSS JOIN history_series AS s
ON id = series WHERE run = ? AND sweep = ? AND (series, build) > (?, ?) ORDER BY series, build"""
# The attempt of a cache hit is in the run that did the work.
_ITEMS = """
SELECT i.*, host, exit_code, started, ended,
    (SELECT count(*) FROM attempts WHERE run = i.run AND idx = i.idx) AS own_attempts
FROM items AS i LEFT JOIN attempts AS a
ON (a.run, a.idx, a.number) = (result_run, result_idx, result_attempt)
WHERE i.run = ? AND i.idx > ? AND i.idx < ? ORDER BY i.idx"""


def contents(db: Database, sweep: str | None) -> api.ExportContents:
    """List the parts that can be exported, of one sweep or of all."""
    parts: list[api.ExportPart] = [
        {"sweep": name, "run": run, "nonce": nonce, "version": version}
        for name, run, nonce, version in db.all(_RUNS, (sweep,))
    ]
    for name, run in db.all(_ONLY_IN_HISTORY, (sweep,)):
        version = _digest_of_values(db, name, run or IMPORT)
        parts.append({"sweep": name, "run": run, "nonce": None, "version": version})
    if sweep is not None and not parts:
        names = db.all("SELECT sweep FROM runs UNION SELECT sweep FROM history_series LIMIT 200")
        fix = suggestion(sweep, (name for (name,) in names))
        raise NotFound(f"nothing is stored of a sweep {sweep!r}; {fix}")
    placed = db.all("SELECT * FROM history_builds WHERE sweep = coalesce(?, sweep)", (sweep,))
    labels = build_labels.of(db, (row["build"] for row in placed))
    key = db.value("SELECT value FROM facts WHERE name = 'signing_key'")
    return {
        "daemon": hashlib.sha256(f"export {key}".encode()).hexdigest()[:32],
        "parts": parts,
        "builds": [_build(name, build, position, labels) for name, build, position in placed],
    }


def _digest_of_values(db: Database, sweep: str, run: int) -> str:
    digest = hashlib.sha256()
    for _, build, figures, title in db.execute(_VALUES, (run, sweep, 0, "")):
        digest.update(f"{build} {figures} {title}".encode())
    return digest.hexdigest()


def _build(
    sweep: str, build: str, position: int | None, labels: Mapping[str, Json]
) -> api.ExportedBuild:
    label = labels.get(build, {})
    return {
        "sweep": sweep,
        "build": build,
        "position": position,
        "name": label.get("name") or None,
        "subject": label.get("subject") or None,
        "committed_at": label.get("date") or None,
    }


def run_page(db: Database, run: int, after: int) -> api.ExportPage:
    """Return a run's items whose id is above `after`. The first page has -1."""
    texts = ("params", "metrics", "output", "reason")
    rows, is_full = _rows(db, _ITEMS, (run, after, ALL_IDS.stop), texts)
    # Retention deletes a run before its items, so if it is still here, none of them was missing.
    row = runs.get(db, run, with_answer=False)
    view = runs.view(row)
    sql = "SELECT json_extract(json, '$.options.set') FROM definitions WHERE run = ?"
    settings = _json_text(json.loads(db.value(sql, (run,)) or "{}"))
    executors = {stage["name"]: stage["executor"] or view["executor"] for stage in view["stages"]}
    build = db.value(f"SELECT {_BUILD_IN_HISTORY} FROM runs WHERE id = ?", (run,))
    page: api.ExportPage = {
        "kind": view["kind"],
        "runs": [],
        "builds": [],
        "items": [_item(each, build, executors[each["stage"]], settings) for each in rows],
        "next": str(rows[-1]["idx"]) if is_full else None,
    }
    if after < 0:
        sql = "SELECT json_extract(coalesce(brief, json), '$.verdict') FROM answers WHERE run = ?"
        verdict = db.value(sql, (run,))
        labels: Json = view["build_labels"]
        page["runs"] = [_run(view, settings, verdict, row["ended"] is not None)]
        page["builds"] = [_build(view["sweep"], build, None, labels) for build in labels]
    return page


def _run(view: api.Run, settings: str, verdict: str | None, has_ended: bool) -> api.ExportedRun:
    return {
        "id": view["id"],
        "sweep": view["sweep"],
        "kind": view["kind"],
        "build": view["build"],
        "executor": view["executor"],
        "settings": settings,
        "phase": view["phase"],
        "reason": view["reason"],
        "verdict": verdict,
        "origin": view["origin"],
        "parent": view["parent"],
        "created_at": _time(datetime.fromisoformat(view["created_at"])),
        "ended_at": _time(datetime.fromisoformat(view["updated_at"])) if has_ended else None,
    }


def _item(row: Row, build: str | None, executor: str | None, settings: str) -> api.ExportedItem:
    host = row["host"] or None
    started, ended = (
        None if row[name] is None else _time(datetime.fromtimestamp(row[name], UTC))
        for name in ("started", "ended")
    )
    return {
        "stage": row["stage"],
        "item": index_of(row["idx"]),
        "build": build or row["build"],
        "params": _json_text(json.loads(row["params"])),
        "repetition": row["repetition"],
        "phase": items.PHASE_OF_STATE[row["state"]],
        "reason": row["reason"],
        "cached": bool(row["cached"]),
        "attempts": row["own_attempts"],
        "exit_code": row["exit_code"],
        "executor": executor,
        "settings": settings,
        "host": host,
        "started_at": started,
        "ended_at": ended,
        "output": row["output"],
        "figures": [
            (each.name, _json_text(each.labels), each.value, each.unit, each.host or host)
            for each in items.unpack_metrics(row["metrics"])
        ],
    }


def history_page(db: Database, sweep: str, run: int, after: str) -> api.ExportPage:
    """Return the values that a dropped run, or `IMPORT`, gave to a sweep's history."""
    if not (start := re.fullmatch(r"([0-9]{1,18}) (.*)", after or "0 ", re.DOTALL)):
        raise Refused("after: must be the `next` of the page before")
    rows, is_full = _rows(db, _VALUES, (run, sweep, int(start[1]), start[2]), ("figures", "title"))
    return {
        "kind": "history",
        "runs": [],
        "builds": [],
        "items": [_point(row) for row in rows],
        "next": f"{rows[-1]['series']} {rows[-1]['build']}" if is_full else None,
    }


def _point(row: Row) -> api.ExportedItem:
    series = json.loads(row["title"])
    name, labels, unit = series["name"], _json_text(series["labels"]), series["unit"]
    return {
        "stage": MAIN,
        "item": None,
        "build": row["build"],
        "params": _json_text(series["params"]),
        "repetition": None,
        "phase": "succeeded",
        "reason": "",
        "cached": False,
        "attempts": 0,
        "exit_code": None,
        "executor": series["executor"],
        "settings": _json_text(series["settings"]),
        "host": None,
        "started_at": None,
        "ended_at": None,
        "output": None,
        "figures": [(name, labels, value, unit, None) for value in json.loads(row["figures"])],
    }


def _rows(
    db: Database, sql: str, arguments: tuple[object, ...], texts: tuple[str, ...]
) -> tuple[list[Row], bool]:
    """Read rows until the columns in `texts` fill a page. Return them, and whether they did."""
    rows, size = [], 0
    with contextlib.closing(db.execute(sql, arguments)) as cursor:
        for row in cursor:
            rows.append(row)
            size += _ROW_BYTES + sum(len(row[column] or "") for column in texts)
            if size >= PAGE_BYTES:
                return rows, True
    return rows, False


def _json_text(value: Mapping[str, object]) -> str:
    """Equal values get equal texts, so that SQL can group by them."""
    return _sorted_json(value).encode(errors="backslashreplace").decode() if value else "{}"


def _time(moment: datetime) -> str:
    """All have one length, so that they sort as text and pandas reads them with one format."""
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
