"""A run's stacks as a tree of calls, laid out for a flame graph, or as folded text."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sweepd.analysis.phrases import printable
from sweepd.analysis.profiles.wording import UNNAMED, changed_functions
from sweepd.model.base.values import Json
from sweepd.model.metrics.profile import Frame, Stack, mean_stacks, unpack_summary

Stacks: TypeAlias = Mapping[Stack, float]

MAX_BOXES, MAX_DEPTH = 3000, 48
_ALL, _LEFT_OUT = Frame("all", ""), Frame("…", "")
_NARROWEST = 0.0002
# A function's change is marked in the fewest places that make up this much of it. Elsewhere it
# may only be noise, since it is functions that are tested, and not stacks.
_MARKED_SHARE = 0.9


class Box(NamedTuple):
    frame: Frame
    depth: int
    start: float
    width: float
    """This and `start` are shares of the whole graph."""
    base: float
    head: float
    """This and `base` are the cost of one run here, with all that is called."""
    own_change: float
    changed: Json | None
    """The function's entry in the profile, if it changed significantly and did so here."""


class _Row(NamedTuple):
    stack: Stack
    base: float
    head: float
    width: float


def _matched(sides: Sequence[Sequence[bytes]]) -> Iterator[Stacks]:
    from sweepd.analysis.profiles.difference import Matching  # which imports numpy

    matching = Matching([list(map(unpack_summary, side)) for side in sides])
    for side in sides:
        stacks: dict[Stack, float] = defaultdict(float)
        for stack, cost in mean_stacks(side).items():
            stacks[_shallow(matching.stack(stack))] += cost
        yield stacks


def _shallow(stack: Stack) -> Stack:
    if len(stack) <= MAX_DEPTH:
        return stack
    return (*stack[: MAX_DEPTH // 2], _LEFT_OUT, *stack[1 - MAX_DEPTH // 2 :])


def folded(stacks: Stacks, unit: str, times: int = 1) -> Iterator[str]:
    """Yield lines such as `main (a.c);parse (a.c) 120`. Times are in whole microseconds.

    Each cost is multiplied by `times`, so that those of a brief run are not all rounded to 1.
    """
    scale = times * (1e6 if unit == "seconds" else 1)
    names: dict[Frame, str] = {}
    for stack, cost in stacks.items():
        for frame in stack:
            if frame not in names:
                name = frame.name or UNNAMED
                if frame.file:
                    name += f" ({frame.file})"
                names[frame] = printable(name).replace(";", ":")
        yield f"{';'.join(map(names.__getitem__, stack))} {max(1, round(cost * scale))}\n"


def boxes(sides: Sequence[Sequence[bytes]], profile: Json) -> list[Box]:
    """Lay out a flame graph, callers first, from the packed profiles of one build or two."""
    stacks = list(_matched(sides))
    bases, heads = stacks[0], stacks[-1]
    # The larger cost is the width, so that what only one build has is seen, whichever that is.
    rows = [
        _Row(stack, *(costs := (bases.get(stack, 0), heads.get(stack, 0))), max(costs))
        for stack in {**bases, **heads}
    ]
    total, marks = sum(row.width for row in rows), _marks(rows, profile)
    drawn: list[Box] = []
    # The widest go first, so that only what is drawn is ever split into its calls.
    waiting = [(-total, 0.0, 0, _ALL, rows)] if total else []
    while waiting and len(drawn) < MAX_BOXES:
        negative_width, start, depth, frame, below = heapq.heappop(waiting)
        calls: dict[Frame | None, list[_Row]] = defaultdict(list)
        for row in below:
            calls[row.stack[depth] if depth < len(row.stack) else None].append(row)
        own = next(iter(calls.pop(None, ())), _Row((), 0, 0, 0))
        place = (depth, start / total, -negative_width / total)
        base, head = sum(row.base for row in below), sum(row.head for row in below)
        drawn.append(Box(frame, *place, base, head, own.head - own.base, marks.get(own.stack)))
        widths = [(sum(row.width for row in each), call) for call, each in calls.items() if call]
        for width, call in sorted(widths, reverse=True):
            if width > _NARROWEST * total:
                heapq.heappush(waiting, (-width, start, depth + 1, call, calls[call]))
            start += width
    return sorted(drawn, key=lambda box: (box.start, box.depth))


def _marks(rows: Iterable[_Row], profile: Json) -> dict[Stack, Json]:
    places: dict[Frame, list[_Row]] = defaultdict(list)
    for row in rows:
        places[row.stack[-1]].append(row)
    marks = {}
    for function in changed_functions(profile):
        frame = Frame("" if function["name"] == UNNAMED else function["name"], function["file"])
        way, left = math.copysign(1, function["change"]), _MARKED_SHARE * abs(function["change"])
        changes = [(way * (row.head - row.base), row.stack) for row in places[frame]]
        for change, stack in sorted(changes, reverse=True):
            if left <= 0 or change <= 0:
                break
            marks[stack], left = function, left - change
    return marks
