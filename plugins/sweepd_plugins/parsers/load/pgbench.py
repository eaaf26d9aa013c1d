"""PostgreSQL's pgbench."""

from collections.abc import Iterator

from sweepd.plugin import Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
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
    rate("tps", "Transactions a second, without the time to connect at the start"),
    count("transactions", "higher", "Transactions processed"),
    count("failed", "lower", "Transactions that failed"),
    count("retried", "lower", "Transactions that were tried again"),
    count("skipped", "lower", "Transactions skipped under `--rate`"),
    count("late", "lower", "Transactions above `--latency-limit`"),
    *latencies("a transaction", "mean", "stddev"),
    seconds("schedule_lag", "Mean lag under `--rate`"),
    seconds("connection_time", "Time to connect at the start or, with `-C`, each time"),
)
# Before version 14 a line that includes the time to connect comes first.
_TPS = r"tps = (?P<tps>\S+) \((?:without initial|including reconnection|excluding connections)"
_FIELDS = {
    _TPS: "",
    r"number of transactions actually processed: (?P<transactions>[^/]+)": "",
    r"number of failed transactions: (?P<failed>\S+) ": "",
    r"number of transactions retried: (?P<retried>\S+) ": "",
    r"number of transactions skipped: (?P<skipped>\S+) ": "",
    r"number of transactions above the .* limit: (?P<late>[^/ ]+)[/ ]": "",
    r"latency average ?[=:] (?P<latency_mean>\S+) ms": "ms",
    r"latency stddev ?[=:] (?P<latency_stddev>\S+) ms": "ms",
    r"rate limit schedule lag: avg (?P<schedule_lag>\S+) ": "ms",
    r"(?:initial|average) connection time = (?P<connection_time>\S+) ms": "ms",
}
_FAILS = r"pgbench: (?:error|fatal): |[Cc]lient \d+ .*aborted|Run was aborted"


def parse(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        _FIELDS,
        start="transaction type:",
        end=_TPS,
        fails=_FAILS,
        like_a_field="latency (?:average|stddev)|number of (?:failed|transactions (?:act|ret|ski))",
    ):
        yield from with_primary(without_idle_latencies(report.values()), "tps")


PARSER = Parser(
    name="pgbench",
    parse=parse,
    clues=["transaction", "tps = ", "latency", "connection time", " lag", "pgbench: ", "aborted"],
    figures=[*FIGURES.values()],
    description="It reads the closing report over all scripts. An aborted client is an error. "
    "The primary is `tps`.",
)
