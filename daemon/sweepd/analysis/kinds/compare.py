"""`compare`: two builds run in pairs until every judged metric has a verdict."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from sweepd.analysis.benchmarks import Absence
from sweepd.analysis.contrast import Contrast, Evidence
from sweepd.analysis.digest import MAX_QUIET_ROWS, NAME_WIDTH
from sweepd.analysis.kinds import Tools, points_to_measure
from sweepd.analysis.objective import Goal, metric_title
from sweepd.analysis.paired import ALPHA, fewest_pairs
from sweepd.analysis.phrases import bounds, percent, rough_time, share, some, subject, told_apart
from sweepd.analysis.results import BASE, BASE_IN_TURN, HEAD, HEAD_IN_TURN, point_key
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.stand_ins import MIN_GUARD_BUDGET, Guard
from sweepd.analysis.summary import median, relative_change
from sweepd.api._answers import Verdict, WhyInTurn
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params, label
from sweepd.model.metrics.measures import INSTRUCTIONS
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Conclusion, Duet, Interim, Method, Round, Sample, Timed
from sweepd.model.sweep.search import PAIRS_LIMIT
from sweepd.model.sweep.suite import BENCHMARK

_MOST_SEVERE_FIRST: tuple[Verdict, ...] = ("worse", "undecided", "within", "better", "same")


def strategy(definition: Definition, tools: Tools | None = None) -> "CompareStrategy":
    """Make the comparison of a run's two builds. A bisection or a profile also starts with one."""
    sweep, options, kind = definition.sweep, definition.options, definition.kind
    if options.base is None or options.build is None:
        raise Refused(f"{kind} needs two builds; give `base` and `build`")
    settings, goal = options.applied_to(sweep.compare), Goal.of_run(definition)
    if kind == "compare":  # The other kinds look for a change of any size, in either direction.
        goal = replace(goal, tolerance=settings.tolerance)
    if goal.is_suite and settings.tolerance:
        # Between two builds, code layout alone moves some of many benchmarks by a few percent.
        goal = replace(goal, default_min_effect=settings.tolerance)
    goal.check_can_judge()
    return CompareStrategy(
        points=points_to_measure(definition),
        base=options.base,
        head=options.build,
        goal=goal,
        seed=definition.seed,
        max_pairs=settings.max_pairs,
        max_time=settings.max_time,
        min_pairs=sweep.repetitions,
        allows_failures=sweep.min_successes is not None or sweep.min_success_ratio is not None,
        passes_undecided=settings.undecided == "pass",
        stops_at_worse=options.stop_at_worse,
        is_bisection=kind == "bisect",
        method=definition.method,
        unshared={name for axis in definition.matrix for name in axis.unshared},
        gates=kind == "compare" and not options.metric,
    )


