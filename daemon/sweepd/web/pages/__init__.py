"""Read-only pages for a browser. They load nothing from elsewhere."""

from starlette.responses import Response

from sweepd.web import runs
from sweepd.web.endpoints import API, Endpoint
from sweepd.web.pages import downloads
from sweepd.web.pages.item import item_page, step_page
from sweepd.web.pages.overview import overview_page
from sweepd.web.pages.rendering import render
from sweepd.web.pages.run import asks_for_results, report, run_page
from sweepd.web.pages.sweep import sweep_page

API_ENDPOINTS = [Endpoint("GET", f"{API}/runs/{{id}}/report", report, media_type="text/html")]

ENDPOINTS = [
    Endpoint("GET", "/", overview_page),
    Endpoint("GET", "/sweeps/{name}", sweep_page),
    Endpoint("GET", "/runs/{id}", run_page, waits_on=asks_for_results),
    Endpoint("GET", "/runs/{id}/items/{index}", item_page),
    Endpoint("GET", "/runs/{id}/steps/{step}", step_page),
    # The API asks for a bearer token, which a browser cannot give, so files are served here too.
    Endpoint("GET", "/runs/{id}/stacks", downloads.stacks),
    Endpoint("GET", "/runs/{id}/items/{index}/log", downloads.item_log, waits_on=runs.log_source),
    Endpoint("GET", "/runs/{id}/items/{index}/outputs/{name:path}", downloads.output),
    Endpoint("GET", "/runs/{id}/steps/{step}/log", downloads.step_log, waits_on=runs.log_source),
    Endpoint("GET", "/runs/{id}/steps/{step}/outputs/{name:path}", downloads.output),
]


def error_page(status: int, message: str) -> Response:
    return render("error.html", status=status, code=status, message=message)
