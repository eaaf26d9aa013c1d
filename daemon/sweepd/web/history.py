"""The API's routes for a sweep's history and changes."""

from sweepd import api
from sweepd.engine.history import tracker
from sweepd.engine.history.intake import ImportRequest
from sweepd.engine.history.views import changes_view, history_view
from sweepd.model.base.files import MAX_DATA_BYTES
from sweepd.model.base.tables import Table, Text
from sweepd.model.base.values import Json
from sweepd.web.endpoints import API, Call, Endpoint

DEFAULT_BUILDS = 1000


class Acceptance(Table):
    build: Text
    """The build, or the culprit, of the changes to accept."""


def show_history(call: Call) -> Json:
    """Each series of a sweep: its latest builds, its reference and its changes."""
    limit = call.number("limit", DEFAULT_BUILDS, 1)
    tracker.wait_until_current(call.engine)
    return history_view(call.db, call.path("name"), limit, call.text("metric"))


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
_FILTERS = {"metric": "Only this metric's series.", "limit": "The most builds in each series."}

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
