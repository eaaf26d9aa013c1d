"""`bisect`: show that the ends differ, close in on the step, and confirm it against its parent."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweepd.analysis.contrast import Contrast
from sweepd.analysis.kinds import Tools, compare
from sweepd.analysis.kinds.compare import CompareStrategy, is_unbuildable
from sweepd.analysis.objective import metric_key, metric_title
from sweepd.analysis.paired import ALPHA, log_ratio
from sweepd.analysis.phrases import percent
from sweepd.analysis.results import PROBE
from sweepd.analysis.rounds import TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.stand_ins import Guard
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Interim, Round, Sample

Array = NDArray[np.float64]

_SURE = 0.99
# A pair's earlier commit is the one nearest this chance of being past the step; its later one
# mirrors it. A commit that is already built is preferred while it is within the slack.
_AIM, _SLACK = 0.3, 0.2
_MAX_SUSPECTS_SHOWN = 50


class Pair(NamedTuple):
    """Two commits, by position, that ran back to back. Levels are on a log scale."""

    earlier: int
    later: int
    earlier_level: float
    later_level: float


@dataclass
class _Seen:
    """What the search needs of the samples, which for a large suite are too many to keep."""

    probes: list[Sample] = dataclasses.field(default_factory=list)
    last_repetition: int = 0
    has_failures: bool = False

    def of_the_ends(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Note every sample, and yield those that compare the two ends."""
        for sample in samples:
            self.last_repetition = max(self.last_repetition, sample.repetition)
            self.has_failures |= sample.phase == "failed"
            if sample.role == PROBE:
                self.probes.append(sample)
            else:
                yield sample


def strategy(definition: Definition, tools: Tools | None = None) -> "BisectStrategy":
    return BisectStrategy(
        ends=compare.strategy(definition, tools),
        commits=definition.commits,
        max_runs=definition.sweep.compare.max_bisect_runs,
    )


@dataclass(kw_only=True)
class BisectStrategy:
    ends: CompareStrategy
    """Compares the first commit with the last."""
    commits: Sequence[str]
    """The commits to search, oldest first, with both ends."""
    max_runs: int

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.ends.max_time)
        seen = _Seen()
        guard = self.ends.weigh(seen.of_the_ends(budget.watch(samples)))
        plan = self._plan(number, guard, seen, budget)
        if isinstance(plan, Conclusion) and seen.has_failures:
            # The engine lists failed items after the reason, where they must not seem its subject.
            return dataclasses.replace(plan, reason=f"{plan.reason}; on the way, some items failed")
        return plan

    def so_far(self, samples: Iterable[Sample]) -> Conclusion:
        """Say which commits are still suspected before the end."""
        seen = _Seen()
        guard = self.ends.weigh(seen.of_the_ends(samples))
        ends = self.ends.answer(guard)
        if not (changed := _changed(guard)):
            return Conclusion(_NO_CULPRIT | {"verdict": "undecided", "ends": ends})
        return _Search(self.commits, max(changed, key=_strength), seen.probes).give_up(ends, "")

    def _plan(
        self, number: int, guard: Guard, seen: _Seen, budget: TimeBudget
    ) -> Round | Conclusion:
        probes, changed = seen.probes, _changed(guard)
        # The search cannot start until it is known which measure sees the change.
        if not changed or (not probes and any(guard.wanted.values())):
            plan = self.ends.plan(number, guard, budget)
            if isinstance(plan, Round):
                return plan
            if plan.failure or not changed:
                return _without_a_step(plan)
        search = _Search(self.commits, max(changed, key=_strength), probes)
        earlier, later = search.bracket()
        if confirmed := search.confirmation(earlier, later):
            return search.conclude(earlier, later, confirmed, self.ends.answer(guard))
        if len(probes) + 2 > self.max_runs:
            why = "within compare.max_bisect_runs; the change may be gradual"
            return search.give_up(self.ends.answer(guard), why)
        if not budget.affords(2):
            return search.give_up(self.ends.answer(guard), "before max_time ran out")
        pair = [
            Wanted(search.step.params, seen.last_repetition + 1, self.commits[at], PROBE)
            for at in (earlier, later)
        ]
        so_far, likeliest = search.so_far()
        interim = Interim(
            spent=len(probes),
            budget=self.max_runs,
            noun="runs of the search",
            time_share=budget.share_spent,
            so_far=so_far,
            builds=(likeliest, self.commits[earlier], self.commits[later]),
        )
        plan = shuffled_blocks([pair], shuffler(self.ends.seed, number), 2, interim)
        method = guard.method_in_turn if guard.is_in_turn(search.step) else None
        return dataclasses.replace(plan, method=method)


