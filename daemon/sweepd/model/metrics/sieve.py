"""Finds the parts of a long log that are worth decoding, by searching its bytes for a few words."""

import re
from collections.abc import Callable
from typing import BinaryIO

Span = tuple[int, int]

REACH = 1 << 16
"""At least this much is kept on each side of a clue, and at each end of the log."""
_OVERLAP = 256
"""A clue that is this long, with its colour codes, is found where two pieces meet."""
_LINE_END = re.compile(rb"\r?\n|\r")


def spans_near(stream: BinaryIO, whole: Span, has_clue: Callable[[bytes], bool]) -> list[Span]:
    """Return the stretches of whole lines that lie near a clue. None divides a JSON document."""
    start, end = whole
    count = -((start - end) // REACH)

    def piece(number: int, more: int = 0) -> bytes:
        at = stream.seek(start + number * REACH)
        return stream.read(min(REACH + more, end - at))

    def edge(number: int, step: int) -> int:
        while 0 < number < count - 1 and _may_be_json(piece(number)):
            number += step
        return max(0, min(number, count - 1))

    kept = [[0, 0]]
    for number in range(count):
        # The end is always read, since it shows whether the log or a document was cut off.
        if number < count - 1 and not has_clue(piece(number, _OVERLAP)):
            continue
        if number + 1 > kept[-1][1]:
            first = edge(number - 1, -1) if number - 1 > kept[-1][1] else 0
            if first > kept[-1][1] + 1:
                kept.append([first, first])
            kept[-1][1] = edge(number + 1, 1)
    kept[-1][1] = count - 1

    def line_start(at: int) -> int:
        stream.seek(at)
        found = _LINE_END.search(stream.read(REACH))
        return min(end, at + (found.end() if found else 0))

    # An edge moves to the start of a line, so a piece more is kept to make up for what that loses.
    spans: list[Span] = []
    for first, last in kept:
        low = line_start(start + (first - 1) * REACH) if first > 1 else start
        high = line_start(start + (last + 1) * REACH) if last < count - 1 else end
        if spans and low <= spans[-1][1]:
            low = spans.pop()[0]
        spans.append((low, high))
    return spans


def _may_be_json(piece: bytes) -> bool:
    """Tell whether a piece is inside one long line, or many of its lines end with a comma."""
    commas = sum(map(piece.count, (b",\n", b",\r", b", \n")))
    return 8 * commas >= piece.count(b"\n") + piece.count(b"\r")
