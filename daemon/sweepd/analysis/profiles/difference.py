"""Estimates each function's change between two builds, with intervals that hold together.

A function's noise has two parts. The speed of the machine scales a whole run, and is known only
from the pairs. What is left, mostly the luck of sampling, shows in each run by itself, and is
alike from function to function. So that part has many more degrees of freedom.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import polygamma, stdtrit

from sweepd.analysis.contrast import Contrast
from sweepd.analysis.profiles.wording import LESS_NOISE, UNNAMED
from sweepd.analysis.summary import median
from sweepd.model.base.values import Json
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.profile import Call, Frame, Stack, Summary
from sweepd.model.run.sample import Sample

Array = NDArray[np.float64]

# A larger function is too much of its run to be told apart from that run's speed.
_MAX_SHARE_TO_SPLIT = 0.2
_MIN_TO_POOL, _MAX_FREEDOM_BORROWED = 8, 12.0
_TINY = 1e-100


def margins(costs: Array, totals: Array, resolution: float, alpha: float) -> Array:
    """Return half of each interval, such that all hold together with a chance of 1 - `alpha`.

    `costs` is by function, build and pair, and `totals` by build and pair.
    """
    count, _, pairs = costs.shape
    if pairs < 2:
        return np.full(count, np.inf)
    variance = (costs[:, -1] - costs[:, 0]).var(axis=1, ddof=1)
    freedom = np.full(count, pairs - 1.0)
    if resolution and totals.mean(axis=1).all():
        shares = (costs.mean(axis=2) / totals.mean(axis=1)).max(axis=1)
        if (small := shares <= _MAX_SHARE_TO_SPLIT).any():
            variance[small], freedom[small] = _split_noise(costs[small], totals, shares[small])
    # A few small counts may agree by chance, so noise is never less than one sample.
    error = np.sqrt(np.maximum(variance, resolution**2) / pairs)
    return np.asarray(error * stdtrit(freedom, 1 - alpha / 2 / max(1, count)))


def _split_noise(costs: Array, totals: Array, shares: Array) -> tuple[Array, Array]:
    """Return the variance of a pair's difference, and its Satterthwaite degrees of freedom."""
    degrees = costs.shape[2] - 1
    expected = costs.mean(axis=2, keepdims=True) * totals / totals.mean(axis=1, keepdims=True)
    of_speed = (expected[:, -1] - expected[:, 0]).var(axis=1, ddof=1)
    # A function's own noise moves its run's total too, which hides that share of it.
    by_build = (costs - expected).var(axis=2, ddof=1) / (1 - shares[:, None]) ** 2 + _TINY
    own = by_build.sum(axis=1)
    own_freedom = degrees * own**2 / (by_build**2).sum(axis=1)
    own, own_freedom = _pooled(own, own_freedom, costs.mean(axis=(1, 2)))
    variance = of_speed + own
    return variance, variance**2 / (of_speed**2 / degrees + own**2 / own_freedom)


def _pooled(variance: Array, freedom: Array, sizes: Array) -> tuple[Array, Array]:
    """Pool the functions' variances, as Smyth's moderated t-test does.

    Sampling gives a variance in step with a function's size. The closer the functions keep to one
    such rate, the more each learns from the rest.
    """
    if len(sizes) < _MIN_TO_POOL:
        return variance, freedom
    rates = variance / sizes
    unexplained = np.log(rates).var(ddof=1) - polygamma(1, freedom / 2).mean()
    borrowed = _MAX_FREEDOM_BORROWED
    if unexplained > polygamma(1, borrowed / 2):
        borrowed = brentq(lambda each: polygamma(1, each / 2) - unexplained, 1e-6, borrowed)
    pooled = (freedom * variance + borrowed * rates.mean() * sizes) / (freedom + borrowed)
    # Quiet neighbours are no reason to doubt a function's own noise.
    return np.maximum(pooled, variance), freedom + borrowed


Costs: TypeAlias = NDArray[np.float64]
"""A row for each build, and a column for each pair."""

MIN_SHARE = 0.002
"""A change that is a smaller share of the whole is never reported."""
# A call that only one build makes was inlined in the other if the caller's own cost went the
# opposite way: by this share of the call's cost, and by this many standard errors.
_TAKEN_OVER, _CLEARLY = 0.25, 3.0


