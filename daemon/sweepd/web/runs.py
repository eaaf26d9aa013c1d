"""The API's routes for runs and their items."""

import asyncio
import base64
import contextlib
import json
from typing import cast

from pydantic import Field
from starlette.responses import Response, StreamingResponse

from sweepd import api
from sweepd.analysis.answers import ANSWER_TYPES
from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries import failures, junit_reports, logs
from sweepd.engine.queries.profiles import folded_stacks
from sweepd.engine.queries.results import encoded_results
from sweepd.engine.runs.details import with_details
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.submit import admit, dry_run, retries, sent_files
from sweepd.engine.submit.reparse import reparse_run
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.tables import Table
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Submission, SweepChoice
from sweepd.model.run.plan import ALL_IDS, index_of
from sweepd.store import files, items, runs
from sweepd.store.database import Row
from sweepd.web import submissions, submitters
from sweepd.web.endpoints import API, Call, Endpoint, byte_response, json_response

PAGE = 1000
MAX_PAGE = 10_000
MAX_TAIL_BYTES = 2**20
# With `content=1`: the largest file that a list of outputs carries, and where its page ends.
MAX_LISTED_FILE_BYTES = 2**18
MAX_CONTENT_BYTES = 2**22


class SweepText(Table):
    text: str
    path: str = "sweep.toml"


class Cancellation(Table):
    force: bool = False
    """Stop `teardown` too, or skip it."""
    abandon: bool = False
    """Do not wait for the backend. Its `warnings` name what may be left on the backend."""


class Retrial(SweepChoice):
    env: dict[str, str] = Field(default_factory=dict)
    """For `time` and `each`, whose caller's environment was not kept."""


def _view(call: Call, run: int) -> api.Run:
    return runs.view(runs.get(call.db, run))


def stage_ids(call: Call, *, or_all: bool = False) -> range:
    """The ids of the stage that the request names. Without one, a list covers every stage."""
    if (name := call.text("stage")) is None and or_all:
        return ALL_IDS
    return runs.stage_ids(call.db, call.run(), name)


def item_id(call: Call) -> int:
    ids, index = stage_ids(call), call.number("index")
    if index >= len(ids):
        raise NotFound(f"run {call.run()} has no item {index}")
    return ids[index]


def _listed(row: Row) -> Json:
    run: Json = dict(runs.view(row))
    if run["answer"] and (answer_type := ANSWER_TYPES.get(run["kind"])):
        run["answer"] = answer_type.abridged(run["answer"])
    return run


def list_runs(call: Call) -> Response:
    """Runs, newest first."""
    limit = call.number("limit", 100, 1, MAX_PAGE)
    before, parent = call.number("before", runs.MAX_ID), call.number("parent") or None
    rows = runs.newest(call.db, limit, before, call.text("sweep"), parent, call.phase())
    return call.page([_listed(row) for row in rows], limit, before=rows and rows[-1]["id"])


def submit(call: Call) -> Response:
    """Start a run. With an `Idempotency-Key` header, a repeat returns the first run."""
    key = call.request.headers.get("idempotency-key")
    if key and (earlier := runs.with_idempotency_key(call.db, f"api {key}")):
        return json_response(_view(call, earlier))
    return admit_run(call, submissions.definition(call), "submitted")


def retry(call: Call) -> Response:
    """Start a run of the stored sweep, or of the one given, that keeps the successes."""
    run, asked = call.run(), call.body(Retrial)
    if asked.model_fields_set - {"env", "programs"}:
        text, path = submissions.text_and_path(call, asked)
        with submissions.sent_folder(call, asked, path) as folder:
            edited = retries.with_file(call.services, run, text, path, folder)
        definition = submissions.named(call, edited)
    else:
        definition = retries.as_it_was(call.services, run, submitters.environment(call, asked.env))
        submitters.check_programs(call, definition, asked.env, asked.programs)
    return admit_run(call, definition, f"retry of run {run}")


def admit_run(call: Call, definition: Definition, origin: str) -> Response:
    engine, key = call.engine, call.request.headers.get("idempotency-key")
    key, by = key and f"api {key}", call.caller.name
    run = engine.call(lambda: admit.admit(engine, definition, origin, key, by))
    return json_response(_view(call, run), 201, {"Location": f"{API}/runs/{run}"})


