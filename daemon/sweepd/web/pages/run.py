"""A run's page, live or as a file to keep."""

from datetime import UTC, datetime

from starlette.responses import Response

from sweepd import api
from sweepd.analysis.answers import answer_of
from sweepd.engine.queries import failures, steps
from sweepd.engine.queries.results import results
from sweepd.engine.runs import details
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_stages
from sweepd.store import items, runs
from sweepd.store import steps as stored_steps
from sweepd.store.database import Database
from sweepd.web.endpoints import Call
from sweepd.web.pages import findings
from sweepd.web.pages.flame_graph import profile_sections
from sweepd.web.pages.item_map import item_listing, stage_to_show
from sweepd.web.pages.rendering import render, search_text

MAX_CHILDREN = MAX_EVENTS = MAX_STEPS = 200
QUICK_ITEMS = 3000
"""Results read every item, so a larger run's are fetched once the rest of its page is up."""
QUICK_LOGS = 100
"""How many logs of such a run are searched for causes until then."""


def run_page(call: Call) -> Response:
    return render("run.html", **_contents(call, saved=False))


def asks_for_results(call: Call) -> bool:
    return bool(call.text("results"))


def report(call: Call) -> Response:
    """Render the run's page as one file, which needs no daemon and no network."""
    site = call.services.settings.config.http.public_url
    return render("run.html", site=site, saved=True, **_contents(call, saved=True))


def _contents(call: Call, *, saved: bool) -> Json:
    db, services = call.db, call.services
    run = runs.view(runs.get(db, call.run()))
    counts, is_live = run["counts"], run["phase"] not in FINAL_PHASES
    is_whole = saved or asks_for_results(call)
    is_put_off = counts["total"] > QUICK_ITEMS and not is_whole
    # Logs in storage are read once the rest of the page is up, so that an outage cannot stall it.
    ends = failures.LogEnds(
        services, run["id"], reaches_storage=is_whole, max_logs=QUICK_LOGS if is_put_off else None
    )
    stage, definition = stage_to_show(call, run), details.definition_of(db, run["id"])
    record: Json = dict(run)
    if definition and not is_put_off:
        record = details.with_answer_so_far(db, run, definition)
    answer = answer_of(record)
    if answer:
        found = findings.of_answer(answer, search_text(call))
    else:
        found = _results(call, run, definition, is_put_off)
    return {
        "run": record,
        "log_ends": ends,
        "address": f"/runs/{run['id']}",  # not `last`, which may soon be another run
        "search": search_text(call),
        "stage": stage,
        "named_stage": call.text("stage"),
        "command": details.commands(definition).get(stage["name"]) if definition else None,
        "is_suite": bool(definition and definition.sweep.suite),
        "has_two_builds": bool(definition and definition.options.base),
        "is_live": is_live,
        "is_whole": is_whole,
        "now": datetime.now(UTC),
        "found": found,
        "profiles": profile_sections(services, answer, with_graphs=is_whole) if answer else [],
        "failures": failures.causes(services, run["id"], ends) if counts["failed"] else [],
        "listing": item_listing(call, run, stage, saved) if counts["total"] else None,
        "steps": _steps(db, run["id"], ends),
        "servers": {name: _starts(db, run["id"], name) for name in run["services"]},
        "children": list(map(runs.view, runs.newest(db, MAX_CHILDREN, parent=run["id"]))),
        "events": runs.events(db, run["id"], 0, MAX_EVENTS),
        "most": {"children": MAX_CHILDREN, "events": MAX_EVENTS, "steps": MAX_STEPS},
    }


def _results(call: Call, run: api.Run, definition: Definition | None, is_put_off: bool) -> Json:
    """Return the results for `findings.html`: of the stage that is named, or else the default."""
    stage = runs.stage(call.db, run["id"], call.text("stage"))
    if not stage.counts.succeeded:
        return {}
    if definition and plan_stages(definition)[stage.name].definition.is_batch:
        return {}
    if is_put_off:
        return {"put_off": True, "stage": stage.name}
    if definition and definition.options.base:
        return {}  # two builds' medians side by side would mislead, as only pairs compare
    try:
        found = results(call.db, run["id"], findings.MAX_ROWS, stage.name)
    except Refused as refusal:
        return {"error": str(refusal), "stage": stage.name}
    panels, hidden = findings.panels(found)
    omitted = found["omitted_items"]
    return {"panels": panels, "hidden": hidden, "omitted_items": omitted, "stage": stage.name}


def _starts(db: Database, run: int, service: str) -> list[api.Item]:
    rows = items.page(db, run, -1, MAX_STEPS, ids=runs.stage_ids(db, run, service))
    return items.views(db, run, rows)


def _steps(db: Database, run: int, ends: failures.LogEnds) -> list[Json]:
    """The steps that have begun, with those that failed first."""
    shown: list[Json] = []
    for step in sorted(stored_steps.of_run(db, run), key=lambda each: not each.has_failed):
        if len(shown) == MAX_STEPS:
            break
        if (view := steps.view(db, run, step)) and (view["attempts"] or view["reused_from"]):
            last = view["attempts"][-1] if view["attempts"] else None
            has_failed = last and last["outcome"] not in (None, "succeeded", "cancelled")
            tail = ends.lines(step.id) if has_failed else []
            shown.append({**view, "last": last, "has_failed": has_failed, "tail": tail})
    return shown
