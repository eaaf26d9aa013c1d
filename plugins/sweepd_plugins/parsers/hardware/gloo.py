"""Gloo's benchmark of collective operations."""

import re
from collections.abc import Iterator

from sweepd.plugin import Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    Owners,
    bandwidth,
    by_name,
    latencies,
    percentile,
    with_primary,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import Scan, unreadable

FIGURES = by_name(
    bandwidth("peak_bandwidth", "The best of all sizes"),
    bandwidth("bandwidth", "At one size"),
    *latencies("the operation", "min", "max", "p*"),
)
_LINES = {
    "heading": r" +(?:size \(B\) +)?elements +min \(.*",
    "algorithm": r"(?:Algorithm: +| {10,}(?=[A-Z][A-Z\d_]+$))(\S+)",
    "row": r" +\d+ {2,}\d.*",
}


def parse(log: Log) -> Iterator[Metric]:
    columns: list[tuple[str, str]] = []
    speeds, algorithm, owners = [], "", Owners("run each algorithm as an item of its own")
    fails = "terminate called|.*gloo::(?:IoException|EnforceNotMet)|.*Mismatch at index"
    for kind, match in Scan(log, _LINES, " +BENCHMARK RESULTS", "={40}", fails, open_ended=True):
        if kind == "heading":
            columns = re.findall(r"(\w+)(?: \((\S+)\))?", match[0])
        elif kind == "algorithm":
            algorithm = match[1]
        elif kind == "row" and columns:
            if len(cells := match[0].split()) != len(columns):
                raise unreadable(match[0])
            owners.note(f"{columns[0][0]} {cells[0]}", algorithm)
            labels = {columns[0][0]: cells[0]}
            for (name, unit), printed in zip(columns, cells, strict=True):
                if unit == "GB/s":
                    # The three decimals are all zeros for the smallest sizes.
                    if (speed := FIGURES["bandwidth"].of(printed, "GiB/s", labels)).value:
                        speeds.append(speed)
                        yield speed
                elif name in ("min", "max"):
                    yield FIGURES[f"latency_{name}"].of(printed, unit, labels)
                elif name in ("p50", "p99"):
                    yield percentile(FIGURES["latency_p*"], name[1:]).of(printed, unit, labels)
    if speeds:
        yield FIGURES["peak_bandwidth"].of(max(speed.value for speed in speeds))


PARSER = Parser(
    name="gloo",
    parse=lambda log: without_idle_latencies(
        with_primary(parse(log), "peak_bandwidth", "latency_p50")
    ),
    clues=["    ", "====", "min (", "Algorithm:", "terminate called", "gloo::", "Mismatch at"],
    figures=[*FIGURES.values()],
    description="It reads the table that rank 0 prints. The label is `size`, in bytes, or "
    "`elements` in older versions. The primary is `peak_bandwidth`, or else the first "
    "`latency_p50`.",
)
