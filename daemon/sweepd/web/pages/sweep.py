"""A sweep's page: its history by build, the changes found in it, and its runs."""

from collections.abc import Sequence

from starlette.responses import Response

from sweepd.analysis import phrases
from sweepd.analysis.summary import summarise
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.history.views import change_text, change_view
from sweepd.model.base.errors import NotFound, suggestion
from sweepd.model.base.values import Json, label
from sweepd.model.history.series import Found, Point, Series
from sweepd.store import history, runs
from sweepd.store.database import Database
from sweepd.web.endpoints import Call
from sweepd.web.pages.overview import run_listing, sweep_states
from sweepd.web.pages.plots import Chart, Flag, Mark, metric_caption, order_axis, value_axis
from sweepd.web.pages.rendering import render

SERIES_SHOWN = 8
BUILDS, MOST_BUILDS = 100, 1000
MOST_CHANGES = 50
PATIENCE_SECONDS = 2


def sweep_page(call: Call) -> Response:
    db, name, states = call.db, call.path("name"), sweep_states(call)
    if name not in states:
        mend = suggestion(name, list(states)[:200]) if states else "none has run yet"
        raise NotFound(f"there is no sweep {name!r}; {mend}")
    wait_until_current(call.engine, PATIENCE_SECONDS)
    every, changes = history.all_series(db, name), history.changes(db, name)
    metrics = sorted({series.name for series in every.values()})
    metric, builds = call.text("metric"), call.number("builds", BUILDS, 1, MOST_BUILDS)
    if metric is not None and metric not in metrics:
        raise NotFound(f"{name!r} has no metric {metric!r}; {suggestion(metric, metrics)}")
    unsettled = {found.series_id for found in changes if not found.change.accepted}
    wanted = sorted(
        (number for number, series in every.items() if metric in (None, series.name)),
        key=lambda number: (number not in unsettled, not every[number].watched, number),
    )
    skip = call.number("skip", 0, 0, max(0, len(wanted) - 1))
    shown, listed = wanted[skip : skip + SERIES_SHOWN], changes[::-1][:MOST_CHANGES]
    points = {
        number: history.points(db, name, number, builds)
        for number in {*shown, *(found.series_id for found in listed)}
    }
    return render(
        "sweep.html",
        sweep=states[name],
        metrics=metrics,
        query={"metric": metric, "builds": builds},
        build_choices=(BUILDS // 4, BUILDS, MOST_BUILDS),
        charts=[
            (every[n], _chart(db, every[n], points[n], [c for c in changes if c.series_id == n]))
            for n in shown
            if points[n]
        ],
        paging={"skip": skip, "size": SERIES_SHOWN, "total": len(wanted)},
        changes=[_change(db, found, points[found.series_id]) for found in listed],
        hidden_changes=len(changes) - len(listed),
        listing=run_listing(call, name),
    )


def _stored(db: Database, numbers: Sequence[int | None]) -> list[int]:
    """History outlives its runs, and only those that are left get a link."""
    return [run for run in numbers if run and runs.exists(db, run)]


def _change(db: Database, found: Found, points: Sequence[Point]) -> Json:
    measured_by = next((point.runs for point in points if point.build == found.change.build), [])
    subject = f"{found.series.metric} {label({**found.series.settings, **found.series.params})}"
    return change_view(found) | {
        "measured_by": _stored(db, measured_by[-3:]),
        "checked_by": _stored(db, [found.change.run]),
        "subject": subject.strip(),
    }


def _chart(
    db: Database, series: Series, points: Sequence[Point], changes: Sequence[Found]
) -> Chart:
    marks = [_mark(db, place, point, series.unit) for place, point in enumerate(points)]
    by_build = {point.build: mark for point, mark in zip(points, marks, strict=True)}
    return Chart(
        x=order_axis([phrases.short(point.build) for point in points]),
        x_title="build, oldest first",
        y=value_axis((end for m in marks for end in (m.low, m.y, m.high)), series.unit),
        y_title=metric_caption(series.metric, series.better),
        marks=marks,
        line=[(mark.x, mark.y) for mark in marks if mark.y is not None],
        flags=[
            _flag(db, c, by_build[c.change.build]) for c in changes if c.change.build in by_build
        ],
    )


def _mark(db: Database, place: int, point: Point, unit: str) -> Mark:
    summary = summarise(point.values)
    tip = f"{point.build}: {phrases.quantity(summary['median'], unit)}"
    if summary["low"] is not None:
        tip += f" ({phrases.interval(summary, unit)}, {summary['samples']} samples)"
    path = f"/runs/{point.runs[-1]}" if _stored(db, point.runs[-1:]) else None
    return Mark(place, summary["median"], tip, summary["low"], summary["high"], path=path)


def _flag(db: Database, found: Found, mark: Mark) -> Flag:
    change = found.change
    size = change_view(found)["change"]
    text = found.verdict if size is None else f"{phrases.percent(size)} {found.verdict}"
    is_settled = change.accepted or change.confirmed is False
    path = f"/runs/{change.run}" if _stored(db, [change.run]) else mark.path
    return Flag(mark.x, text, "settled" if is_settled else found.verdict, change_text(found), path)
