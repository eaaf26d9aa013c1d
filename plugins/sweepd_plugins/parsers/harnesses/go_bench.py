"""Go's `go test -bench`."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepd.plugin import Figure, Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    Owners,
    bandwidth,
    by_name,
    count,
    rate,
    seconds,
    slug,
    spelling,
    with_primary,
    within,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text, unreadable

FIGURES = by_name(
    seconds("time_per_op", "`ns/op`"),
    bandwidth("throughput", "`MB/s`"),
    Figure("bytes_per_op", "bytes", "lower", "`B/op`"),
    count("allocs_per_op", "lower", "`allocs/op`"),
    count("*", None, "Each `ReportMetric`, named after its unit, which also gives its direction"),
)
_STANDARD = {"ns/op": "time_per_op", "MB/s": "throughput", "B/op": "bytes_per_op"}
# What a benchmark prints comes before the count of iterations, and with -v before its name.
_RESULT = r"(?:.*[ \t])?\d+\t *([-+]?(?:\d|NaN|Inf)\S* \S+(?:\s+\S+ \S+)*)$"
_LINES = {
    # Rows are read under any prefix, so their package must be too.
    "package": r"(?=.*pkg: )(|.*\W)pkg: (\S+)",
    "logged": r" +\S+\.go:\d+: ",
    "row": rf"(?=.*\t).*?(Benchmark\S*) *\t{_RESULT}",
    "result": rf"(?=.*\t)(?!Benchmark){_RESULT}",
    # Go's format allows any space between fields, and a terminal turns its tabs into spaces.
    "spaced": r"(Benchmark\S*)\s+\d+\s+(\d\S* ns/op(?:\s+\S+ \S+)*)$",
    UNREAD: r"(?=.*ns/op).*[\d\t] *ns/op(?:\s|$)|Benchmark\S* *\t *\d+\t *\d",
    "name": r"(Benchmark\S*) *(\t|$)",
}


def _from_text(log: Log) -> list[Metric]:
    runs: dict[tuple[str, str, str], list[Metric]] = defaultdict(list)
    package, waiting, is_begun = "", "", False
    owners = Owners("rename one of the two units", "figures")
    fails = r" *--- FAIL: |FAIL(?:\t|$)|panic: "
    scan = Scan(log, _LINES, "goos: ", r"PASS$|ok +\t", fails, open_ended=True)
    for kind, match in scan:
        if kind == "package":
            package = match[2] if not match[1] or "goarch: " in scan.above else package
        elif kind == "name":
            # After a name and its tab, a line with a name alone is the benchmark's own output.
            if match[2] or not is_begun:
                waiting, is_begun = match[1], bool(match[2])
        elif (
            not waiting
            and " ns/op" in match[0]
            and kind != "logged"
            and not match[0].startswith("Benchmark")
        ):
            raise unreadable(match.string)
        elif kind in ("row", "spaced") or (kind == "result" and waiting):
            name, result = (waiting, match[1]) if kind == "result" else match.groups()
            waiting, is_begun, words = "", False, result.split()
            for printed, unit in zip(words[::2], words[1::2], strict=True):
                metric = _metric(printed, unit, {"benchmark": name} | spelling("unit", unit))
                owners.note(" ".join([metric.name, *metric.labels.values()]), unit)
                runs[package, name, unit] += within("package", package, [metric])
    return with_primary(
        replace(same[0], value=statistics.median(metric.value for metric in same))
        for same in runs.values()
    )


def _metric(printed: str, unit: str, labels: dict[str, str]) -> Metric:
    if unit in _STANDARD:
        return FIGURES[_STANDARD[unit]].of(printed, unit, labels)
    name = slug(unit)
    if timed := re.fullmatch(r"(?:.*-)?(ns|us|µs|ms|sec)(?:/.*)?", unit):
        return seconds(name, "").of(printed, timed[1], labels)
    if re.fullmatch(r"[kKMG]?i?B/s", unit):
        return bandwidth(name, "").of(printed, unit, labels)
    if re.search(r"/s(?:ec)?$", unit):
        return rate(name, "").of(printed, "", labels)
    return count(name, "lower" if unit.endswith("/op") else None, "").of(printed, "", labels)


class _TestOutput(Log):
    """The text inside the events of `go test -json`."""

    def __init__(self, events: Iterator[Any]) -> None:
        super().__init__(b"")
        self._events = events

    def chunks(self, *, timestamps: bool = False) -> Iterator[str]:
        return (event["Output"] for event in self._events if event.get("Action") == "output")


PARSER = Parser(
    name="go-bench",
    parse=json_or_text('"Action"', lambda events: _from_text(_TestOutput(events)), _from_text),
    clues=["Benchmark", "/op", "\t ", "goos: ", "pkg: ", "PASS", "FAIL", "panic: ", '"Action"'],
    figures=[*FIGURES.values()],
    description="It reads `go test -bench`, with or without `-json`. Each figure is the median "
    "over `-count`. The labels are `benchmark`, `package` and, for a unit with a "
    "sign such as `%`, `unit`. Any failure is an error. The primary is the first "
    "benchmark's `time_per_op`.",
)
