"""fio 3."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    bandwidth,
    by_name,
    percentile,
    rate,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan, json_or_text, quoted

_DIRECTIONS = ("read", "write", "trim", "mixed")
_RANKS = (50, 90, 95, 99, 99.9, 99.99)

FIGURES = by_name(
    bandwidth("*_bandwidth", "Bytes a second"),
    rate("*_iops", "Operations a second"),
    Figure("*_bytes", "bytes", "higher", "Bytes moved"),
    seconds("*_latency_mean", "Mean total latency (`lat`)"),
    seconds("*_clat_mean", "Mean completion latency"),
    seconds("*_clat_max", "Greatest completion latency"),
    seconds("*_clat_p*", "Percentiles of completion latency: 50, 90, 95, 99, 99.9 and 99.99"),
    bandwidth("total_*_bandwidth", "Of a `group` that holds jobs of several names"),
    rate("total_*_iops", "Of a `group` that holds jobs of several names"),
)
_FAILS = r"fio: (?:terminating on signal|pid=\d+, (?:err=|got signal))|.*\): err= ?[1-9]"


@dataclass
class _Flow:
    """What one job did in one direction."""

    job: str
    group: str
    direction: str
    runtime: float
    metrics: dict[str, Metric] = field(default_factory=dict)

    def add(self, what: str, printed: str | float, unit: str = "") -> None:
        self.metrics[what] = self._figure(what).of(printed, unit)

    def add_percentile(self, rank: str, printed: str | float, unit: str) -> None:
        if quantity(rank)[0] in _RANKS:
            metric = percentile(self._figure("clat_p*"), rank).of(printed, unit)
            self.metrics[metric.name.partition("_")[2]] = metric

    def _figure(self, what: str) -> Figure:
        return replace(FIGURES[f"*_{what}"], name=f"{self.direction}_{what}")


def _merged(flows: list[_Flow], what: str) -> Metric:
    """Merge jobs that ran side by side, as `group_reporting` would."""
    flows = [flow for flow in flows if what in flow.metrics]
    values = [flow.metrics[what].value for flow in flows]
    if len(flows) == 1:
        return flows[0].metrics[what]
    if what in ("bandwidth", "iops"):
        longest = max(flow.runtime for flow in flows)
        value = sum(flow.metrics[what].value * flow.runtime for flow in flows) / longest
    elif what.endswith("_mean"):
        operations = [max(flow.metrics["iops"].value * flow.runtime, 1) for flow in flows]
        value = sum(map(operator.mul, values, operations)) / sum(operations)
    else:
        # Percentiles cannot be merged, so the worst job's stand in.
        value = sum(values) if what == "bytes" else max(values)
    return replace(flows[0].metrics[what], value=value)


def _metrics(flows: list[_Flow]) -> list[Metric]:
    jobs, groups = defaultdict(list), defaultdict(list)
    for flow in flows:
        jobs[flow.job, flow.group, flow.direction].append(flow)
        groups[flow.group, flow.direction].append(flow)
    of_jobs = [
        replace(_merged(clones, what), labels={"job": job, "group": group})
        for (job, group, _), clones in jobs.items()
        for what in clones[0].metrics
    ]
    totals = [
        replace(_merged(members, what), name=f"total_{direction}_{what}", labels={"group": group})
        for (group, direction), members in groups.items()
        if len({flow.job for flow in members}) > 1
        for what in ("bandwidth", "iops")
    ]
    return with_primary(of_jobs + totals)


def _from_json(documents: Iterator[Any]) -> Iterator[Metric]:
    for report in documents:
        if report["fio version"].startswith("fio-2."):
            raise ParseError("this is fio 2, whose JSON has other units; use fio 3")
        flows = []
        for job in report.get("jobs") or report["client_stats"]:
            if job["error"]:
                raise ParseError(f"the job {job['jobname']!r} ended with error {job['error']}")
            for direction in _DIRECTIONS:
                if direction in job and job[direction]["io_bytes"]:
                    flows.append(_json_flow(job, direction))
        if not flows:
            raise ParseError("no job did any I/O")
        yield from _metrics(flows)


def _json_flow(job: Any, direction: str) -> _Flow:
    stats = job[direction]
    flow = _Flow(job["jobname"], str(job["groupid"]), direction, max(stats["runtime"], 1) / 1000)
    flow.add("bandwidth", stats.get("bw_bytes") or stats["bw"] * 1024)
    flow.add("iops", stats["iops"])
    flow.add("bytes", stats["io_bytes"])
    # With gtod_reduce or disable_clat, latencies are not measured and are written as zeros.
    if stats["lat_ns"]["mean"]:
        flow.add("latency_mean", stats["lat_ns"]["mean"], "ns")
    if (completion := stats["clat_ns"])["mean"]:
        flow.add("clat_mean", completion["mean"], "ns")
        flow.add("clat_max", completion["max"], "ns")
        for rank, value in completion.get("percentile", {}).items():
            flow.add_percentile(rank, value, "ns")
    return flow


_LINES = {
    "job": r"(.+): \(groupid=(\d+), jobs=\d+\): err=",
    "flow": rf" +({'|'.join(_DIRECTIONS)}): IOPS=(\S+), BW=(\S+) \(\S+\)\((\S+)/(\S+)msec\)",
    "latency": r" +(c?lat) \((\w+)\): min=.*, max= *(\S+), avg= *(\S+), stdev",
    "ranks_of": r" +(\w+) percentiles \((\w+)\):",
    "ranks": r" +\| *\d.*th=\[.*",
    UNREAD: rf" +(?:(?:{'|'.join(_DIRECTIONS)}) ?: (?:IOPS|io)=|c?lat \(\w+\): min=)",
    "complaint": "fio: .*",
}


def _from_text(log: Log) -> Iterator[Metric]:
    flows: list[_Flow] = []
    job = group = ranks_unit = complaint = ""
    start = rf"Starting \d+ (?:process|thread)|{_LINES['job']}"
    for kind, match in Scan(log, _LINES, start, r"Run status group \d", _FAILS):
        if kind == "complaint":
            complaint = f": {quoted(match[0])}"
        elif kind == "job":
            job, group = match.groups()
        elif kind == "flow":
            flows.append(_Flow(job, group, match[1], max(quantity(match[5], "ms")[0], 0.001)))
            flows[-1].add("bandwidth", match[3])
            flows[-1].add("iops", match[2])
            flows[-1].add("bytes", match[4])
        elif kind == "latency" and flows:
            which, unit, most, mean = match.groups()
            flows[-1].add("clat_mean" if which == "clat" else "latency_mean", mean, unit)
            if which == "clat":
                flows[-1].add("clat_max", quantity(most)[0], unit)
        elif kind == "ranks_of":
            ranks_unit = match[2] if match[1] == "clat" else ""
        elif kind == "ranks" and flows and ranks_unit:
            for rank, value in re.findall(r"[ |]([^ |]+)th=\[ *(\S+?)\]", match[0]):
                flows[-1].add_percentile(rank, value, ranks_unit)
        elif kind == "end" and flows:
            yield from _metrics(flows)
            flows = []
        elif kind == "end" and not job:
            raise ParseError(f"no job did any I/O{complaint}")


PARSER = Parser(
    name="fio",
    parse=json_or_text('"fio version"', _from_json, _from_text, _FAILS),
    clues=["fio", "Starting ", "err=", "IOPS=", "lat (", "percentiles", "th=[", "Run status"],
    figures=[*FIGURES.values()],
    description="It reads the normal and JSON output of fio 3. In a name, `*` is `read`, "
    "`write`, `trim` or `mixed`. The labels are `job` and fio's number for its "
    "`group`, so add a new group after the others. The clones that `numjobs` makes "
    "are added up, and their percentiles are the worst clone's unless you set "
    "`group_reporting`. A failed job, or a run that a signal ended, is an error. The "
    "primary is the first job's `read_bandwidth` or, if it read nothing, its "
    "`write_bandwidth`.",
)