@dataclass(kw_only=True)
class CompareStrategy:
    """Runs pairs at each point, until that point's metrics are decided or the budget is spent."""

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
    """Judge the metrics that have `gate = true`, as well as the objective."""
    passes_undecided: bool = False
    stops_at_worse: bool = True
    """With a tolerance, a workload ends at its first worse metric, since the gate has failed."""
    is_bisection: bool = False
    method: Method = field(default_factory=Timed)
    unshared: Collection[str] = frozenset()
    """The benchmarks of a suite that only one of the builds lists."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        return self.plan(number, self.weigh(budget.watch(samples)), budget)

    def so_far(self, samples: Iterable[Sample]) -> Conclusion:
        """Say how the pairs stand before the end, with no verdict on the whole."""
        return Conclusion(self.answer(self.weigh(samples), failure="it has not concluded"))

    def weigh(self, samples: Iterable[Sample]) -> Guard:
        return Guard(samples, self.goal, self.gates, self.method, self.allows_failures)

    def plan(self, number: int, guard: Guard, budget: TimeBudget) -> Round | Conclusion:
        evidence = guard.evidence
        # Pairs in turn go first, so that a stand-in cannot use up the time that would expose it.
        in_turn = budget.fit(self.due_in_turn(guard))
        pairs = sorted(in_turn or budget.fit(self._pairs_due(guard)), key=lambda p: p[0].repetition)
        failure = self._failure(evidence, is_last=not pairs) if number or not self.points else ""
        if pairs and not failure:
            interim = Interim(
                spent=sum(evidence.pairs_begun.values()),
                budget=self.max_pairs * len(self.points),
                noun="pairs of the two ends" if self.is_bisection else "pairs",
                items_each=0 if in_turn and not guard.without_duets else 2,
                time_share=budget.share_spent,
                so_far=f"{self.head} against {self.base}{_so_far(evidence, self._noun)}",
                builds=(self.base, self.head),
            )
            plan = shuffled_blocks(pairs, shuffler(self.seed, number), 2, interim)
            return replace(plan, method=guard.method_in_turn) if in_turn else plan
        answer = self.answer(guard, failure)
        answer["out_of_time"] = budget.ran_out
        notes = _notes_on(self, guard, budget)
        answer["notes"] = [] if failure else list(notes)
        return Conclusion(answer, failure, f"verdict: {answer['verdict']}")

    @property
    def _noun(self) -> str:
        return "benchmarks" if self.goal.is_suite else "workloads"

    def _pairs_due(self, guard: Guard) -> Iterator[list[Block]]:
        due = []
        for params in self.points:
            if point_key(params) not in guard.without_duets:
                judged = [each for each in guard.evidence.at(params) if not guard.is_in_turn(each)]
                is_own = judged or point_key(params) not in guard.reasons
                if is_own and (pairs := self._next_pairs(guard, params, judged)):
                    due.append((params, pairs, judged))
        if self.is_bisection and self.goal.is_suite:
            # One changed benchmark is enough, so the rest wait while any looks like one.
            due = [each for each in due if any(map(_looks_changed, each[2]))] or due
        return (self._blocks(params, pairs, BASE, HEAD) for params, pairs, _ in due)

    def due_in_turn(self, guard: Guard) -> Iterator[list[Block]]:
        """Yield the pairs that guard a stand-in for time, or that take the place of duets."""
        for params in self.points:
            point = point_key(params)
            if point in guard.without_duets:
                pairs = self._next_pairs(guard, params, guard.evidence.at(params))
            else:
                begun, limit = guard.extra_pairs[point], max(self.max_pairs, MIN_GUARD_BUDGET)
                pairs = range(begun, min(begun + guard.wanted.get(point, 0), limit))
            yield self._blocks(params, pairs, BASE_IN_TURN, HEAD_IN_TURN)

    def _next_pairs(self, guard: Guard, params: Params, judged: Sequence[Contrast]) -> range:
        evidence, point = guard.evidence, point_key(params)
        begun = evidence.pairs_begun.get(point, 0)
        movable = [each for each in judged if each.can_move]
        if (judged and not movable) or point in evidence.set_aside:
            return range(0)
        if not begun:
            return range(min(self._first_pairs(params), self.max_pairs))
        if (endings := evidence.endings.get(point)) and endings.base["failed"]:
            if endings.base_keeps_failing:
                return range(0)
            if not judged:
                return range(begun, min(begun + 1, self.max_pairs))
        target = max(self.min_pairs, self._target(movable, begun))
        return range(begun, min(target, self.max_pairs))

    def _first_pairs(self, params: Params) -> int:
        """Return how many pairs a workload has in the first round.

        One pair shows a broken build, and how many metrics share the error rate. In a suite it
        would only cost a round, as the driver tries a broken benchmark just once in a job.
        """
        if self.goal.is_suite and params[BENCHMARK] not in self.unshared:
            return max(self.min_pairs, fewest_pairs(ALPHA))
        return 1

    def _blocks(self, params: Params, pairs: range, base_role: str, head_role: str) -> list[Block]:
        return [
            (Wanted(params, pair, self.base, base_role), Wanted(params, pair, self.head, head_role))
            for pair in pairs
        ]

    def _target(self, judged: Sequence[Contrast], begun: int) -> int:
        """Return how many pairs a workload should have after the next round."""
        if not judged:
            return fewest_pairs(ALPHA)
        is_gate, fewest = self.goal.tolerance is not None, fewest_pairs(judged[0].alpha)
        if is_gate and self.stops_at_worse and any(each.verdict == "worse" for each in judged):
            return begun
        if not (undecided := [each for each in judged if each.verdict == "undecided"]):
            # A gate clears a plain gain a few pairs before it can call it one.
            cleared = (each for each in judged if each.verdict == "within")
            if self.goal.is_suite:  # which would otherwise count it among the unchanged
                has_gain = any(each.seems_to_move(-each.worse) for each in cleared)
                return min(max(fewest, begun + 3), 2 * fewest) if has_gain else begun
            has_gain = any(each.has_moved(-each.worse, each.lone_test) for each in cleared)
            return fewest if has_gain else begun
        if begun < 2 and any(each.exact for each in undecided):
            return 2
        if self.goal.is_suite:
            return self._benchmark_target(undecided, begun)
        firsts = [fewest_pairs(ALPHA), fewest] if is_gate else [fewest]
        # Rounds grow, since each costs a remote backend its start-up time.
        return next((count for count in firsts if count > begun), begun + max(1, begun // 8))

    def _benchmark_target(self, undecided: Sequence[Contrast], begun: int) -> int:
        """Return how many pairs an undecided benchmark should have after the next round.

        The harness starts once for each pair of the benchmark that wants most. So a round is cut
        to the forecast, and none is spent on a benchmark that the budget cannot decide.
        """
        if begun < fewest_pairs(ALPHA):
            return fewest_pairs(ALPHA)
        hopeful = [each for each in undecided if not each.is_hopeless(self.max_pairs - begun)]
        if not hopeful:
            return begun
        forecast = max(each.more_pairs for each in hopeful)
        return begun + max(1, begun // 8, math.ceil(min(forecast, begun // 2)))

    def _fatal_sample(self, evidence: Evidence) -> Sample | None:
        """Return the first failed item that ends the comparison."""
        carries_on = self.allows_failures or self.goal.is_suite
        fatal = (s for s in evidence.failed if not carries_on or is_unbuildable(s))
        return next(fatal, None)

    def _failure(self, evidence: Evidence, *, is_last: bool) -> str:
        if sample := self._fatal_sample(evidence):
            return f"the {sample.role}, {sample.build}, failed"
        # Each workload must give every objective. Of a suite, it is enough that a benchmark does.
        groups = [evidence.contrasts] if self.goal.is_suite else map(evidence.all_at, self.points)
        for contrasts in groups if is_last or not self.goal.is_suite else ():
            if any(each.pairs for each in contrasts):
                self.goal.check_has_each([each.metric for each in contrasts])
        if self.goal.is_suite and self.points:
            return _nothing_measured(evidence) if is_last else ""
        for params in self.points:
            begun = evidence.pairs_begun.get(point_key(params), 0)
            has_gaps = evidence.failed or evidence.void_pairs
            may_yet_succeed = not is_last and (
                not begun or (has_gaps and begun < fewest_pairs(ALPHA))
            )
            if not may_yet_succeed and not any(each.pairs for each in evidence.at(params)):
                where = f" for {label(params)}" if params else ""
                wanted = self.goal.objective or "the objective"
                return f"nothing was measured{where}: no pair gave {wanted} in both builds"
        return "" if self.points else "nothing was measured: the sweep has no items"

    def answer(self, guard: Guard, failure: str = "") -> Json:
        evidence = guard.evidence
        verdicts = {contrast.verdict for contrast in evidence.judged}
        has_gaps = evidence.has_set_aside("missing", "edited")
        is_whole = (
            bool(verdicts or has_gaps)
            and not (failure or evidence.lost or evidence.has_set_aside("failed"))
            and all(each.can_move for each in evidence.judged)
            and not self.unpaired(evidence)
        )
        if not is_whole:
            verdicts.add("undecided")
        # The rest is all but what an approver can accept: slowdowns, and gaps in a suite.
        rest_passes = "undecided" not in verdicts or (self.passes_undecided and is_whole)
        if has_gaps:
            verdicts.add("undecided")
        verdict = "undecided" if failure else min(verdicts, key=_MOST_SEVERE_FIRST.index)
        both = [each for each in evidence.contrasts if each.base and each.head]
        fatal = self._fatal_sample(evidence) if failure else None
        return {
            "verdict": verdict,
            "passes": rest_passes and "worse" not in verdicts and not has_gaps,
            "rest_passes": rest_passes,
            "tolerance": self.goal.tolerance,
            "base": self.base,
            "head": self.head,
            "comparisons": [*Contrast.all_to_json([each for each in both if each.judged])],
            "others": [*Contrast.all_to_json([each for each in both if not each.judged])],
            **self._uncompared(evidence),
            "host": evidence.host.to_json(),
            "failed_items": len(evidence.failed),
            "failed_build": fatal.role if fatal else None,
            "in_turn": guard.to_json(),
            "notes": list(_qualifications(guard)),
        }

    def unpaired(self, evidence: Evidence) -> list[Params]:
        """Return the benchmarks that were not set aside, and yet have no whole pair."""
        return [
            params
            for params in (self.points if self.goal.is_suite else ())
            if point_key(params) not in evidence.set_aside
            and not any(each.pairs for each in evidence.at(params))
        ]

    def _uncompared(self, evidence: Evidence) -> dict[str, list[Json]]:
        """List what has no verdict, under the reason why."""
        lists: dict[str, list[Json]] = {absence: [] for absence in get_args(Absence)}
        contrasts = evidence.contrasts
        if self.goal.is_suite:  # a benchmark that is in these lists is there for what is judged
            contrasts = [each for each in contrasts if each.judged]
        lists["added"] += Contrast.all_to_json([each for each in contrasts if not each.base])
        lists["missing"] += Contrast.all_to_json([each for each in contrasts if not each.head])
        aside = list(evidence.set_aside.values())
        entries = Contrast.all_to_json([each.contrast for each in aside])
        for each, entry in zip(aside, entries, strict=True):
            lists[each.absence].append(entry | {"reason": each.reason})
        return lists


def _looks_changed(contrast: Contrast) -> bool:
    return any(contrast.has_moved(way, contrast.lone_test) for way in (1, -1))


def _nothing_measured(evidence: Evidence) -> str:
    """Return why a suite's run fails, if no benchmark was measured or shown to have changed."""
    absences = Counter(each.absence for each in evidence.set_aside.values())
    if any(each.pairs for each in evidence.judged) or absences.keys() - {"failed", "skipped"}:
        return ""
    if not absences:
        return "nothing was measured: no benchmark gave a result in both builds"
    if absences["failed"]:  # the engine adds the causes
        return "nothing was measured, since every benchmark that ran failed"
    reasons = sorted({each.reason for each in evidence.set_aside.values()})
    return f"nothing was measured, since every benchmark was {' or '.join(reasons)}"


