"""CockroachDB's TPC-C workload."""

import re
from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    by_name,
    count,
    latencies,
    percentile,
    rate,
    seconds,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import Scan, unreadable

FIGURES = by_name(
    rate("new_order_rate", "New orders a second, which is tpmC / 60"),
    Figure("tpmc", "tpmC", "higher", "New orders a minute, as printed"),
    Figure("efficiency", "ratio", "higher", "Of the most that the warehouses allow"),
    *latencies("a new order", "mean", "max", "p*"),
    count("errors", "lower", "Errors that `--tolerate-errors` let pass"),
    rate("transaction_rate", "Transactions of one type a second"),
    seconds("transaction_mean", "Their mean latency"),
    seconds("transaction_p*", "Their percentiles"),
    seconds("transaction_max", "Their greatest latency"),
)
_LINES = {
    "heading": r"_elapsed_.*(?:tpmC|ops\(total\)).*",
    "progress": "_elapsed_",
    "row": r" *\d\S*s +\d.*",
}
_FAILS = r"Audit check \S+ FAIL|(?:Error|ERROR): "


def parse(log: Log) -> Iterator[Metric]:
    columns: list[str] = []
    scan = Scan(log, _LINES, fails=_FAILS, open_ended=True)
    begun = finished = False
    for kind, match in scan:
        if kind != "row":
            columns = re.findall(r"[^_]+", match[0]) if kind == "heading" else []
            begun, finished = True, False
            continue
        # The last heading of the table of results has no cell.
        if columns and len(match[0].split()) != len(columns) - ("result" in columns):
            raise unreadable(match[0])
        cells = dict(zip(columns, match[0].split(), strict=False))
        if "tpmC" in cells and "efc" in cells:
            yield FIGURES["new_order_rate"].of(cells["tpmC"], "/min", primary=True)
            yield FIGURES["tpmc"].of(cells["tpmC"])
            yield FIGURES["efficiency"].of(cells["efc"])
            yield from _latencies("latency", cells, {})
            columns, finished = [], True
        elif cells.keys() >= {"errors", "ops/sec(cum)"}:
            yield FIGURES["errors"].of(cells["errors"])
            if "total" in cells:
                labels = {"transaction": cells["total"]}
                yield FIGURES["transaction_rate"].of(_rate(cells), "", labels)
                yield from _latencies("transaction", cells, labels)
    if begun and not finished:
        raise ParseError(f"the log is cut off before tpmC, at {scan.last_line}")


def _rate(cells: dict[str, str]) -> float:
    """Return the printed rate or, where its one decimal is too coarse, one from the total."""
    printed, total, elapsed = (
        quantity(cells.get(column, 0))[0] for column in ("ops/sec(cum)", "ops(total)", "elapsed")
    )
    return total / elapsed if printed < min(10, elapsed) else printed


def _latencies(prefix: str, cells: dict[str, str], labels: dict[str, str]) -> Iterator[Metric]:
    for column, printed in cells.items():
        if statistic := {"avg(ms)": "mean", "pMax(ms)": "max"}.get(column):
            yield FIGURES[f"{prefix}_{statistic}"].of(printed, "ms", labels)
        elif rank := re.fullmatch(r"p(\d+)\(ms\)", column):
            yield percentile(FIGURES[f"{prefix}_p*"], rank[1]).of(printed, "ms", labels)


PARSER = Parser(
    name="tpcc",
    parse=lambda log: without_idle_latencies(parse(log)),
    clues=["_elapsed_", "    ", "Audit check", "Error: ", "ERROR: "],
    figures=[*FIGURES.values()],
    description="It reads `cockroach workload run tpcc`. The label is `transaction`. A failed "
    "audit check is an error, but a skipped one is not. The primary is "
    "`new_order_rate`.",
)
