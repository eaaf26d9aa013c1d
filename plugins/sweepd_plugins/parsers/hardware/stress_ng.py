"""stress-ng."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    Namesakes,
    bandwidth,
    by_name,
    count,
    rate,
    seconds,
)
from sweepd_plugins.parsers._reading import Scan, unreadable

FIGURES = by_name(
    rate("ops_per_second", "Bogo operations a second of real time"),
    rate("ops_per_cpu_second", "Bogo operations a second of CPU time"),
    count("ops", "higher", "Bogo operations"),
    seconds("real_time", "Length of the run"),
    seconds("user_time", "CPU time in the stressor"),
    seconds("system_time", "CPU time in the kernel"),
    Figure("cpu_use", "ratio", None, "CPU used by each instance"),
    Figure("peak_memory", "bytes", "lower", "Greatest resident set size"),
    rate("detail_rate", "A miscellaneous figure that is a rate"),
    bandwidth("detail_bandwidth", "A miscellaneous figure in MB a second"),
    seconds("detail_time", "A miscellaneous figure that is a time"),
)
# In the order of the table's columns: the key in YAML, the figure, the unit.
_COLUMNS = {
    "bogo-ops": ("ops", ""),
    "wall-clock-time": ("real_time", ""),
    "user-time": ("user_time", ""),
    "system-time": ("system_time", ""),
    "bogo-ops-per-second-real-time": ("ops_per_second", ""),
    "bogo-ops-per-second-usr-sys-time": ("ops_per_cpu_second", ""),
    "cpu-usage-per-instance": ("cpu_use", "%"),
    "max-rss": ("peak_memory", "KiB"),
}
# Its first word can pass for a wrapper's prefix and be taken off, which must hide no line.
_PREFIX = r"(?:(?:stress-ng: [^\[]*|\w+: +)\[\d+\] )?"
_LINES = {
    "heading": rf"{_PREFIX}stressor +bogo ops",
    "row": rf"{_PREFIX}([a-z][\w-]*)((?: +\d\S*){{6,8}})$",
    "detail": rf"{_PREFIX}([a-z][\w-]*) +(\d\S*) (.+) \(\w+ mean of \d+ instances?\)$",
    "like_a_row": rf"{_PREFIX}[a-z][\w-]* +(?:\d+ +(?:\S+ +)?\d+[.,]\d+ |.* mean of \d+ inst)",
    "yaml_stressor": r" +- stressor: (\S+)",
    "yaml_value": rf" +({'|'.join(_COLUMNS)}): (\S+)",
}


def parse(log: Log) -> list[Metric]:
    # A stressor that was skipped has a row of zeros.
    metrics = list(_read(log))
    skipped = [each.labels for each in metrics if each.name == "real_time" and not each.value]
    value = {(each.name, str(each.labels)): each.value for each in metrics}

    def unrounded(metric: Metric) -> Metric:
        if metric.name != "ops_per_second" or metric.value:
            return metric
        ops, time = (value.get((name, str(metric.labels))) for name in ("ops", "real_time"))
        return replace(metric, value=ops / time) if ops and time else metric

    return [unrounded(each) for each in metrics if each.labels not in skipped]


def _read(log: Log) -> Iterator[Metric]:
    in_table, ran, width = False, False, 0
    stressor, namesakes = dict[str, str](), Namesakes()
    for kind, match in Scan(
        log,
        _LINES,
        start=f"{_PREFIX}dispatching hogs|system-info:$",
        end=rf"{_PREFIX}successful run completed|\.\.\.$",
        fails=rf"{_PREFIX}unsuccessful run completed|stress-ng: (?:\S+ )?fail: |fail: +\[",
        open_ended=True,
    ):
        if kind == "start":
            ran, namesakes = True, Namesakes()
        elif kind == "heading":
            in_table, namesakes = True, Namesakes()
            width = 6 + ("CPU used" in match.string) + ("RSS" in match.string)
        elif kind == "row" and in_table and len(match[2].split()) == width:
            labels = namesakes.numbered({"stressor": match[1]})
            for key, printed in zip(_COLUMNS, match[2].split(), strict=False):
                yield from _column(labels, key, printed)
        elif "row" in kind and in_table:
            raise unreadable(match.string)
        elif kind == "detail" and in_table:
            yield from _detail(*match.groups())
        elif kind == "yaml_stressor":
            stressor = namesakes.numbered({"stressor": match[1]})
        elif kind == "yaml_value" and stressor:
            yield from _column(stressor, match[1], match[2])
    if ran and not (in_table or stressor):
        raise ParseError("the run printed no figures; add --metrics or --metrics-brief")


def _column(labels: dict[str, str], key: str, printed: str) -> Iterator[Metric]:
    name, unit = _COLUMNS[key]
    metric = FIGURES[name].of(printed, unit, labels, primary=name == "ops_per_second")
    if metric.value or name not in ("ops_per_cpu_second", "peak_memory"):  # zero if not known
        yield metric


def _detail(stressor: str, printed: str, what: str) -> Iterator[Metric]:
    labels = {"stressor": stressor, "detail": what}
    if time := re.match(r"(nano|micro|milli)sec", what):
        yield FIGURES["detail_time"].of(printed, f"{time[1]}seconds", labels)
    elif size := re.match(r"([KMG])B\b.* per sec", what):
        yield FIGURES["detail_bandwidth"].of(printed, f"{size[1]}iB/s", labels)
    elif "per sec" in what and not re.search(r"\b[KMG](?:B|fl|[a-z]*-?ops)", what):
        yield FIGURES["detail_rate"].of(printed, "", labels)


PARSER = Parser(
    name="stress-ng",
    parse=parse,
    clues=["    ", " mean of ", "dispatching hogs", "run completed", "fail: ", "system-info:"],
    figures=[*FIGURES.values()],
    description="It reads the table of `--metrics` or `--metrics-brief`, or the file of "
    "`--yaml`. The labels are `stressor` and, for miscellaneous figures, `detail`. A "
    "stressor that was skipped is left out. The primary is the first stressor's "
    "`ops_per_second`.",
)
