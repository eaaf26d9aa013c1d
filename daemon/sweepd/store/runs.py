"""Runs, their definitions and their events."""

import json
import secrets
from dataclasses import asdict
from typing import cast

import pydantic_core

from sweepd import api
from sweepd.analysis.answers import ANSWER_TYPES
from sweepd.model.base.errors import NotFound, suggestion
from sweepd.model.base.values import FINAL_PHASES, Json, Phase
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import ids_around, service_ids
from sweepd.model.run.progress import Counts, Progress, StageProgress
from sweepd.model.run.record import Event, fold
from sweepd.model.sweep.keys import ORIGIN
from sweepd.store.database import Database, Row, marks, to_json

MAX_ID = 2**63 - 1
# A shell is never the last run, and no trigger waits for one.
IS_WORK = "kind != 'shell'"
_HAS_A_FILE = "kind NOT IN ('time', 'each')"


def insert(db: Database, first_event: Event, now: float, **columns: object) -> int:
    record = fold(None, first_event)
    values = {
        "nonce": secrets.token_hex(4),
        "created": now,
        "ended": now if first_event.phase in FINAL_PHASES else None,
        "phase": first_event.phase,
        "record": to_json(record),
        "counts": to_json(asdict(Counts())),
        "progress": Progress().model_dump_json(),
        **columns,
    }
    sql = f"INSERT INTO runs ({', '.join(values)}) VALUES ({marks(list(values))})"
    run = db.execute(sql, list(values.values())).lastrowid
    assert run
    _keep_event(db, run, first_event)
    return run


def apply_event(db: Database, run: int, event: Event, now: float) -> Json:
    """Fold the event into the run's record, and return that. May raise `Conflict`."""
    record = fold(json.loads(get(db, run, with_answer=False)["record"]), event)
    db.execute(
        "UPDATE runs SET record = ?, phase = ?, ended = ? WHERE id = ?",
        (to_json(record), event.phase, now if event.phase in FINAL_PHASES else None, run),
    )
    _keep_event(db, run, event)
    return record


def _keep_event(db: Database, run: int, event: Event) -> None:
    said = event.model_dump(exclude_defaults=True) | {"phase_version": event.phase_version}
    db.execute("INSERT INTO events (run, json) VALUES (?, ?)", (run, to_json(said)))


def events(db: Database, run: int, after: int, limit: int) -> list[Json]:
    sql = "SELECT * FROM events WHERE run = ? AND sequence > ? ORDER BY sequence LIMIT ?"
    rows = db.all(sql, (run, after, limit))
    return [{"sequence": row["sequence"], "reason": "", **json.loads(row["json"])} for row in rows]


def save_progress(db: Database, run: int, counts: str, progress: str) -> None:
    db.execute("UPDATE runs SET counts = ?, progress = ? WHERE id = ?", (counts, progress, run))


def count_reparse(db: Database, run: int) -> None:
    db.execute("UPDATE runs SET reparses = reparses + 1 WHERE id = ?", (run,))


def repair_progress(db: Database, run: int) -> None:
    """Replace progress that cannot be read, so that the run can be ended and shown."""
    row = get(db, run)
    try:
        Progress.model_validate_json(row["progress"])
    except ValueError:
        main = StageProgress(counts=Counts(**json.loads(row["counts"])))
        save_progress(db, run, row["counts"], Progress(stages=[main]).model_dump_json())


def progress(db: Database, run: int) -> Progress:
    return Progress.model_validate_json(get(db, run, with_answer=False)["progress"])


def stage(db: Database, run: int, name: str | None) -> StageProgress:
    """The stage with this name. With none, it is `main`, or else the run's last stage."""
    found = progress(db, run)
    if name is None:
        return found.shown_by_default
    if named := next((each for each in found.stages if each.name == name), None):
        return named
    if name in found.services:
        raise NotFound(f"{name} is a service, which has only `items` and `logs`")
    fix = suggestion(name, [*dict.fromkeys(each.name for each in found.stages), *found.services])
    raise NotFound(f"run {run} has no stage {name!r}; {fix}")


