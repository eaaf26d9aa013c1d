"""Gathers the samples of two builds into pairs, and judges the change of each metric."""

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from sweepd.analysis.benchmarks import Absence, Endings
from sweepd.analysis.host_load import HostLoad
from sweepd.analysis.objective import Goal, MetricKey, metric_key, metric_title, with_direction
from sweepd.analysis.paired import ALPHA, FINEST, MAX_LOG_RATIO, PairedTest, log_ratio
from sweepd.analysis.results import BASE, point_key
from sweepd.analysis.summary import median, relative_change, robust_deviation
from sweepd.api._answers import Verdict
from sweepd.model.base.values import Json, Params
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.suite import TIME

# Counts of instructions wander by up to about 0.03%. Timings almost never agree so closely.
_AGREEMENT = 0.002
# Fewer pairs than this say too little of the noise to give up on a verdict.
_MIN_PAIRS_TO_GIVE_UP = 20
_DESCRIBED_AT_ONCE = 500

Estimate: TypeAlias = tuple[float | None, float | None, float | None]


@dataclass
class Contrast:
    """One metric at one point, in both builds. Each value is keyed by the number of its pair."""

    params: Params
    metric: Metric
    base: dict[int, float] = field(default_factory=dict)
    head: dict[int, float] = field(default_factory=dict)
    judged: bool = False
    min_effect: float = 0.0
    tolerance: float | None = None
    exact: bool = False
    """The metric is said not to vary, which is believed only while its values agree."""
    alpha: float = ALPHA
    can_move: bool = True
    """False if the metric would not move however slow the build was. It then has no verdict."""

    @cached_property
    def pairs(self) -> list[tuple[float, float]]:
        return [(self.base[n], self.head[n]) for n in sorted(self.base.keys() & self.head.keys())]

    @cached_property
    def test(self) -> PairedTest:
        ratios = [log_ratio(*pair) for pair in self.pairs]
        return PairedTest(ratios, self.alpha, self._agreed_range or (-math.inf, math.inf))

    @cached_property
    def lone_test(self) -> PairedTest:
        """The test at the whole error rate, which suffices for a gate, as all must clear that."""
        return self.test.at(ALPHA)

    @cached_property
    def _agreed_range(self) -> tuple[float, float] | None:
        if not self.exact or len(self.pairs) < 2:
            return None
        bases, heads = zip(*self.pairs, strict=True)
        low, high = log_ratio(max(bases), min(heads)), log_ratio(min(bases), max(heads))
        # Two values understate how far a third might stray.
        slack = 2 * (high - low)
        return (low - slack, high + slack) if high - low <= _AGREEMENT else None

    @property
    def varied(self) -> bool:
        """Whether the metric varied, though it was said to be exact."""
        return self.exact and len(self.pairs) > 1 and not self._agreed_range

    @property
    def spread(self) -> float:
        """The standard deviation of a pair's log ratio, spikes aside."""
        centre = self.test.centre()
        return robust_deviation([log_ratio(*pair) - centre for pair in self.pairs])

    @property
    def worse(self) -> int:
        """The direction in which the metric gets worse."""
        return -1 if self.metric.better == "higher" else 1

    @cached_property
    def verdict(self) -> Verdict:
        if not self.pairs or self.metric.better is None or not self.can_move:
            return "undecided"
        if self.has_moved(-self.worse, self.test):
            return "better"
        if self.tolerance is not None:
            limit = self._limit(self.worse, self.tolerance)
            if self.test.shows(self.worse, limit):
                return "worse"
            return "within" if self.lone_test.shows(-self.worse, limit) else "undecided"
        if self.has_moved(self.worse, self.test):
            return "worse"
        is_small = all(self.test.shows(-way, self._limit(way, self.min_effect)) for way in (1, -1))
        return "same" if is_small else "undecided"

    def has_moved(self, direction: int, test: PairedTest) -> bool:
        return test.shows(direction) and self.seems_to_move(direction)

    def seems_to_move(self, direction: int) -> bool:
        least = self._as_ratio(direction * self.min_effect)
        return direction * (self.test.centre() - least) >= -FINEST

    @cached_property
    def more_pairs(self) -> float:
        """About how many more pairs a verdict would take. The number may be infinite."""
        test, worse = self.test, self.worse
        if self.tolerance is not None:
            limit = self._limit(worse, self.tolerance)
            ways = [test.pairs_to_show(worse, limit), self.lone_test.pairs_to_show(-worse, limit)]
        else:
            ways = [test.pairs_to_show(way) for way in (1, -1) if self.seems_to_move(way)]
            sides = (test.pairs_to_show(-way, self._limit(way, self.min_effect)) for way in (1, -1))
            ways.append(max(sides))
        return min(ways)

    def is_hopeless(self, pairs_left: int) -> bool:
        """Whether so many more pairs are very unlikely to bring a verdict, even with luck."""
        test, worse = self.test, self.worse
        if len(self.pairs) < _MIN_PAIRS_TO_GIVE_UP or self.tolerance is None:
            return False
        limit, luck = self._limit(worse, self.tolerance), self.spread / math.sqrt(len(self.pairs))
        to_fail = test.pairs_to_show(worse, limit, shift=worse * luck)
        if test.shows(worse):
            to_clear = self.lone_test.pairs_to_show(-worse, limit, shift=-worse * luck)
            return min(to_fail, to_clear) > pairs_left
        # It may not have changed at all. Among hundreds, some such look bad for a while.
        to_clear = self.lone_test.pairs_to_show(
            -worse, limit, shift=-worse * (max(0, worse * test.centre()) + luck)
        )
        return min(to_fail, to_clear / 2) > pairs_left

    def estimate(self) -> Estimate:
        """Return the change as a share of the base, then its interval. None is no finite figure."""
        return self._estimate_between(*(self._test_of_end(way).edge(way) for way in (1, -1)))

    def _test_of_end(self, direction: int) -> PairedTest:
        """With a tolerance, each end of the interval is the one that its verdict rests on."""
        clears = self.tolerance is not None and direction == -self.worse
        return self.lone_test if clears else self.test

    def _estimate_between(self, low: float, high: float) -> Estimate:
        if not self.pairs:
            return None, None, None
        base, head = (median(side) for side in zip(*self.pairs, strict=True))
        if min(base, head) < 0 < max(base, head):  # no ratio describes a move across zero
            return relative_change(base, head), None, None
        centre, change = self.test.centre(), self.as_change
        return change(centre), change(min(low, centre)), change(max(high, centre))

    @cached_property
    def _sign(self) -> int:
        """Below zero a rise shrinks the value: from -10 to -5 is +50%, and a ratio of 2."""
        return -1 if median([base for base, _ in self.pairs]) < 0 else 1

    def as_change(self, ratio: float) -> float | None:
        growth = self._sign * ratio
        return self._sign * math.expm1(growth) if growth < MAX_LOG_RATIO / 2 else None

    def _as_ratio(self, change: float) -> float:
        growth = self._sign * change
        return self._sign * (math.log1p(growth) if growth > -1 else -2 * MAX_LOG_RATIO)

    def _limit(self, direction: int, share: float) -> float:
        """Return the log ratio that bounds changes of up to and including `share`."""
        return self._as_ratio(direction * share) + direction * FINEST

    @staticmethod
    def all_to_json(contrasts: Sequence["Contrast"]) -> Iterator[Json]:
        """Describe many contrasts, with their intervals worked out together."""
        for start in range(0, len(contrasts), _DESCRIBED_AT_ONCE):
            # The tests of copies are dropped with them, where thousands would fill memory.
            some = list(map(copy.copy, contrasts[start : start + _DESCRIBED_AT_ONCE]))
            ends = [
                PairedTest.edges([each._test_of_end(way) for each in some], way) for way in (1, -1)
            ]
            for each, low, high in zip(some, *ends, strict=True):
                yield each._described(each._estimate_between(low, high))

    def to_json(self) -> Json:
        return self._described(self.estimate())

    def _described(self, estimate: Estimate) -> Json:
        change, low, high = estimate
        described = {
            "params": self.params,
            "metric": metric_title(self.metric),
            "name": self.metric.name,
            "labels": dict(self.metric.labels),
            "unit": self.metric.unit,
            "better": self.metric.better,
            "base": median(list(self.base.values())) if self.base else None,
            "head": median(list(self.head.values())) if self.head else None,
            "change": change,
            "low": low,
            "high": high,
            "pairs": len(self.pairs),
        }
        if not self.judged:
            return described
        verdict = {"verdict": self.verdict, "min_effect": self.min_effect}
        return described | verdict | {"values": [list(pair) for pair in self.pairs]}


