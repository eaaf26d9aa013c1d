"""sysbench 1.0 and later."""

from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    bandwidth,
    by_name,
    count,
    latencies,
    rate,
    seconds,
    with_primary,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import reports

FIGURES = by_name(
    bandwidth("memory_bandwidth", "`memory`: bytes moved a second"),
    Figure("bytes_transferred", "bytes", "higher", "`memory`: bytes moved"),
    bandwidth("read_bandwidth", "`fileio`: bytes read a second"),
    bandwidth("write_bandwidth", "`fileio`: bytes written a second"),
    rate("reads_per_second", "`fileio`: reads"),
    rate("writes_per_second", "`fileio`: writes"),
    rate("fsyncs_per_second", "`fileio`: syncs"),
    rate("tps", "Database tests: transactions a second"),
    rate("qps", "Database tests: queries a second"),
    count("ignored_errors", "lower", "Database tests: errors that were ignored"),
    count("reconnects", "lower", "Database tests: reconnections"),
    rate("events_per_second", "Events, or memory operations, a second"),
    count("events", "higher", "Events in all"),
    seconds("total_time", "Length of the run"),
    *latencies("an event", "min", "mean", "max", "p*"),
)
_FIELDS = {
    r"(?P<bytes_transferred>\S+ MiB) transferred \((?P<memory_bandwidth>\S+ MiB/sec)\)": "",
    r"Total operations: \S+ \( *(?P<events_per_second>\S+) per second": "",
    r" +(?:events per second|events/s \(eps\)): +(?P<events_per_second>\S+)": "",
    r" +read, MiB/s: +(?P<read_bandwidth>\S+)": "MiB/s",
    r" +written, MiB/s: +(?P<write_bandwidth>\S+)": "MiB/s",
    r" +reads/s: +(?P<reads_per_second>\S+)": "",
    r" +writes/s: +(?P<writes_per_second>\S+)": "",
    r" +(?:fsyncs/s: +|fsync: IOPS=)(?P<fsyncs_per_second>\S+)": "",
    r" +read: +IOPS=(?P<reads_per_second>\S+) (?P<read_bandwidth>\S+ MiB/s)": "",
    r" +write: +IOPS=(?P<writes_per_second>\S+) (?P<write_bandwidth>\S+ MiB/s)": "",
    r" +transactions: +\S+ +\((?P<tps>\S+) per sec": "",
    r" +queries: +\S+ +\((?P<qps>\S+) per sec": "",
    r" +ignored errors: +(?P<ignored_errors>\S+) ": "",
    r" +reconnects: +(?P<reconnects>\S+) ": "",
    r" +(?:total time|time elapsed): +(?P<total_time>\S+)": "",
    r" +total number of events: +(?P<events>\S+)": "",
    r" +min: +(?P<latency_min>\S+?)(?:ms)?$": "ms",
    r" +avg: +(?P<latency_mean>\S+?)(?:ms)?$": "ms",
    r" +max: +(?P<latency_max>\S+?)(?:ms)?$": "ms",
    r" +(?P<percentile>\d+)th percentile: +(?P<latency_p>\S+?)(?:ms)?$": "ms",
}
_HEADLINES = ("memory_bandwidth", "read_bandwidth", "write_bandwidth", "tps", "events_per_second")


def parse(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        _FIELDS,
        start="Running the test with|(?:CPU speed|File operations|SQL statistics):",
        end=" +sum: ",
        fails="FATAL: |PANIC: ",
        like_a_field=r" +(?:min|avg|max|\d+th percentile|transactions|queries|\w+, MiB/s"
        r"|(?:read|write|fsync)s/s|total time|total number of events|events per second):",
    ):
        values = {name: metric.value for name, metric in report.items()}
        if values.get("total_time") and "events" in values:
            per_second = FIGURES["events_per_second"].of(values["events"] / values["total_time"])
            if not values.get("events_per_second"):  # absent, or rounded to zero
                report["events_per_second"] = per_second
        if not (done := [name for name in _HEADLINES if name in report and report[name].value]):
            raise ParseError("the test did no work")
        yield from with_primary(without_idle_latencies(report.values()), *done)


PARSER = Parser(
    name="sysbench",
    parse=parse,
    clues=[
        *("Running the test", "CPU speed:", "operations:", "statistics:", "Latency (", "sum: "),
        *("    ", "transferred", "FATAL: ", "PANIC: "),
    ],
    figures=[*FIGURES.values()],
    description="It reads the report of any test. The primary is the first of "
    "`memory_bandwidth`, `read_bandwidth`, `write_bandwidth`, `tps` and "
    "`events_per_second` that is not zero.",
)
