"""One series of a history as a plot, and as a sparkline for the glance at a suite."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sweepd.analysis import phrases
from sweepd.analysis.history.wording import is_open, machine_move
from sweepd.analysis.summary import median, summarise
from sweepd.engine.history.views import change_text, change_view, suspect_view
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json
from sweepd.model.history.series import Found, Point, Series, Suspect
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

RunPath = Callable[[Sequence[int | None]], str | None]
"""Gives the page of the last of some runs, if that is still kept."""

_NEIGHBOURS = 2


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
        """It holds the series' levels and what lies near them, so that a spike flattens nothing."""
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
        return value_axis([low, high, *near], self.series.unit)

    def _flags(self, marks: dict[str, Mark], run_path: RunPath) -> list[Flag]:
        """Most pressing first, since the first are the surest to keep their words."""
        pressing, settled, earlier = [], [], []
        for found in reversed(self.changes):
            view, tip = change_view(found), change_text(found)
            text = _sized(view["change"], found.verdict) + " creep" * (view["kind"] == "creep")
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
            pressing.append(
                Flag(mark.x, _sized(view["change"], "suspect"), "suspect", tip, mark.path)
            )
        earlier.sort(key=lambda flag: flag.verdict != "worse")
        return [*pressing, *earlier[:1], *settled]

    def _machines(self) -> list[Band]:
        """A series that stayed on one machine has nothing to tell."""
        machines = [point.machine for point in self.points]
        if len(set(filter(None, machines))) < 2:
            return []
        stints = [
            (machine, list(places))
            for machine, places in itertools.groupby(range(len(machines)), machines.__getitem__)
        ]
        return [Band(at[0] - 0.5, at[-1] + 0.5, str(machine)) for machine, at in stints if machine]


def _sized(size: float | None, word: str) -> str:
    return word if size is None else f"{phrases.percent(size)} {word}"
