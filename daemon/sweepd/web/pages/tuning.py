"""The charts of a front of trade-offs, and of a tuning's trials."""

from collections.abc import Iterator
from dataclasses import dataclass

from sweepd.analysis import phrases
from sweepd.analysis.summary import median
from sweepd.model.base.values import Json, label
from sweepd.model.base.words import counted
from sweepd.web.pages.plots import Chart, Mark, metric_caption, order_axis, value_axis

MAX_MARKS = 2000
# A trial is left off the axis if it is this many times further from the best than the median is.
_FAR = 8


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    count: str
    charts: list[Chart]
    legend: str
    sheet_title: str
    sheet: phrases.Sheet


def sections(workload: Json, results: Json, max_rows: int) -> Iterator[Section]:
    if workload.get("front"):
        others = range(1, len(workload["objectives"]))
        yield Section(
            "front",
            "Front",
            f"{len(workload['front']):,} of {len(workload['candidates']):,} candidates",
            [_front_chart(workload, other) for other in others],
            "A solid dot is on the front: no other candidate beats it on every objective.",
            "The front",
            _front_sheet(workload, max_rows),
        )
    if chart := _trials_chart(workload, results):
        yield Section(
            "trials",
            "Tuning",
            counted(workload["trials"], "trial"),
            [chart],
            "The line is the best trial so far. A hollow dot broke a constraint, had a failure or "
            "stopped at an early rung. A cross gave no value, and an arrow lies off the axis. "
            "The best trials are measured afresh before they are ranked.",
            "The trials, best first",
            phrases.trial_sheet(workload, results, max_rows),
        )


def _front_chart(workload: Json, other: int) -> Chart:
    """Plot one of the further objectives against the first."""
    marks = []
    for candidate in sorted(workload["candidates"], key=phrases.place)[:MAX_MARKS]:
        if figures := phrases.objective_figures(candidate):
            x, y = figures[0], figures[other]
            tip = f"{label(candidate['params'])}: {phrases.trade_off(candidate)}"
            is_out = not candidate["on_front"]
            marks.append(Mark(x["median"], y["median"], tip, y["low"], y["high"], hollow=is_out))
    across, up = workload["objectives"][0], workload["objectives"][other]
    # Seen along two of more objectives, the front is no line.
    is_line = len(workload["objectives"]) == 2
    return Chart(
        x=value_axis((mark.x for mark in marks), across["unit"]),
        x_title=metric_caption(across["metric"], across["better"]),
        y=value_axis((end for mark in marks for end in (mark.low, mark.y, mark.high)), up["unit"]),
        y_title=metric_caption(up["metric"], up["better"]),
        marks=marks,
        line=[(m.x, m.y) for m in marks if is_line and not m.hollow and m.y is not None],
    )


def _front_sheet(workload: Json, max_rows: int) -> phrases.Sheet:
    members = sorted((c for c in workload["candidates"] if c["on_front"]), key=phrases.place)
    tied, shown = phrases.tied_labels(workload), members[:max_rows]
    columns = []
    for figures in zip(*map(phrases.objective_figures, shown), strict=True):
        digits = phrases.telling_figures((each["median"] for each in figures), figures[0]["unit"])
        columns.append([phrases.quantity(e["median"], e["unit"], digits) for e in figures])
    rows = [
        [label(each["params"]), *cells, ", ".join(phrases.remarks(each, tied)[1:])]
        for each, *cells in zip(shown, *columns, strict=True)
    ]
    header = ["settings", *(each["metric"] for each in workload["objectives"]), ""]
    rest = [f"And {len(members) - max_rows:,} more."] if members[max_rows:] else []
    return phrases.Sheet(header, rows, range(1, len(header) - 1), rest)


def _trials_chart(workload: Json, results: Json) -> Chart | None:
    trials = [t for t in workload.get("progress", ()) if t["value"] is not None or t["failed"]]
    if not trials:
        return None
    unit, marks = results["unit"] or "", []
    line: list[tuple[float, float]] = []
    for trial in trials:
        number, best = trial["trial"], trial["best_so_far"]
        faults = phrases.trial_faults(trial)
        said = ", ".join([phrases.quantity(trial["value"], unit), *faults])
        tip = f"trial {number}, {label(trial['params'])}: {said}"
        marks.append(Mark(number, trial["value"], tip, hollow=bool(faults or trial["rungs_left"])))
        if best is not None:
            line += [(number, line[-1][1] if line else best), (number, best)]
    numbers = range(trials[-1]["trial"] + 1)
    values = [mark.y for mark in marks if mark.y is not None]
    return Chart(
        x=order_axis(list(map(str, numbers)), numbers),
        x_title="trial",
        y=value_axis([*_near_best(values, results["better"]), *(y for _, y in line[-1:])], unit),
        y_title=metric_caption(workload["objective"] or "objective", results["better"]),
        marks=marks,
        line=line,
    )


def _near_best(values: list[float], better: str | None) -> list[float]:
    """Leave out the few values that are so poor that they would flatten all the others."""
    if not values:
        return []
    best = max(values) if better == "higher" else min(values)
    gaps = [abs(value - best) for value in values]
    reach = _FAR * median([gap for gap in gaps if gap] or [0.0])
    return [value for value, gap in zip(values, gaps, strict=True) if gap <= reach]
