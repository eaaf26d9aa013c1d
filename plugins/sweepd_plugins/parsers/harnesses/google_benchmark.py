"""Google Benchmark."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepd.plugin import Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    Owners,
    apart,
    bandwidth,
    by_name,
    count,
    named,
    rate,
    seconds,
    spelling,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text, quoted, unreadable

FIGURES = by_name(
    seconds("real_time", "Real time of an iteration"),
    seconds("cpu_time_per_iteration", "CPU time of an iteration"),
    seconds("real_time_median", "With repetitions: their median"),
    seconds("real_time_stddev", "With repetitions: their standard deviation"),
    bandwidth("bytes_per_second", "From `SetBytesProcessed`"),
    rate("items_per_second", "From `SetItemsProcessed`"),
    count("counter_*", None, "Each user counter; in the text a rate or time shows as one"),
)
_BOOKKEEPING = {
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index"),
    *("threads", "iterations", "real_time", "cpu_time"),
}
_APART = "rename one, or run each program as an item of its own"
_AGGREGATES = ("mean", "median", "stddev")

_Rows = dict[tuple[str, str], list[Metric]]
"""Each row's metrics, by benchmark and aggregate, which is empty for a plain row."""


def _summarised(rows: _Rows) -> Iterator[Metric]:
    for name in dict.fromkeys(name for name, _ in rows):
        labels = {"benchmark": name}
        for metric in rows.get((name, "mean")) or rows.get((name, ""), []):
            yield replace(
                metric, labels=labels | {**metric.labels}, primary=metric.name == "real_time"
            )
        for aggregate in ("median", "stddev"):
            if row := rows.get((name, aggregate)):
                yield FIGURES[f"real_time_{aggregate}"].of(row[0].value, "", labels)


def _times(real: str | float, cpu: str | float, unit: str) -> list[Metric]:
    return [FIGURES["real_time"].of(real, unit), FIGURES["cpu_time_per_iteration"].of(cpu, unit)]


def _counter(name: str, value: float, suffix: str = "") -> Metric:
    if name in ("bytes_per_second", "items_per_second"):
        return FIGURES[name].of(value)
    figure = named(FIGURES["counter_*"], name)
    if suffix:
        figure = (rate if suffix == "/s" else seconds)(figure.name, "")
    return figure.of(value, "", spelling("counter", name))


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    owners = Owners(_APART)
    for document in documents:
        rows: _Rows = {}
        for run in document.get("benchmarks", []) if isinstance(document, dict) else []:
            if run.get("error_occurred"):
                raise ParseError(f"{run['name']} failed: {quoted(run['error_message'])}")
            aggregate = run.get("aggregate_name", "")
            if aggregate in ("", *_AGGREGATES) and not run.get("skipped"):
                program = document["context"].get("executable")
                owners.note(run.get("run_name", run["name"]), (program, run.get("family_index")))
                row = _times(run["real_time"], run["cpu_time"], run["time_unit"])
                rows[run.get("run_name", run["name"]), aggregate] = row + apart(
                    (key, _counter(key, value))
                    for key, value in run.items()
                    if key not in _BOOKKEEPING and type(value) in (int, float)
                )
        yield from _summarised(rows)


_LINES = {
    "heading": r"Benchmark +Time +CPU +Iterations(.*)",
    # The lookahead, for a unit and the iterations, spares other lines the slow search that follows.
    "row": r"(?=.*s(?<=[ num]s) +\d)"
    r"(\S.*?)(?<! ) +(\S+) ([num]?s) +(\S+) [num]?s +\d+( .*|)$",
    "other": r"-{20}|\S.* (?:% |SKIPPED: )|\S.*_BigO ",
    "program": r"Running (\S+)$",
    UNREAD: r".*\d [num]?s {2,}\S+ [num]?s\b|\S+ {2,}[\d.]+ [num]?s {3}",
}
_PREFIXES = "pnum kMGTP"


def _printed_counter(name: str, printed: str) -> Metric:
    match = re.fullmatch(r"(.*?(?:nan|inf|\d))(?:([pnumkKMGTP])(i)?)?(/s|s)?", printed)
    if not match:
        raise ParseError(f"the counter {name} is {quoted(printed)}, which is not a number")
    number, prefix, is_binary, suffix = match.groups("")
    power = _PREFIXES.index(prefix.replace("K", "k") or " ") - _PREFIXES.index(" ")
    # Older versions print no `i`, though bytes have always gone in steps of 1024.
    step = 1024.0 if is_binary or (name == "bytes_per_second" and power > 0) else 1000.0
    return _counter(name, quantity(number)[0] * step**power, suffix)


def _from_text(log: Log) -> Iterator[Metric]:
    rows: dict[str, list[list[Metric]]] = {}
    columns: list[str] | None = None
    program, owners = "", Owners(_APART)
    start, fails = r"Run on \(\d+ X ", r".* ERROR OCCURRED: '"
    for kind, match in Scan(log, _LINES, start, _LINES["heading"], fails, open_ended=True):
        if kind == "start":
            yield from _summarised(_by_aggregate(rows))
            rows = {}
        elif kind == "program":
            program = match[1]
        elif kind == "heading":
            columns = match[1].removesuffix("UserCounters...").split()
        elif kind == "row" and columns is not None:
            name, real, unit, cpu, rest = match.groups()
            owners.note(name, program)
            # A counter's cell is blank where a benchmark lacks it, and the others would shift.
            if len(rest.split()) < len(columns):
                raise unreadable(match.string)
            counters = zip(columns, rest.split(), strict=False) if columns else _named(rest)
            figures = apart((key, _printed_counter(key, text)) for key, text in counters)
            rows.setdefault(name, []).append(_times(real, cpu, unit) + figures)
    yield from _summarised(_by_aggregate(rows))


def _named(rest: str) -> list[tuple[str, str]]:
    """Read the counters that follow the iterations. A label, which is free text, comes last."""
    return re.findall(r" ([^=\s]+)=(-?\d[\d.e+-]*[pnumkKMGTP]?i?(?:/s|s)?)(?= |$)", rest)


def _by_aggregate(rows: dict[str, list[list[Metric]]]) -> _Rows:
    keyed: _Rows = {}
    for name, repeats in rows.items():
        base, _, aggregate = name.rpartition("_")
        # A benchmark may itself be called BM_mean.
        if aggregate in _AGGREGATES and (base in rows or f"{base}_stddev" in rows):
            keyed[base, aggregate] = repeats[-1]
        elif len(repeats) > 1 and f"{name}_mean" not in rows:
            raise ParseError(
                f"two benchmarks are called {name!r}, or the log is cut off before their mean"
            )
        else:
            keyed[name, ""] = repeats[-1]
    return keyed


PARSER = Parser(
    name="google-benchmark",
    parse=json_or_text('"context"', _from_json, _from_text),
    clues=[
        *("Run on (", "Running ", "Iterations", "ERROR OCCURRED", '"real_time"'),
        *(" ns  ", " us  ", " ms  ", " s  "),
    ],
    figures=[*FIGURES.values()],
    description="It reads the console table or JSON. With repetitions, each figure is their "
    "mean. The label is `benchmark`. A benchmark that reports an error fails the "
    "attempt. The primary is the first benchmark's `real_time`.",
)
