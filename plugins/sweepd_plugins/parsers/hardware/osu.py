"""The OSU micro-benchmarks."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sweepd.plugin import Figure, Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    Owners,
    bandwidth,
    by_name,
    latencies,
    percentile,
    rate,
    seconds,
    within,
)
from sweepd_plugins.parsers._reading import Scan, unreadable

FIGURES = by_name(
    bandwidth("bandwidth", "Bytes a second"),
    rate("message_rate", "Messages a second"),
    seconds("latency", "Mean latency; of a non-blocking collective, the overall time"),
    *latencies("a rank or message", "min", "max", "p*"),
    seconds("compute_time", "Non-blocking collectives: time computing"),
    seconds("communication_time", "Non-blocking collectives: time communicating"),
    Figure("overlap", "ratio", "higher", "Non-blocking collectives: overlap of the two"),
)
_COLUMNS = {
    r".*MB/s\)?": ("bandwidth", "MB/s"),
    r"Messages/s": ("message_rate", ""),
    r"(?:(?:Avg )?Latency|Overall) ?\(us\)": ("latency", "us"),
    r"Min Latency ?\(us\)": ("latency_min", "us"),
    r"Max Latency ?\(us\)": ("latency_max", "us"),
    r"P(\d+) Tail Lat ?\(us\)": ("latency_p*", "us"),
    r"Compute ?\(us\)": ("compute_time", "us"),
    r"Pure Comm\. ?\(us\)": ("communication_time", "us"),
    r"Overlap ?\(%\)": ("overlap", "%"),
}
_LINES = {
    "title": r"# OSU (.+?)(?: v\d\S*)?$",
    "datatype": r"# Datatype: (\w+)",
    "setting": r"# (?:\[ pairs|Send Buffer|Window creation|Synchronization).*",
    "heading": r"[# ] +((?:Size|Avg Latency|Overall\().*)",
    "row": r" *\d\S*(?: +(?:\d\S*|Pass|-?nan|inf))*$",
    "like_a_row": r"\d+ {3,}\S",
}
_FAILS = (
    r" *\d+ .* Fail\b|.*DATA VALIDATION ERROR|.*\*\*\* Process received signal"
    r"|.*BAD TERMINATION OF|mpirun (?:noticed|detected) that|This test requires"
)
_USUAL_SIZE = "1048576"


def parse(log: Log) -> list[Metric]:
    scoped: list[tuple[str, Metric]] = []
    columns: list[str] = []
    title = test = settings = ""
    owners = Owners("their settings differ, so run each as an item of its own", "tests")
    for kind, match in Scan(log, _LINES, fails=_FAILS, open_ended=True):
        if kind == "title":
            title, test, settings = match[1], match[1], ""
        elif kind == "setting":
            settings += match[0]
        elif kind == "datatype":
            test = f"{title} {match[1]}"
        elif kind == "heading" and title:
            columns = re.split(r"\s{2,}|(?<=\)) |(?<=^Size) ", match[1])
        elif kind == "row" and len(cells := match[0].split()) == len(columns):
            owners.note(test, settings)
            scoped += [(test, metric) for metric in _row(dict(zip(columns, cells, strict=True)))]
        elif columns and "row" in kind and _is_in_a_table(match.string):
            raise unreadable(match.string)
    if not scoped:
        return []
    metrics = [each for test, metric in scoped for each in within("test", test, [metric])]
    first_test, first = scoped[0]
    sizes = {
        metric.labels.get("size"): index
        for index, (test, metric) in enumerate(scoped)
        if (test, metric.name) == (first_test, first.name)
    }
    chosen = sizes.get(_USUAL_SIZE, max(sizes.values()))
    metrics[chosen] = replace(metrics[chosen], primary=True)
    return metrics


def _is_in_a_table(line: str) -> bool:
    # Of a lone number, only a size is.
    return not line.isdecimal() or (len(line) < 20 and int(line).bit_count() == 1)


def _row(cells: dict[str, str]) -> Iterator[Metric]:
    labels = {"size": cells["Size"]} if "Size" in cells else {}
    for column, printed in cells.items():
        for pattern, (name, unit) in _COLUMNS.items():
            if (match := re.fullmatch(pattern, column)) and "Tail BW" not in column:
                figure = percentile(FIGURES[name], match[1]) if match.groups() else FIGURES[name]
                yield figure.of(printed, unit, labels)


PARSER = Parser(
    name="osu",
    parse=parse,
    clues=[
        *("# OSU", "# Datatype", "    ", "VALIDATION", "received signal", "BAD TERMINATION"),
        *("mpirun ", "This test req", "(us)"),
        *("# [ pairs", "# Send Buf", "# Synchro", "# Window"),
    ],
    figures=[*FIGURES.values()],
    description="It reads the tables of the point-to-point, one-sided and collective tests. The "
    "labels are `size`, in bytes, and `test`. The primary is the first column at 1 "
    "MiB, or else at the largest size.",
)