class Matching:
    """Matches the functions of two builds. `sides` has each build's profiles, pair by pair."""

    def __init__(self, sides: Sequence[Sequence[Summary]]) -> None:
        self._moved = _moved(*(set(_callers(side)) for side in (sides[0], sides[-1])))
        graphs = [
            {self._name(f): c and self._name(c) for f, c in _callers(side).items()}
            for side in sides
        ]
        self._in_both = graphs[0].keys() & graphs[-1].keys()
        self._callers = graphs[0] | graphs[-1]
        self.added = graphs[-1].keys() - self._in_both
        self.removed = graphs[0].keys() - self._in_both
        shape = (len(sides), len(sides[0]))
        self.calls: dict[Call, Costs] = defaultdict(lambda: np.zeros(shape))
        """Each function's own cost, by its nearest caller that both builds have."""
        for row, side in enumerate(sides):
            for column, summary in enumerate(side):
                for (caller, function), cost in summary.costs.items():
                    self.calls[self._host(caller), self._name(function)][row, column] += cost
        self.totals: Costs = sum(self.calls.values(), np.zeros(shape))
        self.inlined: Mapping[Call, Frame] = {}
        """Calls whose cost counts as their caller's, and that caller."""
        self.inlined = dict(self._inlined())

    def _name(self, frame: Frame) -> Frame:
        return self._moved.get(frame, frame)

    def _host(self, caller: Frame | None) -> Frame | None:
        caller, passed = caller and self._name(caller), set()
        while caller and caller not in self._in_both and caller not in passed:
            passed.add(caller)
            caller = self._callers.get(caller)
        return caller

    def own_costs(self) -> dict[Frame, Costs]:
        costs: dict[Frame, Costs] = {}
        for call, cost in self.calls.items():
            function = self.inlined.get(call, call[1])
            costs[function] = costs.get(function, 0) + cost
        return costs

    def _inlined(self) -> Iterable[tuple[Call, Frame]]:
        own, pairs = self.own_costs(), self.totals.shape[1]
        least = MIN_SHARE * self.totals.mean() / 4
        for (caller, function), cost in self.calls.items():
            if pairs < 2 or caller is None or caller not in own or cost[0].any() == cost[-1].any():
                continue
            change = (cost[-1] - cost[0]).mean()
            opposite = np.sign(change) * (own[caller][0] - own[caller][-1])
            noise = opposite.std(ddof=1) / np.sqrt(pairs)
            is_taken_over = opposite.mean() >= max(_TAKEN_OVER * abs(change), _CLEARLY * noise)
            if is_taken_over and abs(change) >= least:
                yield (caller, function), caller

    def stack(self, frames: Stack) -> Stack:
        """Return a stack as both builds would have it."""
        if not (self._moved or self.inlined):
            return frames
        kept: list[Frame] = []
        host = None
        for frame in map(self._name, frames):
            if (host, frame) not in self.inlined:
                kept.append(frame)
            host = frame if frame in self._in_both else host
        return tuple(kept)


def _callers(side: Iterable[Summary]) -> dict[Frame, Frame | None]:
    callers: dict[Frame, Frame | None] = {}
    for summary in side:
        callers |= {f: c for f, c in summary.callers.items() if callers.get(f) is None}
    return callers


def _moved(base: set[Frame], head: set[Frame]) -> dict[Frame, Frame]:
    """Find each name that moved from one file to another, as when binaries are named by build."""
    left, came = defaultdict(list), defaultdict(list)
    for frame in base - head:
        left[frame.name].append(frame)
    for frame in head - base:
        came[frame.name].append(frame)
    return {old[0]: came[name][0] for name, old in left.items() if len(old) == len(came[name]) == 1}


MAX_FUNCTIONS = 200
# Of 5%, the rest allows for noise that is not normal, and for stopping once the answer is sharp.
_ALPHA = 0.04
# Sharp enough: every interval's half is within this share of the whole, or of the largest change.
_SHARP_OF_TOTAL, _SHARP_OF_LARGEST = 0.005, 0.2
_UNNAMED_WORTH_A_NOTE = 0.1


class _Change(NamedTuple):
    function: Frame
    base: float
    head: float
    margin: float

    @property
    def size(self) -> float:
        return abs(self.head - self.base)