def is_unbuildable(sample: Sample) -> bool:
    """Whether the item failed because its build cannot be measured, so that no retry would help."""
    return sample.failure in ("step", "need")


# The notes under a comparison's table explain its rows, and say how to get a verdict.

_TIMES = ("cpu_time", "wall_time")
_WIDEST_USEFUL_TOLERANCE = 0.5
_MAX_OPEN_EXPLAINED = 3
_WHY_IN_TURN: dict[WhyInTurn, str] = {
    "blind": "Time in turn decides{where}: it shows a change that the measure asked for misses.",
    "suspected": (
        "Time in turn suggests a slowdown{where} that the measure asked for misses, "
        "so it is judged too."
    ),
    "printed_time": (
        "Pairs ran in turn{where}, since a duet distorts the times and rates that a command prints."
    ),
    "not_in_duet": "Pairs ran in turn{where}, since a duet did not give the metric to be judged.",
    "coarse_clock": (
        "Pairs ran in turn{where}, and wall_time is judged, since this host counts CPU time in "
        "steps that are too coarse for so brief a command."
    ),
    "fixed_time": (
        "The command runs for a fixed time{where}, so its CPU time and instructions say nothing of "
        "its speed. Only a time or rate that it prints can be judged, from pairs in turn."
    ),
}