class SetAside(NamedTuple):
    """A benchmark of a suite that gets no verdict, with whatever one build gave of it."""

    absence: Absence
    reason: str
    contrast: Contrast


class Evidence:
    """What the pairs so far say. The chance of any false verdict is shared among those judged."""

    def __init__(
        self, samples: Iterable[Sample], goal: Goal, gates: bool, allows_failures: bool = False
    ) -> None:
        self.failed: list[Sample] = []
        self.void_pairs = 0
        self.host = HostLoad()
        self.pairs_begun: dict[str, int] = {}
        self.points: dict[str, Params] = {}
        self.endings: dict[str, Endings] = defaultdict(Endings)
        """For each point of a suite, how its items ended."""
        self.set_aside: dict[str, SetAside] = {}
        self._goal = goal
        self._points: dict[str, dict[MetricKey, Contrast]] = {}
        for sample in samples:
            self._add(sample)
        for contrasts in self._points.values():
            for metric in goal.judged([each.metric for each in contrasts.values()], gates=gates):
                contrasts[metric_key(with_direction(metric))].judged = True
        for point, endings in self.endings.items():
            self._set_aside_if_unjudged(point, endings, allows_failures)
        self.share_risk()

    def _set_aside_if_unjudged(self, point: str, endings: Endings, allows_failures: bool) -> None:
        judged = [each for each in self._points[point].values() if each.judged]
        absence = endings.absence(allows_failures=allows_failures)
        if not absence and not judged and endings.base["ok"] and endings.head["ok"]:
            absence = "skipped", f"left out, with no {self._goal.objective or TIME} to judge"
        if absence:
            unmeasured = Contrast(self.points[point], Metric(TIME, 0, "seconds", "lower"))
            known = next(iter(judged), unmeasured)
            self.set_aside[point] = SetAside(*absence, dataclasses.replace(known, judged=False))
            self._points[point] = {}

    @property
    def contrasts(self) -> list[Contrast]:
        return [each for point in self._points.values() for each in point.values()]

    @property
    def judged(self) -> list[Contrast]:
        return [each for each in self.contrasts if each.judged and each.base and each.head]

    @property
    def lost(self) -> list[Contrast]:
        """The judged metrics that only the base gave."""
        return [each for each in self.contrasts if each.judged and not each.head]

    def has_set_aside(self, *absences: Absence) -> bool:
        return any(each.absence in absences for each in self.set_aside.values())

    def share_risk(self) -> None:
        """Gives each contrast its settings, and its share of the chance of a false verdict."""
        goal, alpha = self._goal, ALPHA / max(1, len(self.judged))
        for contrasts in self._points.values():
            for key, each in contrasts.items():
                contrasts[key] = dataclasses.replace(
                    each,
                    alpha=alpha,
                    exact=goal.is_exact(each.metric.name),
                    min_effect=goal.min_effect(each.metric.name),
                    tolerance=goal.tolerance if each.judged else None,
                )

    def put(self, contrast: Contrast) -> None:
        """Adds a contrast that was measured in other pairs, in place of any of the same metric."""
        self._points[point_key(contrast.params)][metric_key(contrast.metric)] = contrast

    def replace_point(self, params: Params, contrasts: Iterable[Contrast], begun: int) -> None:
        self._points[point_key(params)] = {metric_key(each.metric): each for each in contrasts}
        self.pairs_begun[point_key(params)] = begun

    def add_circumstances(self, samples: Iterable[Sample]) -> None:
        """Notes the samples' failures and their host's load, but not their metrics."""
        for sample in samples:
            if sample.phase != "succeeded":
                self.failed.append(sample)
            self.void_pairs += sample.is_void and sample.role == BASE
            self.host.add(sample.measures)

    def _add(self, sample: Sample) -> None:
        point = point_key(sample.params)
        params = self.points.setdefault(point, sample.params)
        if self._goal.is_suite:
            self.endings[point].add(sample)
        self.pairs_begun[point] = max(self.pairs_begun.get(point, 0), sample.repetition + 1)
        self.add_circumstances([sample])
        contrasts = self._points.setdefault(point, {})
        for metric in sample.metrics:
            if (key := metric_key(metric)) not in contrasts:
                contrasts[key] = Contrast(params, metric)
            elif metric.primary:  # in either build, whichever of them happened to run first
                contrasts[key].metric = metric
            side = contrasts[key].base if sample.role == BASE else contrasts[key].head
            side[sample.repetition] = metric.value

    def all_at(self, params: Params) -> list[Contrast]:
        return list(self._points.get(point_key(params), {}).values())

    def at(self, params: Params) -> list[Contrast]:
        """Return the judged metrics that both builds gave at this point."""
        return [each for each in self.all_at(params) if each.judged and each.base and each.head]

    def named(self, params: Params, name: str) -> Contrast | None:
        """Return the metric of this name, judged or not, if it has pairs at this point."""
        contrasts = self._points[point_key(params)].values()
        return next((each for each in contrasts if each.metric.name == name and each.pairs), None)
