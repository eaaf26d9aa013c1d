"""The API's routes for a sweep's history and changes."""

import contextlib
import json
from collections.abc import Iterator

from starlette.responses import Response

from sweepd import api
from sweepd.analysis.result_stream import json_pieces
from sweepd.engine.history import tracker
from sweepd.engine.history.intake import ImportRequest
from sweepd.engine.history.views import changes_view, history_view
from sweepd.model.base.files import MAX_DATA_BYTES
from sweepd.model.base.tables import Table, Text
from sweepd.model.base.values import Json
from sweepd.store.database import Database
from sweepd.web.endpoints import API, Call, Endpoint, byte_response

DEFAULT_BUILDS = 1000
_CHUNK_BYTES = 2**18


class Acceptance(Table):
    build: Text
    """The build, or the culprit, of the changes to accept."""


def show_history(call: Call) -> Response:
    """Each series of a sweep: its latest builds, its reference and its changes."""
    limit = call.number("limit", DEFAULT_BUILDS, 1)
    as_lines = call.number("lines", 0, 0, 1)
    tracker.wait_until_current(call.engine)

    def pieces() -> Iterator[str]:
        # Any thread may send the next chunk, so the reply has a connection of its own.
        with contextlib.closing(Database(call.services.state_dir, writable=False)) as db:
            found = history_view(db, call.path("name"), limit, call.text("metric"))
            if as_lines:
                yield from (json.dumps(series) + "\n" for series in found["series"])
                yield json.dumps(found | {"series": []}) + "\n"
            else:
                yield from json_pieces(found)

    media_type = "application/jsonl" if as_lines else "application/json"
    response = byte_response(call, _chunks(pieces()))
    response.headers["Content-Type"] = media_type
    return response


def _chunks(pieces: Iterator[str]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece.encode()
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def list_changes(call: Call) -> list[Json]:
    """The changes found in a sweep's history, oldest first."""
    tracker.wait_until_current(call.engine)
    return changes_view(call.db, call.path("name"))


def accept(call: Call) -> list[Json]:
    """Acknowledge the changes at a build, and return them."""
    return tracker.accept(call.engine, call.path("name"), call.body(Acceptance).build)


def import_history(call: Call) -> Json:
    """Load older results: all of them, or none."""
    return tracker.import_history(call.engine, call.path("name"), call.body(ImportRequest))


_SWEEP = API + "/sweeps/{name}"
_FILTERS = {
    "metric": "Only this metric's series.",
    "limit": "The most builds in each series.",
    "lines": "1 gives JSON lines: each series, and then the rest of the reply.",
}

ENDPOINTS = [
    Endpoint("GET", f"{_SWEEP}/history", show_history, query=_FILTERS, reply=api.History),
    Endpoint("GET", f"{_SWEEP}/changes", list_changes, reply=list[api.Change]),
    Endpoint(
        "POST", f"{_SWEEP}/accept", accept, Acceptance, access="submit", reply=list[api.Change]
    ),
    Endpoint(
        "POST",
        f"{_SWEEP}/import",
        import_history,
        ImportRequest,
        max_bytes=MAX_DATA_BYTES,
        reply=api.Imported,
    ),
]
