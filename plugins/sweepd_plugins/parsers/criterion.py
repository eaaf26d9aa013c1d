"""Criterion.rs."""

from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, Parser, quantity
from sweepd_plugins.parsers._figures import (
    bandwidth,
    by_name,
    rate,
    seconds,
)
from sweepd_plugins.parsers._reading import Scan, json_or_text

FIGURES = by_name(
    seconds("time", "Estimated time of an iteration"),
    seconds("time_low", "Lower end of its interval"),
    seconds("time_high", "Upper end of its interval"),
    bandwidth("throughput", "Where the benchmark counts bytes or bits"),
    rate("elements_per_second", "Where it counts elements"),
)
_TIMES = {"time_low": "lower_bound", "time": "estimate", "time_high": "upper_bound"}
_FAILS = r"thread '.*' .*panicked at|error: (?:bench failed|could not compile)"
# Unlike the percentages of a change since the last run, each of these has a space before its unit.
_INTERVAL = r"\[ *(\S+ +[^\s%]+) +(\S+ +[^\s%]+) +(\S+ +[^\s%\]]+) *\]"
_LINES = {"time": rf"(.*?) time: +{_INTERVAL}", "throughput": rf" +thrpt: +{_INTERVAL}"}


def _from_json(messages: Iterator[Any]) -> Iterator[Metric]:
    for message in messages:
        labels, typical = {"benchmark": message["id"]}, message["typical"]
        for name, key in _TIMES.items():
            yield FIGURES[name].of(typical[key], typical["unit"], labels, primary=name == "time")
        time, _ = quantity(typical["estimate"], typical["unit"])
        for work in message.get("throughput", []):
            yield _throughput(work["per_iteration"] / time, f"{work['unit']}/s", labels)


def _from_text(log: Log) -> Iterator[Metric]:
    labels: dict[str, str] = {}
    start = "Benchmarking .*: (?:Warming up|Collecting|Analyzing)"
    scan = Scan(log, _LINES, start, _LINES["time"], _FAILS, open_ended=True)
    for kind, match in scan:
        if kind == "time":
            # A long name has a line to itself.
            labels = {"benchmark": match[1].strip() or scan.above}
            for name, printed in zip(_TIMES, match.groups()[1:], strict=True):
                yield FIGURES[name].of(printed, "", labels, primary=name == "time")
        elif kind == "throughput" and labels:
            yield _throughput(match[2], "", labels)


def _throughput(printed: str | float, unit: str, labels: dict[str, str]) -> Metric:
    name = "elements_per_second" if quantity(printed, unit)[1] == "1/s" else "throughput"
    return FIGURES[name].of(printed, unit, labels)


PARSER = Parser(
    name="criterion",
    parse=json_or_text('"benchmark-complete"', _from_json, _from_text, _FAILS),
    figures=[*FIGURES.values()],
    description="Criterion's text, or `cargo criterion --message-format=json`. Label: "
    "`benchmark`. Primary: the first benchmark's `time`.",
)
