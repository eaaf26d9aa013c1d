"""What a run found, laid out as tables of intervals and as charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweepd.analysis import phrases
from sweepd.analysis.answers import Answer, Bisection, Comparison, SheetAnswer
from sweepd.analysis.summary import median
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Json, label
from sweepd.web.pages import tuning
from sweepd.web.pages.comparison import comparison_view
from sweepd.web.pages.plots import Axis, Chart, Flag, Mark, metric_caption, order_axis, value_axis

MAX_ROWS = 200
MAX_WORKLOADS = 40


@dataclass(frozen=True)
class Row:
    name: str
    figure: Json | None
    """The objective's statistics."""
    remarks: list[str]
    metrics: list[Json]
    ratio: str = ""
    benchmark: str = ""
    """The objective's labels, if it is one of a suite."""


@dataclass(frozen=True)
class Panel:
    """One workload's candidates, or else the workloads of a run that has no candidates."""

    workload: Json | None
    rows: list[Row]
    hidden: int
    caption: str
    axis: Axis | None
    """The shared axis. Unlike figures have none, since it would invite a false comparison."""
    figures: int
    """How many significant figures it takes to tell the rows apart."""
    lines: list[str]
    sections: list[tuning.Section]


def panels(results: Json) -> tuple[list[Panel], int]:
    """Return the panels to show, and how many workloads they leave out."""
    workloads = results["workloads"]
    if not any("trials" in w or any(map(_own_name, w["candidates"])) for w in workloads):
        rows = [r for w in workloads for r in _rows(label(w["params"]), w["candidates"][0], set())]
        return [_panel(None, rows, results)] if any(row.metrics for row in rows) else [], 0
    shown: list[Panel] = []
    for workload in workloads[:MAX_WORKLOADS]:
        if sum(len(panel.rows) for panel in shown) >= MAX_ROWS:
            break
        ranked = sorted(workload["candidates"], key=phrases.place)
        tied = phrases.tied_labels(workload)
        rows = [row for each in ranked for row in _rows(_own_name(each), each, tied)]
        shown.append(_panel(workload, rows, results))
    return shown, len(workloads) - len(shown)


def _own_name(candidate: Json) -> str:
    return f"{label(candidate['params'])} {phrases.short(candidate.get('build') or '', {})}".strip()


def _rows(name: str, candidate: Json, tied: set[str]) -> list[Row]:
    """Return a candidate's own row, then one for each other benchmark of a suite."""
    suite = phrases.namesakes(candidate)
    own = Row(
        name,
        suite[0] if suite else None,
        phrases.remarks(candidate, tied),
        candidate["metrics"],
        phrases.ratio_to_best(candidate),
        label(suite[0]["labels"]) if suite[1:] else "",
    )
    return [own, *(Row(name, each, [], [], "", label(each["labels"])) for each in suite[1:])]


def _panel(workload: Json | None, every: Sequence[Row], results: Json) -> Panel:
    rows = list(every[:MAX_ROWS])
    figures = [row.figure for row in rows if row.figure]
    caption, axis, digits = "", None, 3
    if len({(each["name"], each["unit"]) for each in figures}) == 1:
        first = figures[0]
        is_one = all(each["metric"] == first["metric"] for each in figures)
        caption = metric_caption(first["metric" if is_one else "name"], first["better"])
        ends = (each[key] for each in figures for key in ("low", "median", "high"))
        axis = value_axis(ends, first["unit"])
        digits = phrases.telling_figures((each["median"] for each in figures), first["unit"])
    lines, sections = [], []
    if workload:
        lines = phrases.tuning_lines(workload)
        sections = list(tuning.sections(workload, results, MAX_ROWS))
        suites = map(phrases.namesakes, workload["candidates"][:MAX_ROWS])
        if workload["best"] and (suite := next((each for each in suites if each[1:]), None)):
            lines.append(phrases.ranked_alone(suite[0]["metric"], len(suite) - 1))
    hidden = len(every) - len(rows)
    return Panel(workload, rows, hidden, caption, axis, digits, lines, sections)


def of_answer(answer: Answer, search: str | None) -> Json:
    """Lay out an answer for `findings.html`. A profile has a section of its own instead."""
    match answer:
        case Comparison():
            return {"comparison": comparison_view(answer, search)}
        case Bisection():
            ends = comparison_view(answer.ends, search)
            chart = _bisection_chart(answer.json)
            return {"bisection": answer.json, "chart": chart, "comparison": ends}
        case SheetAnswer():
            return {"sheet": answer.sheet()}
    return {}


def _bisection_chart(answer: Json) -> Chart | None:
    probes = answer["probes"]
    if not probes:
        return None
    step = next(
        each
        for each in answer["ends"]["comparisons"]
        if (each["metric"], label(each["params"])) == (answer["metric"], label(answer["params"]))
    )
    labels = [BuildLabel.of(probe["build"], answer) for probe in probes]
    marks = [
        Mark(probe["position"], value, f"{build}: {phrases.quantity(value, step['unit'])}")
        for probe, build in zip(probes, labels, strict=True)
        for value in probe["values"]
    ]
    names = [build.short for build in labels]
    builds = {probe["position"]: build for probe, build in zip(probes, labels, strict=True)}
    culprit = next((at for at, each in builds.items() if each.build == answer["culprit"]), None)
    roles = {} if culprit is None else {culprit: "culprit", culprit - 1: "parent"}
    return Chart(
        x=order_axis(names, list(builds), culprit),
        x_title="commit, oldest first",
        y=value_axis((mark.y for mark in marks), step["unit"]),
        y_title=metric_caption(f"{step['metric']} {label(step['params'])}".strip(), step["better"]),
        marks=marks,
        line=[(probe["position"], median(probe["values"])) for probe in probes],
        flags=[
            Flag(
                at,
                f"{role} {builds[at].short_id[:7]}",
                answer["verdict"] if at == culprit else "",
                str(builds[at]),
            )
            for at, role in roles.items()
        ],
    )
