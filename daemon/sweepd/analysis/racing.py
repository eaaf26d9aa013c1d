"""`[race]`: repetitions go to the candidates that could still win."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweepd.analysis.objective import Goal
from sweepd.analysis.ranking import Costs, on_log_scale, pooled_noise, steady_means, tied_with
from sweepd.analysis.rounds import Wanted, shuffled_blocks, shuffler
from sweepd.analysis.tally import RACE, Tallies
from sweepd.analysis.time_budget import TimeBudget
from sweepd.model.base.values import Params
from sweepd.model.run.sample import Conclusion, Round, Sample

_FEWEST_FOR_A_WINNER = 3
# Looking after every round gives luck many chances, so stopping early takes more than the
# evidence that would be enough at the end.
_STRICTNESS = 10
_ROUNDS = 12


@dataclass(kw_only=True)
class RaceStrategy:
    fields: Sequence[tuple[Params, Sequence[Params]]]
    """Each workload, with its candidates."""
    workload_names: Collection[str]
    build: str | None
    goal: Goal
    seed: int
    max_runs: int | None
    max_time: float | None = None
    repetitions: int = 1
    """For every candidate, before any is dropped."""

    tolerates_failures = False
    uses_cache = True

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        budget = TimeBudget(self.max_time)
        tallies = Tallies(budget.watch(samples), self.workload_names, self.goal)
        if blocks := budget.fit(list(self._blocks(*field, tallies)) for field in self.fields):
            return shuffled_blocks(blocks, shuffler(self.seed, number))
        return Conclusion(reason="max_time ran out" * budget.ran_out)

    def _blocks(
        self, params: Params, candidates: Sequence[Params], tallies: Tallies
    ) -> Iterator[list[Wanted]]:
        budget = self.max_runs or max(10, 2 * self.repetitions) * len(candidates)
        workload = tallies.get(params)
        field = workload.with_role(RACE)
        begun = max((tally.succeeded + tally.failed for tally in field), default=0)
        if opening := range(begun, min(self.repetitions, budget // len(candidates))):
            for repetition in opening:
                yield [Wanted(params | each, repetition, self.build, RACE) for each in candidates]
            return
        tallies.find_objective(workload)
        left = budget - sum(tally.succeeded + tally.failed + tally.unfinished for tally in field)
        running = [tally for tally in field if tally.can_win]
        size = min(left, max(2, (budget - len(candidates)) // _ROUNDS))
        extra = allocate([tally.costs for tally in running], size, left)
        for turn in range(max(extra, default=0)):
            yield [
                Wanted(params | tally.params, tally.succeeded + turn, self.build, RACE)
                for tally, count in zip(running, extra, strict=True)
                if turn < count
            ]


def allocate(candidates: Sequence[Costs], size: int, left: int) -> list[int]:
    """Share about `size` more runs, and at most `left`, where they tell most about the winner."""
    extra = [0] * len(candidates)
    if not candidates or left <= 0:
        return extra
    candidates = on_log_scale(candidates)
    means = steady_means(candidates)
    order = sorted(range(len(candidates)), key=means.__getitem__)
    leader, (noise, freedom) = order[0], pooled_noise(candidates)
    if not freedom:
        # Nothing is known of the noise yet; the front of the field would be rerun in any case.
        for at in order[: min(left, max(size, len(order) // 4))]:
            extra[at] = 1
        return extra
    rivals = tied_with(leader, candidates, _STRICTNESS)
    if not rivals or not noise:
        for at in [leader, *rivals][:left]:
            extra[at] = int(len(candidates[at]) < _FEWEST_FOR_A_WINNER)
        return extra

    def runs(at: int) -> int:
        return len(candidates[at]) + extra[at]

    def lag(at: int) -> tuple[float, int]:
        gap = means[at] - means[leader]
        # The allowance keeps one unlucky run from putting a candidate out for good.
        hope = noise / runs(at)
        return (gap - hope) / math.sqrt(1 / runs(at) + 1 / runs(leader)), runs(at)

    for _ in range(size):
        closest = min(rivals, key=lag)
        # Every comparison involves the leader, so it deserves a little more than any rival.
        extra[leader if runs(leader) <= 1.2 * runs(closest) else closest] += 1
    return extra
