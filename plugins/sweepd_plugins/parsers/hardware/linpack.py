"""HPL, and Intel's LINPACK for one machine."""

from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    by_name,
    rate,
    seconds,
)
from sweepd_plugins.parsers._reading import UNREAD, Scan

FIGURES = by_name(
    rate("peak_flops", "Floating-point operations a second, in the best problem"),
    rate("flops", "Floating-point operations a second, in one problem"),
    seconds("solve_time", "Time to solve it"),
    Figure("residual", "ratio", "lower", "Its scaled residual"),
)
_LINES = {
    "hpl": r"(?P<variant>W[RC]\w+) +(?P<n>\d+) +(?P<nb>\d+) +(?P<p>\d+) +(?P<q>\d+) +(\S+) +(\S+)"
    r"(?: \( *\S+\))?$",  # NVIDIA's HPL adds the speed of one GPU
    "residual": r"\|\|Ax-b\|\|.*= *(\S+) \.+ PASSED",
    "intel_heading": r"Size +LDA +Align\. +Time\(s\)",
    "intel": r"(?P<n>\d+) +(?P<lda>\d+) +\d+ +(\d\S*) +(\d\S*) +\d\S* +(\d\S*)(?: +pass)?$",
    UNREAD: r".*\bW[RC]\d\w* +\d|\d+ +\d+ +\d.* pass$|\|\|Ax-b\|\|.* PASSED",
}


def parse(log: Log) -> Iterator[Metric]:
    speeds, labels, is_intel = [], {}, False
    for kind, match in Scan(
        log,
        _LINES,
        start=rf"HPLinpack \d|T/V +N +NB|.*Column=\d+ Fraction=|{_LINES['intel_heading']}",
        end="End of [Tt]ests|Residual checks PASSED",
        fails=r"\|\|Ax-b\|\|.* FAILED|\d+ +\d+ .* FAIL$|Residual checks FAILED|HPL ERROR",
    ):
        is_intel = is_intel or kind == "intel_heading"
        if kind == "hpl" or (kind == "intel" and is_intel):
            labels = match.groupdict()
            time, speed, *residual = match.groups()[len(labels) :]
            speeds.append(FIGURES["flops"].of(speed, "Gflops", labels))
            yield speeds[-1]
            if (
                solved := FIGURES["solve_time"].of(time, "", labels)
            ).value:  # else too quick to show
                yield solved
            yield from (FIGURES["residual"].of(printed, "", labels) for printed in residual)
        elif kind == "residual" and labels:
            yield FIGURES["residual"].of(match[1], "", labels)
    if speeds:
        yield FIGURES["peak_flops"].of(max(speed.value for speed in speeds), primary=True)


PARSER = Parser(
    name="linpack",
    parse=parse,
    clues=["    ", "HPL", "Column=", "Ax-b", "End of ", "Residual", "FAIL"],
    figures=[*FIGURES.values()],
    description="It reads HPL, also inside HPC Challenge, with the labels `variant`, `n`, `nb`, "
    "`p` and `q`, and Intel's LINPACK, with `n` and `lda`. A failed residual check "
    "is an error. The primary is `peak_flops`.",
)
