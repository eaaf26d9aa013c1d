"""A sweep's page: its changes, a glance at its series, and a plot of each."""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from starlette.responses import Response

from sweepd.analysis import phrases
from sweepd.analysis.history import wording
from sweepd.analysis.history.wording import is_open, machine_move
from sweepd.analysis.summary import median, summarise
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.history.views import change_text, change_view, series_title, suspect_view
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import NotFound, suggestion
from sweepd.model.base.values import Json
from sweepd.model.history.series import Found, Point, Series, Suspect
from sweepd.store import build_labels, history, runs, suspects
from sweepd.store.database import Database
from sweepd.web.endpoints import Call
from sweepd.web.pages.overview import run_listing, sweep_states
from sweepd.web.pages.plots import (
    Axis,
    Band,
    Chart,
    Flag,
    Mark,
    metric_caption,
    order_axis,
    value_axis,
)
from sweepd.web.pages.rendering import holds, render, search_text

RunPath = Callable[[Sequence[int | None]], str | None]
"""Gives the page of the last of some runs, if that is still kept."""

SERIES_SHOWN, SERIES_AT_A_GLANCE, SERIES_LISTED = 8, 48, 1000
BUILDS, MAX_BUILDS = 100, 1000
BUILDS_BEFORE_A_CHANGE = 20
MAX_CHANGES = 50
PATIENCE_SECONDS = 2
_NEIGHBOURS = 2
_BUILDS_PER_SPIKE = 20
_TILE_NAME_WIDTH = 56
_SPARKLINE_RANGE = 0.2


