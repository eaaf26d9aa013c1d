"""The end of a run: nothing is called final until what it owes has been done."""

import json

from sweepd.engine.loop import Engine
from sweepd.engine.runs import expansion, steps, uploads
from sweepd.engine.runs.state import LiveRun
from sweepd.engine.services.blobs import run_prefix
from sweepd.model.base.values import Json
from sweepd.model.run.progress import WHOLE_RUN, Ending
from sweepd.model.run.record import Failure
from sweepd.model.run.verdict import describe_failures, group_failures
from sweepd.store import files, items

CANCELS_AT_ONCE = 5000


def advance(engine: Engine, run: LiveRun, ending: Ending, is_published: bool) -> None:
    workers = engine.workers
    if run.counts.unfinished and not run.forming:
        cancelled = items.cancel_unlaunched(engine.db, run.id, CANCELS_AT_ONCE)
        run.counts.cancelled += cancelled
        if cancelled:
            engine.wake()
    if run.counts.unfinished or expansion.is_expanding(run) or workers.is_busy(("pin", run.id)):
        return
    if not is_published or not steps.tear_down(engine, run):
        return
    # Releases and uploads are waited for, as people expect, but not through an outage.
    if any(name not in workers.troubles for name in run.batches):
        return
    if uploads.KEY not in workers.troubles and files.any_spooled(engine.db, run.id):
        return
    if run.lacks_outputs:
        run.fail(run.lacks_outputs)
        ending = run.progress.ending or ending
    workers.start(
        ("end", run.id), lambda: _sum_up(engine, run, ending), lambda last: _end(engine, run, *last)
    )


def _sum_up(engine: Engine, run: LiveRun, ending: Ending) -> tuple[Ending, Json, list[files.File]]:
    steps.remove_run_folder(engine, run)
    db, counts, reason = engine.services.reader(), run.counts, ending.reason
    if counts.failed:
        reason = reason or f"{counts.failed} of {counts.total} items failed, which is allowed"
        reason += ": " + describe_failures(group_failures(items.failures(db, run.id)))
    fields: Json = {"reason": reason}
    if ending.phase == "failed":
        fields["error"] = Failure(code="failed", message=reason)
    if ending.phase != "succeeded" or not items.has_outputs(db, run.id):
        return ending, fields, []
    prefix = run_prefix(
        run.definition.file.name, engine.services.settings.config.instance, run.label
    )
    texts = enumerate(items.outputs(db, run.id))
    array = (
        f"{',' if n else '['}{text}{']' * (n == counts.total - 1)}".encode() for n, text in texts
    )
    file = engine.services.blobs.keep(prefix, (run.id, WHOLE_RUN, 0), "outputs.json", array)
    if file.key:
        return ending, fields | {"output_uri": engine.services.blobs.storage.uri(file.key)}, [file]
    return ending, fields | {"output_data": json.loads(file.data or b"")}, []


def _end(
    engine: Engine, run: LiveRun, ending: Ending, fields: Json, kept: list[files.File]
) -> None:
    if ending is not run.progress.ending:
        return
    files.insert(engine.db, kept)
    run.announce(
        engine.db, ending.phase, custom_info={"status": None} if run.status else {}, **fields
    )
    run.save(engine.db)
    for duty in engine.duties:
        duty.run_ended(run)
