"""Fetches a run's results, and writes them as a table, JSON, CSV or Markdown."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from sweepd.analysis import phrases
from sweepd.analysis.phrases import interval, quantity, remarks, some, standing, tied_labels
from sweepd.analysis.result_stream import from_lines, json_pieces, split_lines
from sweepd.analysis.sheets import Style, csv_lines, page, param_cells, param_headings, param_names
from sweepd.cli.common import Session
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params, label


def fetch_results(
    session: Session,
    run: int,
    limit: int | None = None,
    *,
    stage: str | None = None,
    whole: bool = False,
) -> Json:
    """Fetch a run's results as a stream. `whole` lifts the default limit on points."""
    query: Json = {"stage": stage, "limit": limit, "lines": 1, "whole": int(whole)}
    response = session.client.open("GET", f"/runs/{run}/results", query)
    return from_lines(split_lines(session.client.chunks(response)))


_MAX_ROWS = 200
_MAX_OTHER_METRICS = 3
_MAX_TRIALS_LISTED = 10
_STATISTICS = ("samples", "median", "mean", "low", "high", "stdev", "min", "max")
_FIGURES = (*_STATISTICS, "failed", "cached", "rank")
_MAX_BYTES_IN_MEMORY = 8 * 2**20
_CHUNK = 2**16


def format_results(results: Json, style: Style) -> str:
    """The results as text, with no final newline."""
    return "".join(result_chunks(results, style))


def result_chunks(results: Json, style: Style) -> Iterator[str]:
    """The results as text, in parts. They may be a stream, as `result_stream` describes."""
    if style == "json":
        pieces = json_pieces(results, indent=2)
    elif style == "csv":
        pieces = (f"\n{line}" if n else line for n, line in enumerate(_as_csv(results)))
    else:
        pieces = iter([_as_table(results, style)])
    chunk = ""
    for piece in pieces:
        chunk += piece
        if len(chunk) >= _CHUNK:
            yield chunk
            chunk = ""
    yield chunk


class _Point(NamedTuple):
    """What a row needs of a candidate, in a tenth of the memory."""

    params: Params
    """All that tells it from the other candidates and from other workloads."""
    figures: tuple[Any, ...]
    standing: str
    remarks: str
    metrics: tuple[tuple[str, str, str], ...]
    """The title, name and unit of each."""
    medians: tuple[float, ...]
    has_params: bool
    has_build: bool
    metric_cells: Sequence[Sequence[str]]
    """Only for a table that gives each metric a row."""
    place: tuple[float, float]
    ratio: str
    suite: Sequence[Json]
    """The objective under every label, if it has several."""

    @property
    def summary(self) -> Json:
        return dict(zip(_FIGURES, self.figures, strict=True))


def _points(
    workload: Json, *, with_metric_cells: bool = False, with_suite: bool = False
) -> list[_Point]:
    """A workload's candidates, best first."""
    tied, points = tied_labels(workload), []
    shared: dict[Any, Any] = {}
    for candidate in workload["candidates"]:
        build = {"build": candidate["build"]} if "build" in candidate else {}
        metrics = candidate["metrics"]
        kinds = tuple((each["metric"], each["name"], each["unit"]) for each in metrics)
        suite = phrases.namesakes(candidate) if with_suite and "front" not in workload else []
        points.append(
            _Point(
                workload["params"] | candidate["params"] | build,
                tuple(candidate[name] for name in _FIGURES),
                standing(candidate, tied),
                ", ".join(remarks(candidate, tied)),
                shared.setdefault(kinds, kinds),
                tuple(each["median"] for each in metrics),
                bool(candidate["params"]),
                bool(build),
                [[each["metric"], *statistic_cells(each, each["unit"])] for each in metrics]
                if with_metric_cells
                else (),
                phrases.place(candidate),
                phrases.ratio_to_best(candidate),
                suite if len(suite) > 1 else (),
            )
        )
    return sorted(points, key=lambda point: point.place)


