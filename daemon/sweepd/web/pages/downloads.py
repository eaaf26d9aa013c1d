"""Logs, outputs and stacks as a browser downloads them.

The reply names the file, and a link never has the attribute `download`. So if the file cannot be
read, the browser shows the page that says why, where it would otherwise cancel in silence.
"""

from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.responses import Response

from sweepd.engine.queries import steps as step_queries
from sweepd.model.base.errors import NotFound
from sweepd.store import files, items, steps
from sweepd.web import runs
from sweepd.web import steps as step_routes
from sweepd.web.endpoints import Call, byte_response


def item_log(call: Call) -> Response:
    reply = runs.item_log(call)
    item = ("item", call.number("index"), "attempt", reply.headers["X-Sweepd-Attempt"])
    return _named(reply, _file_name(call, ".log", call.text("stage"), *item))


def step_log(call: Call) -> Response:
    reply = step_routes.step_log(call)
    step = ("step", call.path("step"), "attempt", reply.headers["X-Sweepd-Attempt"])
    return _named(reply, _file_name(call, ".log", *step))


def stacks(call: Call) -> Response:
    name = _file_name(call, ".folded", call.text("profile"), call.text("side"))
    return _named(runs.show_stacks(call), name)


def output(call: Call) -> Response:
    if not (file := outputs_of(call).get(name := call.path("name"))):
        raise NotFound(f"that attempt of run {call.run()} has no output {name!r}")
    return _named(byte_response(call, call.services.blobs.read(file)), PurePosixPath(name).name)


def outputs_of(call: Call, attempt: int | None = None) -> dict[str, files.File]:
    """The output files of the path's item or step, by default of the attempt that it ended on."""
    db, run = call.db, call.run()
    if attempt is None and call.text("attempt") is not None:
        attempt = call.number("attempt")
    if "step" in call.request.path_params:
        fitting = step_queries.matching(db, run, call.path("step"), call.text("build"))
        if not (last := next(filter(None, (steps.attempt_of(db, run, s) for s in fitting)), None)):
            return {}
        key = (last["run"], last["idx"], last["number"] if attempt is None else attempt)
    else:
        row = items.get(db, run, runs.item_id(call))
        key = items.result_attempt(row) if attempt is None else (run, row["idx"], attempt)
    stored = sorted(files.of_attempt(db, *key).items())
    return {name.removeprefix(files.OUTPUTS): file for name, file in stored if name != files.LOG}


def _file_name(call: Call, suffix: str, *parts: object) -> str:
    return "-".join(str(part) for part in ("run", call.run(), *parts) if part is not None) + suffix


def _named(reply: Response, name: str) -> Response:
    reply.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return reply