def _qualifications(guard: Guard) -> Iterator[str]:
    """Yield what a reader of the verdict must know, even if the comparison was cut short."""
    evidence = guard.evidence
    for why, sentence in _WHY_IN_TURN.items():
        if points := [label(params) for params, own in guard.reasons.values() if own == why]:
            yield sentence.format(where=f" for {some(points)}" if any(points) else "")
    if not all(each.can_move for each in evidence.judged):
        yield (
            "No pass: read the command's own figure with `parser` or a [metrics] rule, "
            "or give it a fixed amount of work."
        )
    if evidence.lost:
        yield f"No pass: the head no longer gives {_names(evidence.lost)}."
    if evidence.set_aside and not evidence.judged:
        yield "No pass: no benchmark could be compared in both builds."
    if evidence.void_pairs:
        yield f"Pairs left out because a retry split them over two hosts: {evidence.void_pairs}."


def _notes_on(strategy: CompareStrategy, guard: Guard, budget: TimeBudget) -> Iterator[str]:
    evidence, is_suite = guard.evidence, strategy.goal.is_suite
    judged = [each for each in evidence.judged if each.pairs and each.can_move]
    yield from _qualifications(guard)
    if unpaired := strategy.unpaired(evidence):
        yield f"No pass: no whole pair was measured for {some(list(map(label, unpaired)))}."
    endings = evidence.endings if is_suite else {}
    if flaky := [
        each for each in judged if endings and endings[point_key(each.params)].base_failure
    ]:
        yield f"Pairs were left out because the base failed in them: {_names(flaky)}."
    if undecided := [each for each in judged if each.verdict == "undecided"]:
        if any(each.verdict == "worse" for each in judged):
            yield f"Still undecided, and perhaps worse too: {_names(undecided)}."
        else:
            if is_suite and strategy.goal.tolerance is not None and not budget.ran_out:
                yield from _ways_to_settle(undecided, budget)
            else:
                yield _pairs_lacking(undecided, budget)
            could_pass = not evidence.lost and all(each.can_move for each in evidence.judged)
            could_pass = could_pass and not evidence.has_set_aside("missing", "edited", "failed")
            if could_pass and not strategy.is_bisection:
                yield from _tolerance_that_passes(judged)
            if not (is_suite or guard.reasons) and evidence.host.may_only_compute:
                yield from _other_methods(evidence, undecided, isinstance(strategy.method, Duet))
    is_clocked = any(map(_is_clocked, judged))
    if is_clocked and (remark := evidence.host.remark(even_if_calm=bool(undecided))):
        yield remark
    if varied := [each for each in judged if each.varied]:
        yield f"Not exact, and so judged like any other metric: {_names(varied)}."
    yield from _instructions_beside_time(evidence)
    # Of many rows only the news is shown, and a note on any other would point at an innocent one.
    yield from _medians_that_mislead(
        [e for e in judged if len(judged) <= MAX_QUIET_ROWS or e.verdict in ("worse", "better")]
    )


