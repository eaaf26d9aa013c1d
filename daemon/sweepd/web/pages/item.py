"""The pages of one item and of one step. The browser fetches the log, and follows it."""

from starlette.responses import Response

from sweepd.engine.queries import logs, steps
from sweepd.engine.runs.details import item_command
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.store import items, runs
from sweepd.web.endpoints import Call
from sweepd.web.pages.downloads import outputs_of
from sweepd.web.pages.rendering import render, stage_query
from sweepd.web.runs import item_id

LOG_BYTES = 2**18
"""How much of a log's end is shown."""
MAX_OUTPUTS = 200


def item_page(call: Call) -> Response:
    db, number = call.db, call.run()
    run, index = runs.view(runs.get(db, number)), call.number("index")
    named = call.text("stage")
    stage = named if named and named in run["services"] else runs.stage(db, number, named).name
    try:
        row = items.get(db, number, item_id(call))
    except NotFound:
        if index >= sum(s["counts"]["total"] for s in run["stages"] if s["name"] == stage):
            raise
        phase = "cancelled" if run["phase"] in FINAL_PHASES else "queued"
        return render("unmade_item.html", run=run, stage=stage, index=index, phase=phase)
    [item] = items.views(db, number, [row])
    asked = None if call.text("attempt") is None else call.number("attempt")
    attempt = logs.item_log(
        call.services, call.live_log, number, row["idx"], asked, logs.Stretch()
    ).attempt
    own_attempt = attempt if item["attempts"] and not item["cached"] else None
    return render(
        "item.html",
        run=run,
        address=f"/runs/{number}/items/{index}",
        item=item,
        command=item_command(db, number, item),
        is_live=item["phase"] not in FINAL_PHASES,
        attempt=own_attempt,
        is_result=own_attempt in (None, row["result_attempt"]),
        query=stage_query(run, stage) | {"attempt": own_attempt},
        log_bytes=LOG_BYTES,
        outputs=outputs_of(call, own_attempt),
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
        outputs=outputs_of(call),
        max_outputs=MAX_OUTPUTS,
    )
