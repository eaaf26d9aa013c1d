"""Measures one benchmark on both sides of a pair, or on one side alone.

The sides take turns on one core, in slices of the same number of iterations. A machine's speed
changes from moment to moment, and slices this short meet the same moments.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweepd.plugin._driver import estimate
from sweepd.plugin._driver.cores import Cores
from sweepd.plugin._driver.estimate import Observed
from sweepd.plugin._driver.runner import DEFAULT_TIMEOUT, Runner, TimedOut, time_limit
from sweepd.plugin._driver.side import Stage
from sweepd.plugin._driver.threads import pin

# These are seconds on one side, without other load.
MIN_SLICE = 0.001
MAX_SLICE = 0.015
"""Slices grow to this if each call has a large cost of its own, such as a setup."""
PARALLEL_SLICE = 0.008
"""This is long enough for a scheduler to give every thread a turn."""
MIN_MEASURED = 0.010
MAX_SPENT = 0.025
"""A pair ends after `MIN_MEASURED` if it is precise enough, and otherwise after this."""
SPENT_ALONE = 0.1
"""A side alone has no partner to cancel the machine's changes of speed, so it takes longer."""
LONG_ITERATION = 0.025
"""Taking turns is too coarse from here on, so the sides run at once and the kernel slices them."""
SLOW_ITERATION = 0.1
"""From here on, a first call that is known to be like the rest is measured too."""

USUAL_PAIRS, MAX_EFFORT = 6, 8
"""Only a noisy benchmark needs more pairs than usual, so its pairs grow, up to this many times."""

SURE_VOTES = 3
"""Under load, work that moves between threads can pass for parallel, so later pairs probe again."""

MAX_ERROR = 0.015
MIN_SLICES, MAX_SLICES = 4, 100
MAX_GROWTH = 100
MAX_ITERATIONS = 10**9
MAX_CALIBRATIONS = 10
MAX_SLOWDOWN, MIN_TIMEOUT = 30, 60.0
"""A call on the head hangs if it takes both this many times the base's, and this many seconds."""

Round = dict[Runner, Observed]


@dataclass
class Traits:
    """What earlier pairs of the job have shown of a benchmark."""

    is_known: bool = False
    is_parallel: bool = False
    votes: int = 0
    """How many more probes have found it parallel than not."""
    can_overlap: bool = True
    """It is false once the sides have failed while running at once."""
    steady_round: Round | None = None
    """A round of one slow iteration, if the first call took no longer than it did."""


class _SideLost(Exception):
    """A side has a problem, so any other must be measured again, alone."""


