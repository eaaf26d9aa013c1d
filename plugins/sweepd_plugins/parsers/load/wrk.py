"""wrk and wrk2."""

from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, ParseError, Parser
from sweepd_plugins.parsers._figures import (
    bandwidth,
    binary,
    by_name,
    count,
    latencies,
    rate,
    with_primary,
    without_idle_latencies,
)
from sweepd_plugins.parsers._reading import reports

_ERRORS = (
    count("connect_errors", "lower", "Connections that could not be made"),
    count("read_errors", "lower", "Socket reads that failed"),
    count("write_errors", "lower", "Socket writes that failed"),
    count("timeouts", "lower", "Requests that timed out"),
    count("bad_responses", "lower", "Responses other than 2xx or 3xx"),
)
FIGURES = by_name(
    rate("requests_per_second", "Responses a second, good or bad"),
    bandwidth("transfer_rate", "Bytes read a second"),
    count("requests", "higher", "Requests answered"),
    Figure("bytes_read", "bytes", "higher", "Bytes read"),
    *latencies("a request", "mean", "stddev", "max", "p*"),
    *_ERRORS,
    Figure("error_ratio", "ratio", "lower", "Errors of all kinds for each request answered"),
)
_FIELDS = {
    r" +Latency +(?P<latency_mean>\d\S*) +(?P<latency_stddev>\S+) +(?P<latency_max>\S+) ": "",
    r" *(?P<percentile>\d+(?:\.\d+)?)% +(?P<latency_p>\S+)$": "",
    r" +(?P<requests>\S+) requests in \S+, (?P<bytes_read>\S+) read": "",
    r" +Socket errors: connect (?P<connect_errors>\S+), read (?P<read_errors>\S+), "
    r"write (?P<write_errors>\S+), timeout (?P<timeouts>\S+)": "",
    r" +Non-2xx or 3xx responses: (?P<bad_responses>\S+)": "",
    r"Requests/sec: +(?P<requests_per_second>\S+)": "",
    r"Transfer/sec: +(?P<transfer_rate>\S+)": "/s",
}


def parse(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        _FIELDS,
        start=r"Running \S+ test @",
        end="Transfer/sec:",
        fails="unable to (?:connect|resolve|create)",
        needs="requests_per_second",
        like_a_field=r" +(?:Latency +\d|Socket errors|Non-2xx)| *[\d.]+%(?: |$)",
        respell=binary,
    ):
        if "requests" not in report or not report["requests"].value:
            raise ParseError("no request was answered")
        # wrk leaves out counts of zero, which a sweep's `max = 0` must still find.
        errors = sum(report.setdefault(figure.name, figure.of(0)).value for figure in _ERRORS)
        ratio = FIGURES["error_ratio"].of(errors / report["requests"].value)
        yield from with_primary(
            [*without_idle_latencies(report.values()), ratio], "requests_per_second"
        )


PARSER = Parser(
    name="wrk",
    parse=parse,
    clues=[
        *(" test @", "Latency", "Req/Sec", "%  ", " requests in ", "Socket errors", "Non-2xx"),
        *("/sec:", "unable to "),
    ],
    figures=[*FIGURES.values()],
    description="It reads the report of wrk or wrk2. Percentiles need `--latency`. Failed "
    "requests are figures, so give `error_ratio` a `max`. The primary is "
    "`requests_per_second`.",
)
