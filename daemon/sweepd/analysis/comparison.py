"""`compare`: two builds run in pairs until every judged metric has a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sweepd.analysis.objective import Goal, MetricKey, metric_key, metric_title, with_direction
from sweepd.analysis.paired import ALPHA, PairedTest, Verdict, fewest_pairs, log_ratio
from sweepd.analysis.rounds import Block, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.summary import median
from sweepd.analysis.tally import BASE, HEAD, point_key
from sweepd.analysis.time_budget import TimeBudget
from sweepd.model.base.values import Json, Params, label
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Conclusion, Round, Sample

_GRAVEST_FIRST: tuple[Verdict, ...] = ("worse", "undecided", "better", "same")


@dataclass
class Contrast:
    """One metric at one point, in both builds. Values are keyed by the number of their pair."""

    params: Params
    metric: Metric
    base: dict[int, float] = field(default_factory=dict)
    head: dict[int, float] = field(default_factory=dict)
    judged: bool = False
    min_effect: float = 0.0
    alpha: float = ALPHA

    @cached_property
    def pairs(self) -> list[tuple[float, float]]:
        return [(self.base[n], self.head[n]) for n in sorted(self.base.keys() & self.head.keys())]

    @cached_property
    def test(self) -> PairedTest:
        return PairedTest([log_ratio(*pair) for pair in self.pairs], self.alpha)

    @cached_property
    def verdict(self) -> Verdict:
        if not self.pairs or self.metric.better is None:
            return "undecided"
        return self.test.verdict(self.metric.better, self.min_effect)

    def to_json(self) -> Json:
        change, low, high = self.test.estimate() if self.pairs else (None, None, None)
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


class Evidence:
    """What the pairs so far say. The chance of any false verdict is shared among those judged."""

    def __init__(self, samples: Iterable[Sample], goal: Goal, gates: bool) -> None:
        self.failed: list[Sample] = []
        self.pairs_begun: dict[str, int] = {}
        self._points: dict[str, dict[MetricKey, Contrast]] = {}
        for sample in samples:
            self._add(sample)
        for contrasts in self._points.values():
            for metric in goal.judged([each.metric for each in contrasts.values()], gates=gates):
                contrast = contrasts[metric_key(metric)]
                contrast.judged, contrast.min_effect = (
                    True,
                    goal.min_effect(with_direction(metric).name),
                )
        self.contrasts = [each for point in self._points.values() for each in point.values()]
        self.judged = [each for each in self.contrasts if each.judged and each.base and each.head]
        self.alpha = ALPHA / max(1, len(self.judged))
        for contrast in self.contrasts:
            contrast.alpha = self.alpha

    def _add(self, sample: Sample) -> None:
        point = point_key(sample.params)
        self.pairs_begun[point] = max(self.pairs_begun.get(point, 0), sample.repetition + 1)
        if sample.phase != "succeeded":
            self.failed.append(sample)
        contrasts = self._points.setdefault(point, {})
        for metric in sample.metrics:
            if (key := metric_key(metric)) not in contrasts:
                contrasts[key] = Contrast(sample.params, metric)
            side = contrasts[key].base if sample.role == BASE else contrasts[key].head
            side[sample.repetition] = metric.value

    def at(self, params: Params) -> list[Contrast]:
        """The judged metrics that both builds gave at this point."""
        contrasts = self._points.get(point_key(params), {}).values()
        return [each for each in contrasts if each.judged and each.base and each.head]

    def lost_names(self) -> list[str]:
        """Judged metrics that the head has stopped giving at a point, under any label."""
        lost: dict[str, None] = {}
        for contrasts in self._points.values():
            kept = {each.metric.name for each in contrasts.values() if each.head}
            judged = (each.metric.name for each in contrasts.values() if each.judged)
            lost |= dict.fromkeys(name for name in judged if name not in kept)
        return list(lost)


@dataclass(kw_only=True)
class CompareStrategy:
    points: Sequence[Params]
    base: str
    head: str
    goal: Goal
    seed: int
    max_pairs: int
    max_time: float | None = None
    min_pairs: int = 1
    allows_failures: bool = False
    """Carry on past failed items, because the sweep has its own minimum of successes."""
    gates: bool = True

    tolerates_failures = True
    uses_cache = False

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        return self.plan(number, Evidence(budget.watch(samples), self.goal, self.gates), budget)

    def plan(self, number: int, evidence: Evidence, budget: TimeBudget) -> Round | Conclusion:
        pairs = sorted(budget.fit(self._pairs_due(evidence)), key=lambda p: p[0].repetition)
        failure = self._failure(evidence, is_last=not pairs) if number or not self.points else ""
        if pairs and not failure:
            return shuffled_blocks(pairs, shuffler(self.seed, number), together=2)
        answer = self.answer(evidence, failure) | {"out_of_time": budget.ran_out}
        return Conclusion(answer, failure, f"verdict: {answer['verdict']}")

    def _pairs_due(self, evidence: Evidence) -> Iterator[list[Block]]:
        fewest = max(self.min_pairs, fewest_pairs(evidence.alpha))
        for params in self.points:
            begun = evidence.pairs_begun.get(point_key(params), 0)
            if not begun:
                # One pair shows a broken build, and how many metrics share the error rate.
                target = 1
            elif begun < fewest:
                target = fewest
            elif any(contrast.verdict == "undecided" for contrast in evidence.at(params)):
                # Rounds grow, since each costs a remote backend its start-up time.
                target = begun + max(1, begun // 8)
            else:
                continue
            yield [
                (Wanted(params, pair, self.base, BASE), Wanted(params, pair, self.head, HEAD))
                for pair in range(begun, min(target, self.max_pairs))
            ]

    def _failure(self, evidence: Evidence, *, is_last: bool) -> str:
        for sample in evidence.failed:
            if not self.allows_failures or is_unbuildable(sample):
                return f"the {sample.role}, {sample.build}, failed"
        for params in self.points:
            begun = evidence.pairs_begun.get(point_key(params), 0)
            may_yet_succeed = evidence.failed and begun < fewest_pairs(ALPHA) and not is_last
            if not may_yet_succeed and not any(each.pairs for each in evidence.at(params)):
                where = f" for {label(params)}" if params else ""
                wanted = self.goal.objective or "the objective"
                return f"nothing was measured{where}: no pair gave {wanted} in both builds"
        return "" if self.points else "nothing was measured: the sweep has no items"

    def answer(self, evidence: Evidence, failure: str = "") -> Json:
        verdicts = {contrast.verdict for contrast in evidence.judged}
        if not verdicts or evidence.lost_names():
            verdicts.add("undecided")
        both = [each for each in evidence.contrasts if each.base and each.head]
        return {
            "verdict": "undecided" if failure else min(verdicts, key=_GRAVEST_FIRST.index),
            "base": self.base,
            "head": self.head,
            "comparisons": [each.to_json() for each in both if each.judged],
            "others": [each.to_json() for each in both if not each.judged],
            "added": [each.to_json() for each in evidence.contrasts if not each.base],
            "missing": [each.to_json() for each in evidence.contrasts if not each.head],
            "failed_items": len(evidence.failed),
        }


def is_unbuildable(sample: Sample) -> bool:
    return sample.phase == "failed" and sample.reason.startswith(("build failed", "setup failed"))