class Difference:
    """The functions by the size of their change or, if there is one build, by their cost."""

    def __init__(self, sides: Sequence[Sequence[Summary]]) -> None:
        self._summaries = [summary for side in sides for summary in side]
        self._is_paired = len(sides) == 2
        self._matching = matching = Matching(sides)
        self.base, self.head = (float(matching.totals[row].mean()) for row in (0, -1))
        self._least = MIN_SHARE * max(self.base, self.head)
        # Chosen by the sum of both builds, which says nothing of the difference under test.
        tested = {
            function: costs
            for function, costs in matching.own_costs().items()
            if costs.mean() * 2 >= self._least
        }
        resolution = max(summary.resolution for summary in self._summaries)
        stacked = np.reshape(list(tested.values()), (-1, *matching.totals.shape))
        halves = margins(stacked, matching.totals, resolution, _ALPHA)
        changes = (
            _Change(function, float(costs[0].mean()), float(costs[-1].mean()), float(half))
            for (function, costs), half in zip(tested.items(), halves, strict=True)
        )
        self._changes = sorted(changes, key=lambda each: (-each.size, -each.head, each.function))

    @property
    def is_sharp(self) -> bool:
        """Whether the intervals are so narrow that more pairs would add little."""
        largest = self._changes[0].size if self._changes else 0
        enough = max(_SHARP_OF_TOTAL * self.base, _SHARP_OF_LARGEST * largest)
        return all(each.margin <= enough for each in self._changes)

    def _is_significant(self, change: _Change) -> bool:
        return change.size > change.margin and change.size >= self._least

    def functions(self) -> list[Json]:
        matching = self._matching
        callers: dict[Frame, Counter[str]] = defaultdict(Counter)
        inlined: dict[Frame, list[str]] = defaultdict(list)
        for (caller, function), costs in matching.calls.items():
            if host := matching.inlined.get((caller, function)):
                inlined[host].append(function.name or UNNAMED)
            elif caller and caller.name and caller != function:
                weight = abs((costs[-1] - costs[0]).sum()) if self._is_paired else costs.sum()
                callers[function][caller.name] += weight
        kept = set(heapq.nlargest(MAX_FUNCTIONS, self._changes, key=self._is_significant))
        return [
            self._described(change)
            | {
                "caller": next(iter(dict(callers[change.function].most_common(1))), None),
                "inlined": sorted(inlined[change.function]),
            }
            for change in self._changes
            if change in kept
        ]

    def _described(self, each: _Change) -> Json:
        change = each.head - each.base if self._is_paired else None
        has_interval = self._is_paired and math.isfinite(each.margin)
        is_added = each.function in self._matching.added
        is_removed = each.function in self._matching.removed
        return {
            "name": each.function.name or UNNAMED,
            "file": each.function.file,
            "base": each.base,
            "head": each.head,
            "change": change,
            "low": each.head - each.base - each.margin if has_interval else None,
            "high": each.head - each.base + each.margin if has_interval else None,
            "significant": self._is_significant(each),
            "only_in": "head" if is_added else "base" if is_removed else None,
        }

    def notes(self) -> Iterator[str]:
        said = Counter(note for summary in self._summaries for note in summary.notes)
        yield from (note for note, count in said.items() if count * 4 > len(self._summaries))
        if not self._changes:
            yield "The profiler took no samples: the command hardly used the CPU."
        if (
            self._is_paired
            and not self.is_sharp
            and not any(map(self._is_significant, self._changes))
        ):
            yield (
                "The profile could not tell which function changed, if any: "
                f"{len(self._summaries) // 2} pairs were too few for the noise. {LESS_NOISE}"
            )
        for function, base, head, _ in self._changes:
            share = max(base / (self.base or 1), head / (self.head or 1))
            if not function.name and share >= _UNNAMED_WORTH_A_NOTE:
                yield (
                    f"{share:.0%} of the cost is in {function.file or 'code'} with no symbols; "
                    "build it with -g and do not strip it, or install its debug symbols."
                )


UNQUEUED_TIME = "wall_time less cpu_wait"


def _value(sample: Sample, name: str) -> float | None:
    values = {metric.name: metric.value for metric in sample.metrics if not metric.labels}
    if name != UNQUEUED_TIME:
        return values.get(name)
    wall, cpu, wait = (
        values.get("wall_time"),
        values.get("cpu_time"),
        sample.measures.get("cpu_wait"),
    )
    # The waits of several threads overlap, so they cannot be taken from the wall time.
    if wall is None or cpu is None or wait is None or cpu + wait > 1.1 * wall:
        return None
    return wall - wait


def elapsed_change(samples: Sequence[Sample], builds: Sequence[str | None]) -> Json:
    """Return the change in wall time, less any waiting for a CPU, which no function explains."""
    wall, unqueued = (measured_change(samples, builds, n) for n in ("wall_time", UNQUEUED_TIME))
    return unqueued if unqueued and unqueued["base"] < 0.9 * wall["base"] else wall


def measured_change(samples: Iterable[Sample], builds: Sequence[str | None], name: str) -> Json:
    """Return one metric's absolute change at one point, or nothing if it has no pairs."""
    by_pair: dict[tuple[int, int], list[tuple[str | None, str, float]]] = defaultdict(list)
    for sample in samples:
        if sample.build in builds and (value := _value(sample, name)) is not None:
            by_pair[sample.round, sample.repetition].append((sample.build, sample.role, value))
    # Where a build is compared with itself, the roles tell the sides apart.
    ordered = (
        sorted(pair, key=lambda side: (builds.index(side[0]), side[1]))
        for _, pair in sorted(by_pair.items())
    )
    pairs = [(pair[0][2], pair[1][2]) for pair in ordered if len(pair) == 2]
    if not pairs:
        return {}
    base = median([pair[0] for pair in pairs])
    bases, heads = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
    estimate = Contrast({}, Metric(name, base, "", None), bases, heads).estimate()
    change, low, high = (None if share is None else share * base for share in estimate)
    return {"metric": name, "base": base, "change": change, "low": low, "high": high}


def is_clear(measured: Json) -> bool:
    return (measured.get("low") or 0) > 0 or (measured.get("high") or 0) < 0


def explained_share(profile: Json, time: Json, cpu_time: Json) -> float | None:
    """Return the share of the change in `time` that the significant functions add up to."""
    if not is_clear(time) or not time["change"]:
        return None
    listed: float = sum(each["change"] for each in profile["functions"] if each["significant"])
    if listed and profile["unit"] != "seconds":
        # Whatever was counted is taken to cost the same time in both builds.
        listed *= (cpu_time or time)["base"] / (profile["base_total"] or profile["head_total"])
    return min(max(listed / float(time["change"]), 0.0), 1.0)
