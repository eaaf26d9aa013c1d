"""The API's routes for a run's builds, setups and teardowns."""

from starlette.responses import Response

from sweepd import api
from sweepd.engine.queries import logs, steps
from sweepd.web.endpoints import API, Call, Endpoint, byte_response
from sweepd.web.runs import (
    BYTES,
    LOG_QUERY,
    MAX_PAGE,
    PAGING,
    log_response,
    log_source,
    log_stretch,
)


def list_steps(call: Call) -> Response:
    """A run's builds, setups and teardowns, each with its attempts and output files."""
    limit = call.number("limit", 100, 1, MAX_PAGE)
    listed = steps.page(call.db, call.run(), call.number("after"), limit)
    return call.page(listed, limit, after=listed and listed[-1]["number"])


def step_log(call: Call) -> Response:
    """A step's log, like an item's. `step` is its number, or `build`, `setup` or `teardown`."""
    attempt = None if call.text("attempt") is None else call.number("attempt")
    which = logs.WhichStep(call.path("step"), call.text("build"), attempt)
    return log_response(
        call, logs.step_log(call.services, call.live_log, call.run(), which, log_stretch(call))
    )


def step_output(call: Call) -> Response:
    """One file that a step left in `$SWEEPD_OUT`."""
    file = steps.output(call.db, call.run(), call.path("step"), call.path("name"))
    return byte_response(call, call.services.blobs.read(file))


_STEPS = f"{API}/runs/{{id}}/steps"

ENDPOINTS = [
    Endpoint("GET", _STEPS, list_steps, query=PAGING, reply=list[api.Step]),
    Endpoint(
        "GET",
        f"{_STEPS}/{{step}}/log",
        step_log,
        query=LOG_QUERY | {"build": "Which build's."},
        media_type=BYTES,
        waits_on=log_source,
    ),
    Endpoint("GET", f"{_STEPS}/{{step}}/outputs/{{name:path}}", step_output, media_type=BYTES),
]
