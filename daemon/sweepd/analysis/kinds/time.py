"""`time`, and a `[race]` with `until = "order"`: candidates take turns until all are placed."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweepd.analysis.contrast import Contrast
from sweepd.analysis.host_load import HostLoad
from sweepd.analysis.kinds import Tools, points_to_measure
from sweepd.analysis.objective import Goal, metric_title, not_measured, with_direction
from sweepd.analysis.paired import ALPHA, MAX_LOG_RATIO, fewest_pairs, log_ratio
from sweepd.analysis.phrases import rough_time, share
from sweepd.analysis.results import point_key
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.summary import deviation, mean, median, summarise
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params, as_text, label
from sweepd.model.metrics.measures import is_coarse, only_computes
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.definition import Definition
from sweepd.model.run.kinds import MAX_COMMANDS
from sweepd.model.run.sample import Conclusion, Duet, Method, Round, Sample
from sweepd.model.sweep.search import PAIRS_LIMIT, default_turns

# Six turns can give a verdict, but its interval would be too wide to quote.
_MIN_TURNS = 10
# A shorter round would spend more on starting than on measuring.
_ROUND_SECONDS = 0.2
_NO_DUETS = (
    "The commands were timed in turn, since a duet cannot measure one that waits, "
    "uses several cores or is too brief for the host's CPU clock."
)


def strategy(definition: Definition, tools: Tools) -> "TimeStrategy":
    sweep, options, points = definition.sweep, definition.options, points_to_measure(definition)
    if definition.matrix or not 0 < len(points) <= MAX_COMMANDS:
        limit = f"takes 1 to {MAX_COMMANDS} candidates, and no [matrix]"
        if definition.kind == "race":
            raise Refused(f'race.until: "order" {limit}; remove it to race for a winner')
        raise Refused(f"time {limit}; use `run`")
    if sweep.repetitions > PAIRS_LIMIT:
        raise Refused(f"repetitions: time takes at most {PAIRS_LIMIT:,} runs; ask for fewer")
    max_turns, max_time = sweep.repetitions, options.max_time
    if sweep.race:
        race = options.applied_to(sweep.race)
        turns = race.max_runs // len(points) if race.max_runs else default_turns(sweep.repetitions)
        max_turns, max_time = min(max(turns, sweep.repetitions), PAIRS_LIMIT), race.max_time
    return TimeStrategy(
        points=points,
        build=options.build,
        goal=Goal.of_run(definition),
        seed=definition.seed,
        method=definition.method,
        min_turns=sweep.repetitions,
        max_turns=max_turns,
        max_time=max_time,
    )


class _Turns:
    """Each command's values, by the block that they were measured in."""

    def __init__(self, samples: Iterable[Sample], points: Sequence[Params], goal: Goal) -> None:
        place = {point_key(params): at for at, params in enumerate(points)}
        self.values: list[dict[int, float]] = [{} for _ in points]
        self.host, self.begun = HostLoad(), 0
        self.metric: Metric | None = None
        self.has_failure = False
        blocks: dict[tuple[int, str], int] = defaultdict(itertools.count().__next__)
        for sample in samples:
            self.begun = max(self.begun, sample.repetition + 1)
            self.host.add(sample.measures)
            self.has_failure |= sample.phase == "failed"
            if len(matches := goal.matches(sample.metrics)) > 1:
                goal.pick([matches])  # This refuses them, and says how to name one.
            for metric in matches:
                self.metric = metric
                block = blocks[sample.repetition, sample.role]
                self.values[place[point_key(sample.params)]][block] = metric.value
            if sample.metrics and not self.metric:
                raise not_measured("metric", goal.objective or goal.default, sample.metrics)


