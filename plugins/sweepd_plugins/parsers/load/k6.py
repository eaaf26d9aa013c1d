"""Grafana k6."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    apart,
    bandwidth,
    by_name,
    count,
    percentile,
    rate,
    seconds,
    slug,
    with_primary,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text

FIGURES = by_name(
    seconds("http_req_duration_p*", "Percentiles of the time of a request"),
    rate("http_reqs_rate", "Requests a second"),
    Figure("http_req_failed", "ratio", "lower", "Requests that failed"),
    Figure("checks", "ratio", "higher", "Checks that passed"),
    bandwidth("data_received_rate", "Bytes read a second"),
    count(
        "*",
        None,
        "Each other metric, your own too: a trend as `NAME_mean`, `_min`, `_median`, `_max` and "
        "`_p*`; a counter as `NAME` and `NAME_rate`; a rate or gauge as `NAME`",
    ),
)
_TIMES = r"http_req_.*|ws_(?:connecting|ping)|.*_duration"
_STATISTICS = {"avg": "mean", "min": "min", "med": "median", "max": "max"}
_FAILS = r".*level=error .*(?:[Tt]est run was aborted|test aborted)|ERRO\[\d+\] .*aborted"
_Printed = str | float


def _trend(name: str, values: dict[str, _Printed], unit: str) -> list[Metric]:
    metrics = []
    for key, printed in values.items():
        figure = count(f"{name}_{_STATISTICS.get(key, 'p*')}", None, "")
        if rank := re.fullmatch(r"p\((.+)\)", key):
            figure = percentile(figure, rank[1])
        if rank or key in _STATISTICS:
            value, base = quantity(printed, unit)
            metrics.append(Metric(figure.name, value, base, "lower" if base == "seconds" else None))
    # k6 gives zeros for a step that no request reached.
    is_unmeasured = all(each.unit == "seconds" and not each.value for each in metrics)
    if metrics and is_unmeasured and name == "http_req_duration":
        raise ParseError("no request was answered")
    return [] if is_unmeasured else metrics


def _counter(name: str, total: _Printed, per_second: _Printed) -> list[Metric]:
    if name in ("data_sent", "data_received"):
        sum_, speed = Figure(name, "bytes", None, ""), bandwidth(f"{name}_rate", "")
    else:
        sum_, speed = count(name, None, ""), rate(f"{name}_rate", "")
    return [sum_.of(total), speed.of(per_second)]


def _ratio(name: str, printed: _Printed) -> list[Metric]:
    return [FIGURES.get(name, Figure(name, "ratio", None, "")).of(printed)]


def _finished(by_title: dict[str, list[Metric]]) -> list[Metric]:
    # A submetric has a name of its own, so that an objective means the whole.
    spelt = []
    for title, found in sorted(by_title.items()):
        tags = title.partition("{")[2].strip(" }")
        tagged = [replace(m, name=f"tagged_{m.name}", labels={"tags": tags}) for m in found]
        spelt += [(title, each) for each in (tagged if tags else found)]
    headlines = [
        f"{of}_duration_{how}" for of in ("http_req", "iteration") for how in ("p95", "mean")
    ]
    return with_primary(apart(spelt), *headlines)


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    for document in documents:
        if isinstance(document, dict) and "root_group" in document:
            every = document["metrics"].items()
            yield from _finished({title: _read_json(title, each) for title, each in every})


def _read_json(title: str, metric: Any) -> list[Metric]:
    name, values = slug(title.partition("{")[0]), metric.get("values", metric)
    if "passes" in values:
        tries = values["passes"] + values["fails"]
        return _ratio(name, values["passes"] / tries) if tries else []
    if "rate" in values:
        return _counter(name, values["count"], values["rate"])
    if "value" in values:
        return [count(name, None, "").of(values["value"])]
    # Only `handleSummary` says what a trend holds.
    is_time = metric["contains"] == "time" if "contains" in metric else re.fullmatch(_TIMES, name)
    return _trend(name, values, "ms" if is_time else "")


_TITLE = r" +(?:[✓✗] )?(\w+(?:[ .-]\w+)*|\{ .* \})\.{3,}: "
_LINES = {
    "trend": rf"{_TITLE}((?:(?:avg|min|med|max|count|p\(\S+\))=\S+ *)+)$",
    "ratio": rf"{_TITLE}(\S+%) +(\d+ out of \d+|✓ \d+ +✗ \d+)$",
    "counter": rf"{_TITLE}(\S+(?: \w?B)?) +(\S+(?: \w?B)?/s)$",
    "gauge": rf"{_TITLE}(\S+) +min=\S+ +max=\S+$",
    # Saved in a Windows code page, the tick before a title becomes other characters.
    UNREAD: rf"(?: +\S{{1,3}})?{_TITLE}",
}


def _from_text(log: Log) -> list[Metric]:
    found: dict[str, list[Metric]] = {}
    name = ""
    for kind, match in Scan(
        log, _LINES, end=" +█ (?:SCENARIO|GROUP): ", fails=_FAILS, open_ended=True
    ):
        if kind == "end":  # the same names recur there, for a part of the run
            break
        title = match[1].replace("checks_succeeded", "checks")
        name, title = (name, name + title) if title[0] == "{" else (slug(title), title)
        if kind == "trend":
            found[title] = _trend(name, dict(re.findall(r"(\S+)=(\S+)", match[2])), "")
        elif kind == "ratio":
            found[title] = _ratio(name, match[2]) if re.search("[1-9]", match[3]) else []
        elif kind == "counter":
            found[title] = _counter(name, match[2], match[3])
        else:
            found[title] = [Metric(name, *quantity(match[2]), None)]
    if found and not found.keys() >= {"iterations", "data_sent"}:
        raise ParseError("the log is cut off before the summary ends")
    return _finished(found)


PARSER = Parser(
    name="k6",
    parse=json_or_text('"root_group"', _from_json, _from_text, _FAILS),
    clues=["...: ", "█", "root_group", "aborted"],
    figures=[*FIGURES.values()],
    description="It reads the closing summary, the file of `--summary-export`, or the JSON of "
    "`handleSummary`. A submetric is `tagged_NAME`, with the label `tags`. Failed "
    "requests are figures, so give `http_req_failed` a `max`. The primary is "
    "`http_req_duration_p95`, or else `iteration_duration_p95`.",
)