def stage_ids(db: Database, run: int, name: str | None) -> range:
    """The ids that a stage's items can have. An item's is the first of them plus its index.

    A service is a stage too, whose items are its starts.
    """
    if name and (ids := service_ids(progress(db, run).services).get(name)):
        return ids
    return ids_around(stage(db, run, name).first_id)


def settle(db: Database, run: int) -> None:
    db.execute("UPDATE runs SET live = 0 WHERE id = ?", (run,))


def save_definition(db: Database, run: int, definition: Definition) -> None:
    text = to_json(definition.to_json())
    db.execute("INSERT OR REPLACE INTO definitions VALUES (?, ?)", (run, text))


def definition(db: Database, run: int) -> Definition:
    text = db.value("SELECT json FROM definitions WHERE run = ?", (run,))
    if text is None:
        raise NotFound(f"run {run} was reported from elsewhere, so it has no sweep and no items")
    return Definition.from_json(json.loads(text))


def save_answer(db: Database, run: int, answer: Json) -> None:
    answer_type = ANSWER_TYPES.get(db.value("SELECT kind FROM runs WHERE id = ?", (run,)))
    brief = answer_type.abridged(answer) if answer_type else answer
    values = (run, None if brief is answer else _strict_json(brief), _strict_json(answer))
    db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", values)


def answer_json(db: Database, run: int) -> str:
    return str(db.value("SELECT json FROM answers WHERE run = ?", (run,)) or "null")


def _strict_json(value: Json) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="null").decode()


_WITH_ANSWER = (
    "SELECT *, EXISTS (SELECT 1 FROM runs AS child WHERE child.parent = runs.id) AS is_parent, "
    "(SELECT {} FROM answers WHERE run = runs.id) AS answer FROM runs"
)
# Lists of runs have the abridged form of a long answer.
_SELECT = _WITH_ANSWER.format("coalesce(brief, json)")


def get(db: Database, run: int, *, with_answer: bool = True) -> Row:
    select = _WITH_ANSWER.format("json" if with_answer else "NULL")
    if not 0 < run <= MAX_ID or not (row := db.one(f"{select} WHERE id = ?", (run,))):
        if 0 < run <= (db.value("SELECT seq FROM sqlite_sequence WHERE name = 'runs'") or 0):
            raise NotFound(f"run {run} was deleted by retention (max_run_age), or forgotten")
        raise NotFound(f"there is no run {run}; `sweepd list` shows them")
    return row


def exists(db: Database, run: int) -> bool:
    return db.one("SELECT 1 FROM runs WHERE id = ?", (run,)) is not None


def newest(
    db: Database,
    limit: int,
    before: int = MAX_ID,
    sweep: str | None = None,
    parent: int | None = None,
    phase: str | None = None,
) -> list[Row]:
    filters = {"sweep": sweep, "parent": parent, "phase": phase}
    wanted = {column: value for column, value in filters.items() if value is not None}
    where = "".join(f" AND {column} = ?" for column in wanted)
    sql = f"{_SELECT} WHERE id < ?{where} ORDER BY id DESC LIMIT ?"
    return db.all(sql, (before, *wanted.values(), limit))


def last(db: Database) -> int | None:
    run: int | None = db.value(f"SELECT id FROM runs WHERE {IS_WORK} ORDER BY id DESC LIMIT 1")
    return run


def label(row: Row) -> str:
    """Unique for ever, though a restored backup reuses ids."""
    return f"{row['id']}-{row['nonce']}"


def live_ids(db: Database, after: int = 0) -> list[int]:
    sql = "SELECT id FROM runs INDEXED BY runs_live WHERE live AND id > ? ORDER BY id"
    return [row[0] for row in db.all(sql, (after,))]


def under_way(db: Database) -> list[Row]:
    """Oldest first, without those that are reported from elsewhere."""
    return db.all(f"{_SELECT} INDEXED BY runs_live WHERE live AND ended IS NULL ORDER BY id")


