"""Rust's built-in benchmarks (libtest), and others that print its format."""

from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    bandwidth,
    by_name,
    seconds,
    told_apart,
)
from sweepd_plugins.parsers._reading import Scan, json_or_text

FIGURES = by_name(
    seconds("time", "Median time of an iteration"),
    seconds("deviation", "The figure after `+/-`"),
    bandwidth("throughput", "Where the benchmark sets `bytes`"),
)
_FAILS = r"test result: FAILED|test .* \.\.\. FAILED|error: (?:bench failed|could not compile)"
_LINES = {
    "target": r" +Running (?:unittests )?(\S+)",
    "result": r"(?:test (.*\S) +\.\.\. )?bench: +(\S+) (\S+)/iter \(\+/- (\S+)\)"
    r"(?: = (\S+) MB/s)?$",
    # Criterion's warnings can come between a name and its result.
    "name": r"test (.*?\S) +\.\.\.(?! ignored| ok| bench:)",
}


def _metrics(name: str, unit: str, time: Any, deviation: Any, megabytes: Any) -> Iterator[Metric]:
    labels = {"benchmark": name}
    yield FIGURES["time"].of(time, unit, labels, primary=True)
    yield FIGURES["deviation"].of(deviation, unit, labels)
    if megabytes:
        yield FIGURES["throughput"].of(megabytes, "MB/s", labels)


def _from_json(events: Iterator[Any]) -> Iterator[Metric]:
    state = "ok"
    for event in events:
        kind = event.get("type") if isinstance(event, dict) else None
        if kind == "suite" and (state := event["event"]) == "failed":
            raise ParseError("the run failed: a test or benchmark panicked")
        if kind == "bench":
            # Despite its name, the last is in units of 10^6 bytes.
            figures = event["median"], event["deviation"], event.get("mib_per_second")
            yield from _metrics(event["name"], "ns", *figures)
    if state != "ok":
        raise ParseError("the log is cut off before the suite ends")


def _from_text(log: Log) -> list[Metric]:
    scoped = []
    target = waiting = ""
    start, end = r"running \d+ tests?$", "test result: ok"
    for kind, match in Scan(log, _LINES, start, end, _FAILS, open_ended=True):
        if kind == "target":
            target = match[1]
        elif kind == "name":
            waiting = match[1]
        elif kind == "result" and (name := match[1] or waiting):
            figures = (match[group] and match[group].replace(",", "") for group in (2, 4, 5))
            scoped += [(target, metric) for metric in _metrics(name, match[3], *figures)]
            waiting = ""
    return told_apart("target", scoped)


PARSER = Parser(
    name="cargo-bench",
    parse=json_or_text('"type"', _from_json, _from_text, _FAILS),
    figures=[*FIGURES.values()],
    description="libtest's text or JSON, and Criterion's `--output-format bencher`. Labels: "
    "`benchmark`, and `target` where a name recurs. Primary: the first benchmark's `time`.",
)
