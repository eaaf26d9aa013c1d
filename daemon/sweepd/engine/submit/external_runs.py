"""What work says of itself: runs that sweepd did not launch, and tasks' own progress."""

import hashlib
import json

from pydantic import Field

from sweepd.engine.loop import Engine
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.services.blobs import run_prefix
from sweepd.model.base.errors import Conflict, NotFound, Refused
from sweepd.model.base.tables import Table
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.progress import WHOLE_RUN
from sweepd.model.run.record import Event, LogLink, Version, fold, merge_links, merge_patch
from sweepd.store import attempts, files, runs
from sweepd.store.database import to_json

MAX_RECORD_BYTES = 4 * 2**20
MAX_PROGRESS_BYTES = 64 * 2**10


class ReportedEvent(Event):
    sweep: str = Field(pattern=r"^[^\x00-\x1f\x7f/.][^\x00-\x1f\x7f/]{0,99}$")
    key: str = Field(min_length=1, max_length=256)
    """Of the sender's choosing. With `sweep` and `attempt`, it names the run."""
    attempt: Version = 0
    parent: Version | None = None
    """A run's id."""
    task_type: str | None = None
    input_uri: str | None = None


class TaskProgress(Table):
    reason: str = ""
    logs: list[LogLink] = Field(default_factory=list)
    custom_info: Json = Field(default_factory=dict)


def take_event(engine: Engine, reported: ReportedEvent) -> int:
    """Fold the event into its run, which the first one creates. Returns the run's id."""
    event = Event(**{name: getattr(reported, name) for name in Event.model_fields})
    file = None
    if event.phase not in FINAL_PHASES or event.output_uri:
        event = event.model_copy(update={"output_data": None})
    elif event.output_data is not None:
        if known := runs.external(
            engine.services.reader(), reported.sweep, reported.key, reported.attempt
        ):
            fold(
                json.loads(runs.get(engine.services.reader(), known)["record"]), event
            )  # refuse it early
        file = _offload(engine, reported)
    if file and file.key:
        uri = engine.services.blobs.storage.uri(file.key)
        event = event.model_copy(update={"output_data": None, "output_uri": uri})

    def store() -> int:
        db = engine.db
        run = runs.external(db, reported.sweep, reported.key, reported.attempt)
        if run is None:
            run = _create(engine, reported, event)
        elif (
            len(to_json(runs.apply_event(db, run, event, engine.services.clock.time())))
            > MAX_RECORD_BYTES
        ):
            raise Refused("the run's record would pass 4 MiB; report its parts as child runs")
        if file and file.key:
            files.insert(db, [file._replace(run=run)])
        return run

    return engine.call(store)


def _offload(engine: Engine, reported: ReportedEvent) -> files.File:
    """Keyed by content too, so that a refused duplicate cannot overwrite what was accepted."""
    content = to_json(reported.output_data).encode()
    digest = hashlib.sha256(
        to_json([reported.key, reported.attempt]).encode() + content
    ).hexdigest()
    prefix = run_prefix(
        reported.sweep, engine.services.settings.config.instance, f"reported-{digest[:24]}"
    )
    return engine.services.blobs.keep(prefix, (0, WHOLE_RUN, 0), "output.json", [content])


def _create(engine: Engine, reported: ReportedEvent, event: Event) -> int:
    if reported.parent is not None:
        try:
            runs.get(engine.db, reported.parent)
        except NotFound:
            raise Refused(f"parent: there is no run {reported.parent}; report it first") from None
    return runs.insert(
        engine.db,
        event,
        engine.services.clock.time(),
        kind="external",
        origin="reported",
        live=False,
        external_key=reported.key,
        external_attempt=reported.attempt,
        **reported.model_dump(include={"sweep", "parent", "task_type", "input_uri"}),
    )


def take_progress(engine: Engine, batch: str, position: int, progress: TaskProgress) -> None:
    """Inside a pass."""
    for run in engine.reconciler(Runs).live():
        if (live := run.batches.get(batch)) and position in live.pending:
            task = live.batch.tasks[position]
            key = (run.id, task.index, task.attempt)
            row = attempts.get(engine.db, *key)
            old = json.loads((row and row["reported"]) or "{}")
            merged = {
                "reason": progress.reason or old.get("reason", ""),
                "logs": merge_links(old.get("logs", []), progress.logs),
                "custom_info": merge_patch(old.get("custom_info"), progress.custom_info),
            }
            if len(to_json(merged)) > MAX_PROGRESS_BYTES:
                raise Refused("an attempt's progress may take 64 KiB; send less")
            attempts.save_report(engine.db, key, batch, position, merged)
            return
    raise Conflict("that attempt has ended")
