"""A run's page, live or as a file to keep."""

from datetime import UTC, datetime

from starlette.responses import Response

from sweepd import api
from sweepd.analysis.timing.wording import sheet_of
from sweepd.engine.queries import steps
from sweepd.engine.queries.results import results
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.metrics.log import Log
from sweepd.model.run.verdict import group_failures
from sweepd.store import attempts, files, items, runs
from sweepd.store.database import Database, Row
from sweepd.web.endpoints import Call
from sweepd.web.pages import findings
from sweepd.web.pages.flame_graph import profile_section
from sweepd.web.pages.item_map import item_map
from sweepd.web.pages.rendering import render

ITEMS_LISTED, ITEMS_SAVED = 25, 500
MOST_CHILDREN = MOST_EVENTS = MOST_STEPS = 200
MOST_POINTS = 5000
QUICK_ITEMS = 3000
"""Results read every item, so a larger run's are fetched once the rest of its page is up."""
TAIL_BYTES, TAIL_LINES = 4096, 12


def run_page(call: Call) -> Response:
    return render("run.html", **_contents(call, saved=False))


def asks_for_results(call: Call) -> bool:
    return bool(call.text("results"))


def report(call: Call) -> Response:
    """The run's page as one file, which needs no daemon and no network."""
    site = call.services.settings.config.http.public_url
    return render("run.html", site=site, saved=True, **_contents(call, saved=True))


def _contents(call: Call, *, saved: bool) -> Json:
    db = call.db
    row = runs.get(db, call.run())
    run = runs.view(row)
    counts, is_live = run["counts"], run["phase"] not in FINAL_PHASES
    is_whole = saved or asks_for_results(call)
    is_put_off = counts["total"] > QUICK_ITEMS and not is_whole
    return {
        "run": run,
        "is_live": is_live,
        "now": datetime.now(UTC),
        "found": _found(db, run, is_put_off),
        "profile": profile_section(call.services, run, with_graph=is_whole),
        "failures": _failures(call, run["id"], saved) if counts["failed"] else [],
        "listing": _listing(call, run, saved) if counts["total"] else None,
        "steps": _steps(call, row, saved),
        "children": list(map(runs.view, runs.newest(db, MOST_CHILDREN, parent=run["id"]))),
        "events": runs.events(db, run["id"], 0, MOST_EVENTS),
        "most": {"children": MOST_CHILDREN, "events": MOST_EVENTS, "steps": MOST_STEPS},
    }


def _found(db: Database, run: api.Run, is_put_off: bool) -> Json:
    answer = Json(run["answer"] or {})
    if "profiler" in answer:
        return {}
    if "comparisons" in answer:
        return {"comparison": findings.comparison(answer)}
    if sheet := sheet_of(answer):
        return {"sheet": sheet}
    if "culprit" in answer:
        chart = findings.bisection_chart(answer, dict(run))
        return {
            "bisection": answer,
            "chart": chart,
            "comparison": findings.comparison(answer["ends"]),
        }
    try:
        if not run["counts"]["succeeded"] or runs.definition(db, run["id"]).is_batch:
            return {}
        if is_put_off:
            return {"put_off": True}
        found = results(db, run["id"], MOST_POINTS if run["ranks"] else findings.MOST_ROWS)
    except Refused as refusal:
        return {"error": str(refusal)}
    panels, hidden = findings.panels(found)
    return {"panels": panels, "hidden": hidden, "omitted_items": found["omitted_items"]}


def _failures(call: Call, run: int, saved: bool) -> list[Json]:
    causes = sorted(group_failures(items.failures(call.db, run)), key=lambda cause: -cause.count)
    return [
        {"cause": cause, "index": (index := cause.ranges[0][0])}
        | {"tail": _log_tail(call, run, index, saved)}
        for cause in causes
    ]


def _log_tail(call: Call, run: int, index: int, reaches_storage: bool) -> str:
    """A live page makes do with the logs in the database, so that slow storage cannot stall it."""
    attempt = attempts.latest(call.db, run, index)
    file = attempt and files.named(call.db, run, index, attempt["number"], files.LOG)
    if not file or (file.key and not reaches_storage):
        return ""
    try:
        content = b"".join(call.services.blobs.read(file, max(0, file.size - TAIL_BYTES)))
    except (SweepdError, OSError) as error:
        return f"(cannot read the log: {error})"
    text = "".join(Log(content).chunks(timestamps=True))
    return "\n".join(text.rstrip().split("\n")[-TAIL_LINES:])


def _listing(call: Call, run: api.Run, saved: bool) -> Json:
    """The map and the table of the items that the address picks."""
    db, total = call.db, run["counts"]["total"]
    first = call.number("first", 0, 0, total - 1)
    span = range(first, call.number("last", total - 1, first, total - 1) + 1)
    phase = call.phase()
    after, limit = call.number("after", first - 1, -1), ITEMS_SAVED if saved else ITEMS_LISTED
    rows = [r for r in items.page(db, run["id"], after, limit + 1, phase) if r["idx"] in span]
    if saved and len(rows) > limit:
        failed = items.page(db, run["id"], -1, limit, "failed")
        rows = failed + [row for row in rows if row["state"] != "failed"]
    unmade = "cancelled" if run["phase"] in FINAL_PHASES else "queued"
    return {
        "map": item_map(db, run["id"], span, unmade),
        "zoom": {"first": span[0], "last": span[-1]} if len(span) < total else {},
        "phase": phase,
        "rows": items.views(db, run["id"], rows[:limit]),
        "has_more": total > limit if saved else len(rows) > limit,
        "is_continued": after >= first,
    }


def _steps(call: Call, row: Row, saved: bool) -> list[Json]:
    shown = []
    for step in steps.page(call.db, row["id"], 0, MOST_STEPS):
        last = step["attempts"][-1] if step["attempts"] else None
        has_failed = last and last["outcome"] not in (None, "succeeded", "cancelled")
        tail = _log_tail(call, row["id"], -step["number"], saved) if has_failed else ""
        if last or step["reused_from"]:
            shown.append({**step, "last": last, "tail": tail})
    return shown
