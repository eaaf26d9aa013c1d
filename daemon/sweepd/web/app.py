"""The ASGI application: guards each request, bounds its body, and turns errors into replies."""

import dataclasses
import functools
import inspect
import logging
import time
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sweepd.engine.loop import Engine
from sweepd.engine.services.workers import describe
from sweepd.model.base.errors import Conflict, NotFound, SweepdError, TryLater
from sweepd.model.base.values import Json
from sweepd.web import (
    export,
    forges,
    history,
    inbound,
    maintenance,
    metrics,
    openapi,
    pages,
    runs,
    shells,
    status,
    steps,
    submissions,
)
from sweepd.web.endpoints import API, Call, Denied, Endpoint, json_response, too_large
from sweepd.web.guard import FROM_SOCKET, Guard
from sweepd.web.lanes import Lanes, RunEnds

log = logging.getLogger(__name__)

_STATUS = ((NotFound, 404), (Conflict, 409), (TryLater, 503), (SweepdError, 422))


class _AnyPath(PathConvertor):
    """A file's name may hold a line break, which Starlette's own pattern does not match."""

    regex = "(?s:.*)"


register_url_convertor("path", _AnyPath())


def describe_api(call: Call) -> Json:
    """This document."""
    return _api_document()


@functools.cache
def _api_document() -> Json:
    return openapi.document(API_ENDPOINTS)


API_ENDPOINTS: list[Endpoint] = [
    *runs.ENDPOINTS,
    *steps.ENDPOINTS,
    *submissions.ENDPOINTS,
    *shells.ENDPOINTS,
    *pages.API_ENDPOINTS,
    *history.ENDPOINTS,
    *export.ENDPOINTS,
    *maintenance.ENDPOINTS,
    *forges.ENDPOINTS,
    *inbound.ENDPOINTS,
    *status.ENDPOINTS,
    *metrics.ENDPOINTS,
    Endpoint("GET", f"{API}/openapi.json", describe_api, reply=Json),
]


class Web:
    def __init__(self, engine: Engine, guard: Guard) -> None:
        self._engine, self.guard = engine, guard
        self.last_request = time.monotonic()
        self.requests_under_way = 0
        self._socket_lanes, self._tcp_lanes = Lanes(), Lanes()
        self._run_ends = RunEnds(engine)
        routes = [
            Route(endpoint.path, self._serving(endpoint), methods=[endpoint.method])
            for endpoint in [*API_ENDPOINTS, *pages.ENDPOINTS]
        ]
        self._routes = Starlette(routes=routes, exception_handlers={HTTPException: _unrouted})

    async def app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request. It counts until its reply is sent, so that a backup is not idle time."""
        self.requests_under_way += 1
        try:
            await self._routes(scope, receive, send)
        finally:
            self.requests_under_way -= 1
            self.last_request = time.monotonic()

    async def socket_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app({**scope, FROM_SOCKET: True}, receive, send)

    def _serving(self, endpoint: Endpoint) -> Callable[[Request], Awaitable[Response]]:
        access = endpoint.access or ("read" if endpoint.method == "GET" else "admin")

        async def serve(request: Request) -> Response:
            try:
                caller = self.guard.admit(request, access)
                content = await _body(request, endpoint.max_bytes)
                lanes = self._socket_lanes if request.scope.get(FROM_SOCKET) else self._tcp_lanes
                call = Call(
                    self._engine, request, content, lanes, endpoint.handler, self._run_ends, caller
                )
                response = await _answer(endpoint, call)
            except Exception as error:
                if said := self._engine.note_damage(error):
                    error = Denied(500, said)
                response = _error_response(request, error)
            response.headers["X-Content-Type-Options"] = "nosniff"
            return response

        return serve


async def _answer(endpoint: Endpoint, call: Call) -> Response:
    if waits_on := endpoint.waits_on:
        cause = await call.on_thread(lambda: waits_on(call))
        call = dataclasses.replace(call, lane=(call.lane, cause))
    if inspect.iscoroutinefunction(endpoint.handler):
        return _as_response(await endpoint.handler(call))
    return await call.on_thread(lambda: _as_response(endpoint.handler(call)))


def _as_response(answer: object) -> Response:
    return answer if isinstance(answer, Response) else json_response(answer)


async def _body(request: Request, max_bytes: int) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > max_bytes:
            raise too_large(max_bytes)
    return bytes(content)


def _unrouted(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _error_response(
        request, Denied(error.status_code, f"{error.detail}: {request.url.path}")
    )


def _error_response(request: Request, error: Exception) -> Response:
    code = next((code for kind, code in _STATUS if isinstance(error, kind)), 500)
    code = error.status if isinstance(error, Denied) else code
    if code == 500 and not isinstance(error, ClientDisconnect):
        log.error("%s %s failed", request.method, request.url.path, exc_info=error)
    is_page = not request.url.path.startswith(API) and "text/html" in request.headers.get(
        "accept", ""
    )
    response = (
        pages.error_page(code, describe(error))
        if is_page
        else json_response({"error": describe(error)}, code)
    )
    if code == 503:
        response.headers["Connection"] = "close"  # frees a descriptor
    if code == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="sweepd"' if is_page else "Bearer"
    return response
