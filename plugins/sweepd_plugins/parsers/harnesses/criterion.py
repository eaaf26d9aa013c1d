"""Criterion.rs."""

from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, Parser, quantity
from sweepd_plugins.parsers._figures import (
    Programs,
    bandwidth,
    by_name,
    cost,
    count,
    rate,
    seconds,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text
from sweepd_plugins.parsers.harnesses._cargo import RUNNING

FIGURES = by_name(
    seconds("time", "Estimated time of an iteration"),
    seconds("time_low", "Lower end of its interval"),
    seconds("time_high", "Upper end of its interval"),
    bandwidth("throughput", "Where the benchmark counts bytes or bits"),
    rate("elements_per_second", "Where it counts elements"),
    count("*", "lower", "In place of a time: `cycles`, `cycles_low`, `cycles_high`, or the like"),
)
_TIMES = {"time_low": "lower_bound", "time": "estimate", "time_high": "upper_bound"}
_FAILS = r"thread '.*' .*panicked at|error: (?:bench failed|could not compile)"
# Unlike the percentages of a change since the last run, each of these has a space before its unit.
_INTERVAL = r"\[ *(\S+ +[^\s%]+) +(\S+ +[^\s%]+) +(\S+ +[^\s%\]]+) *\]"
_LINES = {
    "target": RUNNING,
    "time": rf"(.*?) time: +{_INTERVAL}",
    "throughput": rf" +thrpt: +{_INTERVAL}",
    UNREAD: r".* (?:time|thrpt): +\[[^%]*$",
}


def _from_json(messages: Iterator[Any]) -> Iterator[Metric]:
    for message in messages:
        labels, typical = {"benchmark": message["id"]}, message["typical"]
        for name, key in _TIMES.items():
            yield cost(FIGURES[name], typical[key], typical["unit"], labels)
        time, unit = quantity(typical["estimate"], typical["unit"])
        for work in message.get("throughput", []) if unit == "seconds" else ():
            yield _throughput(work["per_iteration"] / time, f"{work['unit']}/s", labels)


def _from_text(log: Log) -> Iterator[Metric]:
    labels: dict[str, str] = {}
    target, programs = "", Programs()
    start = "Benchmarking .*: (?:Warming up|Collecting|Analyzing)"
    scan = Scan(log, _LINES, start, _LINES["time"], _FAILS, open_ended=True)
    for kind, match in scan:
        if kind == "target":
            target = match[0]
        elif kind == "time":
            # A long name has a line to itself.
            labels = programs.numbered({"benchmark": match[1].strip() or scan.above}, target)
            for name, printed in zip(_TIMES, match.groups()[1:], strict=True):
                yield cost(FIGURES[name], printed, "", labels)
        elif kind == "throughput" and labels and match[2].endswith("/s"):
            yield _throughput(match[2], "", labels)


def _throughput(printed: str | float, unit: str, labels: dict[str, str]) -> Metric:
    name = "elements_per_second" if quantity(printed, unit)[1] == "1/s" else "throughput"
    return FIGURES[name].of(printed, unit, labels)


PARSER = Parser(
    name="criterion",
    parse=json_or_text('"benchmark-complete"', _from_json, _from_text, _FAILS),
    clues=[
        *("enchmark", "time:", "thrpt:", "Running ", "panicked", "bench failed"),
        "could not compile",
    ],
    figures=[*FIGURES.values()],
    description="It reads Criterion's text, or `cargo criterion --message-format=json`. The "
    "label is `benchmark`. The primary is the first benchmark's `time`.",
)