def _changed(guard: Guard) -> list[Contrast]:
    return [each for each in guard.evidence.judged if each.verdict in ("worse", "better")]


def _direction(contrast: Contrast) -> int:
    return 1 if contrast.test.centre() > 0 else -1


def _strength(contrast: Contrast) -> tuple[bool, float]:
    return contrast.verdict == "worse", abs(contrast.test.centre())


def _without_a_step(compared: Conclusion) -> Conclusion:
    verdict = compared.answer["verdict"]
    reason = "do not differ" if verdict == "same" else "were not shown to differ"
    if compared.answer["out_of_time"]:
        reason += " before max_time ran out"
    answer = _NO_CULPRIT | {"verdict": verdict, "ends": compared.answer}
    return Conclusion(answer, compared.failure, f"no culprit: the two ends {reason}")


_NO_CULPRIT: Json = {
    **dict.fromkeys(["culprit", "change", "low", "high", "metric", "params"]),
    **{key: [] for key in ("suspects", "skipped", "probes")},
}


class _Search:
    """The hunt for one metric's step at one point, rebuilt from the samples in every round."""

    def __init__(self, commits: Sequence[str], step: Contrast, probes: Sequence[Sample]) -> None:
        self.commits, self.step = commits, step
        self.direction = _direction(step)
        last, key = len(commits) - 1, metric_key(step.metric)
        position = {commit: at for at, commit in enumerate(commits)}
        self.measured = [Pair(0, last, base, head) for base, head in step.pairs]
        self.values: dict[int, list[float]] = {
            0: [*step.base.values()],
            last: [*step.head.values()],
        }
        strikes: Counter[int] = Counter()
        for _, pair in itertools.groupby(probes, key=lambda sample: sample.repetition):
            levels = {}
            for sample in pair:
                at = position[sample.build or ""]
                for metric in sample.metrics:
                    if metric_key(metric) == key:
                        levels[at] = metric.value
                        self.values.setdefault(at, []).append(metric.value)
                if at not in levels and not sample.is_void:
                    strikes[at] += 2 if is_unbuildable(sample) else 1
            if len(levels) == 2:
                earlier, later = sorted(levels)
                self.measured.append(Pair(earlier, later, levels[earlier], levels[later]))
        # One failure may be a flake, so a commit that did build gets a second chance.
        self.skipped = {at for at, count in strikes.items() if count > 1 and at not in self.values}
        self.chances = culprit_chances([self._on_log_scale(pair) for pair in self.measured], last)

    def _on_log_scale(self, pair: Pair) -> Pair:
        origin = next(filter(None, itertools.chain(*self.step.pairs)))
        return pair._replace(
            earlier_level=self.direction * log_ratio(origin, pair.earlier_level),
            later_level=self.direction * log_ratio(origin, pair.later_level),
        )

    def bracket(self) -> tuple[int, int]:
        """Return the pair to run next, which closes in on the likeliest commit and its parent."""
        usable = np.setdiff1d(np.arange(len(self.commits)), list(self.skipped))
        past = np.cumsum(self.chances)[usable]
        middle = int(np.searchsorted(past, 0.5))
        if past[middle] - past[middle - 1] > 0.5:
            return int(usable[middle - 1]), int(usable[middle])
        # Of equally good commits, the one nearest the middle makes the tightest bracket.
        earlier = _nearest(usable[:middle][::-1].tolist(), past[:middle][::-1], self.values)
        return earlier, _nearest(usable[middle:].tolist(), 1 - past[middle:], self.values)

    def confirmation(self, earlier: int, later: int) -> Contrast | None:
        """Return the direct test between neighbours, once it and the rest of the evidence agree."""
        neighbours = self.skipped.issuperset(range(earlier + 1, later))
        if not neighbours or self.chances[earlier + 1 : later + 1].sum() < _SURE:
            return None
        own = [pair for pair in self.measured if (pair.earlier, pair.later) == (earlier, later)]
        found = dataclasses.replace(
            self.step,
            base={n: pair.earlier_level for n, pair in enumerate(own)},
            head={n: pair.later_level for n, pair in enumerate(own)},
            alpha=ALPHA,
        )
        test = found.test
        least = min(math.log1p(self.step.min_effect), abs(self.step.test.centre()) / 2)
        stands = own and test.shows(self.direction) and self.direction * test.centre() >= least
        return found if stands else None

    def conclude(self, earlier: int, later: int, step: Contrast, ends: Json) -> Conclusion:
        estimate = dict(zip(("change", "low", "high"), step.estimate(), strict=True))
        suspects = list(self.commits[earlier + 1 : later + 1])
        if len(suspects) == 1:
            [culprit] = suspects
            return self._ending(ends, f"the culprit is {culprit}", culprit=culprit, **estimate)
        reason = f"no culprit: it is one of {len(suspects)} commits, of which only the last runs"
        return self._ending(ends, reason, suspects=suspects, **estimate)

    def _suspects(self) -> list[int]:
        """Return the fewest positions that surely hold the culprit, the likeliest first."""
        likeliest = np.argsort(-self.chances, kind="stable")
        needed = 1 + int(np.searchsorted(np.cumsum(self.chances[likeliest]), _SURE))
        return [int(at) for at in likeliest[:needed]]

    def so_far(self) -> tuple[str, str]:
        """Return the state of the search in words, and the likeliest commit."""
        suspects = self._suspects()
        commit, chance = self.commits[suspects[0]], min(self.chances[suspects[0]], _SURE)
        text = f"{metric_title(self.step.metric)} {percent(self.step.estimate()[0])} end to end; "
        text += f"suspects left: {len(suspects):,} of {len(self.commits) - 1:,} commits"
        if chance > 0.5:
            text += f"; the likeliest, at {chance:.0%}, is {commit}"
        return text, commit

    def give_up(self, ends: Json, why: str) -> Conclusion:
        likeliest = self._suspects()
        suspects = [self.commits[at] for at in sorted(likeliest[:_MAX_SUSPECTS_SHOWN])]
        reason = "no culprit: the ends differ, but no one commit was shown to be the cause " + why
        if (chance := self.chances[likeliest[0]]) > 0.5:
            reason += f"; the likeliest is {self.commits[likeliest[0]]} ({min(chance, _SURE):.0%})"
        if more := len(likeliest) - len(suspects):
            note = f"Only the likeliest suspects are listed; {more:,} more commits are left."
            ends = ends | {"notes": [*ends["notes"], note]}
        return self._ending(ends, reason, suspects=suspects)

    def _ending(self, ends: Json, reason: str, **found: object) -> Conclusion:
        step = self.step.to_json()
        answer: Json = _NO_CULPRIT | {
            **{key: step[key] for key in ("verdict", "metric", "params")},
            "skipped": [self.commits[at] for at in sorted(self.skipped)],
            "probes": [
                {"build": self.commits[at], "position": at, "values": self.values[at]}
                for at in sorted(self.values)
            ],
            "ends": ends,
            **found,
        }
        # The culprit was measured, so it is among the commits that have values.
        tried = [self.commits[at] for at in sorted({*self.values, *self.skipped})]
        return Conclusion(answer, reason=reason, builds=[*tried, *answer["suspects"]])


