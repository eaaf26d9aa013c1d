"""A sweep's page: its history by build, the changes found in it, and its runs."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from starlette.responses import Response

from sweepd.analysis.history import wording
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.history.views import change_view, series_title, suspect_view
from sweepd.model.base.errors import NotFound, suggestion
from sweepd.model.base.values import Json
from sweepd.model.history.series import Found
from sweepd.store import build_labels, history, runs, suspects
from sweepd.store.database import Database
from sweepd.web.endpoints import Call
from sweepd.web.pages.history_plots import SeriesPlot
from sweepd.web.pages.overview import run_listing, sweep_states
from sweepd.web.pages.rendering import render

SERIES_SHOWN, SERIES_AT_A_GLANCE = 8, 48
BUILDS, MAX_BUILDS = 100, 1000
BUILDS_BEFORE_A_CHANGE = 20
MAX_CHANGES = 50
PATIENCE_SECONDS = 2


def sweep_page(call: Call) -> Response:
    name, states = call.path("name"), sweep_states(call)
    if name not in states:
        fix = suggestion(name, list(states)[:200]) if states else "none has run yet"
        raise NotFound(f"there is no sweep {name!r}; {fix}")
    wait_until_current(call.engine, PATIENCE_SECONDS)
    builds = call.number("builds", BUILDS, 1, MAX_BUILDS) if call.text("builds") else None
    past = _History(call.db, name, builds)
    metrics, metric = sorted({series.name for series in past.series.values()}), call.text("metric")
    if metric is not None and metric not in metrics:
        raise NotFound(f"{name!r} has no metric {metric!r}; {suggestion(metric, metrics)}")
    wanted = [number for number in past.by_urgency() if metric in (None, past.series[number].name)]
    skip = call.number("skip", 0, 0, max(0, len(wanted) - 1))
    plots = [past.plot(number) for number in wanted[skip : skip + SERIES_SHOWN]]
    watched = [(at, number) for at, number in enumerate(wanted) if past.series[number].watched]
    findings, doubts = past.findings()[::-1], past.suspect_views()
    return render(
        "sweep.html",
        sweep=states[name],
        metrics=metrics,
        query={"metric": metric, "builds": builds},
        build_choices=(BUILDS // 4, BUILDS, MAX_BUILDS),
        charts=[(plot.series, plot.chart(past.run_path)) for plot in plots if plot.points],
        paging={"skip": skip, "size": SERIES_SHOWN, "total": len(wanted)},
        tally=wording.tally(past.standings[number] for _, number in watched),
        tiles=[past.tile(number) | {"skip": at} for at, number in watched[:SERIES_AT_A_GLANCE]],
        changes=[past.with_runs(each) for each in findings[:MAX_CHANGES]],
        hidden_changes=len(findings[MAX_CHANGES:]),
        suspects=doubts[:SERIES_SHOWN],
        hidden_suspects=len(doubts[SERIES_SHOWN:]),
        listing=run_listing(call, name),
    )


class _History:
    """One sweep's, as one request reads it."""

    def __init__(self, db: Database, sweep: str, builds: int | None) -> None:
        self._db, self._sweep, self._builds = db, sweep, builds
        self.series = history.all_series(db, sweep)
        self._suspects = suspects.open_in(db, sweep)
        self._changes: dict[int, list[Found]] = defaultdict(list)
        self._views: list[Json] = []
        views = defaultdict(list)
        for found in history.changes(db, sweep):
            self._changes[found.series_id].append(found)
            self._views.append(change_view(found) | {"number": found.series_id})
            views[found.series_id].append(self._views[-1])
        self._open = {n: list(filter(wording.is_open, views[n])) for n in self.series}
        self.standings = {
            n: wording.standing(self._open[n], n in self._suspects) for n in self.series
        }
        positions = history.positions(db, sweep)
        placed = [build for build, position in positions.items() if position is not None]
        placed.sort(key=lambda build: -(positions[build] or 0))
        self._age = {build: age for age, build in enumerate(placed, 1)}
        self.plot = functools.cache(self._plot)

    def by_urgency(self) -> list[int]:
        def urgency(number: int) -> tuple[int, bool, float]:
            rank = wording.STANDINGS.index(self.standings[number])
            return rank, not self.series[number].watched, -abs(self._size(number) or 0)

        return sorted(self.series, key=urgency)

    def _size(self, number: int) -> float | None:
        """Of the latest finding that gives the series its standing."""
        standing = self.standings[number]
        views = [view for view in self._open[number] if view["verdict"] == standing]
        if standing == "suspect":
            views = [suspect_view(self.series[number], self._suspects[number])]
        size: float | None = views[-1]["change"] if views else None
        return size

    def _plot(self, number: int) -> SeriesPlot:
        """Unless told how many builds to show, it reaches back to the oldest open change."""
        starts = (self._age.get(v["since"] or v["build"], 0) for v in self._open[number])
        needed = max(starts, default=0) + BUILDS_BEFORE_A_CHANGE
        builds = self._builds or min(max(BUILDS, needed), MAX_BUILDS)
        points = history.points(self._db, self._sweep, number, builds)
        changes, suspect = self._changes[number], self._suspects.get(number)
        labels = build_labels.of(self._db, (point.build for point in points))
        return SeriesPlot(self.series[number], points, changes, suspect, labels)

    def tile(self, number: int) -> Json:
        return {
            "subject": wording.subject(series_title(self.series[number])),
            "standing": self.standings[number],
            "change": self._size(number),
            "line": plot.sparkline() if (plot := self.plot(number)).points else "",
        }

    def findings(self) -> list[Json]:
        return wording.findings(self._views)

    def suspect_views(self) -> list[Json]:
        """Largest first."""
        views = [
            suspect_view(self.series[number], suspect)
            | {"subject": wording.subject(series_title(self.series[number]))}
            | {"unit": self.series[number].unit}
            | {"build_labels": build_labels.of(self._db, [suspect.build])}
            for number, suspect in self._suspects.items()
        ]
        return sorted(views, key=lambda view: -abs(view["change"] or 0))

    def with_runs(self, finding: Json) -> Json:
        points = self.plot(finding["number"]).points
        measured_by = next((p.runs for p in points if p.build == finding["build"]), [])
        return finding | {
            "measured_by": self._stored(measured_by[-3:]),
            "checked_by": self._stored([finding["run"]]),
        }

    def run_path(self, numbers: Sequence[int | None]) -> str | None:
        return f"/runs/{numbers[-1]}" if self._stored(numbers[-1:]) else None

    def _stored(self, numbers: Sequence[int | None]) -> list[int]:
        """History outlives its runs, and only those that are left get a link."""
        return [run for run in numbers if run and runs.exists(self._db, run)]
