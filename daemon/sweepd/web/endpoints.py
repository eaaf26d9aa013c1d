"""How a route is declared: once, for the router, the guard and the OpenAPI document."""

import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sweepd.engine.loop import Engine
from sweepd.engine.queries.logs import LiveLog
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound, Refused, SweepdError, suggestion
from sweepd.model.base.files import is_too_deep
from sweepd.model.base.tables import validate
from sweepd.model.base.values import PHASES
from sweepd.store import runs
from sweepd.store.database import Database
from sweepd.web.lanes import Lanes, RunEnds

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
API = "/api/v1"

Access = Literal["open", "scrape", "read", "report", "submit", "admin", "own"]
"""open: anyone. scrape: the same, unless reading is private. report: the report token will do, or
one that may submit. own: the handler checks the sender itself."""


class Caller(NamedTuple):
    name: str | None = None
    """A token's, or the socket's Unix user. None if it showed no token."""
    is_admin: bool = False
    user: int | None = None
    """The id of the socket's Unix user."""


class Denied(SweepdError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def too_large(max_bytes: int) -> Denied:
    return Denied(413, f"the request is larger than the limit of {max_bytes} bytes")


@dataclass(frozen=True)
class Call:
    """One request. A handler runs on a thread of its lane, so it may block, unless it is async."""

    engine: Engine
    request: Request
    content: bytes
    lanes: Lanes
    lane: Hashable
    run_ends: RunEnds
    caller: Caller

    async def on_thread(self, work: Callable[[], T]) -> T:
        return await self.lanes.run(self.lane, work)

    @property
    def services(self) -> Services:
        return self.engine.services

    @property
    def live_log(self) -> LiveLog:
        return self.engine.reconciler(Runs).live_log

    @property
    def db(self) -> Database:
        return self.services.reader()

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def text(self, name: str) -> str | None:
        return self.request.query_params.get(name)

    def number(self, name: str, default: int = 0, minimum: int = 0, maximum: int = 2**62) -> int:
        """A whole number from the path or the query."""
        raw = self.request.path_params.get(name) or self.text(name)
        if raw is None:
            return default
        if not re.fullmatch(r"-?[0-9]{1,19}", raw) or not minimum <= int(raw) <= maximum:
            limits = f"from {minimum}" + (f" to {maximum}" if maximum < 2**62 else " up")
            raise Refused(f"{name}: must be a whole number, {limits}")
        return int(raw)

    def phase(self) -> str | None:
        """The phase that the query filters by, if any."""
        phase = self.text("phase")
        if phase is not None and phase not in PHASES:
            raise Refused(f"phase: there is no phase {phase!r}; {suggestion(phase, PHASES)}")
        return phase

    def run(self) -> int:
        """The path's run, which exists. A request that only reads may say `last`."""
        if self.path("id") != "last":
            if not re.fullmatch(r"[0-9]{1,19}", self.path("id")):
                raise NotFound(f"{self.path('id')!r} is not a run's id; `sweepd list` shows them")
            return int(runs.get(self.db, int(self.path("id")))["id"])
        if self.request.method not in ("GET", "HEAD"):
            raise Refused("`last` may be someone else's run by now; give the run's id")
        if not (last := runs.last(self.db)):
            raise NotFound("there are no runs yet; start one with `sweepd run`")
        return last

    def own_run(self) -> int:
        """The path's run, if the caller may change it."""
        run, caller = self.run(), self.caller
        owner = None if caller.is_admin else runs.view(runs.get(self.db, run))["submitted_by"]
        if not caller.is_admin and owner != caller.name:
            whose = f"{owner}'s" if owner else "not this token's"
            raise Denied(403, f'run {run} is {whose}; this needs a token with may = "admin"')
        return run

    def body(self, model: type[M]) -> M:
        try:
            data = json.loads(self.content or b"{}")
            # This refuses NaN, infinity and lone surrogates, none of which could be sent back.
            json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise Refused(f"the request is not valid JSON in UTF-8: {error}") from None
        if is_too_deep(data):
            raise Refused("the request is nested too deeply")
        return validate(model, data, "the request")

    def page(self, entries: list[Any], limit: int, **next_query: object) -> Response:
        """A reply with one page of a list. A full page links to the next."""
        link = self.request.url.include_query_params(**next_query)
        more = {"Link": f'<{link.path}?{link.query}>; rel="next"'} if len(entries) >= limit else {}
        return json_response(entries, headers=more)


@dataclass(frozen=True)
class Endpoint:
    method: Literal["GET", "POST"]
    path: str
    handler: Callable[[Call], Any]
    """Returns a `Response`, or a value to send as JSON. Its docstring describes the route."""
    body: type[BaseModel] | None = None
    query: Mapping[str, str] = field(default_factory=dict)
    """Each parameter's description."""
    access: Access | None = None
    """Default: read for GET, admin for POST."""
    media_type: str = "application/json"
    max_bytes: int = 8 * 2**20
    reply: Any = None
    """The type of its JSON, from `sweepd.api`."""
    waits_on: Callable[[Call], Hashable] | None = None
    """Quickly names what this request may be slow for. Each such thing gets a lane of its own."""


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


def byte_response(
    call: Call, content: Iterator[bytes], headers: Mapping[str, str] | None = None
) -> Response:
    """A reply of bytes. Its start is read at once, so that a missing file is an error reply."""
    start = list(itertools.islice(content, 2))
    if len(start) < 2:
        return Response(b"".join(start), 200, headers, "application/octet-stream")
    return StreamingResponse(
        call.lanes.stream(call.lane, itertools.chain(start, content)),
        200,
        headers,
        "application/octet-stream",
    )