def plan(call: Call) -> Json:
    """What a submission would run, and why each miss is one. Starts nothing."""
    limit = call.number("limit", 100_000, 0, 10**6)
    definition = submissions.definition(call, claims=False)
    try:
        return dry_run.plan(call.services, definition, limit)
    finally:
        sent_files.discard(call.services.state_dir, definition.folder)


async def show(call: Call) -> Response:
    """A run's record."""
    run, seconds = await call.on_thread(call.run), call.number("wait_ms", 0, 0, 30_000) / 1000
    with call.run_ends.expecting(run) as end:  # before the look, so that no end falls between
        if seconds and not await call.on_thread(lambda: runs.ended_among(call.db, [run])):
            with call.lanes.waiting():
                await asyncio.wait([asyncio.wrap_future(end)], timeout=seconds)
    return await call.on_thread(lambda: _record(call, run))


def _record(call: Call, run: int) -> Response:
    if call.number("details", 0, 0, 1):
        return json_response(with_details(call.db, _view(call, run)))
    # The stored answer is sent as it is, since decoding a large suite's takes tens of megabytes.
    record: Json = dict(runs.view(runs.get(call.db, run, with_answer=False)))
    del record["answer"]
    text = f'{json.dumps(record)[:-1]}, "answer": {runs.answer_json(call.db, run)}}}'
    return Response(text, media_type="application/json")


def cancel(call: Call) -> api.Run:
    """Stop a run. It stays unfinished, with the reason `cancelling`, until its backend confirms."""
    run, asked, by = call.own_run(), call.body(Cancellation), call.caller.name
    call.engine.call(
        lambda: call.engine.reconciler(Runs).cancel(
            run, force=asked.force, abandon=asked.abandon, by=by
        )
    )
    return _view(call, run)


def list_items(call: Call) -> Response:
    """A run's items, in index order."""
    run, limit = call.run(), call.number("limit", PAGE, 1, MAX_PAGE)
    after, flaky = call.number("after", -1, -1), bool(call.number("flaky", 0, 0, 1))
    ids = stage_ids(call, or_all=True)
    rows = items.page(call.db, run, ids.start + after, limit, call.phase(), flaky=flaky, ids=ids)
    last = rows[-1]["idx"] - ids.start if rows else after
    return call.page(items.views(call.db, run, rows), limit, after=last)


def show_item(call: Call) -> api.Item:
    """One item."""
    run = call.run()
    return items.views(call.db, run, [items.get(call.db, run, item_id(call))])[0]


def list_events(call: Call) -> Response:
    """A run's history, oldest first."""
    limit = call.number("limit", PAGE, 1, MAX_PAGE)
    events = runs.events(call.db, call.run(), call.number("after"), limit)
    return call.page(events, limit, after=events and events[-1]["sequence"])


def show_results(call: Call) -> Response:
    """Statistics, and the best candidate for each workload."""
    is_whole, as_lines = (bool(call.number(name, 0, 0, 1)) for name in ("whole", "lines"))
    limit = call.number("limit", 0 if is_whole else MAX_POINTS, 1, 10**6) or None
    run, stage = call.run(), call.text("stage")
    tests = junit_reports.troubled_tests(call.services, run, stage)
    extra = {"tests": tests} if tests else None
    content = encoded_results(call.db, run, limit, as_lines=as_lines, extra=extra, stage=stage)
    return StreamingResponse(
        content, media_type="application/jsonl" if as_lines else "application/json"
    )


def list_failures(call: Call) -> list[api.Cause]:
    """A run's failed items by cause, the commonest first."""
    run = call.run()
    ends = failures.LogEnds(call.services, run, reaches_storage=True)
    return failures.causes(call.services, run, ends, call.text("stage"))


def show_stacks(call: Call) -> Response:
    """The stacks of a run's profile, folded: one a line, with its cost in one run."""
    if (side := call.text("side") or "head") not in ("base", "head"):
        raise Refused("side: must be `base` or `head`")
    lines = folded_stacks(call.services, call.run(), call.number("profile"), of_base=side == "base")
    return byte_response(call, iter(["".join(lines).encode()]))