@dataclass(kw_only=True)
class TimeStrategy:
    points: Sequence[Params]
    """One point for each command."""
    build: str | None
    goal: Goal
    seed: int
    method: Method
    min_turns: int = 1
    max_turns: int = PAIRS_LIMIT
    max_time: float | None

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        if not isinstance(self.method, Duet):
            return self._plan(number, samples)
        every = list(samples)
        first = [each.measures for each in every if each.round == 0]
        is_suited = all(only_computes(each) and not is_coarse(each) for each in first)
        if is_suited or (self.goal.objective or self.goal.default) != "cpu_time":
            return self._plan(number, every)
        in_turn = dataclasses.replace(
            self,
            method=self.method.alone,
            goal=dataclasses.replace(self.goal, objective="wall_time"),
        )
        plan = in_turn._plan(number - 1, (each for each in every if not each.role))
        if isinstance(plan, Conclusion):
            plan.answer["notes"].insert(0, _NO_DUETS)
        return plan

    def _plan(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        turns = _Turns(budget.watch(samples), self.points, self.goal)
        if turns.has_failure:
            return Conclusion(failure="a candidate failed, so they cannot be put in order")
        wanted = range(turns.begun, self._target(turns, budget) if turns.begun else 1)
        whole_turns = budget.fit([[self._turn(turn) for turn in wanted]])
        if not whole_turns:
            return Conclusion(self._answer(turns, budget))
        size = 2 if isinstance(self.method, Duet) else len(self.points)
        blocks = (turn[at : at + size] for turn in whole_turns for at in range(0, len(turn), size))
        plan = shuffled_blocks(blocks, shuffler(self.seed, number), together=size)
        method = dataclasses.replace(self.method, is_warm=budget.pace > 0)
        return dataclasses.replace(plan, method=method)

    def _turn(self, turn: int) -> Block:
        """Return the items of one turn. In duets, each command meets each of the others."""
        if not isinstance(self.method, Duet):
            return [Wanted(params, turn, self.build, "") for params in self.points]
        meetings = enumerate(itertools.combinations(self.points, 2))
        return [Wanted(each, turn, self.build, f"duet {n}") for n, two in meetings for each in two]

    def _target(self, turns: _Turns, budget: TimeBudget) -> int:
        """Return how many turns there should be after the next round."""
        begun = turns.begun
        is_exact = turns.metric and self.goal.is_exact(turns.metric.name)
        if begun < (fewest := max(self.min_turns, 2 if is_exact else _MIN_TURNS)):
            return min(fewest, self.max_turns)
        if begun >= self.max_turns or self._is_clear(turns):
            return begun
        brief = _ROUND_SECONDS / max(budget.pace * len(self._turn(0)), 1e-3)
        return min(begun + max(1, begun // 4, min(int(brief), 3 * begun)), self.max_turns)

    def _is_clear(self, turns: _Turns) -> bool:
        if not turns.metric:
            return True
        if len(self.points) == 1:
            found = summarise(list(turns.values[0].values()))
            room = 2 * self.goal.min_effect(turns.metric.name) * abs(found["median"])
            return bool(found["high"] - found["low"] <= room)
        neighbours = itertools.pairwise(self._order(turns))
        return all(self._contrast(turns, *two).verdict != "undecided" for two in neighbours)

    def _contrast(self, turns: _Turns, base: int, head: int) -> Contrast:
        assert turns.metric
        name = turns.metric.name
        return Contrast(
            {},
            with_direction(turns.metric),
            turns.values[base],
            turns.values[head],
            min_effect=self.goal.min_effect(name),
            exact=self.goal.is_exact(name),
            # Any two might end up side by side, so all share the chance of a false order.
            alpha=ALPHA / max(1, math.comb(len(self.points), 2)),
        )

    def _order(self, turns: _Turns) -> list[int]:
        """Return the commands' positions, best first, by each one's mean lead within blocks."""
        leads = [0.0] * len(self.points)
        for base, head in itertools.combinations(range(len(leads)), 2):
            if (contrast := self._contrast(turns, base, head)).pairs:
                lead = contrast.worse * contrast.test.centre()
                leads[base], leads[head] = leads[base] + lead, leads[head] - lead
        return sorted(range(len(leads)), key=lambda at: -leads[at])

    def _answer(self, turns: _Turns, budget: TimeBudget) -> Json:
        if not (metric := turns.metric):
            raise not_measured("metric", self.goal.objective or self.goal.default, ())
        best = self._order(turns)[0]
        commands, undecided = [], []
        for at, params in enumerate(self.points):
            summary = summarise(list(turns.values[at].values()))
            entry: Json = {
                "command": as_text(params.get("command", label(params))),
                "params": params,
            }
            entry |= {key: summary[key] for key in ("samples", "median", "low", "high")}
            contrast = self._contrast(turns, best, at)
            verdict, *ratios = ("fastest", 1.0, 1.0, 1.0) if at == best else _judge(contrast)
            entry |= dict(zip(("ratio", "ratio_low", "ratio_high"), ratios, strict=True))
            commands.append(entry | {"verdict": verdict})
            if verdict == "undecided":
                undecided.append(contrast)
        notes = list(self._ways_out(undecided, turns, budget)) if undecided else []
        if metric.name == "wall_time" and undecided:
            notes += filter(None, [turns.host.remark(even_if_calm=False)])
        return {
            "metric": metric_title(metric),
            "unit": metric.unit,
            "min_effect": self.goal.min_effect(metric.name),
            "fastest": commands[best]["command"],
            "tied": [e["command"] for e in commands if e["verdict"] in ("same", "undecided")],
            "commands": commands,
            "notes": notes,
        }

    def _ways_out(
        self, undecided: Sequence[Contrast], turns: _Turns, budget: TimeBudget
    ) -> Iterator[str]:
        fewest = fewest_pairs(undecided[0].alpha)
        if min(len(each.pairs) for each in undecided) < fewest:
            enough, why = 2.0 * fewest, "There were too few runs"
        else:
            hardest = max(undecided, key=lambda each: each.more_pairs)
            enough = 1.5 * (turns.begun + hardest.more_pairs)
            why = f"From turn to turn, their ratio varies by {share(hardest.spread)}"
        if enough > PAIRS_LIMIT:
            yield f"{why}, and more runs are unlikely to decide it."
        else:
            seconds = max(enough * len(self._turn(0)) * budget.pace, 2 * (self.max_time or 0))
            more = f"--max-time {rough_time(seconds).replace(' min', 'm').replace(' ', '')}"
            if self.min_turns == self.max_turns:
                more = f"--runs {math.ceil(enough)}"
            yield f"{why}; {more} may decide it."
        if undecided[0].metric.name in ("wall_time", "cpu_time") and turns.host.may_only_compute:
            steadier = "--metric instructions"
            if not isinstance(self.method, Duet):
                steadier = f"--duet or {steadier}"
            yield f"For commands that only compute, {steadier} is far steadier."


def _judge(contrast: Contrast) -> tuple[str, float | None, float | None, float | None]:
    """Return the verdict on the head, then its ratio to the base with an interval."""
    verdict: str = contrast.verdict
    change, low, high = contrast.estimate()
    ratios = [log_ratio(*pair) for pair in contrast.pairs]
    if len(ratios) < fewest_pairs(contrast.alpha) and verdict == "undecided":
        low = high = None
        # The paired test has had no chance to err yet, so a t-test can have its risk.
        # It takes half, as noise is seldom quite normal.
        if len(ratios) > 1 and deviation(ratios):
            from scipy.special import stdtrit  # Heavy, and only slow commands need it.

            error = deviation(ratios) / math.sqrt(len(ratios))
            margin = float(stdtrit(len(ratios) - 1, 1 - contrast.alpha / 4)) * error
            if margin < MAX_LOG_RATIO / 4:
                centre = mean(ratios)
                change, low, high = (contrast.as_change(centre + d) for d in (0, -margin, margin))
                is_large = contrast.worse * median(ratios) >= math.log1p(contrast.min_effect)
                verdict = "worse" if contrast.worse * centre > margin and is_large else verdict
    verdict = {"worse": "slower", "same": "same"}.get(verdict, "undecided")
    ratio, least, most = (None if each is None else 1 + each for each in (change, low, high))
    return verdict, ratio, least, most
