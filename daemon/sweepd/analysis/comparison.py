"""`compare`: two builds run in pairs until every judged metric has a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sweepd.analysis.comparison_notes import notes_on, qualifications, so_far
from sweepd.analysis.contrast import Contrast, Evidence
from sweepd.analysis.objective import Goal
from sweepd.analysis.paired import ALPHA, fewest_pairs
from sweepd.analysis.results import BASE, BASE_IN_TURN, HEAD, HEAD_IN_TURN, point_key
from sweepd.analysis.rounds import Block, TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.analysis.stand_ins import MIN_GUARD_BUDGET, Guard
from sweepd.api._answers import Verdict
from sweepd.model.base.values import Json, Params, label
from sweepd.model.run.sample import Conclusion, Interim, Method, Round, Sample

_GRAVEST_FIRST: tuple[Verdict, ...] = ("worse", "undecided", "within", "better", "same")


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
    passes_undecided: bool = False
    is_bisection: bool = False
    method: Method = Method()  # noqa: RUF009 - a tuple

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        return self.plan(number, self.weigh(budget.watch(samples)), budget)

    def weigh(self, samples: Iterable[Sample]) -> Guard:
        return Guard(samples, self.goal, self.gates, self.method)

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
                so_far=f"{self.head} against {self.base}{so_far(evidence)}",
                builds=(self.base, self.head),
            )
            plan = shuffled_blocks(pairs, shuffler(self.seed, number), 2, interim)
            return replace(plan, method=guard.method_in_turn) if in_turn else plan
        answer = self.answer(guard, failure)
        answer["out_of_time"] = budget.ran_out
        notes = notes_on(guard, budget, is_bisection=self.is_bisection, is_duet=self.method.duet)
        answer["notes"] = [] if failure else list(notes)
        return Conclusion(answer, failure, f"verdict: {answer['verdict']}")

    def _pairs_due(self, guard: Guard) -> Iterator[list[Block]]:
        for params in self.points:
            if point_key(params) not in guard.without_duets:
                judged = [each for each in guard.evidence.at(params) if not guard.is_in_turn(each)]
                if judged or point_key(params) not in guard.reasons:
                    yield self._blocks(params, self._next_pairs(guard, params, judged), BASE, HEAD)

    def due_in_turn(self, guard: Guard) -> Iterator[list[Block]]:
        """The pairs that guard a stand-in for time, or that take the place of duets."""
        for params in self.points:
            point = point_key(params)
            if point in guard.without_duets:
                pairs = self._next_pairs(guard, params, guard.evidence.at(params))
            else:
                begun, limit = guard.extra_pairs[point], max(self.max_pairs, MIN_GUARD_BUDGET)
                pairs = range(begun, min(begun + guard.wanted.get(point, 0), limit))
            yield self._blocks(params, pairs, BASE_IN_TURN, HEAD_IN_TURN)

    def _next_pairs(self, guard: Guard, params: Params, judged: Sequence[Contrast]) -> range:
        begun = guard.evidence.pairs_begun.get(point_key(params), 0)
        movable = [each for each in judged if each.can_move]
        if judged and not movable:
            return range(0)
        # One pair shows a broken build, and how many metrics share the error rate.
        target = max(self.min_pairs, self._target(movable, begun)) if begun else 1
        return range(begun, min(target, self.max_pairs))

    def _blocks(self, params: Params, pairs: range, base_role: str, head_role: str) -> list[Block]:
        return [
            (Wanted(params, pair, self.base, base_role), Wanted(params, pair, self.head, head_role))
            for pair in pairs
        ]

    def _target(self, judged: Sequence[Contrast], begun: int) -> int:
        """How many pairs a workload should have after the next round."""
        if not judged:
            return fewest_pairs(ALPHA)
        is_gate, fewest = self.goal.tolerance is not None, fewest_pairs(judged[0].alpha)
        if is_gate and any(each.verdict == "worse" for each in judged):
            return begun
        if not (undecided := [each for each in judged if each.verdict == "undecided"]):
            # A gate clears a plain gain a few pairs before it can call it one.
            cleared = (each for each in judged if each.verdict == "within")
            has_gain = any(each.has_moved(-each.worse, each.lone_test) for each in cleared)
            return fewest if has_gain else begun
        if begun < 2 and any(each.exact for each in undecided):
            return 2
        firsts = [fewest_pairs(ALPHA), fewest] if is_gate else [fewest]
        # Rounds grow, since each costs a remote backend its start-up time.
        return next((count for count in firsts if count > begun), begun + max(1, begun // 8))

    def _fatal_sample(self, evidence: Evidence) -> Sample | None:
        """Return the first failed item that ends the comparison."""
        fatal = (s for s in evidence.failed if not self.allows_failures or is_unbuildable(s))
        return next(fatal, None)

    def _failure(self, evidence: Evidence, *, is_last: bool) -> str:
        if sample := self._fatal_sample(evidence):
            return f"the {sample.role}, {sample.build}, failed"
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
        is_whole = bool(verdicts) and not evidence.lost and not failure
        is_whole = is_whole and all(each.can_move for each in evidence.judged)
        if not is_whole:
            verdicts.add("undecided")
        verdict = "undecided" if failure else min(verdicts, key=_GRAVEST_FIRST.index)
        is_let_off = verdict == "undecided" and self.passes_undecided and is_whole
        both = [each for each in evidence.contrasts if each.base and each.head]
        fatal = self._fatal_sample(evidence) if failure else None
        return {
            "verdict": verdict,
            "passes": verdict not in ("worse", "undecided") or is_let_off,
            "tolerance": self.goal.tolerance,
            "base": self.base,
            "head": self.head,
            "comparisons": [each.to_json() for each in both if each.judged],
            "others": [each.to_json() for each in both if not each.judged],
            "added": [each.to_json() for each in evidence.contrasts if not each.base],
            "missing": [each.to_json() for each in evidence.contrasts if not each.head],
            "host": evidence.host.to_json(),
            "failed_items": len(evidence.failed),
            "failed_build": fatal.role if fatal else None,
            "in_turn": guard.to_json(),
            "notes": list(qualifications(guard)),
        }


def is_unbuildable(sample: Sample) -> bool:
    return sample.phase == "failed" and sample.reason.startswith(("build failed", "setup failed"))