def sweep_page(call: Call) -> Response:
    name, states = call.path("name"), sweep_states(call)
    if name not in states:
        fix = suggestion(name, list(states)[:200]) if states else "none has run yet"
        raise NotFound(f"there is no sweep {name!r}; {fix}")
    wait_until_current(call.engine, PATIENCE_SECONDS)
    builds = call.number("builds", BUILDS, 1, MAX_BUILDS) if call.text("builds") else None
    past, text = _History(call.db, name, builds), search_text(call)
    metrics, metric = sorted({series.name for series in past.series.values()}), call.text("metric")
    if metric is not None and metric not in metrics:
        raise NotFound(f"{name!r} has no metric {metric!r}; {suggestion(metric, metrics)}")
    found = [number for number in past.by_urgency() if holds(past.subjects[number], text)]
    wanted = [number for number in found if metric in (None, past.series[number].name)]
    plotted = wanted if (chosen := call.text("series")) is None else past.named(chosen)
    skip = call.number("skip", 0, 0, max(0, len(plotted) - 1))
    plots = [past.plot(number) for number in plotted[skip : skip + SERIES_SHOWN]]
    watched = [number for number in wanted if past.series[number].watched]
    tiled = watched[:SERIES_AT_A_GLANCE]
    findings, doubts = past.findings(set(found))[::-1], past.suspect_views(set(found))
    return render(
        "sweep.html",
        sweep=states[name],
        metrics=metrics,
        query={"q": text, "metric": metric, "series": chosen, "builds": builds},
        build_choices=(BUILDS // 4, BUILDS, MAX_BUILDS),
        charts=[(plot.series, plot.chart(past.run_path)) for plot in plots if plot.points],
        paging={"skip": skip, "size": SERIES_SHOWN, "total": len(plotted)},
        tally=wording.tally(past.standings[number] for number in watched),
        tiles=past.tiles(tiled),
        other_series=[past.subjects[n] for n in wanted if n not in tiled][:SERIES_LISTED],
        series_count=len(wanted),
        changes=[past.with_runs(each) for each in findings[:MAX_CHANGES]],
        hidden_changes=len(findings[MAX_CHANGES:]),
        suspects=doubts[:SERIES_SHOWN],
        hidden_suspects=len(doubts[SERIES_SHOWN:]),
        listing=run_listing(call, name),
    )


@dataclass(frozen=True)
class SeriesPlot:
    series: Series
    points: Sequence[Point]
    changes: Sequence[Found]
    suspect: Suspect | None
    build_labels: Mapping[str, Json]

    def _label(self, build: str) -> BuildLabel:
        return BuildLabel.of(build, vars(self))

    def chart(self, run_path: RunPath) -> Chart:
        marks = [self._mark(at, point, run_path) for at, point in enumerate(self.points)]
        by_build = {point.build: mark for point, mark in zip(self.points, marks, strict=True)}
        return Chart(
            x=order_axis([self._label(point.build).short for point in self.points]),
            x_title="build, oldest first",
            y=self._value_axis(marks),
            y_title=metric_caption(self.series.metric, self.series.better),
            marks=marks,
            line=[(mark.x, mark.y) for mark in marks if mark.y is not None],
            flags=self._flags(by_build, run_path),
            bands=self._machines(),
        )

    def sparkline(self) -> str:
        """The points of an SVG polyline, in a box of 100 by 100."""
        marks = [Mark(at, median(point.values), "") for at, point in enumerate(self.points)]
        x, y = Axis(0, max(1, len(marks) - 1), ()), self._value_axis(marks)
        # Or a steady series' noise would fill its tile, and look wilder than a change does.
        margin = max(0, abs(y.high) * _SPARKLINE_RANGE - (y.high - y.low)) / 2
        y = Axis(y.low - margin, y.high + margin, ())
        return " ".join(f"{x.at(m.x):g},{y.down(m.y or 0):.0f}" for m in marks)

    def _mark(self, place: int, point: Point, run_path: RunPath) -> Mark:
        summary, unit = summarise(point.values), self.series.unit
        tip = f"{self._label(point.build)}: {phrases.quantity(summary['median'], unit)}"
        if summary["low"] is not None:
            tip += f" ({phrases.interval(summary, unit)}, {summary['samples']} samples)"
        if point.machine:
            tip += f", on {point.machine}"
        path = run_path(point.runs)
        return Mark(place, summary["median"], tip, summary["low"], summary["high"], path=path)

    def _value_axis(self, marks: Sequence[Mark]) -> Axis:
        """An axis for the series' levels and what lies near them, so a spike flattens nothing.

        Only rare spikes are left out, and never the latest builds, which may be a new level.
        """
        values = [mark.y for mark in marks if mark.y is not None]
        width = 2 * _NEIGHBOURS + 1
        levels = [median(values[at : at + width]) for at in range(len(values) - width + 1)]
        shown = {point.build for point in self.points}
        for each in [*(found.change for found in self.changes), self.suspect]:
            if levels and each and each.build in shown:
                levels += [each.before, each.after]
        low, high = min(levels or values), max(levels or values)
        reach = max(high - low, abs(high) / 4)
        ends = (end for mark in marks for end in (mark.low, mark.y, mark.high) if end is not None)
        near = [end for end in ends if low - reach <= end <= high + reach]
        spikes = [value for value in values if not low - reach <= value <= high + reach]
        kept = values[-_NEIGHBOURS:] if len(spikes) * _BUILDS_PER_SPIKE <= len(values) else spikes
        return value_axis([low, high, *near, *kept], self.series.unit)

    def _flags(self, marks: dict[str, Mark], run_path: RunPath) -> list[Flag]:
        """The flags of a plot, most pressing first, since the first keep their words."""
        pressing, settled, earlier = [], [], []
        for found in reversed(self.changes):
            view, tip = change_view(found), change_text(found)
            text = f"{wording.size(view['change'])} {found.verdict}"
            if view["kind"] == "creep":
                text += " creep"
            mark, checked = marks.get(found.change.build), run_path([found.change.run])
            if mark and is_open(view):
                pressing.append(Flag(mark.x, text, found.verdict, tip, checked or mark.path))
            elif mark:
                settled.append(Flag(mark.x, text, "settled", tip, checked or mark.path))
            elif is_open(view):
                earlier.append(Flag(-1, f"← {text}", found.verdict, tip, checked))
        if self.suspect and (mark := marks.get(self.suspect.build)):
            view = suspect_view(self.series, self.suspect)
            doubt = f"{self._label(self.suspect.build)} looks off"
            tip = "; ".join(filter(None, [doubt, machine_move(view)]))
            text = wording.verdict_text([], [view])
            pressing.append(Flag(mark.x, text, "suspect", tip, mark.path))
        earlier.sort(key=lambda flag: flag.verdict != "worse")
        return [*pressing, *earlier[:1], *settled]

    def _machines(self) -> list[Band]:
        """The bands that name machines. A series that stayed on one machine has none."""
        machines = [point.machine for point in self.points]
        if len(set(filter(None, machines))) < 2:
            return []
        stints = [
            (machine, list(places))
            for machine, places in itertools.groupby(range(len(machines)), machines.__getitem__)
        ]
        return [Band(at[0] - 0.5, at[-1] + 0.5, str(machine)) for machine, at in stints if machine]


def _tile_names(subjects: Sequence[str]) -> dict[str, str]:
    """Shorten long names, first by the words that they all begin with."""
    shared = re.sub(r"\w+$", "", os.path.commonprefix(subjects))  # noqa: RUF071 - no paths
    start = len(shared) if len(shared) > _TILE_NAME_WIDTH // 4 and subjects[1:] else 0
    ends = {subject: f"…{subject[start:]}" if start else subject for subject in subjects}
    short = phrases.told_apart(ends.values(), _TILE_NAME_WIDTH)
    return {subject: short[end] for subject, end in ends.items()}


class _History:
    """One sweep's history, as one request reads it."""

    def __init__(self, db: Database, sweep: str, builds: int | None) -> None:
        self._db, self._sweep, self._builds = db, sweep, builds
        self.series = history.all_series(db, sweep)
        self.subjects = {n: wording.subject(series_title(each)) for n, each in self.series.items()}
        self._suspects = suspects.open_in(db, sweep)
        self._changes: dict[int, list[Found]] = defaultdict(list)
        self._views: list[Json] = []
        views = defaultdict(list)
        for found in history.changes(db, sweep):
            self._changes[found.series_id].append(found)
            self._views.append(change_view(found) | {"number": found.series_id})
            views[found.series_id].append(self._views[-1])
        self._open = {n: list(filter(wording.is_open, views[n])) for n in self.series}
        positions = history.positions(db, sweep)
        placed = [build for build, position in positions.items() if position is not None]
        placed.sort(key=lambda build: -(positions[build] or 0))
        self._age = {build: age for age, build in enumerate(placed, 1)}
        self.standings = {
            n: wording.standing(self._open[n], n in self._suspects, len(positions))
            for n in self.series
        }
        self.plot = functools.cache(self._plot)

    def by_urgency(self) -> list[int]:
        def urgency(number: int) -> tuple[int, bool, float]:
            rank, size = wording.urgency(self._open[number], self._suspect_of(number))
            return rank, not self.series[number].watched, size

        return sorted(self.series, key=urgency)

    def named(self, subject: str) -> list[int]:
        """The series that an address names. There are several if their unit has changed."""
        if numbers := [number for number, own in self.subjects.items() if own == subject]:
            return numbers
        fix = suggestion(subject, list(self.subjects.values())[:200])
        raise NotFound(f"{self._sweep!r} has no series {subject!r}; {fix}")

    def _suspect_of(self, number: int) -> list[Json]:
        suspect = self._suspects.get(number)
        return [suspect_view(self.series[number], suspect)] if suspect else []

    def _plot(self, number: int) -> SeriesPlot:
        """A series' plot. By default it reaches back to the oldest open change."""
        starts = (self._age.get(v["since"] or v["build"], 0) for v in self._open[number])
        needed = max(starts, default=0) + BUILDS_BEFORE_A_CHANGE
        builds = self._builds or min(max(BUILDS, needed), MAX_BUILDS)
        points = history.points(self._db, self._sweep, number, builds)
        changes, suspect = self._changes[number], self._suspects.get(number)
        labels = build_labels.of(self._db, (point.build for point in points))
        return SeriesPlot(self.series[number], points, changes, suspect, labels)

    def tiles(self, numbers: Sequence[int]) -> list[Json]:
        watched = [self.subjects[n] for n, each in self.series.items() if each.watched]
        names = _tile_names(watched)
        return [
            {
                "subject": self.subjects[number],
                "name": names[self.subjects[number]],
                "standing": self.standings[number],
                "text": wording.verdict_text(self._open[number], self._suspect_of(number)),
                "line": plot.sparkline() if (plot := self.plot(number)).points else "",
            }
            for number in numbers
        ]

    def findings(self, numbers: Set[int]) -> list[Json]:
        """The changes of these series, oldest first. What a search finds is not folded."""
        views = [view for view in self._views if view["number"] in numbers]
        if len(numbers) < len(self.series):
            views = [view | {"suite": False} for view in views]
        return wording.findings(views)

    def suspect_views(self, numbers: Set[int]) -> list[Json]:
        """The suspects of these series, largest first."""
        views = [
            suspect_view(self.series[number], suspect)
            | {"subject": self.subjects[number], "unit": self.series[number].unit}
            | {"build_labels": build_labels.of(self._db, [suspect.build])}
            for number, suspect in self._suspects.items()
            if number in numbers
        ]
        return sorted(views, key=lambda view: wording.urgency([], [view]))

    def with_runs(self, finding: Json) -> Json:
        points = self.plot(finding["number"]).points
        measured_by = next((p.runs for p in points if p.build == finding["build"]), [])
        return finding | {
            "series": self.subjects[finding["number"]],
            "measured_by": self._stored(measured_by[-3:]),
            "checked_by": self._stored([finding["run"]]),
        }

    def run_path(self, numbers: Sequence[int | None]) -> str | None:
        return f"/runs/{numbers[-1]}" if self._stored(numbers[-1:]) else None

    def _stored(self, numbers: Sequence[int | None]) -> list[int]:
        """The runs that are still stored, and so get a link. History outlives its runs."""
        return [run for run in numbers if run and runs.exists(self._db, run)]
