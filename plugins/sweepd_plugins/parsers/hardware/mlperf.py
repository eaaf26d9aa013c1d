"""MLPerf Inference's LoadGen."""

import re
from collections.abc import Iterator
from typing import Any

from sweepd.plugin import Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    by_name,
    latencies,
    percentile,
    rate,
    seconds,
    with_primary,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import json_or_text, quoted, reports

FIGURES = by_name(
    rate("samples_per_second", "Samples completed a second"),
    rate("scheduled_samples_per_second", "Server: samples issued a second"),
    rate("tokens_per_second", "Tokens completed a second"),
    rate("queries_per_second", "SingleStream: queries a second, with LoadGen's overhead"),
    *latencies("a query", "min", "mean", "max", "p*"),
    seconds("first_token_mean", "Mean time to the first token"),
    seconds("first_token_p*", "Percentiles of the time to the first token"),
)
_RANK = r"(?P<percentile>\d+(?:\.\d+)?)(?:th)?"
_FIELDS = {
    r"(?:Completed s|S)amples per second *: (?P<samples_per_second>\S+)": "",
    r"Scheduled samples per second *: (?P<scheduled_samples_per_second>\S+)": "",
    r"(?:Completed t|T)okens per second(?: \(inferred\))? *: (?P<tokens_per_second>\S+)": "",
    r"QPS w/ loadgen overhead *: (?P<queries_per_second>\S+)": "",
    r"Min latency \(ns\) *: (?P<latency_min>\S+)": "ns",
    r"Max latency \(ns\) *: (?P<latency_max>\S+)": "ns",
    r"Mean latency \(ns\) *: (?P<latency_mean>\S+)": "ns",
    rf"{_RANK} percentile latency \(ns\) *: (?P<latency_p>\S+)": "ns",
    r"Mean First Token latency \(ns\) *: (?P<first_token_mean>\S+)": "ns",
    rf"{_RANK} percentile first token latency \(ns\) *: (?P<first_token_p>\S+)": "ns",
}
_RATE_KEYS = {
    "result_samples_per_second": "samples_per_second",
    "result_completed_samples_per_sec": "samples_per_second",
    "result_scheduled_samples_per_sec": "scheduled_samples_per_second",
    "result_tokens_per_second": "tokens_per_second",
    "result_completed_tokens_per_second": "tokens_per_second",
    "result_inferred_tokens_per_second": "tokens_per_second",
    "result_inferred_completed_tokens_per_second": "tokens_per_second",
    "result_qps_with_loadgen_overhead": "queries_per_second",
}
_LATENCY_KEY = r"result_(first_token_)?(?:(min|max|mean)|([\d.]+)_percentile)_{}latency_ns"
_HEADLINES = {"SingleStream": "latency_p90", "MultiStream": "latency_p99"}


def _from_summary(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        _FIELDS,
        start="MLPerf Results Summary",
        end="Test Parameters Used",
        fails=r"Result is *: (?!VALID)|\d+ ERRORs? encountered",
        like_a_field=r"(?:(?:Completed s|S)amples per second"
        r"|(?:Min|Max|Mean|[\d.]+ percentile) latency \(ns\)) *:",
    ):
        # LoadGen prints the scenario's own figure first.
        yield from without_idle_latencies(with_primary(report.values()))


def _from_detail(entries: Iterator[Any]) -> list[Metric]:
    values = {}
    for entry in entries:
        if entry["metadata"]["is_error"]:
            raise ParseError(f"the run failed: {quoted(str(entry['value']))}")
        values[entry["key"]] = entry["value"]
    if not values:
        return []
    if (verdict := values.get("result_validity", "missing")) != "VALID":
        raise ParseError(f"LoadGen's verdict on the run is {verdict}")
    metrics, scenario = [], values["effective_scenario"]
    # MultiStream also logs the latencies of the samples within its queries.
    latency_key = _LATENCY_KEY.format("(?:per_)?query_" if scenario == "MultiStream" else "")
    for key, value in values.items():
        if key in _RATE_KEYS:
            metrics.append(FIGURES[_RATE_KEYS[key]].of(value))
        elif match := re.fullmatch(latency_key, key):
            family, statistic, rank = match.groups()
            if figure := FIGURES.get(f"{family or 'latency_'}{statistic or 'p*'}"):
                metrics.append((percentile(figure, rank) if rank else figure).of(value, "ns"))
    if not any(metric.name == "latency_p99_9" for metric in metrics):
        raise ParseError("the log is cut off before the last of the results")
    headline = _HEADLINES.get(scenario, "samples_per_second")
    return without_idle_latencies(with_primary(metrics, headline))


PARSER = Parser(
    name="mlperf",
    parse=json_or_text('"mlperf::logging"', _from_detail, _from_summary),
    clues=[
        *("MLPerf", "mlperf::", "Result is", "latency (ns)", "per second", "Test Parameters"),
        *("QPS", " encountered"),
    ],
    figures=[*FIGURES.values()],
    description="It reads LoadGen's `mlperf_log_summary.txt` or `mlperf_log_detail.txt`. A "
    "result that is not VALID is an error. The primary is `samples_per_second` for "
    "Offline and Server, `latency_p90` for SingleStream and `latency_p99` for "
    "MultiStream.",
)
