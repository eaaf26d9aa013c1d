"""A run's page, live or as a file to keep."""

from datetime import UTC, datetime

from starlette.responses import Response

from sweepd import api
from sweepd.analysis.answers import answer_of
from sweepd.engine.queries import failures, steps
from sweepd.engine.queries.results import results
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.kinds import TRAITS
from sweepd.store import runs
from sweepd.store.database import Database, Row
from sweepd.web.endpoints import Call
from sweepd.web.pages import findings
from sweepd.web.pages.flame_graph import profile_section
from sweepd.web.pages.item_map import item_listing
from sweepd.web.pages.rendering import render

MAX_CHILDREN = MAX_EVENTS = MAX_STEPS = 200
QUICK_ITEMS = 3000
"""Results read every item, so a larger run's are fetched once the rest of its page is up."""


def run_page(call: Call) -> Response:
    return render("run.html", **_contents(call, saved=False))


def asks_for_results(call: Call) -> bool:
    return bool(call.text("results"))


def report(call: Call) -> Response:
    """Render the run's page as one file, which needs no daemon and no network."""
    site = call.services.settings.config.http.public_url
    return render("run.html", site=site, saved=True, **_contents(call, saved=True))


def _contents(call: Call, *, saved: bool) -> Json:
    db = call.db
    row = runs.get(db, call.run())
    run = runs.view(row)
    counts, is_live = run["counts"], run["phase"] not in FINAL_PHASES
    is_whole = saved or asks_for_results(call)
    is_put_off = counts["total"] > QUICK_ITEMS and not is_whole
    # Logs in storage are read once the rest of the page is up, so that an outage cannot stall it.
    ends = failures.LogEnds(call.services, run["id"], reaches_storage=is_whole)
    return {
        "run": run,
        "log_ends": ends,
        "address": f"/runs/{run['id']}",  # not `last`, which may soon be another run
        "is_live": is_live,
        "is_whole": is_whole,
        "now": datetime.now(UTC),
        "found": _found(db, run, is_put_off),
        "profile": profile_section(call.services, run, with_graph=is_whole),
        "failures": failures.causes(call.services, run["id"], ends) if counts["failed"] else [],
        "listing": item_listing(call, run, saved) if counts["total"] else None,
        "steps": _steps(call, row, ends),
        "children": list(map(runs.view, runs.newest(db, MAX_CHILDREN, parent=run["id"]))),
        "events": runs.events(db, run["id"], 0, MAX_EVENTS),
        "most": {"children": MAX_CHILDREN, "events": MAX_EVENTS, "steps": MAX_STEPS},
    }


def _found(db: Database, run: api.Run, is_put_off: bool) -> Json:
    """Return what `findings.html` shows: the run's answer, or else its results."""
    if answer := answer_of(dict(run)):
        return findings.of_answer(answer)
    try:
        if TRAITS[run["kind"]].has_two_builds and run["budget"]:
            return {}  # medians side by side would mislead; the budget has the paired change
        if not run["counts"]["succeeded"] or runs.definition(db, run["id"]).is_batch:
            return {}
        if is_put_off:
            return {"put_off": True}
        found = results(db, run["id"], findings.MAX_ROWS)
    except Refused as refusal:
        return {"error": str(refusal)}
    panels, hidden = findings.panels(found)
    return {"panels": panels, "hidden": hidden, "omitted_items": found["omitted_items"]}


def _steps(call: Call, row: Row, ends: failures.LogEnds) -> list[Json]:
    shown = []
    for step in steps.page(call.db, row["id"], 0, MAX_STEPS):
        last = step["attempts"][-1] if step["attempts"] else None
        has_failed = last and last["outcome"] not in (None, "succeeded", "cancelled")
        tail = ends.lines(-step["number"]) if has_failed else []
        if last or step["reused_from"]:
            shown.append({**step, "last": last, "tail": tail})
    return shown
