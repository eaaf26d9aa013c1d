"""The pages of one item and of one step. The browser fetches the log, and follows it."""

from starlette.responses import Response

from sweepd.engine.queries import logs, steps
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.store import files, items, runs
from sweepd.web.endpoints import Call
from sweepd.web.pages.rendering import render

LOG_BYTES = 2**18
"""How much of a log's end is shown."""
MOST_OUTPUTS = 200


def item_page(call: Call) -> Response:
    db, number = call.db, call.run()
    row = items.get(db, number, call.number("index"))
    [item] = items.views(db, number, [row])
    asked = None if call.text("attempt") is None else call.number("attempt")
    attempt = logs.item_log(call.services, call.live_log, number, item["index"], asked, 0).attempt
    result = items.result_attempt(row)
    logged = result if item["cached"] else (number, int(item["index"]), attempt)
    log = files.named(db, *logged, files.LOG)
    query = f"attempt={attempt}" if item["attempts"] and not item["cached"] else ""
    outputs = [f for name, f in files.of_attempt(db, *result).items() if name != files.LOG]
    return render(
        "item.html",
        run=runs.view(runs.get(db, number)),
        item=item,
        is_live=item["phase"] not in FINAL_PHASES,
        attempt=attempt,
        log_path=f"/runs/{number}/items/{item['index']}/log?{query}",
        log_start=max(0, log.size - LOG_BYTES) if log else 0,
        log_bytes=LOG_BYTES,
        outputs=list(map(files.view, outputs)),
        most_outputs=MOST_OUTPUTS,
    )


def step_page(call: Call) -> Response:
    db, run, which = call.db, call.run(), call.path("step")
    views = (steps.view(db, run, s) for s in steps.matching(db, run, which, call.text("build")))
    if not (step := next(filter(None, views), None)):
        raise NotFound(f"run {run} has no such step")
    return render(
        "step.html",
        run=runs.view(runs.get(db, run)),
        step=step,
        log_query="" if call.text("attempt") is None else f"attempt={call.number('attempt')}",
        log_bytes=LOG_BYTES,
        most_outputs=MOST_OUTPUTS,
    )
