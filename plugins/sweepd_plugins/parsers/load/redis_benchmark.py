"""redis-benchmark and valkey-benchmark."""

import re
from collections.abc import Iterator

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    by_name,
    latencies,
    percentile,
    rate,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, unreadable

FIGURES = by_name(
    rate("requests_per_second", "Throughput"),
    *latencies("a request", "mean", "min", "max", "p*"),
)
_LATENCIES = [
    *(FIGURES["latency_mean"], FIGURES["latency_min"]),
    *(percentile(FIGURES["latency_p*"], rank) for rank in ("50", "95", "99")),
    FIGURES["latency_max"],
]
_LINES = {
    "heading": "====== (.+) ======$",
    "summary": r"(?:  throughput summary: )?(\S+) requests per second$",
    "latencies": r" +\d\S*(?: +\d\S*){5}$",
    "quiet": r"(.+): (\S+) requests per second(?:, p50=(\S+) msec)?$",
    "csv": r'"((?:(?!",").)+)","((?:\d|inf|-?nan)[^"]*)"((?:,"[^"]*"){6})?$',
    UNREAD: r'.*[\d:] +requests per second|"[^"]+","[\d"]',
    "like_latencies": r" +\d",
}


def parse(log: Log) -> Iterator[Metric]:
    scan = Scan(
        log,
        _LINES,
        start=r"====== .+ ======$|.*: rps=\S+ \(overall",
        end=r"(?!  throughput).* requests per second| +avg +min +p50",
        fails="Could not connect to |Error from server|Error: |Error writing|All clients disconn",
        open_ended=True,
    )
    test = ""
    for kind, match in scan:
        if kind == "heading":
            test = match[1]
        elif kind == "summary" and test:
            yield _throughput(test, match[1])
        elif kind == "latencies" and test and scan.above.split()[:2] == ["avg", "min"]:
            yield from _latencies(test, match[0].split())
        elif "latencies" in kind and scan.above.split()[:2] == ["avg", "min"]:
            raise unreadable(match.string)
        elif kind == "quiet":
            yield _throughput(match[1], match[2])
            if match[3]:
                yield _LATENCIES[2].of(match[3], "ms", {"test": match[1]})
        elif kind == "csv":
            yield _throughput(match[1], match[2])
            yield from _latencies(match[1], re.findall('"([^"]*)"', match[3] or ""))
    if scan.above.split()[:2] == ["avg", "min"]:
        raise ParseError("the log is cut off before the latencies")


def _throughput(test: str, printed: str) -> Metric:
    measured = "needed to benchmark" not in test
    return FIGURES["requests_per_second"].of(printed, "", {"test": test}, primary=measured)


def _latencies(test: str, row: list[str]) -> Iterator[Metric]:
    for figure, printed in zip(_LATENCIES, row, strict=False):
        yield figure.of(printed, "ms", {"test": test})


PARSER = Parser(
    name="redis-benchmark",
    parse=lambda log: without_idle_latencies(parse(log)),
    clues=[
        *("======", "rps=", "per second", "p50", '","', "Could not connect", "Error"),
        "All clients",
    ],
    figures=[*FIGURES.values()],
    description="It reads the full report, `-q` or `--csv`. The label is `test`. The primary is "
    "the first test's `requests_per_second`.",
)