def show_junit(call: Call) -> Response:
    """The items' JUnit reports as one. An item that left none is a test case itself."""
    report = junit_reports.merged_report(call.services, call.run(), call.text("stage"))
    return byte_response(call, report)


def reparse(call: Call) -> Json:
    """Apply a sweep's parser settings to an ended run's stored logs."""
    run, sweep = call.own_run(), call.body(SweepText)
    return reparse_run(call.engine, run, sweep.text, sweep.path)


def item_log(call: Call) -> Response:
    """An attempt's log so far. `X-Sweepd-Complete: true` says that no more will come."""
    attempt = None if call.text("attempt") is None else call.number("attempt")
    index, part = item_id(call), log_stretch(call)
    return log_response(
        call, logs.item_log(call.services, call.live_log, call.run(), index, attempt, part)
    )


def list_logs(call: Call) -> Response:
    """The items' logs, in index order, up to the first item that has not ended."""
    run, limit = call.run(), call.number("limit", PAGE, 1, MAX_PAGE)
    listed = list(
        logs.ended_logs(call.db, run, stage_ids(call), call.number("after", -1, -1), limit)
    )
    return call.page(listed, limit, after=listed and listed[-1]["index"])


def log_stretch(call: Call) -> logs.Stretch:
    return logs.Stretch(call.number("offset"), call.number("tail", 0, 1, MAX_TAIL_BYTES) or None)


def log_source(call: Call) -> str | None:
    """The executor that may be asked for it. An ended run's logs are all stored."""
    row = runs.get(call.db, call.run())
    return None if row["phase"] in FINAL_PHASES else row["executor"]


def log_response(call: Call, part: logs.LogPart) -> Response:
    headers = {
        "X-Sweepd-Attempt": str(part.attempt),
        "X-Sweepd-Complete": str(part.is_complete).lower(),
        "X-Sweepd-Offset": str(part.offset),
    }
    return byte_response(call, part.content, headers)


def list_outputs(call: Call) -> Response:
    """The items' output files, in index order. Without `content`, a page has whole items."""
    limit, with_content = call.number("limit", PAGE, 1, MAX_PAGE), call.number("content", 0, 0, 1)
    run, ids, after = call.run(), stage_ids(call, or_all=True), call.number("after", -1, -1)
    progress, name = runs.progress(call.db, run), call.text("after_name") or None
    listed: list[api.OutputFile] = []
    size = 0
    found = files.outputs_of_run(call.db, run, ids.start + after, call.phase(), ids, name)
    for at, phase, file in found:
        is_full = len(listed) >= limit or size >= MAX_CONTENT_BYTES
        if is_full and (with_content or at != ids.start + after):
            limit = len(listed)
            break
        after, stage = at - ids.start, progress.holding(at).name
        entry = {"stage": stage, "index": index_of(at), "phase": phase, **files.view(file)}
        listed.append(cast(api.OutputFile, entry))
        if with_content:
            listed[-1]["base64"] = encoded = _small_content(call, file)
            size += len(encoded or "")
    return call.page(listed, limit, after=after, after_name=listed[-1]["name"] if listed else "")


def _small_content(call: Call, file: files.File) -> str | None:
    if file.size <= MAX_LISTED_FILE_BYTES:
        with contextlib.suppress(NotFound):
            return base64.b64encode(b"".join(call.services.blobs.read(file))).decode()
    return None


def output_file(call: Call) -> Response:
    """One output file."""
    item = items.get(call.db, call.run(), item_id(call))
    file = files.named(call.db, *items.result_attempt(item), files.OUTPUTS + call.path("name"))
    if file is None:
        raise NotFound(f"item {index_of(item['idx'])} has no output {call.path('name')!r}")
    return byte_response(call, call.services.blobs.read(file))


