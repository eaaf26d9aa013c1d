"""Routes on which work and backends tell the daemon things."""

from starlette.responses import Response

from sweepd import api
from sweepd.engine.submit import external_runs
from sweepd.engine.submit.external_runs import ReportedEvent, TaskProgress
from sweepd.model.base.errors import Refused
from sweepd.store import runs
from sweepd.web.endpoints import API, Call, Denied, Endpoint
from sweepd.web.guard import presented_token, same_token


def post_event(call: Call) -> api.Run:
    """Report on work that sweepd did not launch. The first event creates a run."""
    return runs.view(
        runs.get(call.db, external_runs.take_event(call.engine, call.body(ReportedEvent)))
    )


def post_progress(call: Call) -> Response:
    """A running task reports on itself, with the token that its executor gave it."""
    engine, batch, position = call.engine, call.path("batch"), call.number("position")
    if not same_token(
        presented_token(call.request), engine.services.progress_token(batch, position).encode()
    ):
        raise Denied(401, "this needs the attempt's own token")
    progress = call.body(TaskProgress)
    engine.call(lambda: external_runs.take_progress(engine, batch, position, progress))
    return Response(status_code=204)


def notify(call: Call) -> Response:
    """A backend pushes a message, which its executor authenticates. It only prompts a poll."""
    try:
        executor = call.services.backends[call.path("name")].executor
        executor.notify(dict(call.request.headers), call.content)
    except (KeyError, Refused):
        raise Denied(403, "no executor takes this message") from None
    return Response(status_code=204)


ENDPOINTS = [
    Endpoint("POST", f"{API}/events", post_event, ReportedEvent, access="report", reply=api.Run),
    Endpoint(
        "POST",
        f"{API}/progress/{{batch}}/{{position}}",
        post_progress,
        TaskProgress,
        access="own",
        max_bytes=2**16,
    ),
    Endpoint("POST", f"{API}/executors/{{name}}/notify", notify, access="own", max_bytes=2**16),
]