def _as_table(results: Json, style: Style) -> str:
    has_objective = results["unit"] is not None
    workloads = iter(results["workloads"])
    points: list[_Point] = []
    notes: list[str] = []
    trials: list[str] = []
    traded: dict[str, None] = {}
    for workload in workloads:
        traded |= {each["metric"]: None for each in workload.get("objectives", [])[1:]}
        own = _points(workload, with_metric_cells=not has_objective, with_suite=has_objective)
        points += [_with_build_named(point, results) for point in own[:_MAX_ROWS]]
        if "trials" in workload or any(point.has_params for point in own):
            notes += _winner(results, workload, own)
            notes += phrases.tuning_lines(workload)
        if own[_MAX_ROWS:]:
            more = f"{len(own) - _MAX_ROWS:,} more candidates"
            notes.append(f"{more} are not shown; --format csv or json has them.")
        if "trials" in workload:
            sheet = phrases.trial_sheet(workload, results, _MAX_TRIALS_LISTED)
            where = f" for {label(workload['params'])}" if workload["params"] else ""
            trials.append(page(style, [], [], (), [f"The best trials{where}:"]))
            trials.append(page(style, *sheet))
        if sum(len(point.suite) or 1 for point in points) >= _MAX_ROWS:
            break
    if suite := next((point.suite for point in points if point.has_params and point.suite), ()):
        notes.append(phrases.ranked_alone(suite[0]["metric"], len(suite) - 1))
    if not points and not notes:
        return "No results."
    if hidden := sum(1 for _ in workloads):
        notes.append(f"{hidden:,} more workloads are not shown; --format csv or json has them.")
    if results["omitted_items"]:
        notes.append(_omission(results))
    table = _ranked_table(results, points, list(traded)) if has_objective else _metric_table(points)
    return "\n\n".join([*trials, page(style, *table, notes=notes)])


def _with_build_named(point: _Point, results: Json) -> _Point:
    if not point.has_build:
        return point
    name = str(BuildLabel.of(str(point.params["build"]), results))
    return point._replace(params=point.params | {"build": name})


_Table: TypeAlias = tuple[list[str], list[list[str]], range]


def _ranked_table(results: Json, points: Sequence[_Point], traded: list[str]) -> _Table:
    """`traded` names the further objectives, which come before the other metrics."""
    names = param_names(point.params for point in points)
    others = list(dict.fromkeys(traded + _other_metrics(results, points)))[:_MAX_OTHER_METRICS]
    unit, has_suite = results["unit"], any(point.suite for point in points)
    has_ratios = any(point.ratio for point in points)
    shown = (each for point in points for each in point.suite or [point.summary])
    figures = phrases.telling_figures((each["median"] for each in shown), unit)
    digits = {title: _telling_figures(points, title) for title in traded}
    rows = []
    for point in points:
        medians = {
            title: quantity(median, own_unit, digits.get(title, 3))
            for (title, _, own_unit), median in zip(point.metrics, point.medians, strict=True)
            if title in others
        }
        rest = [point.ratio] if has_ratios else []
        rest += [*(medians.get(title, "-") for title in others), point.remarks]
        for each in point.suite or [point.summary]:
            rows.append(
                [
                    *param_cells(point.params, names),
                    *([label(each.get("labels", {}))] if has_suite else []),
                    *statistic_cells(each, each["unit"] if point.suite else unit, figures),
                    *rest,
                ]
            )
            rest = [""] * len(rest)  # they are the point's, not each benchmark's
    if has_suite:
        names.append("benchmark")
    title = results["objective"].partition("{")[0] if has_suite else results["objective"]
    numbers = [title, "95% interval", "samples", *(["ratio"] if has_ratios else []), *others]
    return [*names, *numbers, ""], rows, range(len(names), len(names) + len(numbers))


def _telling_figures(points: Sequence[_Point], title: str) -> int:
    every = (pair for point in points for pair in zip(point.metrics, point.medians, strict=True))
    units = {median: unit for (own, _, unit), median in every if own == title}
    return phrases.telling_figures(units, next(iter(units.values()), ""))


def _metric_table(points: Sequence[_Point]) -> _Table:
    """The table for results with no single objective, where each metric gets a row."""
    names = param_names(point.params for point in points)
    rows = [
        [*param_cells(point.params, names), *cells, point.remarks]
        for point in points
        for cells in point.metric_cells or [["-", *statistic_cells(point.summary, "")]]
    ]
    header = [*names, "metric", "median", "95% interval", "samples", ""]
    return header, rows, range(len(names) + 1, len(names) + 4)


def statistic_cells(summary: Json, unit: str, figures: int = 3) -> list[str]:
    median = quantity(summary["median"], unit, figures)
    return [median, interval(summary, unit, figures), str(summary["samples"])]