def _nearest(positions: Sequence[int], chances: Array, built: Collection[int]) -> int:
    misses = np.abs(chances - _AIM)
    is_built = np.array([at in built for at in positions])
    return positions[int(np.argmin(misses - (is_built & (misses < _SLACK))))]


# The model of a step, which gives each commit its chance of being the culprit.


_TAIL_FREEDOM = 4
_REWEIGHTINGS = 8
_MEMORIES = (0.0, 0.5, 0.9)


def culprit_chances(pairs: Sequence[Pair], last: int) -> Array:
    """Return, for each position from 0 to `last`, the chance that it is the first at the new level.

    Levels must be signed so that the step goes up. A pair's difference is immune to drift of the
    machine, while its mean says more but only as far as the machine holds still. So the two get
    separate noise levels, and means are also tried against their recent past.
    """
    earlier, later, earlier_level, later_level = np.array(pairs, dtype=float).T
    # All positions between two measured commits explain the data equally well.
    ends = np.unique(np.r_[earlier, later]).astype(int)
    earlier_up, later_up = (1.0 * (side >= ends[1:, None]) for side in (earlier, later))
    differences, means = later_level - earlier_level, (earlier_level + later_level) / 2
    fits = [
        _fit(
            (differences, later_up - earlier_up),
            (_beyond_past(means, memory), _beyond_past((earlier_up + later_up) / 2, memory)),
        )
        for memory in _MEMORIES
    ]
    likelihood = np.logaddexp.reduce(fits, axis=0)
    chances = np.zeros(last + 1)
    chances[1:] = np.repeat(np.exp(likelihood - likelihood.max()), np.diff(ends))
    return np.asarray(chances / chances.sum())


