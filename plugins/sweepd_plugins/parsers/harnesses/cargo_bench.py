"""Rust's built-in benchmarks (libtest), and others that print its format."""

from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    Programs,
    bandwidth,
    by_name,
    cost,
    count,
    seconds,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text, unreadable
from sweepd_plugins.parsers.harnesses._cargo import RUNNING, scope_of

FIGURES = by_name(
    seconds("time", "Median time of an iteration"),
    seconds("deviation", "The figure after `+/-`"),
    bandwidth("throughput", "Where the benchmark sets `bytes`"),
    count("*", "lower", "In place of a time: `cycles` and `cycles_deviation`, or another unit's"),
)
_FAILS = r"test result: FAILED|test .* \.\.\. FAILED|error: (?:bench failed|could not compile)"
_LINES = {
    "target": RUNNING,
    "result": r"(?:test (.*\S) +\.\.\. )?.*?bench: +(\S+) (\S+)/iter \(\+/- (\S+)\)"
    r"(?: = (\S+) MB/s)?$",
    UNREAD: r".*bench: .*/iter",
    # Criterion's warnings can come between a name and its result.
    "name": r"test (.*?\S) +\.\.\.(?! ignored| ok| bench:)",
}


def _metrics(
    labels: dict[str, str], unit: str, time: Any, deviation: Any, megabytes: Any
) -> Iterator[Metric]:
    yield cost(FIGURES["time"], time, unit, labels)
    yield cost(FIGURES["deviation"], deviation, unit, labels)
    if megabytes:
        yield FIGURES["throughput"].of(megabytes, "MB/s", labels)


def _from_json(events: Iterator[Any]) -> Iterator[Metric]:
    state, suites, programs = "ok", 0, Programs()
    for event in events:
        kind = event.get("type") if isinstance(event, dict) else None
        if kind == "suite" and (state := event["event"]) == "failed":
            raise ParseError("the run failed: a test or benchmark panicked")
        suites += kind == "suite"
        if kind == "bench":
            labels = programs.numbered({"benchmark": event["name"]}, suites)
            # Despite its name, the last is in units of 10^6 bytes.
            figures = event["median"], event["deviation"], event.get("mib_per_second")
            yield from _metrics(labels, "ns", *figures)
    if state != "ok":
        raise ParseError("the log is cut off before the suite ends")


def _from_text(log: Log) -> Iterator[Metric]:
    scope: dict[str, str] = {}
    program, waiting, programs = "", "", Programs()
    start, end = r"running \d+ tests?$", "test result: ok"
    for kind, match in Scan(log, _LINES, start, end, _FAILS, open_ended=True):
        if kind == "target":
            scope, program = scope_of(match), match[0]
        elif kind == "name":
            waiting = match[1]
        elif kind == "result":
            if not (name := match[1] or waiting):
                raise unreadable(match.string)
            labels = programs.numbered({"benchmark": name} | scope, program)
            figures = (match[group] and match[group].replace(",", "") for group in (2, 4, 5))
            yield from _metrics(labels, match[3], *figures)
            waiting = ""


PARSER = Parser(
    name="cargo-bench",
    parse=json_or_text('"type"', _from_json, _from_text, _FAILS),
    clues=["unning ", "test result", " ...", "bench", '"type"', "could not compile"],
    figures=[*FIGURES.values()],
    description="It reads libtest's text or JSON, and Criterion's `--output-format bencher`. The "
    "labels are `benchmark` and, where cargo prints them, `target` and `crate`. The "
    "primary is the first benchmark's `time`.",
)