def _other_metrics(results: Json, points: Iterable[_Point]) -> list[str]:
    objective = results["objective"].partition("{")[0]
    titles = dict.fromkeys(
        title
        for point in points
        for title, name, _ in point.metrics
        if name != objective and (title == name or not point.suite)
    )
    built_in = ("wall_time", "cpu_time", "max_rss")
    ordered = sorted(titles, key=lambda title: built_in.index(title) if title in built_in else -1)
    return ordered[:_MAX_OTHER_METRICS]


def _winner(results: Json, workload: Json, points: Sequence[_Point]) -> Iterator[str]:
    where = f" for {label(workload['params'])}" if workload["params"] else ""
    after = f" after {workload['trials']} trials" if "trials" in workload else ""
    if workload.get("front"):
        is_repeated = any(point.summary["samples"] > 1 for point in points)
        yield f"Front{where}{after}: {phrases.front_line(workload, is_repeated=is_repeated)}."
        return
    if workload["best"] is None:
        if not any(point.has_build for point in points):
            yield f"No best{where}{after}: {phrases.no_best(workload)}."
        return
    line = f"Best{where}{after}: {label(workload['best'])}"
    if workload.get("all_tied"):
        line = f"No best{where}{after}: the data cannot tell {label(workload['best'])}"
    elif results["better"]:
        line += f" ({results['better']} {results['objective']} is better)"
    if not workload.get("remeasured", True):
        line += "; it was not measured again, so its figure may be partly luck"
    if tied := workload["tied"]:
        line += " from " if workload.get("all_tied") else "; tied with "
        line += some([label(each) for each in tied], 5)
        if all(point.summary["samples"] < 2 for point in points):
            line += "; one sample each is too few, so set `repetitions`"
    yield line
    medians = [point.summary["median"] for point in points if point.summary["rank"]]
    best_median = (max if results["better"] == "higher" else min)(medians)
    if results["better"] and medians[0] != best_median and not workload.get("all_tied"):
        yield f"Another median{where} looks better, but ranks compare only runs of the same turn."


def _omission(results: Json) -> str:
    return (
        f"{results['omitted_items']:,} items are left out, as the run has too many points "
        "to summarise; `sweepd items RUN --json` has every measurement."
    )


def _as_csv(results: Json) -> Iterator[str]:
    """One row for each candidate, then each trial. Other metrics get a column of medians.

    The columns are known only after the last point, so the points wait in a temporary file.
    """
    # Every command that follows a run imports this module.
    import pickle
    import tempfile

    if results["omitted_items"]:
        raise Refused(
            f"the CSV would be incomplete: {results['omitted_items']:,} items are left out; "
            "remove --limit"
        )
    names: dict[str, None] = {}
    titles: dict[str, None] = {}
    count = 0
    with tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY) as spool:
        for params, cells, medians in _csv_records(results["workloads"]):
            names |= dict.fromkeys(params)
            titles |= dict.fromkeys(medians)
            try:
                pickle.dump((params, cells, medians), spool)
            except OSError as error:
                cause = f"cannot put the rows aside in {tempfile.gettempdir()}: {error.strerror}"
                raise Refused(f"{cause}; set $TMPDIR to a folder with room") from None
            count += 1
        spool.seek(0)
        fixed = ["objective", "unit", *_FIGURES, "standing"]
        goal = results["objective"], results["unit"]
        yield from csv_lines(
            [*param_headings(names, fixed), *fixed, *(f"{title}.median" for title in titles)],
            (
                [*map(params.get, names), *goal, *cells, *map(medians.get, titles)]
                for params, cells, medians in map(pickle.load, itertools.repeat(spool, count))
            ),
        )


def _csv_records(workloads: Iterable[Json]) -> Iterator[tuple[Params, list[object], Json]]:
    trials = []
    for workload in workloads:
        for point in _points(workload):
            titles = (title for title, _, _ in point.metrics)
            medians = dict(zip(titles, point.medians, strict=True))
            yield point.params, [*point.figures, point.standing], medians
        for trial in workload.get("progress", ()):
            known = {"median": trial["value"], "failed": trial["failed"]}
            cells: list[object] = [*map(known.get, _FIGURES), "trial"]
            trials.append((workload["params"] | trial["params"], cells, trial["medians"]))
    yield from trials