def _so_far(evidence: Evidence, noun: str) -> str:
    """Say how the comparison stands. An interval holds however often it is looked at."""
    if not (judged := [each for each in evidence.judged if each.pairs]):
        return ""
    if len(judged) == 1 and len(evidence.points) == 1:
        return f" so far: {_standing(judged[0])}"
    # The one that merely looks worst of many is likely to be innocent, so it is not named.
    undecided = [each for each in judged if each.verdict == "undecided"]
    is_by_point = len(evidence.points) > 1
    total, noun = (len(evidence.points), noun) if is_by_point else (len(judged), "metrics")
    left = len({point_key(each.params) for each in undecided} if is_by_point else undecided)
    text = f" so far: {total - left:,} of {total:,} {noun} decided"
    if worse := [each for each in judged if each.verdict == "worse"]:
        worst = max(worse, key=lambda each: each.worse * each.test.centre())
        text += f"; {_standing(worst)}" + (f", and {len(worse) - 1:,} more" if worse[1:] else "")
    return text


def _standing(contrast: Contrast) -> str:
    change, low, high = contrast.estimate()
    ends = f" ({said})" if (said := bounds(low, high)) else ""
    return f"{_name(contrast)} {percent(change)}{ends}, {contrast.verdict}"


def _name(contrast: Contrast) -> str:
    return subject(metric_title(contrast.metric), contrast.params, joint=" for ")


def _names(contrasts: Sequence[Contrast]) -> str:
    return some([_name(each) for each in contrasts])


def _pairs_lacking(undecided: Sequence[Contrast], budget: TimeBudget) -> str:
    start = f"Undecided: {'max_time' if budget.ran_out else 'max_pairs'} ran out"
    fewest = fewest_pairs(undecided[0].alpha)
    if any(len(each.pairs) < fewest for each in undecided):
        return f"{start} before the {fewest} pairs that a verdict takes."
    hardest = max(undecided, key=lambda each: each.more_pairs)
    start += f", and a pair's {_name(hardest)} varies by {share(hardest.spread)}."
    return f"{start} {_forecast(hardest, budget)}"


def _ways_to_settle(undecided: Sequence[Contrast], budget: TimeBudget) -> Iterator[str]:
    """Say of the first few undecided benchmarks why each is open, and what would decide it."""
    names = told_apart(map(_name, undecided), NAME_WIDTH)
    for each in undecided[:_MAX_OPEN_EXPLAINED]:
        if len(each.pairs) < fewest_pairs(ALPHA):
            yield f"Undecided: {_names(undecided)} had too few pairs; raise --max-pairs."
            return
        why = f"is too noisy, as a pair varies by {share(each.spread)}"
        if each.test.shows(each.worse):
            why = "got worse, by about as much as the tolerance"
        yield f"{names[_name(each)]} {why}. {_forecast(each, budget)}"
    yield "To measure one benchmark alone, add --only 'benchmark=*NAME'."


