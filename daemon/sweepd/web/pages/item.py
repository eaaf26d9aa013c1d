"""The pages of one item and of one step. The browser fetches the log, and follows it."""

from urllib.parse import urlencode

from starlette.responses import Response

from sweepd.engine.queries import logs, steps
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.store import files, items, runs
from sweepd.web.endpoints import Call
from sweepd.web.pages.rendering import render, stage_query
from sweepd.web.runs import item_id

LOG_BYTES = 2**18
"""How much of a log's end is shown."""
MAX_OUTPUTS = 200


def item_page(call: Call) -> Response:
    db, number = call.db, call.run()
    run, index = runs.view(runs.get(db, number)), call.number("index")
    stage = runs.stage(db, number, call.text("stage")).name
    try:
        row = items.get(db, number, item_id(call))
    except NotFound:
        if index >= next(s["counts"]["total"] for s in run["stages"] if s["name"] == stage):
            raise
        return render("unmade_item.html", run=run, stage=stage, index=index)
    [item] = items.views(db, number, [row])
    asked = None if call.text("attempt") is None else call.number("attempt")
    attempt = logs.item_log(
        call.services, call.live_log, number, row["idx"], asked, logs.Stretch()
    ).attempt
    result = items.result_attempt(row)
    query = stage_query(run, stage)
    if item["attempts"] and not item["cached"]:
        query["attempt"] = str(attempt)
    outputs = [f for name, f in files.of_attempt(db, *result).items() if name != files.LOG]
    return render(
        "item.html",
        run=run,
        address=f"/runs/{number}/items/{index}",
        item=item,
        is_live=item["phase"] not in FINAL_PHASES,
        attempt=attempt,
        log_path=f"/runs/{number}/items/{index}/log?{urlencode(query)}",
        log_bytes=LOG_BYTES,
        outputs=list(map(files.view, outputs)),
        max_outputs=MAX_OUTPUTS,
    )


def step_page(call: Call) -> Response:
    db, run, which = call.db, call.run(), call.path("step")
    views = (steps.view(db, run, s) for s in steps.matching(db, run, which, call.text("build")))
    if not (step := next(filter(None, views), None)):
        raise NotFound(f"run {run} has no such step")
    record, tries = runs.view(runs.get(db, run)), step["attempts"]
    attempt = tries[-1] if tries else None
    if call.text("attempt") is not None:
        attempt = next((each for each in tries if each["number"] == call.number("attempt")), None)
        if not attempt:
            raise NotFound(f"that {step['kind']} of run {run} has no such attempt")
    return render(
        "step.html",
        run=record,
        step=step,
        attempt=attempt,
        is_live=record["phase"] not in FINAL_PHASES,
        log_bytes=LOG_BYTES,
        max_outputs=MAX_OUTPUTS,
    )
