"""Reads a tool's output from under the prefix that a wrapper put before each of its lines."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric

# A prefix names the source of its line. All levels are one source, and a step's clock is no part.
_PREFIX = re.compile(
    r"\[\d+,\d+\]<std(?:out|err)>:|\[(?:rank|default)\d+\]:"  # mpirun, torchrun
    r"|(?: {0,8}(?P<level>\[(?i:info|warn(?:ing)?|error|debug|success)\])"  # sbt, Maven
    r"|(?P<step>#\d+) \d+\.\d+"  # docker build
    r"| {0,8}\[[^\s\[\]]{1,200}\]:?"  # kubectl, Ant, MPICH
    r"|[\w.-]{1,80} +\|"  # docker compose
    r"|(?:[\w.-]{1,80} )?[\w.@/-]{1,80}\[\d+\]:"  # journalctl
    r"| {0,4}(?P<word>[\w@][\w.:@/#-]{0,80}):)(?: |$)"  # srun, ctest, pdsh, git, turbo
    r"|[^\t]{1,80}\t"  # parallel --tag
)
_SOURCES_TO_TRY = 8
_SOURCES_TO_COUNT = 10_000
_CHARACTERS_TO_JUDGE_BY = 20_000
_LAYERS = 2

Read = Callable[[Log], list[Metric]]


def read_unwrapped(read: Read, log: Log, layers: int = _LAYERS) -> list[Metric]:
    """What `read` finds in the log as it is or, failing that, under one wrapper's prefix."""
    if not layers:
        return read(log)
    try:
        metrics = read(log)
    except ParseError:
        if found := _quietly(read, log, layers):
            return found
        raise
    if not metrics:
        return _under_a_prefix(read, log, layers)
    # A parser may have read some rows in spite of a prefix, or taken it for part of a name.
    found_in = (_PREFIX.match(text) for each in metrics for text in each.labels.values())
    is_named = any(prefix and not prefix["word"] for prefix in found_in)
    return ((is_named or _is_all_prefixed(log)) and _quietly(read, log, layers)) or metrics


def _is_all_prefixed(log: Log) -> bool:
    lines = re.findall(".+", next(log.chunks(), "")[:_CHARACTERS_TO_JUDGE_BY])
    counts = Counter(map(_source_of, filter(None, map(_PREFIX.match, lines))))
    return max(counts.values(), default=0) > 0.9 * len(lines) > 1


def _quietly(read: Read, log: Log, layers: int) -> list[Metric]:
    """What only seemed to be a prefix leaves rows that cannot be read, which is no fault."""
    try:
        return _under_a_prefix(read, log, layers)
    except ParseError as error:
        if str(error).startswith("the run failed"):
            raise
        return []


def _under_a_prefix(read: Read, log: Log, layers: int) -> list[Metric]:
    found, faults = {}, []
    with tempfile.TemporaryDirectory(prefix="sweepd-log-") as folder:

        def read_from(lines: Iterator[str]) -> list[Metric]:
            with (path := Path(folder, "log")).open("w", encoding="utf-8") as file:
                file.writelines(lines)
            return read_unwrapped(read, Log(path), layers - 1)

        for source in _sources(log):
            try:
                # Its own lines must hold a result, or taking `FATAL:` for a prefix would hide a
                # failure. The other lines must then not contradict that result.
                if read_from(_stripped(log, source, keeps_others=False)):
                    found[source] = read_from(_stripped(log, source, keeps_others=True))
            except ParseError as error:
                faults.append(error)
    if len(found) > 1:
        first, second, *_ = found
        raise ParseError(
            f"the log holds results under both {first!r} and {second!r}; let only one print them"
        )
    if faults and not found:
        raise faults[0]
    return next(iter(found.values()), [])


def _source_of(prefix: re.Match[str]) -> str:
    return (
        "[info]" if prefix["level"] else prefix["step"] or prefix[0].strip().replace("err>", "out>")
    )


def _sources(log: Log) -> list[str]:
    counts: Counter[str] = Counter()
    for prefix in filter(None, map(_PREFIX.match, log.lines())):
        counts[_source_of(prefix)] += 1
        if len(counts) > _SOURCES_TO_COUNT:
            counts = Counter(dict(counts.most_common(_SOURCES_TO_TRY)))
    return [source for source, _ in counts.most_common(_SOURCES_TO_TRY)]


def _stripped(log: Log, source: str, *, keeps_others: bool) -> Iterator[str]:
    for chunk in log.chunks():
        for line in re.findall(r".*\n|.+", chunk):
            prefix = _PREFIX.match(line)
            if prefix and _source_of(prefix) == source:
                yield line[prefix.end() :]
            elif keeps_others:
                yield line
