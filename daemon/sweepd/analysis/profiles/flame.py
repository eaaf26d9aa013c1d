"""A run's stacks as a tree of calls, laid out for a flame graph, or as folded text."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sweepd.analysis.profiles.wording import UNNAMED, changed_functions, one_line
from sweepd.model.base.values import Json
from sweepd.model.metrics.profile import Frame, Stack, unpack_stacks, unpack_summary

Stacks: TypeAlias = Mapping[Stack, float]

MOST_BOXES, MOST_DEPTH = 3000, 48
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
    """With `start`, a share of the whole."""
    base: float
    head: float
    """With `base`, the cost of one run here, with all that is called."""
    own_change: float
    changed: Json | None
    """The function's entry in the profile, if it changed significantly and did so here."""


class _Node:
    __slots__ = ("base", "calls", "changed", "frame", "head", "own_change", "width")

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.calls: dict[Frame, _Node] = {}
        self.changed: Json | None = None
        self.base = self.head = self.width = self.own_change = 0.0


def mean_stacks(packed: Sequence[bytes]) -> Stacks:
    """Of several runs of one build."""
    mean: dict[Stack, float] = defaultdict(float)
    for each in packed:
        for stack, cost in unpack_stacks(each):
            mean[stack] += cost / len(packed)
    return mean


def _matched(sides: Sequence[Sequence[bytes]]) -> Iterator[Stacks]:
    from sweepd.analysis.profiles.matching import Matching  # which imports numpy

    matching = Matching([list(map(unpack_summary, side)) for side in sides])
    for side in sides:
        stacks: dict[Stack, float] = defaultdict(float)
        for stack, cost in mean_stacks(side).items():
            stacks[matching.stack(stack)] += cost
        yield stacks


def folded(stacks: Stacks, unit: str) -> Iterator[str]:
    """Lines such as `main (a.c);parse (a.c) 120`. Readers want whole numbers: microseconds."""
    scale = 1e6 if unit == "seconds" else 1
    names: dict[Frame, str] = {}
    for stack, cost in stacks.items():
        for frame in stack:
            if frame not in names:
                name = (frame.name or UNNAMED) + f" ({frame.file})" * bool(frame.file)
                names[frame] = one_line(name).replace(";", ":")
        yield f"{';'.join(map(names.__getitem__, stack))} {max(1, round(cost * scale))}\n"


def boxes(sides: Sequence[Sequence[bytes]], profile: Json) -> list[Box]:
    """Callers come before what they call. `sides` has the packed profiles of one build or two."""
    stacks = list(_matched(sides))
    root, ends = _tree(stacks[0], stacks[-1])
    if not root.width:
        return []
    for function in changed_functions(profile):
        name = "" if function["name"] == UNNAMED else function["name"]
        _mark(ends.get(Frame(name, function["file"]), []), function)
    widths = heapq.nlargest(MOST_BOXES + 1, (node.width for node in _every(root)))
    least = max(_NARROWEST * root.width, widths[-1] if len(widths) > MOST_BOXES else 0)

    def laid_out(node: _Node, depth: int, start: float) -> Iterator[Box]:
        place = (depth, start / root.width, node.width / root.width)
        yield Box(node.frame, *place, node.base, node.head, node.own_change, node.changed)
        wide = (each for each in node.calls.values() if each.width > least)
        for call in sorted(wide, key=lambda each: (-each.width, each.frame)):
            yield from laid_out(call, depth + 1, start)
            start += call.width

    return list(laid_out(root, 0, 0))


def _tree(bases: Stacks, heads: Stacks) -> tuple[_Node, dict[Frame, list[_Node]]]:
    """And for each function, the places at which it has a cost of its own."""
    root = _Node(_ALL)
    ends: dict[Frame, dict[_Node, None]] = defaultdict(dict)
    for stack in {**bases, **heads}:
        base, head = bases.get(stack, 0), heads.get(stack, 0)
        # The larger of the two, so that what only one build has is seen, whichever that is.
        width = max(base, head)
        if len(stack) > MOST_DEPTH:
            stack = (*stack[: MOST_DEPTH // 2], _LEFT_OUT, *stack[1 - MOST_DEPTH // 2 :])
        path = [node := root]
        for frame in stack:
            if (call := node.calls.get(frame)) is None:
                call = node.calls[frame] = _Node(frame)
            path.append(node := call)
        for each in path:
            each.base += base
            each.head += head
            each.width += width
        node.own_change += head - base
        ends[node.frame][node] = None
    return root, {frame: list(nodes) for frame, nodes in ends.items()}


def _mark(places: Iterable[_Node], function: Json) -> None:
    way, left = math.copysign(1, function["change"]), _MARKED_SHARE * abs(function["change"])
    for node in sorted(places, key=lambda each: -way * each.own_change):
        if left <= 0 or way * node.own_change <= 0:
            break
        node.changed, left = function, left - abs(node.own_change)


def _every(node: _Node) -> Iterator[_Node]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.calls.values()