class Pairing:
    """The slices of one open benchmark. `runners` has the head last."""

    def __init__(
        self, runners: Sequence[Runner], cores: Cores, traits: Traits, repetition: int
    ) -> None:
        self._effort = min(MAX_EFFORT, max(1.0, repetition / USUAL_PAIRS))
        self._runners, self._cores, self._traits = list(runners), cores, traits
        self._allowed = cores.all
        self._overheads: dict[Runner, float] = {}
        self._untimed: Round = {}
        self.has_overlapped = False

    def measure(self) -> dict[Runner, list[Observed]]:
        """Return the slices that count, for each side that has no problem."""
        rounds: list[Round] = []
        while self._keep_sound_sides():
            with contextlib.suppress(_SideLost):
                rounds = self._measure()
                break
        timed = {runner: [each[runner] for each in rounds] for runner in self._runners}
        return timed | {runner: [observed] for runner, observed in self._untimed.items()}

    def _keep_sound_sides(self) -> bool:
        self._runners = [r for r in self._runners if not r.problem and r not in self._untimed]
        return bool(self._runners)

    def _measure(self) -> list[Round]:
        traits = self._traits
        if traits.is_known:
            # The paired test needs a random order. A first call that cannot count goes to the base.
            random.shuffle(self._runners)
        if traits.steady_round:
            with self._turn():
                return [self._round(1, self._may_overlap(traits.steady_round))]
        # A benchmark may size a pool by the cores that it sees, so it is not pinned at first.
        first = self._round(1, is_first=True)
        traits.is_known = True
        random.shuffle(self._runners)
        count, latest = 1, first
        if 0 <= traits.votes < SURE_VOTES and any(map(estimate.may_be_parallel, first.values())):
            if _slowest(first) < SLOW_ITERATION:
                with self._staged("probe"):
                    count, latest = self._calibrate(first, 1, PARALLEL_SLICE)
            traits.is_parallel = self._shows_parallelism([latest])
            traits.votes += 1 if traits.is_parallel else -1
        rounds = self._rounds(latest, count)
        if not traits.is_parallel and self._shows_parallelism(rounds):
            traits.is_parallel, traits.votes = True, SURE_VOTES
            rounds = self._rounds(rounds[-1], 1)
        if all(
            rounds[0][runner].seconds > max(SLOW_ITERATION, 0.85 * first[runner].seconds)
            for runner in self._runners
        ):
            traits.steady_round = rounds[0]
        return rounds

    def _shows_parallelism(self, rounds: Sequence[Round]) -> bool:
        return len(self._cores.all) > 1 and any(
            estimate.is_parallel([each[runner] for each in rounds]) for runner in self._runners
        )

    def _rounds(self, latest: Round, count: int) -> list[Round]:
        """Calibrate from the latest round, which had `count` iterations, and then measure."""
        with self._turn():
            target = PARALLEL_SLICE if self._traits.is_parallel else MIN_SLICE
            count, latest = self._calibrate(latest, count, target)
            if estimate.figures_differ([each.slice for each in latest.values()]):
                # The collection of more garbage may come too seldom for a usual pair to meet it.
                self._effort = MAX_EFFORT
            # The first slice on a new core finds cold caches, so it counts only if it is long.
            is_long = max(each.cost for each in latest.values()) > 4 * MIN_SLICE
            rounds = [latest if is_long else self._round(count)]
            while not self._is_enough(rounds):
                # Judging takes time too, so it is done less often as the slices grow many.
                for _ in range(1 + len(rounds) // 8):
                    rounds.append(self._round(count, self._may_overlap(latest)))
            return rounds

    def _calibrate(self, latest: Round, count: int, target: float) -> tuple[int, Round]:
        """Return a count at which slices take about `target` seconds, and a new round of it."""
        wanted = self._next_count(latest, count, target)
        for _ in range(MAX_CALIBRATIONS):
            count = wanted
            latest = self._round(count, self._may_overlap(latest))
            wanted = self._next_count(latest, count, target)
            if wanted < 2 * count:
                break
        return count, latest

    def _next_count(self, latest: Round, count: int, target: float) -> int:
        """Return the count that suits the slower side, so that no slowdown can hang the pair."""
        for runner, observed in latest.items():
            overhead = observed.cost - observed.seconds
            self._overheads[runner] = min(overhead, self._overheads.get(runner, overhead))
        target = max(target, min(MAX_SLICE, 2 * max(self._overheads.values())))
        counts = [MAX_ITERATIONS]
        for runner, observed in latest.items():
            # An untimed setup of each iteration can cost far more than the iteration.
            growing_cost = observed.cost - self._overheads[runner]
            seconds = max(observed.seconds, growing_cost / 4, 1e-9)
            done = observed.slice.iterations
            counts.append(min(round(done * target / seconds), MAX_GROWTH * max(count, done)))
        return max(1, min(counts))

    def _is_enough(self, rounds: Sequence[Round]) -> bool:
        sides = [[each[runner] for each in rounds] for runner in self._runners]
        spent = max(sum(each.cost for each in slices) for slices in sides)
        if len(sides) == 1:
            return len(rounds) >= MAX_SLICES or spent >= SPENT_ALONE
        if len(rounds) >= self._effort * MAX_SLICES or spent >= self._effort * MAX_SPENT:
            return True
        measured = max(sum(each.seconds for each in slices) for slices in sides)
        return (
            len(rounds) >= MIN_SLICES
            and measured >= self._effort * MIN_MEASURED
            and estimate.ratio_error(*sides[:2]) <= MAX_ERROR
        )

    def _may_overlap(self, latest: Round) -> bool:
        """Whether iterations are long, and only compute: sides that wait could share a lock."""
        return (
            len(self._runners) > 1
            and len(self._allowed) == 1
            and self._traits.can_overlap
            and all(each.slice.iterations == 1 for each in latest.values())
            and min(each.seconds for each in latest.values()) >= LONG_ITERATION
            and all(each.usage.threads for each in latest.values())
            and all(each.floor > 0.9 * each.seconds for each in latest.values())
        )

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Give the sides one core, or the whole host if either is parallel."""
        is_parallel = self._traits.is_parallel
        stage: Stage = "free" if is_parallel else "pinned"
        with self._cores.turn(alone=is_parallel), self._staged(stage):
            self._pin(self._cores.all if is_parallel else self._cores.own)
            try:
                yield
            finally:
                self._pin(self._cores.all)

    @contextlib.contextmanager
    def _staged(self, stage: Stage) -> Iterator[None]:
        for runner in self._runners:
            runner.side.stage = stage
        try:
            yield
        finally:
            for runner in self._runners:
                runner.side.stage = "free"

    def _pin(self, cores: list[int]) -> None:
        if cores != self._allowed:
            # The driver goes too, so that it disturbs no other, and new processes start there.
            pin([os.getpid()], cores)
            for runner in self._runners:
                runner.side.find_descendants()
                runner.side.pin(cores)
            self._allowed = cores

    def _round(self, count: int, at_once: bool = False, *, is_first: bool = False) -> Round:
        """Run one slice on each side."""
        if at_once:
            return self._round_at_once(count)
        done: Round = {}
        for runner in self._runners:
            if is_first:
                runner.side.find_descendants()
            observe = functools.partial(runner.observe, count, len(self._allowed))
            observed = runner.call(observe, self._limit_for(runner, done))
            if observed and observed.slice.seconds is None:
                self._untimed[runner] = observed
            elif observed:
                done[runner] = observed
            if is_first and observed and runner not in self._untimed:
                runner.side.find_descendants()
        if len(done) < len(self._runners):
            raise _SideLost
        return done

    def _limit_for(self, runner: Runner, done: Round) -> float | None:
        if done and runner.side.benchmarks_from is None:
            return max(MIN_TIMEOUT, MAX_SLOWDOWN * max(each.elapsed for each in done.values()))
        return None

    def _round_at_once(self, count: int) -> Round:
        self.has_overlapped = True
        ends: dict[Runner, Observed | Exception] = {}

        def run(runner: Runner) -> None:
            try:
                ends[runner] = runner.observe(count, len(self._allowed))
            except Exception as error:
                ends[runner] = error

        threads = [threading.Thread(target=run, args=[r], daemon=True) for r in self._runners]
        timed_out = TimedOut()
        try:
            with time_limit(len(threads) * (self._runners[0].timeout or DEFAULT_TIMEOUT)):
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
        except TimedOut as error:
            timed_out = error
        done: Round = {}
        for runner, end in [(runner, ends.get(runner, timed_out)) for runner in self._runners]:
            if isinstance(end, Observed):
                done[runner] = end
            else:
                runner.note(end)
        if len(done) < len(self._runners):
            raise _SideLost
        return done


def _slowest(latest: Round) -> float:
    return max(each.seconds for each in latest.values())
