"""Failed items, grouped by what went wrong rather than by the exact words for it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sweepd.model.base.values import Params, as_text

MAX_CAUSES = 20
MAX_RANGES = 12
TAIL_BYTES = 2**16
"""Enough to see past a progress bar."""
_WORDINGS_KEPT = 8
_LINES_SEARCHED, _LINE_WIDTH = 200, 300

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|[()][0-~])")
# An exit code or a signal names a cause, where any other number only measures it.
_QUANTITY = re.compile(
    r"(?<!exit code )(?<!signal )(?<![\w.])-?\d[\d.,]*(?:e[-+]?\d+)?"
    r"(?: ?(?:[nµmkKMGTP]?i?(?:s|B|bit)|min)\b)?(?:[kMGTP]?/s)?"
)
_WORD = re.compile(r"\w+")
_ALARM = re.compile(r"error|exception|panic|fatal|fault|abort|assert", re.IGNORECASE)
# Stack traces, and what runtimes, build tools and test runners add whatever the cause was.
_ECHO = re.compile(
    r"\s|\}$|g?make(\[\d+\])?: |npm (ERR!|error) |=+ .* =+$|Node\.js v|note: run with "
    r"|exit status \d+$|goroutine \d+ \[|[\w./*()]+\.\w+\([^ ]*\)$|FAIL\b|Execution halted"
)


def last_lines(tail: bytes, most: int) -> list[str]:
    """As a terminal would be left showing them: of a progress bar, only its last state."""
    lines = _ESCAPE.sub("", tail.decode(errors="replace")).rstrip().split("\n")[-most:]
    shown = [line.rstrip().rpartition("\r")[2].expandtabs() for line in lines]
    return [line if len(line) <= 1000 else f"…{line[-1000:]}" for line in shown if any(shown)]


def last_words(tail: bytes) -> str:
    """The last line, or the error above it if only a stack trace or a sign-off follows that."""
    lines = [line[:_LINE_WIDTH] for line in last_lines(tail, _LINES_SEARCHED) if line]
    own = [line for line in lines if not _ECHO.match(line)]
    return (own or lines or [""])[-1].strip()


class Failure(NamedTuple):
    idx: int
    reason: str
    said: str = ""
    """Its log's last words, if they bear on the cause."""
    params: Params | None = None


@dataclass
class Cause:
    reason: str
    """That of its first item."""
    said: str
    members: list[int] = field(default_factory=list)

    def indexes(self) -> str:
        ranges: list[list[int]] = []
        for index in self.members:
            if ranges and ranges[-1][1] == index - 1:
                ranges[-1][1] = index
            elif len(ranges) < MAX_RANGES:
                ranges.append([index, index])
        shown = ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in ranges)
        more = len(self.members) - sum(b - a + 1 for a, b in ranges)
        return f"{shown} and {more} more" if more else shown


def group_failures(failures: Iterable[tuple[int, str] | Failure]) -> list[Cause]:
    """They are given in index order. The commonest cause comes first, and there are few."""
    by_reason: dict[str, dict[str, Cause]] = defaultdict(dict)
    for index, reason, said, params in (Failure(*each) for each in failures):
        wordings = by_reason[_QUANTITY.sub("#", reason[:_LINE_WIDTH])]
        wordings.setdefault(_gist(said, params or {}), Cause(reason, said)).members.append(index)
    causes = []
    for wordings in by_reason.values():
        # So that logs which all end differently cannot crowd out another reason.
        own = list(wordings.values())
        causes += _largest(own, _WORDINGS_KEPT, own[0].reason)
    return _largest(causes, MAX_CAUSES, "other reasons")


def _gist(said: str, params: Params) -> str:
    """Without what differs from item to item: numbers, ids and the item's own parameters."""
    for value in sorted(map(as_text, params.values()) if said else (), key=len, reverse=True):
        if value and value in said and not _ALARM.search(value):
            said = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "#", said)
    said = _QUANTITY.sub("#", said)
    return _WORD.sub(lambda word: "#" if re.search(r"\d", word[0]) else word[0], said)


def _largest(causes: list[Cause], most: int, rest: str) -> list[Cause]:
    causes = sorted(causes, key=lambda cause: (-len(cause.members), cause.members[0]))
    if len(causes) <= most:
        return causes
    others = sorted(index for cause in causes[most - 1 :] for index in cause.members)
    return [*causes[: most - 1], Cause(rest, "", others)]


def describe_failures(causes: Iterable[Cause]) -> str:
    in_order = sorted(causes, key=lambda cause: cause.members[0])
    return "; ".join(f"[{cause.indexes()}] {cause.reason[:_LINE_WIDTH]}" for cause in in_order)
