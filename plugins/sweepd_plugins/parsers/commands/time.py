"""The `time` of GNU, BusyBox, BSD, bash and zsh."""

from collections.abc import Iterator

from sweepd.plugin import Figure, Log, Metric, Parser
from sweepd_plugins.parsers._figures import (
    by_name,
    count,
    seconds,
    with_primary,
)
from sweepd_plugins.parsers._reading import any_of, reports

FIGURES = by_name(
    seconds("elapsed", "Real time"),
    seconds("user_time", "CPU time in the program"),
    seconds("system_time", "CPU time in the kernel"),
    Figure("peak_memory", "bytes", "lower", "Greatest resident set size"),
    count("major_faults", "lower", "Page faults that needed I/O"),
    count("minor_faults", "lower", "Other page faults"),
    count("voluntary_switches", "lower", "Context switches while waiting"),
    count("involuntary_switches", "lower", "Context switches by pre-emption"),
    count("blocks_in", "lower", "File system inputs"),
    count("blocks_out", "lower", "File system outputs"),
)
_SHELL_TIME = r"\d\S*(?: \d\S*){0,2}"
_REAL = rf"real\s+(?P<elapsed>{_SHELL_TIME})$"
_SYS = rf"sys\s+(?P<system_time>{_SHELL_TIME})$"
_GNU = (
    # This starts on the command's own last line, if no newline ended that.
    r"(?=.*maxresident)(?:.*[^\d.,\ufffd])?"
    r"(?P<user_time>\d\S*)user (?P<system_time>\S+)system (?P<elapsed>\S+)elapsed "
    r".*data (?P<peak_memory>\S+)maxresident"
)
_GNU_END = (
    r"(?P<blocks_in>\d+)inputs\+(?P<blocks_out>\S+)outputs "
    r"\((?P<major_faults>\S+)major\+(?P<minor_faults>\S+)minor\)"
)
_ZSH = r".* (?P<user_time>\S+) user (?P<system_time>\S+) system \S+ cpu (?P<elapsed>\S+) total$"
_BSD = r" *(?P<elapsed>\S+) real +(?P<user_time>\S+) user +(?P<system_time>\S+) sys$"
_VERBOSE = {
    r"User time \(seconds\)": "user_time",
    r"System time \(seconds\)": "system_time",
    r"Elapsed \(wall clock\) time \(.*\)": "elapsed",
    r"Maximum resident set size \(kbytes\)": "peak_memory",
    r"Major \(.*\) page faults": "major_faults",
    r"Minor \(.*\) page faults": "minor_faults",
    "Voluntary context switches": "voluntary_switches",
    "Involuntary context switches": "involuntary_switches",
    "File system inputs": "blocks_in",
    "File system outputs": "blocks_out",
}
_PATTERNS = [
    *(_REAL, rf"user\s+(?P<user_time>{_SHELL_TIME})$", _SYS, _GNU, _GNU_END, _ZSH, _BSD),
    *(rf"\s*{words}: (?P<{name}>.+)" for words, name in _VERBOSE.items()),
]


def parse(log: Log) -> Iterator[Metric]:
    for report in reports(
        log,
        FIGURES,
        dict.fromkeys(_PATTERNS, ""),
        start=any_of(_REAL, _GNU, _ZSH, _BSD, r"\s*Command being timed:"),
        end=any_of(_SYS, _GNU_END, _ZSH, _BSD, r"\s*Exit status: 0"),
        needs="elapsed",
        fails=r"Command (?:exited with non-zero|terminated by|stopped by)|\s+Exit status: [1-9]",
    ):
        if (memory := report.pop("peak_memory", None)) and memory.value:  # zero if not counted
            report["peak_memory"] = FIGURES["peak_memory"].of(memory.value, "KiB")
        yield from with_primary(report.values(), "elapsed")


PARSER = Parser(
    name="time",
    parse=parse,
    clues=["real\t", "real ", "maxresident", " system ", "Command ", "Exit status"],
    figures=[*FIGURES.values()],
    description="It reads GNU time, also with `-v` or `-p`, and the `time` of BusyBox, BSD, bash "
    "and zsh. A command that is reported to have failed is an error. The primary is "
    "`elapsed`.",
)
