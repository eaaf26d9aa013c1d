"""A run's results as a table, JSON, CSV or Markdown."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias, get_args

from sweepd.analysis.phrases import interval, quantity, remarks, standing
from sweepd.cli.sheets import csv_table, markdown_table, markdown_text, printable, text_table
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params, as_text, label

Style: TypeAlias = Literal["table", "json", "csv", "markdown"]
STYLES: tuple[Style, ...] = get_args(Style)

_MOST_ROWS = 200
_MOST_OTHER_METRICS = 3
_STATISTICS = ("samples", "median", "mean", "low", "high", "stdev", "min", "max")


def format_results(results: Json, style: Style) -> str:
    """The text has no final newline."""
    if style == "json":
        return json.dumps(results, indent=2)
    if style == "csv":
        return _as_csv(results)
    shown = _first_workloads(results["workloads"])
    if not shown:
        return "No results."
    build_table = _ranked_table if results["unit"] is not None else _metric_table
    return page(style, *build_table(results, shown), notes=list(_notes(results, shown)))


def page(
    style: Style,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    right: Iterable[int],
    notes: Sequence[str] = (),
) -> str:
    """A table with lines of text below it, for a terminal or as Markdown."""
    if style == "markdown":
        table = markdown_table(header, rows, set(right))
        below = "\n".join(f"- {markdown_text(note)}" for note in notes)
    else:
        table, below = text_table(header, rows, set(right)), "\n".join(map(printable, notes))
    return "\n\n".join(filter(None, [table if rows else "", below]))


def param_names(points: Iterable[Params]) -> list[str]:
    return list(dict.fromkeys(name for params in points for name in params))


def param_cells(params: Params, names: Iterable[str]) -> list[str]:
    return [as_text(params[name]) if name in params else "" for name in names]


def param_headings(names: Iterable[str], taken: Sequence[str]) -> list[str]:
    """A parameter that is called `mean`, say, must not pass for that column."""
    return [f"params.{name}" if name in taken else name for name in names]


def _first_workloads(workloads: Sequence[Json]) -> list[Json]:
    shown, rows = [], 0
    for workload in workloads:
        if rows >= _MOST_ROWS:
            break
        shown.append(workload)
        rows += len(workload["candidates"])
    return shown


def _points(workloads: Iterable[Json]) -> Iterator[tuple[Params, Json, Json]]:
    """Each candidate, best first, with all that tells it from the others and its workload."""
    for workload in workloads:
        for candidate in sorted(workload["candidates"], key=lambda c: c["rank"] or float("inf")):
            build = {"build": candidate["build"]} if "build" in candidate else {}
            yield workload["params"] | candidate["params"] | build, candidate, workload


_Table: TypeAlias = tuple[list[str], list[list[str]], range]


def _ranked_table(results: Json, workloads: Sequence[Json]) -> _Table:
    points = list(_points(workloads))
    names, unit = param_names(params for params, _, _ in points), results["unit"]
    others = _other_metrics(results, [candidate for _, candidate, _ in points])
    rows = []
    for params, candidate, workload in points:
        medians = {
            each["metric"]: quantity(each["median"], each["unit"]) for each in candidate["metrics"]
        }
        rows.append(
            [
                *param_cells(params, names),
                *statistic_cells(candidate, unit),
                *(medians.get(title, "-") for title in others),
                ", ".join(remarks(candidate, workload)),
            ]
        )
    figures = [results["objective"], "95% interval", "samples", *others]
    return [*names, *figures, ""], rows, range(len(names), len(names) + len(figures))


def _metric_table(results: Json, workloads: Sequence[Json]) -> _Table:
    """With no single objective, each metric gets a row."""
    points = list(_points(workloads))
    names = param_names(params for params, _, _ in points)
    rows = []
    for params, candidate, workload in points:
        start, said = param_cells(params, names), ", ".join(remarks(candidate, workload))
        for metric in candidate["metrics"]:
            title = metric["metric"]
            rows.append([*start, title, *statistic_cells(metric, metric["unit"]), said])
        if not candidate["metrics"]:
            rows.append([*start, "-", *statistic_cells(candidate, ""), said])
    header = [*names, "metric", "median", "95% interval", "samples", ""]
    return header, rows, range(len(names) + 1, len(names) + 4)


def statistic_cells(summary: Json, unit: str) -> list[str]:
    return [quantity(summary["median"], unit), interval(summary, unit), str(summary["samples"])]


def _other_metrics(results: Json, candidates: Iterable[Json]) -> list[str]:
    titles = dict.fromkeys(
        metric["metric"]
        for candidate in candidates
        for metric in candidate["metrics"]
        if metric["name"] != results["objective"].partition("{")[0]
    )
    built_in = ("wall_time", "cpu_time", "max_rss")
    ordered = sorted(titles, key=lambda title: built_in.index(title) if title in built_in else -1)
    return ordered[:_MOST_OTHER_METRICS]


def _notes(results: Json, shown: Sequence[Json]) -> Iterator[str]:
    for workload in shown:
        if "trials" in workload or any(each["params"] for each in workload["candidates"]):
            yield from _winner(results, workload)
    if hidden := len(results["workloads"]) - len(shown):
        yield f"{hidden:,} more workloads are not shown; --format csv or json has them."
    if results["omitted_items"]:
        yield _omission(results)


def _winner(results: Json, workload: Json) -> Iterator[str]:
    where = f" for {label(workload['params'])}" if workload["params"] else ""
    after = f" after {workload['trials']} trials" if "trials" in workload else ""
    if workload["best"] is None:
        if not any("build" in candidate for candidate in workload["candidates"]):
            yield f"No best{where}{after}: no candidate has a full set of acceptable results."
        return
    line = f"Best{where}{after}: {label(workload['best'])}"
    if results["better"]:
        line += f" ({results['better']} {results['objective']} is better)"
    if tied := workload["tied"]:
        more = f" and {len(tied) - 5} more" if len(tied) > 5 else ""
        line += f"; tied with {', '.join(map(label, tied[:5]))}{more}"
        if all(candidate["samples"] < 2 for candidate in workload["candidates"]):
            line += "; one sample each cannot tell them apart, so set `repetitions`"
    yield line


def _omission(results: Json) -> str:
    return (
        f"{results['omitted_items']:,} items are left out, as the run has too many points "
        "to summarise; `sweepd items RUN --json` has every measurement."
    )


def _as_csv(results: Json) -> str:
    """One row for each candidate, then each trial. Other metrics get a column of medians."""
    if results["omitted_items"]:
        raise Refused(f"the CSV would be incomplete: {_omission(results)}")
    points = list(_points(results["workloads"]))
    trials = [
        (workload["params"] | trial["params"], trial)
        for workload in results["workloads"]
        for trial in workload.get("progress", ())
    ]
    names = param_names(params for params, *_ in (*points, *trials))
    medians = [
        {each["metric"]: each["median"] for each in point["metrics"]} for _, point, _ in points
    ]
    titles = param_names([*medians, *(trial["medians"] for _, trial in trials)])
    fixed = ["objective", "unit", *_STATISTICS, "failed", "cached", "rank", "standing"]
    records = [
        (params, candidate | {"standing": standing(candidate, workload)}, others)
        for (params, candidate, workload), others in zip(points, medians, strict=True)
    ]
    records += [
        (params, {"median": t["value"], "failed": t["failed"], "standing": "trial"}, t["medians"])
        for params, t in trials
    ]
    rows = (
        [
            *(params.get(name) for name in names),
            results["objective"],
            results["unit"],
            *(record.get(column) for column in fixed[2:]),
            *(others.get(title) for title in titles),
        ]
        for params, record, others in records
    )
    return csv_table(
        [*param_headings(names, fixed), *fixed, *(f"{t}.median" for t in titles)], rows
    )
