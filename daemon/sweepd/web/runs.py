"""The API's routes for runs and their items."""

import time
from typing import Any

from starlette.responses import Response

from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries import logs
from sweepd.engine.queries.results import results
from sweepd.engine.runs.lifecycle import Running
from sweepd.engine.submit import admit, dry_run
from sweepd.engine.submit.reparse import reparse_run
from sweepd.engine.watch.sweeps_dir import sweep_named
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.tables import Table
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.submission import Definition, Submission
from sweepd.store import files, items, runs
from sweepd.web.endpoints import API, Call, Endpoint, byte_response, json_response

PAGE = 1000
MOST_PAGE = 10_000


class SweepText(Table):
    text: str
    path: str = "sweep.toml"


class Cancellation(Table):
    force: bool = False
    """Stop `teardown` too, or skip it."""


def _view(call: Call, run: int) -> Json:
    return runs.view(runs.get(call.db, run))


def _definition(call: Call) -> Definition:
    asked = call.body(Submission)
    if asked.sweep is not None and asked.text is None:
        file = sweep_named(call.engine, asked.sweep)
        text, path = file.text, file.path
    elif asked.text is not None and asked.sweep is None:
        text, path = asked.text, asked.path
    else:
        raise Refused("the request: give either `sweep` or `text`")
    return admit.prepare(call.engine, text, path, asked)


def list_runs(call: Call) -> Response:
    """Runs, newest first."""
    limit = call.number("limit", 100, 1, MOST_PAGE)
    before, parent = call.number("before", runs.MOST_ID), call.number("parent") or None
    rows = runs.newest(call.db, limit, before, call.text("sweep"), parent, call.phase())
    return call.page([runs.view(row) for row in rows], limit, before=rows and rows[-1]["id"])


def submit(call: Call) -> Response:
    """Start a run. With an `Idempotency-Key` header, a repeat returns the first run."""
    key = call.request.headers.get("idempotency-key")
    if key and (earlier := runs.with_idempotency_key(call.db, f"api {key}")):
        return json_response(_view(call, earlier))
    return _admit(call, _definition(call), "submitted")


def retry(call: Call) -> Response:
    """Start a run of the same stored sweep that keeps the successes and runs the rest."""
    run = call.run()
    return _admit(call, admit.prepare_retry(call.engine, run), f"retry of run {run}")


def _admit(call: Call, definition: Definition, origin: str) -> Response:
    engine, key = call.engine, call.request.headers.get("idempotency-key")
    run = engine.call(lambda: admit.admit(engine, definition, origin, key and f"api {key}"))
    return json_response(_view(call, run), 201, {"Location": f"{API}/runs/{run}"})


def plan(call: Call) -> Json:
    """What a submission would run, and why each miss is one. Starts nothing."""
    return dry_run.plan(call.engine, _definition(call), call.number("limit", 100_000, 0, 10**6))


def show(call: Call) -> Json:
    """A run's record."""
    run, engine = call.run(), call.engine
    deadline = time.monotonic() + call.number("wait_ms", 0, 0, 30_000) / 1000
    while True:
        passes, row = engine.passes, runs.get(call.db, run)
        if row["phase"] in FINAL_PHASES or engine.stopped or time.monotonic() >= deadline:
            return runs.view(row)
        engine.wait_for_pass(passes, deadline - time.monotonic())


def cancel(call: Call) -> Json:
    """Stop a run. It stays unfinished, with the reason `cancelling`, until its backend confirms."""
    run, force = call.run(), call.body(Cancellation).force
    call.engine.call(lambda: call.engine.duty(Running).cancel(run, force=force))
    return _view(call, run)


def list_items(call: Call) -> Response:
    """A run's items, in index order."""
    run, limit = call.run(), call.number("limit", PAGE, 1, MOST_PAGE)
    rows = items.page(call.db, run, call.number("after", -1, -1), limit, call.phase())
    return call.page(items.views(call.db, run, rows), limit, after=rows and rows[-1]["idx"])


def show_item(call: Call) -> Json:
    """One item."""
    run = call.run()
    return items.views(call.db, run, [items.get(call.db, run, call.number("index"))])[0]


def list_events(call: Call) -> Response:
    """A run's history, oldest first."""
    limit = call.number("limit", PAGE, 1, MOST_PAGE)
    events = runs.events(call.db, call.run(), call.number("after"), limit)
    return call.page(events, limit, after=events and events[-1]["sequence"])


