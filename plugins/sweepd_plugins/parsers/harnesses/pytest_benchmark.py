"""pytest-benchmark."""

import re
from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    Owners,
    by_name,
    count,
    rate,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import Scan, json_or_text, unreadable

FIGURES = by_name(
    seconds("mean", "Mean time of a call"),
    seconds("median", "Median time"),
    seconds("min", "Quickest round"),
    seconds("max", "Slowest round"),
    seconds("stddev", "Standard deviation"),
    seconds("iqr", "Interquartile range"),
    rate("ops", "Calls a second"),
    count("rounds", None, "Rounds measured"),
)
_FAILS = r"(?:=+ )?\d+ (?:failed|errors?)\b.* in \d"
_LINES = {
    "heading": r"Name \(time in (\w+)\) +(.*)",
    "row": r"(?=.*\.\d{4})\S.* [\d,]+\.\d{4}\b.*",
    "like_a_row": r"\S.* {2,}(?:\d|nan|inf).*",
}


def _from_json(documents: Iterator[Any]) -> list[Metric]:
    metrics = []
    for test in (test for document in documents for test in document["benchmarks"]):
        labels = {"test": test["name"], "file": test["fullname"].removesuffix(f"::{test['name']}")}
        metrics += _known([f.of(test["stats"][name], "", labels) for name, f in FIGURES.items()])
    return with_primary(metrics, "mean")


def _known(metrics: list[Metric]) -> list[Metric]:
    # The spread of one round is given as zero.
    is_lone = any(each.name == "rounds" and each.value == 1 for each in metrics)
    return [each for each in metrics if not (is_lone and each.name in ("stddev", "iqr"))]


def _from_text(log: Log) -> list[Metric]:
    tables: list[list[Metric]] = []
    time_unit, columns = "", []
    advice = "use `--benchmark-json`, or `--benchmark-name=long`"
    owners = Owners(advice)
    scan = Scan(log, _LINES, _LINES["heading"], "Legend:", _FAILS)
    for kind, match in scan:
        if kind == "heading":
            time_unit, columns = match[1], re.findall(r"(\w+)(?: \((\S+)\))?", match[2])
            tables.append([])
        elif kind == "row" and scan.is_open:
            if row := _known(list(_row(match[0], columns, time_unit))):
                owners.note(row[0].labels["test"], match[0])
                tables[-1] += row
        elif kind == "like_a_row" and scan.is_open:
            raise unreadable(match[0])
        elif kind == "end":
            owners = Owners(advice)
    # Rows come quickest first, so the first row is not the same test in every run.
    in_order = (sorted(table, key=lambda metric: metric.labels["test"]) for table in tables)
    return with_primary((metric for table in in_order for metric in table), "mean", "median")


def _row(line: str, columns: list[tuple[str, str]], time_unit: str) -> Iterator[Metric]:
    without_ratios = re.sub(r"(?<=\d) \(>?(?:[\d.]+|inf)\)", "", line)
    test, *cells = without_ratios.rsplit(None, len(columns))
    if len(cells) < len(columns) or re.search(r"  [\d,]+\.\d{4}$", test):
        raise unreadable(line)
    if re.search(r" \(\d{4}\S*\)$", test):  # A saved run, shown by --benchmark-compare.
        return
    labels = {"test": test.removesuffix(" (NOW)")}
    for (column, unit), printed in zip(columns, cells, strict=True):
        if figure := FIGURES.get(column.lower()):
            unit = time_unit if figure.unit == "seconds" else unit
            yield figure.of(printed.replace(",", ""), unit, labels)


PARSER = Parser(
    name="pytest-benchmark",
    parse=json_or_text('"machine_info"', _from_json, _from_text, _FAILS),
    clues=["Name (time", "Legend:", ")  ", "0.0)", "    ", " failed", " error", "machine_info"],
    figures=[*FIGURES.values()],
    description="It reads the tables, or the file of `--benchmark-json`. The labels are `test` "
    "and, in JSON, `file`. Namesakes in the tables are an error. The primary is the "
    "`mean` of the first test, which in a table is the first by name.",
)
