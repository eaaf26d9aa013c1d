"""The Java Microbenchmark Harness."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    Owners,
    by_name,
    count,
    percentile,
    rate,
    seconds,
    within,
)
from sweepd_plugins.parsers._reading import Scan, json_or_text, unreadable

FIGURES = by_name(
    rate("throughput", "The score in mode `thrpt`"),
    Figure("throughput_error", "1/s", "lower", "Half of its 99.9% interval"),
    rate("throughput_p*", "JSON only: its median, as `throughput_p50`"),
    seconds("time", "The score in modes `avgt`, `sample` and `ss`"),
    seconds("time_error", "Half of its 99.9% interval"),
    seconds("time_p*", "Its percentiles, in JSON or mode `sample`"),
    Figure("allocated", "bytes", "lower", "`-prof gc`: bytes allocated for each operation"),
    count("gc_count", "lower", "`-prof gc`: collections"),
    seconds("gc_time", "`-prof gc`: time collecting"),
)
_SECONDARY = {
    "gc.alloc.rate.norm": ("allocated", "B"),
    "gc.count": ("gc_count", ""),
    "gc.time": ("gc_time", "ms"),
}
_RANKS = ("50.0", "90.0", "95.0", "99.0", "99.9")
_ONE_THREAD_COUNT = "they differ only in their threads, so run each count as an item of its own"
_FAILS = ".*<failure[>:]|<forked VM failed"


def _labels(benchmark: str, params: dict[str, str]) -> dict[str, str]:
    own = {"benchmark_" if name == "benchmark" else name: value for name, value in params.items()}
    return own | {"benchmark": benchmark}


def _score(mode: str, score: Any, error: Any, unit: str, labels: dict[str, str]) -> list[Metric]:
    name = "throughput" if mode == "thrpt" else "time"
    return [
        FIGURES[name].of(score, unit, labels, primary=True),
        *([FIGURES[f"{name}_error"].of(error, unit, labels)] if error is not None else []),
    ]


def _secondary(name: str, score: Any, labels: dict[str, str]) -> list[Metric]:
    # Older versions start these names with a middle dot.
    figure, unit = _SECONDARY.get(re.sub(r"^\W+", "", name), ("", ""))
    return [FIGURES[figure].of(score, unit, labels)] if figure else []


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    owners = Owners(_ONE_THREAD_COUNT)
    for run in (run for document in documents for run in document):
        owners.note(run["benchmark"], run.get("threads"))
        labels = _labels(run["benchmark"], run.get("params", {}))
        mode, result = run["mode"], run["primaryMetric"]
        unit = result["scoreUnit"]
        metrics = _score(mode, result["score"], result.get("scoreError"), unit, labels)
        figure = FIGURES[f"{metrics[0].name}_p*"]
        for rank in _RANKS[:1] if mode == "thrpt" else _RANKS:
            if (value := result.get("scorePercentiles", {}).get(rank)) is not None:
                metrics.append(percentile(figure, rank).of(value, unit, labels))
        for name, extra in run.get("secondaryMetrics", {}).items():
            metrics += _secondary(name, extra["score"], labels)
        yield from within("mode", mode, metrics)


_CELL = r"\S+(?: \S+)*"
_LINES = {
    "threads": r"# Threads: (\d+)",
    "title": r"# Benchmark: (\S+)$",
    "heading": r"Benchmark +(.*)Mode +(?:Cnt|Samples) +Score",
    # The ± comes out as other characters in other encodings.
    "row": r"(\S+) (.*) (thrpt|avgt|sample|ss) +(?:\d+ +)?((?:\W{1,2} )?\S+)"
    r"(?: +[^\d\s]{1,3} +(\S+))? +(\S+)$",
    "like_a_row": r".* (?:thrpt|avgt|sample|ss)(?: +[\d≈]| {2,}).*",
}


def _from_text(log: Log) -> list[Metric]:
    metrics, has_rows = [], False
    heading: re.Match[str] | None = None
    titles: list[str] = []
    announced: list[str] = []
    owners, threads = Owners(_ONE_THREAD_COUNT), ""
    start = "# (?:JMH version|Benchmark): "
    for kind, match in Scan(log, _LINES, start, _LINES["heading"], _FAILS, open_ended=True):
        if kind == "threads":
            threads = match[1]
        elif kind == "title":
            owners.note(match[1], threads)
            announced.append(match[1])
        elif kind == "heading":
            titles, announced = [*dict.fromkeys(announced)] or titles, []
            heading = match
        elif kind == "row" and heading is not None:
            row = within("mode", match[3], _row(match, heading))
            metrics += _in_package(row, match[1].partition(":")[0], titles)
            has_rows = True
        elif kind == "like_a_row" and heading is not None:
            raise unreadable(match.string)
    if has_rows and not any(metric.primary for metric in metrics):
        raise ParseError("every score is too small for its unit; add `-tu ns`, or use `-rf json`")
    return metrics


def _in_package(row: list[Metric], short: str, titles: list[str]) -> list[Metric]:
    # The table drops the packages that all of its rows share, or cuts them to their initials.
    words = short.split(".")

    def stands_for(title: str) -> bool:
        whole = title.split(".")
        pairs = zip(reversed(words), reversed(whole), strict=False)
        return len(whole) >= len(words) and all(word in (own, own[:1]) for word, own in pairs)

    # Every row loses as much as the others, so of `a.K.f` and `a.b.K.f`, `K.f` is the shorter.
    found = [title for title in titles if title.endswith(words[-1]) and stands_for(title)]
    if not found:
        return row
    title = min(found, key=lambda each: (each.count("."), len(each)))
    # To JMH, the packages are the words before the first capital.
    package = re.match(r"(?:[^.A-Z]+\.)*(?=.*\.)", title)
    cut = package.end() if package else 0
    row = [
        replace(each, labels={**each.labels, "benchmark": title[cut:]}, printed=each.labels)
        if title[cut:] != short
        else each
        for each in row
    ]
    return within("package", title[:cut].rstrip("."), row)


def _row(row: re.Match[str], heading: re.Match[str]) -> list[Metric]:
    title, values, mode, score, error, unit = row.groups()
    benchmark, _, extra = title.partition(":")
    cells = re.findall(_CELL, values)
    columns = {found.end(): found[1] for found in re.finditer(r"\((\S+)\)", heading.string)}
    names = [*columns.values()]
    if len(cells) < len(names):
        # A parameter may be the empty string. The others end where their headings do.
        ends = {row.start(2) + found.end(): found[0] for found in re.finditer(_CELL, values)}
        if ends.keys() <= columns.keys() and row.end(3) == heading.end(1) + len("Mode"):
            cells = [ends.get(end, "") for end in columns]
    # Where the score is blank, the count or the error has moved into its place.
    if len(cells) != len(names) or re.fullmatch(r"\d+|\S+ \d+[.,]\d+", score):
        raise unreadable(row.string)
    params = zip(names, cells, strict=True)
    labels = _labels(benchmark, {name: value for name, value in params if value != "N/A"})
    if " " in score:
        # Of a score under 0.001, JMH prints the order of magnitude alone: ≈ 10⁻⁴.
        return _secondary(extra, "0", labels)
    if not extra:
        return _score(mode, score, error, unit, labels)
    if (rank := re.search(r"p0[.,](\d\d)(\d?)$", extra)) and rank[1] != "00":
        return [percentile(FIGURES["time_p*"], f"{rank[1]}.{rank[2]}").of(score, unit, labels)]
    return _secondary(extra, score, labels)


PARSER = Parser(
    name="jmh",
    parse=json_or_text('"primaryMetric"', _from_json, _from_text, _FAILS),
    clues=[
        *("Benchmark", "# JMH", "# Threads", "/op", "ops/", "<failure", "<forked VM"),
        *("gc.", "primaryMetric"),
    ],
    figures=[*FIGURES.values()],
    description="It reads the closing table, or the file of `-rf json`. The labels are "
    "`benchmark`, each parameter, and `mode`. In JSON, `benchmark` is the full name. "
    "In text it is `Class.method`, and the `# Benchmark:` lines give `package`; a "
    "table without them keeps its own names, which depend on its other rows. A score "
    "that the table gives only as `≈ 10⁻⁴` is left out. The primary is the first "
    "benchmark's `throughput` or `time`.",
)