def _beyond_past(series: Array, memory: float) -> Array:
    """Subtract from each value `memory` times the one before it, and drop the first value."""
    return series[..., 1:] - memory * series[..., :-1]


def _fit(differences: tuple[Array, Array], means: tuple[Array, Array]) -> Array:
    """Return each hypothesis's log likelihood under Student's t noise, at its best step and level.

    Both arguments are observations, then a row for each hypothesis of what a unit step adds.
    """
    (gap, gap_shape), (mean, mean_shape) = differences, means
    floor = 0.02 * float(np.median(np.abs(gap[gap != 0]))) if gap.any() else 1.0
    gap_weight, mean_weight = np.ones_like(gap_shape), np.ones_like(mean_shape)
    gap_noise = mean_noise = np.ones((len(gap_shape), 1))
    for _ in range(_REWEIGHTINGS):
        centred = mean - _total(mean_weight * mean) / _total(mean_weight)
        shape = mean_shape - _total(mean_weight * mean_shape) / _total(mean_weight)
        gap_trust, mean_trust = gap_weight / gap_noise**2, mean_weight / mean_noise**2
        step = np.maximum(
            (_total(gap_trust * gap_shape * gap) + _total(mean_trust * shape * centred))
            / (_total(gap_trust * gap_shape**2) + _total(mean_trust * shape**2)),
            0,
        )
        gap_noise, gap_weight, gap_fit = _reweigh(gap - step * gap_shape, gap_weight, floor)
        mean_noise, mean_weight, mean_fit = _reweigh(centred - step * shape, mean_weight, floor)
    return gap_fit + mean_fit


def _reweigh(residuals: Array, weights: Array, floor: float) -> tuple[Array, Array, Array]:
    """Take one step of EM, and return the noise level, the new weights and the log likelihood."""
    noise = np.maximum(np.sqrt(_total(weights * residuals**2) / _total(weights)), floor)
    stretch = 1 + (residuals / noise) ** 2 / _TAIL_FREEDOM
    fit = -(np.log(noise) + (_TAIL_FREEDOM + 1) / 2 * np.log(stretch)).sum(axis=1)
    return noise, (1 + 1 / _TAIL_FREEDOM) / stretch, fit


def _total(rows: Array) -> Array:
    return np.asarray(rows.sum(axis=1, keepdims=True))
