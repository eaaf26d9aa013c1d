"""EEMBC CoreMark."""

from collections.abc import Iterator

from sweepd.plugin import Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    by_name,
    count,
    rate,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import reports

FIGURES = by_name(
    rate("iterations_per_second", "The score"),
    seconds("total_time", "Length of the timed part"),
    count("iterations", "higher", "Iterations run, in all threads"),
)
_FIELDS = {
    r"Iterations/Sec *: (?P<iterations_per_second>\S+)$": "",
    r"Total time \(secs\): (?P<total_time>\S+)$": "",
    r"Iterations *: (?P<iterations>\S+)$": "",
}


def parse(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        _FIELDS,
        start="CoreMark Size",
        end="Correct operation validated",
        needs="iterations_per_second",
        fails=r"(?:\[\d+\])?ERROR! |Errors detected|Cannot validate operation",
    ):
        yield from with_primary(report.values(), "iterations_per_second")


PARSER = Parser(
    name="coremark",
    parse=parse,
    clues=["CoreMark", "Iterations", "Total t", "operation", "ERROR!", "Errors detected"],
    figures=[*FIGURES.values()],
    description="A run that CoreMark does not validate, such as one of under 10 s, is an error. "
    "The primary is `iterations_per_second`.",
)
