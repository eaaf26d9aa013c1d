"""Works out the profile of one iteration of a benchmark, from a short and a long execution.

Both executions hold the harness's start-up and the benchmark's setup, so those cancel.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sweepd.model.metrics.profile import Frame, Profile, Stack

NOTE = "Costs are for one iteration of the benchmark, without start-up and setup."
# Fewer samples than this cannot show whether a call grows with the iterations.
MIN_SAMPLES = 20
# A call that costs this many times more in the long execution belongs to the iterations.
CLEAR_GROWTH = 3.0


@dataclass(slots=True)
class _Call:
    """A node of the call tree, with its cost in each execution, callees included."""

    short: float = 0.0
    long: float = 0.0
    callees: dict[Frame | None, "_Call"] = field(default_factory=dict)

    def along(self, stack: Stack) -> Iterator["_Call"]:
        """Yield the nodes from this one down a stack. The last is the function's own cost."""
        call = self
        yield call
        for frame in (*stack, None):
            if frame not in call.callees:
                call.callees[frame] = _Call()
            call = call.callees[frame]
            yield call


def joined(profiles: Iterable[Profile]) -> Profile:
    """Return the profile of several processes together."""
    stacks: dict[Stack, float] = defaultdict(float)
    notes: dict[str, None] = {}
    resolution = 0.0
    for profile in profiles:
        for stack, cost in profile.stacks.items():
            stacks[stack] += cost
        notes |= dict.fromkeys(profile.notes)
        resolution = max(resolution, profile.resolution)
    return Profile(stacks, list(notes), resolution)


def per_iteration(short: Profile, long: Profile, iterations: tuple[int, int]) -> Profile:
    """Return what one iteration costs. `iterations` are those of the two executions."""
    few, many = iterations
    if long.resolution:
        net = _sampled_growth(short, long, min(CLEAR_GROWTH, (many / few) ** 0.5))
    else:
        net = _counted_growth(short, long)
    stacks = {stack: cost / (many - few) for stack, cost in net.items() if cost > 0}
    return Profile(stacks, [NOTE, *long.notes], long.resolution / (many - few))


def _counted_growth(short: Profile, long: Profile) -> Mapping[Stack, float]:
    """Return each function's exact growth, shared among those of its stacks that grew.

    The same work can have other callers in each execution, as when Go moves a goroutine.
    """
    grown = {
        stack: growth
        for stack, cost in long.stacks.items()
        if (growth := cost - short.stacks.get(stack, 0)) > 0
    }
    before, after, gross = map(_by_function, (short.stacks, long.stacks, grown))
    return {
        stack: growth * (after[stack[-1]] - before[stack[-1]]) / gross[stack[-1]]
        for stack, growth in grown.items()
    }


def _by_function(stacks: Mapping[Stack, float]) -> dict[Frame, float]:
    costs: dict[Frame, float] = defaultdict(float)
    for stack, cost in stacks.items():
        costs[stack[-1]] += cost
    return costs


def _sampled_growth(short: Profile, long: Profile, least_growth: float) -> Mapping[Stack, float]:
    """Return what each stack costs beyond its cost in the short execution.

    Two executions seldom sample the same stacks of a start-up, so subtracting stack by stack would
    leave most of it. Each stack instead shares the growth of its deepest well-sampled caller.
    """
    root = _Call()
    for stack, cost in short.stacks.items():
        for call in root.along(stack):
            call.short += cost
    for stack, cost in long.stacks.items():
        for call in root.along(stack):
            call.long += cost
    enough, net = MIN_SAMPLES * long.resolution, {}
    for stack, cost in long.stacks.items():
        call = [root, *(each for each in root.along(stack) if each.short + each.long >= enough)][-1]
        if cost and call.long >= least_growth * call.short:
            net[stack] = cost * (1 - call.short / call.long)
    return net
