"""GROMACS mdrun."""

from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, Parser, quantity
from sweepd_plugins.parsers._figures import (
    by_name,
    seconds,
)
from sweepd_plugins.parsers._reading import Scan, unreadable

FIGURES = by_name(
    Figure("ns_per_day", "ns/day", "higher", "Simulated time for each day of running"),
    seconds("time_per_ns", "Running time for each simulated nanosecond"),
    seconds("elapsed", "Wall time of the timed steps"),
    seconds("core_time", "Time summed over cores"),
)


def parse(log: Log) -> Iterator[Metric]:
    lines = {
        "times": r" +Time: +(.*)",
        "performance": r"Performance: +(\S.*)",
    }
    scan = Scan(
        log,
        lines,
        start=r"[Ss]tart(?:ing|ed) mdrun| +Core t \(s\)",
        end="Performance: ",
        fails=r"Fatal error:|Error in user input:|Inconsistency in user input:"
        r"|Received the .* signal",
    )
    for kind, match in scan:
        if kind == "times" and "Core t (s)" in scan.above:
            if len(cells := match[1].split()) != 3:
                raise unreadable(match.string)
            yield FIGURES["core_time"].of(cells[0])
            yield FIGURES["elapsed"].of(cells[1])
        elif kind == "performance":
            columns, cells = scan.above.split(), match[1].split()
            if len(columns) != len(cells) or not {"(ns/day)", "(hour/ns)"} <= {*columns}:
                raise unreadable(match.string)
            row = dict(zip(columns, cells, strict=True))
            speed, hours = quantity(row["(ns/day)"])[0], quantity(row["(hour/ns)"])[0]
            # Each has three decimals, so either can round to zero.
            yield FIGURES["ns_per_day"].of(speed or (hours and 24 / hours), primary=True)
            yield FIGURES["time_per_ns"].of(hours or (speed and 24 / speed), "h")


PARSER = Parser(
    name="gromacs",
    parse=parse,
    clues=["mdrun", "Core t (s)", "Performance:", "Fatal error", "in user input", "Received the"],
    figures=[*FIGURES.values()],
    description="It reads what `gmx mdrun` prints, or its `md.log`. A run that a signal stopped "
    "is an error. The primary is `ns_per_day`.",
)