def show_results(call: Call) -> Json:
    """Statistics, and the best candidate for each workload."""
    return results(call.db, call.run(), call.number("limit", MAX_POINTS, 1, 10**6))


def reparse(call: Call) -> Json:
    """Apply a sweep's parser settings to an ended run's stored logs."""
    sweep = call.body(SweepText)
    return reparse_run(call.engine, call.run(), sweep.text, sweep.path)


def item_log(call: Call) -> Response:
    """An attempt's log so far. `X-Sweepd-Complete: true` says that no more will come."""
    attempt = None if call.text("attempt") is None else call.number("attempt")
    index, offset = call.number("index"), call.number("offset")
    return _log_response(logs.item_log(call.engine, call.run(), index, attempt, offset))


def step_log(call: Call) -> Response:
    """The log of `setup` or `teardown`, like an item's."""
    if (step := call.path("step")) not in ("setup", "teardown"):
        raise NotFound("only `setup` and `teardown` have logs of their own")
    build, offset = call.text("build"), call.number("offset")
    return _log_response(logs.step_log(call.engine, call.run(), step, build, offset))


def _log_response(part: logs.LogPart) -> Response:
    complete = str(part.is_complete).lower()
    return byte_response(
        part.content, {"X-Sweepd-Attempt": str(part.attempt), "X-Sweepd-Complete": complete}
    )


def list_outputs(call: Call) -> Response:
    """The items' output files, in index order. A page ends with an item's last file."""
    limit = call.number("limit", PAGE, 1, MOST_PAGE)
    listed: list[dict[str, Any]] = []
    for index, file in files.outputs_of_run(call.db, call.run(), call.number("after", -1, -1)):
        if len(listed) >= limit and index != listed[-1]["index"]:
            break
        facts = {"size": file.size, "sha256": file.sha256, "executable": bool(file.executable)}
        listed.append({"index": index, "name": file.name.removeprefix(files.OUTPUTS), **facts})
    return call.page(listed, limit, after=listed and listed[-1]["index"])


def output_file(call: Call) -> Response:
    """One output file."""
    item = items.get(call.db, call.run(), call.number("index"))
    file = files.named(call.db, *items.result_attempt(item), files.OUTPUTS + call.path("name"))
    if file is None:
        raise NotFound(f"item {item['idx']} has no output {call.path('name')!r}")
    return byte_response(call.services.blobs.read(file))


_RUN = f"{API}/runs/{{id}}"
_BYTES = "application/octet-stream"
_PAGING = {"limit": "The page's size.", "after": "Where the last page ended."}
_PHASE = {"phase": "Only those in this phase."}
_OFFSET = {"offset": "The first byte."}
_RUN_FILTERS = {
    "limit": "The page's size.",
    "before": "Only runs with a lower id.",
    "sweep": "Only this sweep's runs.",
    "parent": "Only this run's children.",
}

ENDPOINTS = [
    Endpoint("GET", f"{API}/runs", list_runs, query=_RUN_FILTERS | _PHASE),
    Endpoint("POST", f"{API}/runs", submit, Submission),
    Endpoint("POST", f"{API}/plan", plan, Submission, {"limit": "Most items to list."}),
    Endpoint("GET", _RUN, show, query={"wait_ms": "Wait this long for the run to end."}),
    Endpoint("POST", f"{_RUN}/cancel", cancel, Cancellation),
    Endpoint("POST", f"{_RUN}/retry", retry),
    Endpoint("POST", f"{_RUN}/reparse", reparse, SweepText),
    Endpoint("GET", f"{_RUN}/events", list_events, query=_PAGING),
    Endpoint("GET", f"{_RUN}/results", show_results, query={"limit": "Most points to describe."}),
    Endpoint("GET", f"{_RUN}/outputs", list_outputs, query=_PAGING),
    Endpoint("GET", f"{_RUN}/items", list_items, query=_PAGING | _PHASE),
    Endpoint("GET", f"{_RUN}/items/{{index}}", show_item),
    Endpoint(
        "GET",
        f"{_RUN}/items/{{index}}/log",
        item_log,
        query=_OFFSET | {"attempt": "Default: the latest."},
        media_type=_BYTES,
    ),
    Endpoint(
        "GET", f"{_RUN}/items/{{index}}/outputs/{{name:path}}", output_file, media_type=_BYTES
    ),
    Endpoint(
        "GET",
        f"{_RUN}/steps/{{step}}/log",
        step_log,
        query=_OFFSET | {"build": "Which build's."},
        media_type=_BYTES,
    ),
]