def sweeps_under_way(db: Database, *, of_requests: bool = False) -> set[str]:
    """Pull requests have a line of their own, so that they hold up no other trigger."""
    sql = f"SELECT sweep, origin FROM runs WHERE live AND ended IS NULL AND {IS_WORK}"
    rows = db.all(f"{sql} AND {_HAS_A_FILE}")
    return {sweep for sweep, origin in rows if origin.startswith(ORIGIN) == of_requests}


def under_way_at(db: Database, sweep: str, build: str | None) -> list[int]:
    sql = "SELECT id FROM runs INDEXED BY runs_live WHERE live AND ended IS NULL"
    where = f"sweep = ? AND build = ? AND {IS_WORK} AND kind != 'external'"
    return [row[0] for row in db.all(f"{sql} AND {where}", (sweep, build))]


def ended_among(db: Database, runs: list[int]) -> list[int]:
    sql = "SELECT id FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND ended IS NOT NULL"
    return [row["id"] for row in db.all(sql, (to_json(runs),))]


def with_idempotency_key(db: Database, key: str) -> int | None:
    run: int | None = db.value("SELECT id FROM runs WHERE idempotency_key = ?", (key,))
    return run


def external(db: Database, sweep: str, key: str, attempt: int) -> int | None:
    sql = "SELECT id FROM runs WHERE sweep = ? AND external_key = ? AND external_attempt = ?"
    run: int | None = db.value(sql, (sweep, key, attempt))
    return run


def view(row: Row) -> api.Run:
    """The run as users see it."""
    record = json.loads(row["record"])
    progress = Progress.model_validate_json(row["progress"])
    counts = Counts(**json.loads(row["counts"]))
    shown = {
        "id": row["id"],
        "sweep": row["sweep"],
        "build": row["build"],
        "phase": row["phase"],
        "reason": record["reason"],
        "counts": counts.to_json(),
        "budget": progress.budget(),
        "stages": _stage_views(progress, row["phase"]),
        "services": progress.services,
        "began_at": progress.began_at or record["started_at"],
        **{name: row[name] for name in ("kind", "executor", "origin", "parent")},
        "is_parent": bool(row["is_parent"]),
        **progress.model_dump(include={"ranks", "is_batch", "flaky", "only", "warnings"}),
        "answer": json.loads(row["answer"] or "null"),
        **progress.model_dump(include={"build_labels", "submitted_by", "cancelled_by"}),
        **record,
    }
    if row["kind"] == "external":
        shown |= {"key": row["external_key"], "attempt": row["external_attempt"]}
        shown |= {name: row[name] for name in ("task_type", "input_uri")}
    else:
        # No event can empty `reason`, so a passing wait is kept apart from it.
        shown["reason"] = record["custom_info"].get("status", record["reason"])
    return cast(api.Run, shown)


def _stage_views(progress: Progress, run_phase: Phase) -> list[api.Stage]:
    """A stage that ran for several builds is shown once."""
    views: dict[str, api.Stage] = {}
    for stage in progress.stages or [StageProgress()]:  # a reported run has none of its own
        counts = progress.counts_of(stage.name)
        phase: Phase = "running" if counts.running or counts.unfinished < counts.total else "queued"
        if stage.verdict:
            phase = stage.verdict.phase
        elif run_phase in FINAL_PHASES:
            is_to_blame = len(progress.stages) <= 1 or counts.failed
            phase = run_phase if is_to_blame else "cancelled"
        reason = stage.verdict.reason if stage.verdict else ""
        if (earlier := views.get(stage.name)) and earlier["phase"] == "failed":
            phase, reason = "failed", earlier["reason"]
        views[stage.name] = {
            "name": stage.name,
            "needs": stage.needs,
            "executor": stage.executor,
            "phase": phase,
            "reason": reason,
            "counts": cast(api.Counts, counts.to_json()),
        }
    return list(views.values())
