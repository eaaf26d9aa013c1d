"""`noise`: one build runs against itself, to show what each way of measuring can detect."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sweepd.analysis.contrast import Contrast, Evidence
from sweepd.analysis.kinds import Tools, points_to_measure
from sweepd.analysis.objective import Goal, metric_title
from sweepd.analysis.paired import MAX_LOG_RATIO, fewest_pairs
from sweepd.analysis.phrases import share, some
from sweepd.analysis.results import BASE, HEAD, point_key
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.stand_ins import has_fixed_time
from sweepd.model.base.values import Json, Params, label
from sweepd.model.metrics.measures import INSTRUCTIONS, only_computes
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import OTHER_WAYS, Conclusion, Method, Round, Sample, Timed

_IN_TURN, _DUET = "in turn", "duet"
_METHODS: dict[str, Method] = {_IN_TURN: Timed(), **OTHER_WAYS}
_PAIRS = {_IN_TURN: 24, _DUET: 24, INSTRUCTIONS: 2}
# The ways take turns, so that each meets the same load.
_PAIRS_IN_A_ROUND = 6
_PAIRS_OF_A_BENCHMARK = 12
MAX_BENCHMARKS_SHOWN = 10
_MIN_FOR_A_SPREAD = 5
_FLAGS = {
    "cpu_time": "--metric cpu_time",
    _DUET: "--duet",
    INSTRUCTIONS: "--metric instructions",
}


def strategy(definition: Definition, tools: Tools) -> "NoiseStrategy":
    sweep, options = definition.sweep, definition.options
    kind = SuiteNoiseStrategy if sweep.suite else NoiseStrategy
    return kind(
        points=points_to_measure(definition),
        build=options.build,
        goal=dataclasses.replace(
            Goal.of_run(definition), tolerance=sweep.compare.tolerance if sweep.suite else None
        ),
        seed=definition.seed,
        ruled_out=definition.ruled_out,
        # Here --max-time limits this run, and not the comparison whose budget is forecast.
        max_time=options.max_time,
        compare_pairs=options.applied_to(sweep.compare).max_pairs,
        compare_time=sweep.compare.max_time,
    )


@dataclass(kw_only=True)
class NoiseStrategy:
    points: Sequence[Params]
    build: str | None
    goal: Goal
    seed: int
    ruled_out: Mapping[str, str]
    """The ways that cannot be tried, each with the reason."""
    max_time: float | None
    compare_pairs: int
    compare_time: float | None

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        by_way: dict[str, list[Sample]] = defaultdict(list)
        for sample in budget.watch(samples):
            way, _, side = sample.role.rpartition(" ")
            by_way[way].append(dataclasses.replace(sample, role=side))
        if not self.points:
            return Conclusion(failure="nothing was measured: the sweep has no items")
        left_out = dict(self.ruled_out)
        for way, own in by_way.items():
            if failed := next((each for each in own if each.phase != "succeeded"), None):
                left_out[way] = f"an item failed when it was tried: {failed.reason}"
        if _IN_TURN in left_out:
            return Conclusion(failure="the build failed")
        ways = [way for way in _METHODS if way not in left_out]
        for way in sorted(ways, key=lambda way: len(by_way[way])):
            if blocks := budget.fit(self._pairs_due(way, by_way[way])):
                blocks.sort(key=lambda block: block[0].repetition)
                plan = shuffled_blocks(blocks, shuffler(self.seed, number), together=2)
                return dataclasses.replace(plan, method=_METHODS[way])
        answer = self._answer({way: by_way[way] for way in ways}, left_out)
        if not (answer["methods"] or answer["advice"]):
            return Conclusion(failure="max_time ran out before the noise was known; allow more")
        return Conclusion(answer)

    def _pairs_due(self, way: str, samples: Sequence[Sample]) -> Iterator[list[Block]]:
        begun = {point_key(each.params): each.repetition + 1 for each in samples}
        for params in self.points:
            first = begun.get(point_key(params), 0)
            # A lone first pair shows a way that does not work, at little cost.
            last = min(first + _PAIRS_IN_A_ROUND, _PAIRS[way]) if first else 1
            yield [
                [Wanted(params, pair, self.build, f"{way} {side}") for side in (BASE, HEAD)]
                for pair in range(first, last)
            ]

    def _answer(self, by_way: Mapping[str, list[Sample]], left_out: dict[str, str]) -> Json:
        tried = (
            ("wall_time", _IN_TURN, "wall_time"),
            ("cpu_time", _IN_TURN, "cpu_time"),
            (_DUET, _DUET, "cpu_time"),
            (INSTRUCTIONS, INSTRUCTIONS, INSTRUCTIONS),
        )
        methods = []
        is_fixed = any(self._has_fixed_time(params, by_way) for params in self.points)
        for method, way, metric in tried:
            if is_fixed:
                left_out[method] = "the command runs for a fixed time, however fast it works"
            elif way in by_way:
                evidence = Evidence(by_way[way], Goal(metric, rules=self.goal.rules), gates=False)
                methods += self._noisiest(method, evidence.judged, by_way[way])
                if not (methods and methods[-1]["method"] == method):
                    left_out[method] = f"too few pairs gave {metric}"
        in_turn = Evidence(by_way[_IN_TURN], self.goal, gates=True)
        own = [each for each in in_turn.judged if each.metric.name not in ("wall_time", "cpu_time")]
        for name in dict.fromkeys(each.metric.name for each in own):
            named = [each for each in own if each.metric.name == name]
            methods += self._noisiest("objective", named, by_way[_IN_TURN])
        computes = all(only_computes(each.measures) for each in by_way.get(_DUET, ()))
        advice = self._advice(methods, only_computes=computes and in_turn.host.may_only_compute)
        if is_fixed and not own:
            advice = (
                "Read the time or rate that the command prints, with `parser` or a [metrics] rule, "
                "and judge that; or give it a fixed amount of work."
            )
        notes = [f"No {method}: {why}." for method, why in left_out.items()]
        notes += filter(None, [in_turn.host.remark(even_if_calm=True)])
        return {
            "methods": methods,
            "advice": advice,
            "notes": notes,
            "host": in_turn.host.to_json(),
        }

    def _has_fixed_time(self, params: Params, by_way: Mapping[str, list[Sample]]) -> bool:
        in_turn, duets = (
            [each for each in by_way.get(way, ()) if each.params == params]
            for way in (_IN_TURN, _DUET)
        )
        return has_fixed_time(in_turn, duets)

    def _noisiest(
        self, method: str, contrasts: Sequence[Contrast], samples: Sequence[Sample]
    ) -> list[Json]:
        """Describe the noisiest workload, if any has pairs enough. A comparison waits for it."""
        return self._described(method, contrasts, self._compare_budget(samples))[-1:]

    def _described(self, method: str, contrasts: Sequence[Contrast], pairs: int) -> list[Json]:
        """Describe each workload that has pairs enough, the noisiest last."""
        entries = [
            {
                "method": method,
                "metric": metric_title(each.metric),
                "params": each.params,
                "pairs": len(each.pairs),
                "spread": each.spread,
                "detectable": _detectable(each, pairs),
                "budget": pairs,
            }
            for each in contrasts
            if len(each.pairs) >= (2 if each.exact else _MIN_FOR_A_SPREAD)
        ]
        return sorted(entries, key=_coarseness)

    def _compare_budget(self, samples: Sequence[Sample]) -> int:
        """Return how many pairs `compare` could give each workload."""
        spans = [each.span[1] - each.span[0] for each in samples if each.span]
        if not (self.compare_time and sum(spans) > 0):
            return self.compare_pairs
        seconds_for_a_pair = 2 * len(self.points) * sum(spans) / len(spans)
        return max(1, min(self.compare_pairs, int(self.compare_time / seconds_for_a_pair)))

    def _advice(self, methods: Sequence[Json], *, only_computes: bool) -> str:
        def finds(entry: Json) -> str:
            if entry["detectable"] is None:
                return "finds nothing within the budget"
            return f"finds a change of about {share(entry['detectable'])}"

        by_name = {each["method"]: each for each in sorted(methods, key=_coarseness)}
        if not (usual := by_name.get("objective") or by_name.get("wall_time")):
            return ""
        wanted = self.goal.min_effect(usual["metric"].partition("{")[0])
        said = f"Judging {usual['metric']}, compare {finds(usual)}"
        if _coarseness(usual) <= wanted:
            return f"{said}, which is enough: a change under {share(wanted)} counts as the same."
        if usual["method"] == "objective":
            # The whole process's cost need not move with a figure that the command prints.
            return f"{said}. For less, raise --max-pairs or use a quieter host."
        timed = [by_name[name] for name in ("cpu_time", _DUET) if name in by_name]
        sharper = [each for each in timed if _coarseness(each) < _coarseness(usual)]
        offered = sorted(sharper, key=_coarseness)[:1]
        if INSTRUCTIONS in by_name and all(_coarseness(each) > wanted for each in offered):
            offered.append(by_name[INSTRUCTIONS])
        if not (offered and only_computes):
            why = "" if only_computes else " The other ways are blind to what this command does."
            return f"{said}.{why} For less, raise --max-pairs or use a quieter host."
        others = "".join(f" With {_FLAGS[each['method']]} it {finds(each)}." for each in offered)
        return f"{said}.{others} These see only computing, and not waiting."


class SuiteNoiseStrategy(NoiseStrategy):
    """A suite has one way of measuring, so its answer is about benchmarks and not about ways."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        ended = list(budget.watch(samples))
        evidence = Evidence(ended, self.goal, gates=True)
        failed = {point_key(each.params): each for each in evidence.failed}

        def pairs_due(params: Params) -> list[Block]:
            first = evidence.pairs_begun.get(point_key(params), 0)
            if point_key(params) in failed or (first and not evidence.at(params)):
                return []
            return [
                [Wanted(params, pair, self.build, side) for side in (BASE, HEAD)]
                for pair in range(first, min(first + _PAIRS_IN_A_ROUND, _PAIRS_OF_A_BENCHMARK))
            ]

        if blocks := budget.fit(map(pairs_due, self.points)):
            blocks.sort(key=lambda block: block[0].repetition)
            return shuffled_blocks(blocks, shuffler(self.seed, number), together=2)
        entries = self._described("objective", evidence.judged, self._compare_budget(ended))
        broken = some([label(each.params) for each in failed.values()])
        failure = f"failed: {broken}" if failed else ""
        if not entries:
            why = "max_time ran out before the noise was known; allow more"
            return Conclusion(
                failure=failure or (why if budget.ran_out else "nothing was measured")
            )
        notes = [evidence.host.remark(even_if_calm=True)]
        if unknown := len(self.points) - len({point_key(each["params"]) for each in entries}):
            notes.append(f"{unknown:,} of {len(self.points):,} benchmarks gave too few pairs.")
        if hidden := len(entries[:-MAX_BENCHMARKS_SHOWN]):
            notes.insert(0, f"{hidden:,} steadier ones are not shown.")
        answer = {
            "methods": entries[::-1][:MAX_BENCHMARKS_SHOWN],
            "advice": self._suite_advice(entries),
            "notes": list(filter(None, notes)),
            "host": evidence.host.to_json(),
        }
        return Conclusion(answer, failure=failure)

    def _compare_budget(self, samples: Sequence[Sample]) -> int:
        # Benchmarks share their processes, so only the pace of the whole run tells their cost.
        budget = TimeBudget(self.compare_time)
        items = len(list(budget.watch(samples)))
        pairs = budget.capacity / (2 * len(self.points)) if items else math.inf
        return max(1, int(min(self.compare_pairs, pairs)))

    def _suite_advice(self, entries: Sequence[Json]) -> str:
        wanted = self.goal.tolerance or self.goal.min_effect(entries[0]["metric"])
        coarse = sum(_coarseness(each) > wanted for each in entries)
        typical = entries[len(entries) // 2]["detectable"]
        said = f"compare finds a change of {share(wanted)}"
        if not coarse:
            return f"Here {said} in every benchmark, and one of {share(typical)} in a typical one."
        return (
            f"Here {said} in {len(entries) - coarse:,} of {len(entries):,} benchmarks. "
            "For the rest, raise --max-pairs or the tolerance, or use a quieter host."
        )


def _coarseness(entry: Json) -> float:
    return math.inf if entry["detectable"] is None else float(entry["detectable"])


def _detectable(contrast: Contrast, pairs: int) -> float | None:
    if contrast.exact and not contrast.varied:
        return max(abs(end or 0.0) for end in contrast.estimate()) if pairs > 1 else None
    if pairs < fewest_pairs(contrast.alpha):
        return None
    # Between like builds the true ratio is 1, so all that the pairs show is noise.
    size = contrast.test.smallest_shown(pairs)
    return math.expm1(size) if size < MAX_LOG_RATIO / 2 else None
