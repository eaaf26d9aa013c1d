"""Linux's perf stat."""

import re
from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    by_name,
    count,
    seconds,
    slug,
    with_primary,
)
from sweepd_plugins.parsers._reading import Scan, json_or_text, unreadable

FIGURES = by_name(
    seconds("elapsed", "Real time, which `-x` and `-j` give only with `-e duration_time`"),
    seconds("user_time", "CPU time in the program"),
    seconds("system_time", "CPU time in the kernel"),
    seconds("task_clock", "CPU time"),
    Figure("instructions_per_cycle", "ratio", "higher", "Where both were counted"),
    count("*", "lower", "Each other event, such as `page_faults`, in its own unit if it has one"),
)
_SIGNALS = "Segmentation fault|Killed|Aborted|Terminated|Bus error|Illegal instruction"
_FAILS = rf"Workload failed|\S+: (?:{_SIGNALS}|Floating point exception)$"
_PARTS = {"interval", "cpu", "core", "socket", "die", "node", "thread", "cgroup"}
_SPLIT = "the counts are split by interval, processor, thread or cgroup; ask perf for totals"
_TIMES = {"time elapsed": "elapsed", "user": "user_time", "sys": "system_time"}
_LINES = {
    "time": r" +(\S+)(?: \+- \S+)? seconds (time elapsed|user|sys)\b",
    # A unit stands one space from its count. Further off, it is an event with a cgroup after it.
    "counter": r" +(\d[^ ]*) (?:(\w+) +| *)([a-zA-Z]\S*)(?: +[#(].*)?$",
    "csv": r"(\d+(?:[.,]\d+)?)[,;|\t]([a-zA-Z]*)[,;|\t]([a-zA-Z][^ ;|\t]{0,200}?)"
    r"(?:[,;|\t][\d.,]{1,9}%)?[,;|\t]\d+[,;|\t]\d+[.,]\d\d(?:[,;|\t]|$)",
    "like_a_counter": r" +\d[^#]* [a-zA-Z]",
    "split": r"(?:CPU\d+|[SN]\d+(?:-\w+)* +\d+| *\S+-\d+) +[\d<]",
    "uncounted": r"<not \w+>",
    "like_csv": r"[^,;|\t]*+[,;|\t][a-zA-Z]*[,;|\t][a-zA-Z]\S*[,;|\t]\d+[,;|\t]\d+[.,]\d\d\b",
}


def _counter(printed: str | float, unit: str, event: str) -> Metric:
    plain = re.sub(r"^cpu\w*/([\w.-]+)/\w*$|:[ukhHGpP]+$", lambda match: match[1] or "", event)
    if not unit and plain in ("task-clock", "cpu-clock"):
        # Old versions print bare milliseconds, with decimals, and some new ones bare nanoseconds.
        unit = "ms" if re.search(r"[.,]0*[1-9]|[.,]\d\d$", str(printed)) else "ns"
    value, base = quantity(printed, unit)
    name = "elapsed" if plain == "duration_time" else slug(plain.replace("/", "_"))
    labels = {"event": event} if plain != event and name != "elapsed" else {}
    return Metric(name, value, base, "lower", labels)


def _finished(metrics: list[Metric]) -> list[Metric]:
    # Only like is set against like: the last report's counts, with one modifier and core type.
    cycles, instructions = (
        {
            re.sub(event, "", each.labels.get("event", "")): each.value
            for each in metrics
            if re.fullmatch(event, each.name)
        }
        for event in ("(?:cpu[-_])?cycles", "instructions")
    )
    both = [scope for scope in cycles if cycles[scope] and instructions.get(scope)]
    if both:
        ratio = sum(instructions[at] for at in both) / sum(cycles[at] for at in both)
        metrics = [*metrics, FIGURES["instructions_per_cycle"].of(ratio)]
    return with_primary(metrics, "elapsed")


def _from_json(counters: Iterator[Any]) -> list[Metric]:
    metrics = []
    for counter in counters:
        if counter.keys() & _PARTS:
            raise ParseError(_SPLIT)
        if not counter["counter-value"].startswith("<"):
            metrics.append(_counter(counter["counter-value"], counter["unit"], counter["event"]))
    return _finished(metrics)


def _from_text(log: Log) -> list[Metric]:
    metrics: list[Metric] = []
    rows: list[tuple[str, ...]] = []
    start, end = " Performance counter stats for", r" +\S.* seconds time elapsed"
    scan = Scan(log, _LINES, start, end, _FAILS, open_ended=True)
    for kind, match in scan:
        if kind == "start":
            rows = []
        elif kind == "counter" and scan.is_open:
            rows.append(match.groups(""))
        elif kind == "split" and scan.is_open:
            raise ParseError(_SPLIT)
        elif (kind == "like_a_counter" and scan.is_open) or (kind == "like_csv" and metrics):
            raise unreadable(match.string)
        elif kind == "csv":
            metrics.append(_counter(*match.groups("")))
        elif kind == "time":
            # Only here does it show whether 24.320 is twenty-four thousand.
            separators = r"[.'’\s]" if "," in match[1] else r"[,'’\s]"
            metrics += [_counter(re.sub(separators, "", row[0]), *row[1:]) for row in rows]
            metrics.append(FIGURES[_TIMES[match[2]]].of(match[1]))
            rows = []
    return _finished(metrics)


PARSER = Parser(
    name="perf-stat",
    parse=json_or_text('"counter-value"', _from_json, _from_text, _FAILS),
    clues=[
        *("counter", " seconds ", ",,", ";;", "||", "\t\t", "100.00", "100,00", "msec"),
        *("Workload failed", "Segmentation", "Killed", "Aborted", "Terminated", "Bus error"),
        *("Illegal instr", "Floating point", "    "),
    ],
    figures=[*FIGURES.values()],
    description="It reads the totals of `perf stat`, as text in any locale, `-x` or `-j`. Events "
    "that were not counted are left out, and counts that are split, as by `-A`, are "
    "an error. An event with a modifier or core type has the label `event`. The "
    "primary is `elapsed`, or else the first event.",
)
