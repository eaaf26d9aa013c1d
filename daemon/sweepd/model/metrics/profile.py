"""Where one execution spent its time, and how that is kept among an item's outputs."""

import gzip
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

PROFILE_FILE = "sweepd-profile.jsonl.gz"
"""Two lines: a summary, which is all that the statistics read, and then the stacks."""
_SOME_STACKS = re.compile(r"\[[^][]+\](?:,\[[^][]+\]){0,200}")


class Frame(NamedTuple):
    """A function. Leave out whatever differs between like builds: addresses, lines, folders."""

    name: str
    """Empty if the file has no symbol for it."""
    file: str


Stack: TypeAlias = tuple[Frame, ...]
Call: TypeAlias = tuple[Frame | None, Frame]
"""A function's caller, if one is known, and the function."""


@dataclass(frozen=True)
class Profile:
    stacks: Mapping[Stack, float]
    """Each stack, outermost frame first, with what was spent in its last frame itself."""
    notes: Sequence[str] = ()
    """What makes it less trustworthy, and the fix. The same words for every execution."""
    resolution: float = 0.0
    """The cost that one sample stands for. 0 if the tool counts, and does not sample."""


@dataclass(frozen=True)
class Summary:
    costs: Mapping[Call, float]
    """Each function's own cost, by its caller."""
    callers: Mapping[Frame, Frame | None]
    """Every function that was on a stack, and its caller on the costliest of them."""
    notes: Sequence[str]
    resolution: float


def pack(profile: Profile, tidy: Callable[[str], str] = str) -> bytes:
    """Return the content of `PROFILE_FILE`, with `tidy` applied to all its text."""
    numbers: dict[Frame, int] = {}
    costs: dict[tuple[int, ...], float] = {}
    callers: list[int | None] = []
    stacks = []
    for stack, cost in sorted(profile.stacks.items(), key=lambda each: -each[1]):
        numbered = [numbers.setdefault(frame, len(numbers)) for frame in stack]
        while len(callers) < len(numbers):
            depth = numbered.index(len(callers))
            callers.append(numbered[depth - 1] if depth else None)
        stacks.append([cost, *numbered])
        call = tuple(numbered[-2:])
        costs[call] = costs.get(call, 0) + cost
    summary = {
        "frames": [[tidy(frame.name), tidy(frame.file)] for frame in numbers],
        "costs": [[cost, *call] for call, cost in costs.items()],
        "notes": [tidy(note) for note in profile.notes],
        "callers": callers,
        "resolution": profile.resolution,
    }
    lines = (json.dumps(part, separators=(",", ":"), allow_nan=False) for part in (summary, stacks))
    return gzip.compress("".join(f"{line}\n" for line in lines).encode(), 3, mtime=0)


def unpack_summary(packed: bytes) -> Summary:
    with gzip.open(io.BytesIO(packed)) as lines:
        summary = json.loads(lines.readline())
    frames = [Frame(*frame) for frame in summary["frames"]]
    costs: dict[Call, float] = {}
    for cost, *caller, own in summary["costs"]:
        call = (frames[caller[0]] if caller else None, frames[own])
        costs[call] = costs.get(call, 0) + cost
    callers = [None if number is None else frames[number] for number in summary["callers"]]
    by_frame = dict(zip(frames, callers, strict=True))
    return Summary(costs, by_frame, summary["notes"], summary["resolution"])


def mean_stacks(packed: Sequence[bytes]) -> dict[Stack, float]:
    """Return the mean cost of each stack over several runs of one build."""
    # Tuples of numbers are quick to hash, and the garbage collector does not follow them.
    numbers: dict[Frame, int] = {}
    sums: dict[tuple[int, ...], float] = defaultdict(float)
    for each in packed:
        with gzip.open(io.BytesIO(each), "rt") as lines:
            named, stacks = json.loads(next(lines))["frames"], next(lines)
        shared = [numbers.setdefault(Frame(*frame), len(numbers)) for frame in named]
        for some in _SOME_STACKS.finditer(stacks):  # decoded whole, they take ten times the room
            for cost, *own in json.loads(f"[{some[0]}]"):
                sums[tuple(map(shared.__getitem__, own))] += cost
    frames, runs = list(numbers), len(packed)
    return {tuple(map(frames.__getitem__, s)): total / runs for s, total in sums.items()}
