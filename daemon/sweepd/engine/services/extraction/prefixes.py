"""Reads a tool's output from under the prefix that a wrapper put before each of its lines.

A source is a pattern for the prefixes of one stream. Logs may be huge, so each step here is one
search of a whole chunk, and starts with a newline, in place of ^, to skip from line to line.
"""

import functools
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.log import Log
from sweepd.model.metrics.metric import Metric

_CLOCK = r"(?:\d{2,4}[-/]\d\d[-/]\d{2,4}[ T])?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_END = r"(?: |(?![^\n]))"
# Each of these is one source, though its text differs from line to line.
_VARYING = (
    rf" {{0,8}}\[(?i:info|warn(?:ing)?|error|debug|success) ?\]{_END}",  # sbt, Maven
    rf"(?:INFO|WARN(?:ING)?|DEBUG)(?::[\w.]{{1,80}}:|(?: -)?{_END})",  # loggers
    rf"(?:{_CLOCK}(?: -)?|\[(?:{_CLOCK}| *\d+\.\d+)\]){_END}",  # Jenkins, foreman, the kernel
    rf"[IWE]\d{{4}} {_CLOCK} +\d+ \S{{1,80}}\]{_END}",  # glog
    rf"\d\d[OE]{_END}",  # GitLab
)
_STEP_CLOCK = rf" \d+\.\d+{_END}"  # docker build
_RANK = r"\[\d+,\d+\]<std(?:out|err)>:|\[(?:rank|default)\d+\]:"  # mpirun, torchrun
_WORD = rf"(?: {{0,4}}|==> )[\w@][\w.:@/#-]{{0,80}}:{_END}"  # srun, ctest, pdsh, git, Vagrant
_NAMES = (
    rf" {{0,8}}\[[^\n\[\]]{{1,200}}\](?::| +\|)?{_END}",  # kubectl, Ant, MPICH, act
    rf"\([^\n()]{{1,200}}\){_END}",  # Ray
    rf"(?:[\w.-]{{1,80}}+ +\||[>|]){_END}",  # docker compose, quoting
    rf"(?:[\w.-]{{1,80}}+ )?[\w.@/-]{{1,80}}+\[\d+\]:{_END}",  # journalctl
    _WORD,
    r"[^\t\n]{1,80}+\t",  # parallel --tag
)
_PREFIX = re.compile("|".join([*_VARYING, rf"#\d+{_STEP_CLOCK}", _RANK, *_NAMES]))
_SOURCES_TO_TRY = 8
_SOURCES_TO_COUNT = 10_000
_CHARACTERS_TO_JUDGE_BY = 20_000
_LAYERS = 3

Read = Callable[[Log], list[Metric]]


def read_unwrapped(read: Read, log: Log, layers: int = _LAYERS) -> list[Metric]:
    """Returns what `read` finds in the log as it is or, failing that, under a wrapper's prefix."""
    if not layers:
        return read(log)
    try:
        metrics = read(log)
    except ParseError:
        if found := _try_under_a_prefix(read, log, layers):
            return found
        raise
    if not metrics:
        return _under_a_prefix(read, log, layers)
    # A parser may have read some rows in spite of a prefix, or taken it for part of a name.
    names = {text for each in metrics for text in each.labels.values()}
    if any(_PREFIX.match(text) and not re.match(_WORD, text) for text in names):
        return _try_under_a_prefix(read, log, layers) or metrics
    if layers := _layers_on_all_lines(log, layers):
        return _try_under_a_prefix(read, log, layers) or metrics
    return metrics


def _layers_on_all_lines(log: Log, limit: int) -> int:
    """Counts the prefixes on nearly every line, by the log's start, since a full search is slow."""
    text = next(log.chunks(), "")[:_CHARACTERS_TO_JUDGE_BY]
    for layers in range(limit):
        census = _Census([text])
        [(source, lines)] = census.counts.most_common(1) or [("", 0)]
        if not lines > 0.9 * census.lines > 1:
            return layers
        text = "".join(_stripped([text], source))
    return limit


def _try_under_a_prefix(read: Read, log: Log, layers: int) -> list[Metric]:
    """Reads under what may only seem to be a prefix, so rows that cannot be read are no fault."""
    try:
        return _under_a_prefix(read, log, layers)
    except ParseError as error:
        if str(error).startswith("the run failed"):
            raise
        return []


def _under_a_prefix(read: Read, log: Log, layers: int) -> list[Metric]:
    census, found, faults = _Census(log.chunks()), {}, []

    def read_from(texts: Iterator[str]) -> list[Metric]:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="sweepd-log-") as file:
            file.writelines(texts)
            file.flush()
            return read_unwrapped(read, Log(Path(file.name)), layers - 1)

    for source, lines in census.counts.most_common(_SOURCES_TO_TRY):
        is_alone = lines == census.lines
        try:
            # Its own lines must hold a result, or taking `FATAL:` for a prefix would hide a
            # failure. The other lines must then not contradict that result.
            if is_alone or read_from(_own_lines(log.chunks(), source)):
                found[census.examples[source]] = read_from(_stripped(log.chunks(), source))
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


class _Census:
    """A count of the lines that each source starts, among those that are not blank."""

    def __init__(self, chunks: Iterable[str]) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.lines = 0
        for chunk in chunks:
            self._add("\n" + chunk)

    def _add(self, text: str) -> None:
        # Most lines have the commonest source, whose own pattern is far quicker than all of them.
        for source, _ in self.counts.most_common(1):
            text, lines = re.subn(rf"\n{source}.*", "", text)
            self.counts[source] += lines
            self.lines += lines
        found = Counter(re.findall(rf"\n(?=.)({_PREFIX.pattern})?", text))
        self.lines += found.total()
        del found[""]
        for prefix, lines in found.items():
            self.counts[source := _source_of(prefix)] += lines
            self.examples.setdefault(source, prefix.strip())
        if len(self.counts) > _SOURCES_TO_COUNT:
            self.counts = Counter(dict(self.counts.most_common(_SOURCES_TO_TRY)))
            self.examples = {source: self.examples[source] for source in self.counts}


@functools.lru_cache(maxsize=_SOURCES_TO_COUNT)
def _source_of(prefix: str) -> str:
    if varying := next((each for each in _VARYING if re.fullmatch(each, prefix)), None):
        return varying
    if step := re.fullmatch(rf"(#\d+){_STEP_CLOCK}", prefix):
        return step[1] + _STEP_CLOCK
    if re.fullmatch(_RANK, prefix):
        return re.sub("out>|err>", "(?:out|err)>", re.escape(prefix))
    if prefix.endswith("\t"):
        return re.escape(prefix)
    return rf" {{0,8}}{re.escape(prefix.strip())}{_END}"


def _own_lines(chunks: Iterable[str], source: str) -> Iterator[str]:
    line = re.compile(rf"\n{source}(.*)")
    for chunk in chunks:
        # Only the last line can lack its newline, and a parser must see that it does.
        whole, _, rest = ("\n" + chunk).rpartition("\n")
        yield "\n".join([*line.findall(whole), "".join(line.findall("\n" + rest))])


def _stripped(chunks: Iterable[str], source: str) -> Iterator[str]:
    prefix = re.compile(rf"\n{source}")
    return (prefix.sub("\n", "\n" + chunk)[1:] for chunk in chunks)
