"""Guards the measures that stand in for time, such as a duet's or a count of instructions.

They are steady, but blind to waiting and to lost parallelism. So a few pairs are also timed in
turn, and more of them only for as long as they suggest a change that the stand-in does not see.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sweepd.analysis.contrast import Contrast, Evidence
from sweepd.analysis.objective import Goal
from sweepd.analysis.paired import ALPHA, log_ratio
from sweepd.analysis.results import SIDE_IN_TURN, point_key
from sweepd.analysis.summary import median
from sweepd.api._answers import WhyInTurn
from sweepd.model.base.values import Json, Params
from sweepd.model.metrics.measures import (
    INSTRUCTIONS,
    is_coarse,
    is_printed_time,
    runs_for_fixed_time,
)
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule
from sweepd.model.run.sample import Duet, Method, Sample, Timed, counts_instructions

GUARD_PAIRS = 3
MIN_GUARD_BUDGET = 30
"""The pairs in turn that a point may always have, as a small `max_pairs` suits only a count."""
# A guard's false verdicts add to the stand-in's own, and it is used where wall time is noisiest.
_GUARDS_ALPHA = ALPHA / 5
# A change is suspected while this share of the pairs show it. A missed gain does less harm than a
# missed slowdown, so it is given up sooner.
_SHARE_FOR_WORSE, _SHARE_FOR_BETTER = 2 / 3, 5 / 6
# A count of fixed work is far steadier than its time. The reverse shows that the time is fixed.
_MIN_COUNTS, _TIMES_STEADIER = 5, 2
_TICKS_OF_A_PLAIN_CHANGE = 5
_MIN_MARGIN = MetricRule().min_effect


class Guard:
    """Works out, from the samples alone, which measure decides at each point of a comparison."""

    def __init__(
        self,
        samples: Iterable[Sample],
        goal: Goal,
        gates: bool,
        method: Method,
        allows_failures: bool = False,
    ) -> None:
        self._goal, self._gates, self._method = goal, gates, method
        # A suite's driver always times its pairs in turn.
        self._is_duet = isinstance(method, Duet) and not goal.is_suite
        every: list[Sample] = []
        own: list[Sample] = []
        if not goal.judges_benchmarks:  # they need no guard, and may be too many to keep
            every = list(samples)
            samples = own = [sample for sample in every if sample.role not in SIDE_IN_TURN]
        self.evidence = Evidence(samples, goal, gates, allows_failures)
        """The contrasts that decide, in whichever way each was measured."""
        self.reasons: dict[str, tuple[Params, WhyInTurn]] = {}
        """Each point at which pairs in turn are judged, with the reason."""
        self.without_duets: set[str] = set()
        """The points at which a duet is of no use, so that all their pairs run in turn."""
        self.wanted: dict[str, int] = {}
        """How many more pairs in turn each guarded point needs."""
        self.extra_pairs: dict[str, int] = defaultdict(int)
        """How many pairs each point has had besides those of the run's own method."""
        self._timed: list[Contrast] = []
        if every and (self._is_duet or any(map(self._is_guarded, self.evidence.points))):
            self._weigh_pairs_in_turn(every, own)

    def _weigh_pairs_in_turn(self, every: Sequence[Sample], own: Sequence[Sample]) -> None:
        """Lets pairs in turn decide wherever the run's own method is useless or blind."""
        extra = [sample for sample in every if sample.role in SIDE_IN_TURN]
        for sample in extra:
            self.extra_pairs[point_key(sample.params)] = sample.repetition + 1
        # A counted item is also timed, in an execution of its own, so its pair is one in turn too.
        in_turn = list(_as_plain_pairs(extra if self._is_duet else every))
        self._in_turn = Evidence(in_turn, self._goal, self._gates)
        self.evidence.add_circumstances(_as_plain_pairs(extra))
        if self._is_duet:
            duets, alone = _by_point(own), _by_point(in_turn)
            for point, params in list(self.evidence.points.items()):
                self._check_duet(params, duets[point], alone[point])
            self.evidence.share_risk()
        guarded = [
            params
            for point, params in self.evidence.points.items()
            if point not in self.without_duets and self._is_guarded(point)
        ]
        times = [self._times(params) for params in guarded]
        alpha = _GUARDS_ALPHA / max(1, sum(map(len, times)))
        for params, contrasts in zip(guarded, times, strict=True):
            self._guard(params, contrasts, alpha)

    @property
    def method_in_turn(self) -> Method:
        """How pairs in turn are measured. They are counted only if they replace counted duets."""
        if isinstance(self._method, Duet) and self.without_duets:
            return self._method.alone
        return Timed()

    def is_in_turn(self, contrast: Contrast) -> bool:
        """Whether the contrast was measured in turn, in place of the run's own method."""
        is_timed = any(contrast is each for each in self._timed)
        return is_timed or point_key(contrast.params) in self.without_duets

    def to_json(self) -> list[Json]:
        return [{"params": params, "why": why} for params, why in self.reasons.values()]

    def _stand_ins(self, params: Params) -> list[Contrast]:
        """Return the judged metrics at this point that measure the whole process's cost."""
        names = {"wall_time", "cpu_time"}
        if counts_instructions(self._method):
            names.add(INSTRUCTIONS)
        return [each for each in self.evidence.at(params) if each.metric.name in names]

    def _needs_wall_time(self, params: Params) -> bool:
        names = {each.metric.name for each in self._stand_ins(params)}
        return "wall_time" not in names and (self._is_duet or INSTRUCTIONS in names)

    def _is_guarded(self, point: str) -> bool:
        """Whether a stand-in is judged at this point, with no time beside it that could object."""
        params = self.evidence.points[point]
        if not self._stand_ins(params):
            return False
        if any(is_printed_time(each.metric) for each in self.evidence.at(params)):
            return False
        # A harness may run for a fixed time, and then only the time that it reports can move.
        metrics = (each.metric for each in self.evidence.all_at(params))
        has_harness = any(metric.primary and is_printed_time(metric) for metric in metrics)
        return has_harness or self._needs_wall_time(params)

    def _printed_times(self, metrics: Sequence[Metric]) -> list[Metric]:
        """Return the times and rates that would be judged if there were no objective."""
        usual = dataclasses.replace(self._goal, objective=None).judged(metrics)
        return [metric for metric in usual if is_printed_time(metric) and metric.better]

    def _times(self, params: Params) -> list[Contrast]:
        """Return the times, from pairs in turn, that guard this point's stand-ins."""
        paired = [each for each in self._in_turn.all_at(params) if each.pairs]
        names = {metric.name for metric in self._printed_times([each.metric for each in paired])}
        if self._needs_wall_time(params):
            names.add("wall_time")
        return [each for each in paired if each.metric.name in names]

    def _check_duet(self, params: Params, duets: list[Sample], alone: list[Sample]) -> None:
        """Gives up duets at a point where they cannot measure what is judged."""
        judged = self.evidence.at(params)
        cpu = next((each for each in judged if each.metric.name == "cpu_time"), None)
        has_pair = any(each.pairs for each in self.evidence.all_at(params))
        why: WhyInTurn
        if any(is_printed_time(each.metric) for each in judged):
            why = "printed_time"
        elif has_pair and not judged:
            why = "not_in_duet"  # Go, for one, names its benchmarks differently on one core.
        elif cpu and _is_too_coarse(cpu, duets):
            why = "coarse_clock"
        elif self._stand_ins(params) and has_fixed_time(alone, duets):
            why = "fixed_time"
        else:
            return
        contrasts = self._in_turn.all_at(params)
        if why == "coarse_clock":
            for each in contrasts:
                if each.metric.name in ("wall_time", "cpu_time"):
                    each.judged = each.metric.name == "wall_time"
        elif why == "fixed_time":
            self._judge_printed_times(contrasts)
        point = point_key(params)
        self.evidence.replace_point(params, contrasts, self.extra_pairs[point])
        self.without_duets.add(point)
        self.reasons[point] = params, why

    def _judge_printed_times(self, contrasts: Sequence[Contrast]) -> None:
        printed = {m.name for m in self._printed_times([each.metric for each in contrasts])}
        for each in contrasts:
            if each.metric.name in printed:
                each.judged = True
            elif each.judged and each.metric.name in ("cpu_time", INSTRUCTIONS):
                each.judged, each.can_move = not printed, False

    def _guard(self, params: Params, times: Sequence[Contrast], alpha: float) -> None:
        """Sets a point's times against its stand-ins, and asks for more pairs while in doubt."""
        point, stand_ins = point_key(params), self._stand_ins(params)
        judged = [self._as_judged(each, stand_ins, alpha) for each in times]
        suspected = [(each, way) for each in judged if (way := self._suspicion(each, stand_ins))]
        shown = [each for each, _ in suspected if each.verdict in ("worse", "better")]
        # A gain is `within` the tolerance some pairs before it is shown to be a gain.
        unsettled = [
            (each, way)
            for each, way in suspected
            if each.verdict == "undecided" or (each.verdict == "within" and way != each.worse)
        ]
        begun = self._in_turn.pairs_begun.get(point, 0)
        whole = min((len(each.pairs) for each in times), default=begun)
        if whole < GUARD_PAIRS:
            # Without duets, the run's own second pair is still to come, and will count as one.
            self.wanted[point] = GUARD_PAIRS - whole if self._is_duet or begun > 1 else 0
        elif unsettled and not any(each.verdict == "worse" for each in shown):
            self.wanted[point] = max(GUARD_PAIRS, begun // 4)

        # A slowdown that is still suspected keeps the head from passing, should the budget end.
        deciding = shown + [each for each, way in unsettled if way == each.worse]
        for each in times:
            self.evidence.put(dataclasses.replace(each, judged=False))
        for each in deciding:
            self.evidence.put(each)
        self._timed += deciding
        if deciding:
            self.reasons[point] = params, "blind" if shown else "suspected"
        for stand_in in stand_ins if shown else ():
            stand_in.judged = self._still_counts(stand_in, shown)
        if not deciding and [each.metric.name for each in times] == ["wall_time"]:
            for count in stand_ins:
                if count.metric.name == INSTRUCTIONS and _follows_the_clock(count, times[0]):
                    self.evidence.put(dataclasses.replace(count, can_move=False))
                    self.reasons[point] = params, "fixed_time"

    def _as_judged(self, time: Contrast, stand_ins: Sequence[Contrast], alpha: float) -> Contrast:
        """Return the time as it would be judged, with its stand-in's settings if it has none."""
        alike = [time] if time.metric.name in self._goal.rules else [time, *stand_ins]
        return dataclasses.replace(
            time,
            judged=True,
            alpha=alpha,
            tolerance=self._goal.tolerance,
            min_effect=max(each.min_effect for each in alike),
        )

    def _still_counts(self, stand_in: Contrast, shown: Sequence[Contrast]) -> bool:
        """Whether a stand-in keeps its verdict once time in turn has shown it to be blind."""
        rule = self._goal.rules.get(stand_in.metric.name)
        if self._gates and rule and rule.gate:
            return True
        is_faster = any(each.verdict == "better" for each in shown)
        return stand_in.verdict == "worse" and not is_faster

    def _suspicion(self, time: Contrast, stand_ins: Sequence[Contrast]) -> int:
        """Return the direction in which `time` seems to move further than the stand-ins, or 0."""
        margin = math.log1p(max(time.min_effect, self._goal.tolerance or 0, _MIN_MARGIN))
        slowdowns = [time.worse * log_ratio(*pair) for pair in time.pairs]
        ways = [(1, _SHARE_FOR_WORSE)]
        if time.metric.name == "wall_time":
            ways.append((-1, _SHARE_FOR_BETTER))
        for way, share in ways:
            # A stand-in that sees half of a change is not blind to it, unless it lets it pass.
            passing = ("same", "within") if way == 1 else ()
            seeing = (each for each in stand_ins if each.pairs and each.verdict not in passing)
            seen = max([0.0, *(way * each.test.centre() for each in seeing)])
            beyond = sum(way * slowdown > margin + 2 * seen for slowdown in slowdowns)
            if beyond >= share * len(slowdowns):
                return way * time.worse
        return 0


def has_fixed_time(in_turn: Sequence[Sample], duets: Sequence[Sample]) -> bool:
    """Whether each side of a point's pairs runs for a fixed time, however fast it works."""
    sides = {sample.role for sample in duets}
    return bool(sides) and all(
        runs_for_fixed_time(
            [each.measures for each in in_turn if each.role == side and each.metrics],
            [each.measures for each in duets if each.role == side and each.metrics],
        )
        for side in sides
    )


def _is_too_coarse(cpu_time: Contrast, duets: Sequence[Sample]) -> bool:
    """Whether the host's CPU clock is too coarse for the command, and for the change in it."""
    measured = [each.measures for each in duets if each.metrics]
    tick = max(each.get("cpu_tick", 0) for each in measured)
    base, head = (median([*side.values()]) for side in (cpu_time.base, cpu_time.head))
    return all(map(is_coarse, measured)) and abs(head - base) < _TICKS_OF_A_PLAIN_CHANGE * tick


def _follows_the_clock(count: Contrast, wall_time: Contrast) -> bool:
    """Whether both builds do as much work as happens to fit in a fixed time."""

    def scatter(side: dict[int, float]) -> float:
        return log_ratio(min(side.values()), max(side.values()))

    if len(count.pairs) < _MIN_COUNTS or not count.varied:
        return False
    sides = (count.base, wall_time.base), (count.head, wall_time.head)
    return all(scatter(counts) > _TIMES_STEADIER * scatter(times) for counts, times in sides)


def _as_plain_pairs(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Gives the samples the usual roles, and numbers each point's pairs in the order they ran."""
    numbers: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
    for sample in samples:
        pairs = numbers[point_key(sample.params)]
        number = pairs.setdefault((sample.round, sample.repetition), len(pairs))
        role = SIDE_IN_TURN.get(sample.role, sample.role)
        yield dataclasses.replace(sample, role=role, repetition=number)


def _by_point(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    found: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        found[point_key(sample.params)].append(sample)
    return found