_RUN = f"{API}/runs/{{id}}"
BYTES = "application/octet-stream"
PAGING = {"limit": "The page's size.", "after": "Where the last page ended."}
STAGE = {"stage": "Which stage. Default: `main`, or else the last."}
_STAGES = {"stage": "Only this stage's."}
_PHASE = {"phase": "Only those in this phase."}
_FLAKY = {"flaky": "1 keeps those that succeeded after a retry."}
LOG_QUERY = {
    "offset": "The first byte.",
    "tail": "Only the last so many bytes. `X-Sweepd-Offset` says where they start.",
    "attempt": "Default: the latest.",
}
_RESULTS = {
    "limit": "Most points to describe.",
    "whole": "1 lifts the default limit.",
    "lines": "1 gives JSON lines: the outline, then each workload followed by its candidates.",
}
_OUTPUTS = {
    "content": "1 adds each small file's content, as `base64`.",
    "after_name": "The file of the item `after` with which the last page ended.",
}
_RECORD = {
    "wait_ms": "Wait this long for the run to end.",
    "details": "1 adds `commands`, and a comparison's or a bisection's `answer` so far.",
}
_RUN_FILTERS = {
    "limit": "The page's size.",
    "before": "Only runs with a lower id.",
    "sweep": "Only this sweep's runs.",
    "parent": "Only this run's children.",
}

ENDPOINTS = [
    Endpoint("GET", f"{API}/runs", list_runs, query=_RUN_FILTERS | _PHASE, reply=list[api.Run]),
    Endpoint(
        "POST",
        f"{API}/runs",
        submit,
        Submission,
        access="submit",
        max_bytes=submissions.BODY_BYTES,
        reply=api.Run,
        waits_on=submissions.waits_on,
    ),
    Endpoint(
        "POST",
        f"{API}/plan",
        plan,
        Submission,
        {"limit": "Most items to list."},
        access="submit",
        max_bytes=submissions.BODY_BYTES,
        reply=api.Plan,
        waits_on=submissions.waits_on,
    ),
    Endpoint("GET", _RUN, show, query=_RECORD, reply=api.Run),
    Endpoint("POST", f"{_RUN}/cancel", cancel, Cancellation, access="submit", reply=api.Run),
    Endpoint(
        "POST",
        f"{_RUN}/retry",
        retry,
        Retrial,
        access="submit",
        max_bytes=submissions.BODY_BYTES,
        reply=api.Run,
    ),
    Endpoint("POST", f"{_RUN}/reparse", reparse, SweepText, access="submit", reply=api.Reparsed),
    Endpoint("GET", f"{_RUN}/events", list_events, query=PAGING, reply=list[api.RunEvent]),
    Endpoint(
        "GET",
        f"{_RUN}/results",
        show_results,
        query=_RESULTS | STAGE,
        reply=api.Results,
    ),
    Endpoint("GET", f"{_RUN}/failures", list_failures, query=_STAGES, reply=list[api.Cause]),
    Endpoint("GET", f"{_RUN}/logs", list_logs, query=PAGING | STAGE, reply=list[api.ItemLog]),
    Endpoint(
        "GET",
        f"{_RUN}/stacks",
        show_stacks,
        query={
            "side": "`base`, or by default `head`.",
            "profile": "From 1, one of a suite's `other_profiles`.",
        },
        media_type=BYTES,
    ),
    Endpoint("GET", f"{_RUN}/junit", show_junit, query=STAGE, media_type=BYTES),
    Endpoint(
        "GET",
        f"{_RUN}/outputs",
        list_outputs,
        query=PAGING | _PHASE | _STAGES | _OUTPUTS,
        reply=list[api.OutputFile],
    ),
    Endpoint(
        "GET",
        f"{_RUN}/items",
        list_items,
        query=PAGING | _PHASE | _FLAKY | _STAGES,
        reply=list[api.Item],
    ),
    Endpoint("GET", f"{_RUN}/items/{{index}}", show_item, query=STAGE, reply=api.Item),
    Endpoint(
        "GET",
        f"{_RUN}/items/{{index}}/log",
        item_log,
        query=LOG_QUERY | STAGE,
        media_type=BYTES,
        waits_on=log_source,
    ),
    Endpoint(
        "GET",
        f"{_RUN}/items/{{index}}/outputs/{{name:path}}",
        output_file,
        query=STAGE,
        media_type=BYTES,
    ),
]
