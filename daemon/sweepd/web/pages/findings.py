"""What a run found, laid out as tables of intervals and as charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweepd.analysis import phrases
from sweepd.analysis.summary import median
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json, label
from sweepd.web.pages.plots import Axis, Chart, Flag, Mark, metric_caption, order_axis, value_axis

MOST_ROWS = 200
MOST_WORKLOADS = 40


@dataclass(frozen=True)
class Row:
    name: str
    figure: Json | None
    """The objective's statistics."""
    remarks: list[str]
    metrics: list[Json]


@dataclass(frozen=True)
class Panel:
    """One workload's candidates, or else the workloads of a run that has no candidates."""

    workload: Json | None
    rows: list[Row]
    hidden: int
    caption: str
    axis: Axis | None
    """None unless the figures are alike, since one axis would invite a false comparison."""
    tuning: Chart | None


def panels(results: Json) -> tuple[list[Panel], int]:
    """Those to show, and how many workloads they leave out."""
    workloads = results["workloads"]
    if not any("trials" in w or any(map(_own_name, w["candidates"])) for w in workloads):
        rows = [
            _row(label(w["params"]), w["candidates"][0], phrases.tied_labels(w)) for w in workloads
        ]
        return [_panel(None, rows, None)] if any(row.metrics for row in rows) else [], 0
    shown: list[Panel] = []
    for workload in workloads[:MOST_WORKLOADS]:
        if sum(len(panel.rows) for panel in shown) >= MOST_ROWS:
            break
        ranked = sorted(workload["candidates"], key=lambda each: each["rank"] or float("inf"))
        tied = phrases.tied_labels(workload)
        rows = [_row(_own_name(each), each, tied) for each in ranked]
        shown.append(_panel(workload, rows, _tuning(workload, results)))
    return shown, len(workloads) - len(shown)


def _own_name(candidate: Json) -> str:
    return f"{label(candidate['params'])} {phrases.short(candidate.get('build') or '', {})}".strip()


def _row(name: str, candidate: Json, tied: set[str]) -> Row:
    metrics = candidate["metrics"]
    figure = next((each for each in metrics if each["metric"] == candidate["objective"]), None)
    return Row(name, figure, phrases.remarks(candidate, tied), metrics)


def _panel(workload: Json | None, every: Sequence[Row], tuning: Chart | None) -> Panel:
    rows = list(every[:MOST_ROWS])
    figures = [row.figure for row in rows if row.figure]
    caption, axis = "", None
    if len({(each["name"], each["unit"]) for each in figures}) == 1:
        first = figures[0]
        is_one = all(each["metric"] == first["metric"] for each in figures)
        caption = metric_caption(first["metric" if is_one else "name"], first["better"])
        ends = (each[key] for each in figures for key in ("low", "median", "high"))
        axis = value_axis(ends, first["unit"])
    return Panel(workload, rows, len(every) - len(rows), caption, axis, tuning)


def _tuning(workload: Json, results: Json) -> Chart | None:
    trials = [t for t in workload.get("progress", ()) if t["value"] is not None or t["failed"]]
    if not trials:
        return None
    unit, marks = results["unit"] or "", []
    line: list[tuple[float, float]] = []
    for trial in trials:
        number, best = trial["trial"], trial["best_so_far"]
        faults = ["failed"] * bool(trial["failed"]) + [f"violates {n}" for n in trial["violates"]]
        said = ", ".join([phrases.quantity(trial["value"], unit), *faults])
        tip = f"trial {number}, {label(trial['params'])}: {said}"
        marks.append(Mark(number, trial["value"], tip, hollow=bool(faults)))
        if best is not None:
            line += [(number, line[-1][1] if line else best), (number, best)]
    numbers = range(trials[-1]["trial"] + 1)
    return Chart(
        x=order_axis(list(map(str, numbers)), numbers),
        x_title="trial",
        y=value_axis((mark.y for mark in marks), unit),
        y_title=metric_caption(workload["objective"] or "objective", results["better"]),
        marks=marks,
        line=line,
    )


@dataclass(frozen=True)
class Comparison:
    answer: Json
    entries: list[Json]
    hidden: int
    caveats: list[str]
    axis: Axis


def comparison(answer: Json) -> Comparison:
    every = phrases.comparison_entries(answer)
    entries = every[:MOST_ROWS]
    # Metrics that only inform can be wild, and would squash those that decide.
    judged = [each for each in entries if "min_effect" in each]
    ends = [each[key] for each in judged for key in ("low", "change", "high")]
    tolerance = answer.get("tolerance")
    for each in judged:
        reach = each["min_effect"] if tolerance is None else tolerance
        ends += [-reach, reach]
    axis = value_axis([0, *ends], "ratio", signed=True)
    caveats = phrases.comparison_caveats(answer)
    return Comparison(answer, entries, len(every) - len(entries), caveats, axis)


def bisection_chart(answer: Json, run: Json) -> Chart | None:
    probes = answer["probes"]
    if not probes:
        return None
    step = next(
        each
        for each in answer["ends"]["comparisons"]
        if (each["metric"], label(each["params"])) == (answer["metric"], label(answer["params"]))
    )
    labels = [BuildLabel.of(probe["build"], run) for probe in probes]
    marks = [
        Mark(probe["position"], value, f"{build}: {phrases.quantity(value, step['unit'])}")
        for probe, build in zip(probes, labels, strict=True)
        for value in probe["values"]
    ]
    names = [build.short for build in labels]
    return Chart(
        x=order_axis(names, [probe["position"] for probe in probes]),
        x_title="commit, oldest first",
        y=value_axis((mark.y for mark in marks), step["unit"]),
        y_title=metric_caption(f"{step['metric']} {label(step['params'])}".strip(), step["better"]),
        marks=marks,
        line=[(probe["position"], median(probe["values"])) for probe in probes],
        flags=[
            Flag(probe["position"], "culprit", answer["verdict"], str(build))
            for probe, build in zip(probes, labels, strict=True)
            if probe["build"] == answer["culprit"]
        ],
    )