def _forecast(contrast: Contrast, budget: TimeBudget) -> str:
    if len(contrast.pairs) + contrast.more_pairs > PAIRS_LIMIT:
        return "More pairs are unlikely to decide it."
    more = _rounded_up(contrast.more_pairs)
    time = f" ({rough_time(2 * more * budget.pace)})" if budget.pace else ""
    enough = min(_rounded_up(len(contrast.pairs) + 1.5 * more), PAIRS_LIMIT)
    flags = f"--max-pairs {enough}"
    if budget.ran_out:
        flags += " and a longer --max-time"
    return f"About {more:,} more pairs{time} may decide it; try {flags}."


def _rounded_up(count: float) -> int:
    """Round a count up to one significant figure, since a forecast deserves no more."""
    unit = int(10 ** math.floor(math.log10(max(count, 1))))
    return max(1, math.ceil(count / unit)) * unit


def _tolerance_that_passes(judged: Sequence[Contrast]) -> Iterator[str]:
    # What has cleared a tolerance will clear the wider one that the rest need.
    unclear = [each for each in judged if each.verdict != "within"]
    ends = [(each.worse, each.as_change(each.lone_test.edge(-each.worse))) for each in unclear]
    widest = max(math.inf if end is None else worse * end for worse, end in ends)
    if widest < _WIDEST_USEFUL_TOLERANCE:
        enough = max(1, math.ceil(100 * widest))
        yield f"Nothing is more than {enough}% worse, so --tolerance {enough}% would pass."


def _other_methods(
    evidence: Evidence, undecided: Sequence[Contrast], is_duet: bool
) -> Iterator[str]:
    names = {each.metric.name for each in undecided}
    if not names <= set(_TIMES):
        return  # The whole process's cost need not move with a figure that the command prints.
    if any(each.has_moved(each.worse, each.lone_test) for each in undecided):
        return  # A steadier way that passed it would only be blind to the slowdown.
    if "wall_time" in names:
        cpu = [evidence.named(each.params, "cpu_time") for each in undecided]
        verdicts = {each.verdict if each else "undecided" for each in cpu}
        if "undecided" not in verdicts:
            found = " or ".join(sorted(verdicts))
            yield f"cpu_time, which leaves out waiting, is {found}; --metric cpu_time judges it."
            return
    steadier = "--metric instructions" if is_duet else "--duet or --metric instructions"
    yield (
        f"For a command that only computes, {steadier} is far steadier; "
        "sweepd noise shows what each way can detect here."
    )


def _is_clocked(contrast: Contrast) -> bool:
    metric = contrast.metric
    return metric.name != "cpu_time" and (metric.unit == "seconds" or metric.unit.endswith("/s"))


def _instructions_beside_time(evidence: Evidence) -> Iterator[str]:
    """Say where instructions and time disagree. A count is blind to caches, for example."""
    found: dict[str, list[Contrast]] = {}
    for count in evidence.contrasts:
        if count.metric.name == INSTRUCTIONS and count.pairs:
            times = filter(None, (evidence.named(count.params, name) for name in _TIMES))
            time = next((each for each in times if each.verdict != "undecided"), None)
            if time and count.verdict != "undecided" and time.verdict != count.verdict:
                said = f"{_amount(count, 'fewer', 'instructions')}, {_amount(time, 'less', 'time')}"
                found.setdefault(said.capitalize(), []).append(time)
    for said, contrasts in found.items():
        yield f"{said}: {_names(contrasts)}."


def _amount(contrast: Contrast, less: str, what: str) -> str:
    if contrast.verdict == "within":
        return f"{what} within the tolerance"
    return {"worse": "more", "better": less, "same": "same"}[contrast.verdict] + f" {what}"


def _medians_that_mislead(judged: Sequence[Contrast]) -> Iterator[str]:
    odd = []
    for each in judged:
        naive = relative_change(*(median([*side.values()]) for side in (each.base, each.head)))
        change, low, high = each.estimate()
        if naive is None or change is None or low is None or high is None:
            continue
        is_opposed = naive * change < 0 and each.verdict in ("worse", "better")
        if is_opposed or not low - 0.001 <= naive <= high + 0.001:
            odd.append(f"{_name(each)} ({percent(naive)}, not {percent(change)})")
    if odd:
        yield (
            f"The medians tell another story for {some(odd)}. They move with the machine's speed; "
            "the change is taken within pairs, where that cancels."
        )
