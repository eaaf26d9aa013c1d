"""The pages of one item and of one step. The browser fetches the log, and follows it."""

from urllib.parse import urlencode

from starlette.responses import Response

from sweepd.engine.queries import logs
from sweepd.model.base.errors import NotFound
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.steps import STEP_KINDS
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
        outputs=[(f.name.removeprefix(files.OUTPUTS), f.size) for f in outputs[:MOST_OUTPUTS]],
        hidden_outputs=max(0, len(outputs) - MOST_OUTPUTS),
    )


def step_page(call: Call) -> Response:
    number, step, build = call.run(), call.path("step"), call.text("build")
    if step not in STEP_KINDS:
        raise NotFound("only `setup` and `teardown` have pages of their own")
    return render(
        "step.html",
        run=runs.view(runs.get(call.db, number)),
        step=step,
        build=build,
        log_path=f"/runs/{number}/steps/{step}/log?{urlencode({'build': build} if build else {})}",
        log_start=0,
        log_bytes=LOG_BYTES,
    )
