"""The API's routes that `sweepd export` reads."""

from sweepd import api
from sweepd.engine.history.tracker import wait_until_current
from sweepd.store import export, history
from sweepd.web.endpoints import API, Call, Endpoint


def list_export_parts(call: Call) -> api.ExportContents:
    """The runs and the imported histories that can be exported, each with its version."""
    wait_until_current(call.engine)
    return export.contents(call.db, call.text("sweep"))


def export_run(call: Call) -> api.ExportPage:
    """One page of a run's items, with their figures."""
    return export.run_page(call.db, call.run(), call.number("after", -1, -1))


def export_history(call: Call) -> api.ExportPage:
    """One page of the values in a sweep's history that were imported, or that one run added."""
    run, after = call.number("run", history.IMPORT), call.text("after") or ""
    return export.history_page(call.db, call.path("name"), run, after)


_AFTER = {"after": "The `next` of the page before."}

ENDPOINTS = [
    Endpoint(
        "GET",
        f"{API}/export",
        list_export_parts,
        query={"sweep": "Only this sweep's."},
        reply=api.ExportContents,
    ),
    Endpoint("GET", f"{API}/runs/{{id}}/export", export_run, query=_AFTER, reply=api.ExportPage),
    Endpoint(
        "GET",
        f"{API}/sweeps/{{name}}/export",
        export_history,
        query=_AFTER | {"run": "The run that added them. Default: those that were imported."},
        reply=api.ExportPage,
    ),
]
