"""Picking a tool's lines and JSON out of a log, and noticing a run that failed or was cut off.

Patterns are text, compiled on first use, and match from the start of a line. They capture
numbers loosely, with `\\S+`, so that a damaged number is an error and not a skipped line.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from sweepd.plugin import Figure, Log, Metric, ParseError
from sweepd_plugins.parsers._figures import percentile
from sweepd_plugins.parsers._patterns import branches_of, pattern_for

UNREAD = "unread"
"""Names the last of a scan's patterns: what looks like a result, but none of the others reads."""
_NEVER = "(?!)"
_MAX_ROW = 2000
# Endings that no longer number or unit begins with. `5m` may be the start of `5ms`.
_WHOLE_ENDING = re.compile(
    r'(?:\d ?[numµ]?s|/[num]?s|/op|/min|\d[kKMGT]?B|\d"| (?:sys|user|elapsed|sender|receiver))$'
)


def quoted(line: str) -> str:
    line = " ".join(line.split())
    return repr(line if len(line) <= 200 else line[:200] + "…")


def unreadable(line: str) -> ParseError:
    return ParseError(f"this looks like a result, but cannot be read: {quoted(line)}")


def any_of(*patterns: str) -> str:
    """Join patterns as alternatives, without their groups' names, which may not recur."""
    return re.sub(r"\(\?P<\w+>", "(?:", "|".join(patterns))


@dataclass
class Scan:
    """The lines of a log that match one of `lines`, each with the name of its pattern."""

    log: Log
    lines: Mapping[str, str]
    start: str = _NEVER
    """Opens a report. It also comes out, as `start`, before any other match of that line."""
    end: str = _NEVER
    """Closes it, and comes out as `end`. A report that is still open at the last is cut off."""
    fails: str = _NEVER
    """Says that the run failed."""
    open_ended: bool = False
    """No closing line follows the results, so half a line after them means a cut."""
    above: str = field(default="", init=False)
    """The last line before the current one that is not blank."""
    is_open: bool = field(default=False, init=False)

    def __iter__(self) -> Iterator[tuple[str, re.Match[str]]]:
        patterns = {kind: re.compile(pattern) for kind, pattern in self.lines.items()}
        start, end, fails = map(re.compile, (self.start, self.end, self.fails))
        branches = branches_of(any_of(self.start, self.end, self.fails, *self.lines.values()))

        def events(line: str) -> list[tuple[str, re.Match[str]]]:
            kinds = (
                (kind, match) for kind, each in patterns.items() if (match := each.match(line))
            )
            own = next(kinds, ("", None))
            found = [("start", start.match(line)), own, ("end", end.match(line))]
            return [(kind, match) for kind, match in found if match]

        batches, last_wanted = self.log.batches(), None
        for batch in batches:
            # Nearly all of a long log is chatter, which then costs one quick call for each line.
            wanted, lines = pattern_for(batch, branches).match, filter(None, batch)
            for line in lines:
                if wanted(line):
                    if fails.match(line):
                        below = filter(None, chain(lines, chain.from_iterable(batches)))
                        detail = next(below, "") if line.endswith(":") else ""
                        raise ParseError(f"the run failed: {quoted(f'{line} {detail}')}")
                    yield from self._tracking(events(line))
                    last_wanted = line
                self.above = line

        rest = self.log.unfinished_line
        if fails.match(rest):
            raise ParseError(f"the run failed: {quoted(rest)}")
        final = events(rest)
        if final and all(kind != UNREAD and _is_whole(kind, match) for kind, match in final):
            yield from self._tracking(final)
        elif final or (self.open_ended and self.above == last_wanted and _could_be_row(rest)):
            raise ParseError(f"the log is cut off in the middle of a line: {quoted(rest)}")
        if self.is_open:
            raise ParseError(f"the log is cut off before the report ends, at {self.last_line}")

    def _tracking(
        self, events: list[tuple[str, re.Match[str]]]
    ) -> Iterator[tuple[str, re.Match[str]]]:
        for kind, match in events:
            if kind == UNREAD:
                raise unreadable(match.string)
            if kind in ("start", "end"):
                self.is_open = kind == "start"
            yield kind, match

    @property
    def last_line(self) -> str:
        return quoted(self.log.unfinished_line.strip() or self.above)


def _is_whole(kind: str, match: re.Match[str]) -> bool:
    """Tell whether a last line with no newline is whole: a unit or other text ends what is read."""
    if kind not in ("start", "end") and _WHOLE_ENDING.search(match.string):
        return True
    read = match.regs[1:] or (() if kind in ("start", "end") else match.regs)
    return all(stop < len(match.string) for _, stop in read)


def _could_be_row(text: str) -> bool:
    # hyperfine ends with a line of one space, whose newline a shell's $(...) takes off.
    return text not in ("", " ") and len(text) < _MAX_ROW


def reports(
    log: Log,
    figures: Mapping[str, Figure],
    fields: Mapping[str, str],
    *,
    start: str,
    end: str,
    fails: str = _NEVER,
    needs: str = "",
    like_a_field: str = _NEVER,
    respell: Callable[[str], str] = str,
) -> Iterator[dict[str, Metric]]:
    """Yield each finished report of a tool that prints a fixed set of figures, by their names.

    `fields` maps a pattern, whose groups are named after figures, to the unit that it leaves
    unprinted. A group named `percentile` fills the `*` of the figure beside it. A report that
    lacks the figure that it `needs` is an error, as is a line `like_a_field` that is none.
    """
    report: dict[str, Metric] = {}
    lines = {pattern: pattern for pattern in fields} | {"like_a_field": like_a_field}
    scan = Scan(log, lines, start, end, fails)
    for kind, match in scan:
        if kind in ("start", "end"):
            if kind == "end" and report:
                if needs and needs not in report:
                    raise ParseError(f"the report has no line for {needs} that can be read")
                yield report
            report = {}
        elif scan.is_open:
            if kind == "like_a_field":
                raise unreadable(match.string)
            groups = {name: text for name, text in match.groupdict().items() if text is not None}
            rank = groups.pop("percentile", None)
            for name, printed in groups.items():
                figure = percentile(figures[f"{name}*"], rank) if rank else figures[name]
                report.setdefault(figure.name, figure.of(respell(printed), fields[kind]))


def json_or_text(
    marker: str,
    from_json: Callable[[Iterator[Any]], Iterable[Metric]],
    from_text: Callable[[Log], Iterable[Metric]],
    fails: str = "",
) -> Callable[[Log], Iterable[Metric]]:
    """Read the JSON documents that hold `marker`, which are the more exact, or else the text.

    `fails` matches a line beside the JSON that says that the run failed.
    """

    def parse(log: Log) -> Iterable[Metric]:
        try:
            metrics = list(from_json(log.json(marker)))
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            what = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ParseError(f"the JSON is not laid out as this tool's is: {what}") from None
        if metrics and fails:
            list(Scan(log, {}, fails=fails))
        return metrics or from_text(log)

    return parse
