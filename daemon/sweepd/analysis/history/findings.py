"""One search of one series: its changes, those that are still held, and its suspect."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sweepd.analysis.history.hardware import Suite, machine_change, machine_offsets
from sweepd.analysis.history.shifts import (
    FAR,
    NEAR,
    VERY_LARGE,
    Array,
    Scale,
    Shift,
    find_shifts,
    medians,
    middle,
    sampling_error,
    spread,
)
from sweepd.model.history.series import Change, Point, Suspect

# The share of quiet builds that may look off in one way, in any of the series that share a check.
_FALSE_SHARE = 0.1
# A build is off if it is beyond all doubt, or if it is that unlikely and also large.
_CERTAIN_SIGMAS, _LARGE = 10.0, math.log(1.12)
# It must also pass what noise is known to have reached, by this factor.
_MARGIN = 1.1
# A level that has lasted for this many builds is no spike, whatever spikes were dismissed before.
_LASTING = 3
_MIN_BEFORE, _LOOK_BACK, _ENOUGH_TO_KNOW_NOISE = 2, 10, 5


def find_suspect(
    levels: Array,
    effect: float,
    min_noise: float,
    dismissed: Collection[int],
    sharing: int,
    is_first_sure: bool,
) -> Shift | None:
    """Find the first of the latest builds that looks off, if all after it have stayed there.

    `levels` begin at the series' last change. `dismissed` has the index of each build that
    measuring showed to be noise: it is not suspected again, and for the next `NEAR` builds a
    like level is suspected only if it lasts. `sharing` is how many series one check serves. If a
    check has measured the first level, it `is_first_sure` and needs no second build to bear it out.
    """
    count = len(levels)
    for index in range(max(1 if is_first_sure else _MIN_BEFORE, count - _LOOK_BACK), count):
        if index in dismissed or abs(levels[index] - levels[index - 1]) < effect / 2:
            continue
        before = levels[max(0, index - FAR) : index]
        level = middle(before[-NEAR:])
        way = math.copysign(1, levels[index] - level)
        run, past = (levels[index:] - level) * way, (before - level) * way
        if run[0] < max(effect, 1e-12) or run.min() < min(run[0] / 2, _LARGE):
            continue
        # A spike of twice the size, or the other way, says little about this one.
        is_known = any(
            run[0] / _MARGIN <= (levels[at] - level) * way <= 2 * run[0]
            for at in dismissed
            if max(0, index - NEAR) <= at < index
        )
        # A step begins from the old level. Otherwise this is the rest of a dismissed spell.
        if dismissed and len(run) >= _LASTING and past[-1] < run[0] / 2:
            first = index - len(before)
            is_known = False
            past = past[[at not in dismissed for at in range(first, index)]]
        if len(past) and not is_known and run[0] > _limit(past, min_noise, _FALSE_SHARE / sharing):
            return Shift(index, level, way * middle(run), held=True)
    return None


def _limit(past: Array, min_noise: float, share: float) -> float:
    sigma = max(spread(past[-NEAR:]), min_noise)
    limit = max(_LARGE, NormalDist().inv_cdf(1 - share) * sigma)
    if len(past) == 1:
        return limit
    # A few builds can agree by luck, unless they agree exactly or their samples vouch for them.
    if len(past) >= _ENOUGH_TO_KNOW_NOISE or min_noise or not sigma:
        limit = min(limit, _CERTAIN_SIGMAS * sigma)
    # Real noise has longer tails than the normal. One spike must not blind the series, though.
    reached = sorted(past.tolist())[-2 - int(share * len(past))]
    return max(limit, _MARGIN * float(reached))


# One build is enough for a step of this factor, if it has this many samples and all agree.
_HUGE, _AGREEING_SAMPLES = math.log(5), 3
_BESIDE_THE_SUITE = 2
_SPELL = 6


class Finding(NamedTuple):
    change: Change
    held: bool
    """Whether the finding only keeps a known change standing, being too weak for a new one."""


class Search:
    def __init__(self, points: Sequence[Point], min_effect: float, suite: Suite | None) -> None:
        self.points, self.suite = points, suite
        self.effect = math.log1p(min_effect)
        values = medians(points)
        self.scale = Scale.of(values)
        self.min_noise = sampling_error(points, self.scale)
        self.measured = self.scale.apply(values)
        self.measured -= machine_offsets(points, self.measured)
        self.steadied = suite.steadied(points, self.measured) if suite else self.measured
        self.shifts: list[Shift] = []
        self.settled = 0
        """The index at which the latest level begins."""

    def changes(self, accepted: Sequence[tuple[int, Change]], reference: int) -> list[Finding]:
        """Find the changes. An accepted one cuts the series, so its new level is the baseline."""
        cuts = dict(accepted)
        for start, end in itertools.pairwise(sorted({0, *cuts, len(self.points)})):
            shifts = self._between(start, end)
            if any(shift.since is not None and shift.since < reference < end for shift in shifts):
                steps = [s for s in shifts if s.since is None and s.index <= reference]
                shifts = steps + self._between(reference, end)
            for shift in shifts:
                covered = self._is_covered(shift, start, cuts.get(start), cuts.get(end))
                self.shifts.append(dataclasses.replace(shift, held=shift.held or covered))
        self.settled = max([0, *cuts, *(s.index for s in self.shifts if not s.held)])
        if huge := self._huge_step():
            self.shifts.append(huge)
            self.settled = huge.index
        return [Finding(self._change(shift), shift.held) for shift in self.shifts]

    def _between(self, start: int, end: int) -> list[Shift]:
        found = find_shifts(self.steadied[start:end], self.effect, self.min_noise)
        shifts = [_moved(shift, start) for shift in found]
        edges = [start, *(shift.index for shift in shifts), end]
        judged, level_start = [], start
        for low, shift, high in zip(edges, shifts, edges[2:], strict=False):
            if shift.since is not None:
                seen = self._if_seen(shift)
            else:
                seen = self._as_measured(shift, low, high)
                # Noise comes in spells, and the edges of a short one are no change of level.
                if not (seen.plain or self.lasts(seen.index, seen.size > 0, level_start, end)):
                    seen = dataclasses.replace(seen, held=True)
            judged.append(seen)
            if not seen.held:
                level_start = seen.index
        return judged

    def lasts(self, index: int, rises: bool, start: int = 0, end: int | None = None) -> bool:
        """Say whether the medians on the two sides of a build differ, ignoring any cuts."""
        before = self.measured[max(start, index - NEAR) : index]
        if not len(before):
            return False
        size = middle(self.measured[index:end][:NEAR]) - middle(before)
        return (size if rises else -size) >= self.effect - 1e-12

    def _as_measured(self, step: Shift, start: int, end: int) -> Shift:
        """Hold a step until the plain medians show it too, since those are what users see."""
        before = middle(self.measured[max(start, step.index - NEAR) : step.index])
        size = middle(self.measured[step.index : min(end, step.index + NEAR)]) - before
        shows = size * np.sign(step.size) >= self.effect - 1e-12
        agrees = abs(size - step.size) <= abs(step.size) / 2
        # What hits the whole suite for a few builds is most often a spell on another machine.
        is_spell = end - step.index < _SPELL and abs(step.size) < VERY_LARGE
        held = step.held or not shows or (not agrees and end - step.index < NEAR)
        held = held or (is_spell and self._suite_build(step.index) is not None)
        return dataclasses.replace(
            step, before=before, size=size if agrees else step.size, held=held
        )

    def _if_seen(self, creep: Shift) -> Shift:
        assert creep.since is not None
        first = middle(self.measured[max(0, creep.since - _SPELL) : creep.since + _SPELL // 2])
        last = middle(self.measured[creep.index : creep.index + _SPELL])
        return dataclasses.replace(creep, held=creep.held or (last - first) / creep.size < 0.5)

    def _suite_build(self, index: int) -> str | None:
        """Return the build at which the whole suite changed, if it did so here."""
        near = self.points[max(0, index - _BESIDE_THE_SUITE) : index + _BESIDE_THE_SUITE + 1]
        return next((p.build for p in near if self.suite and p.build in self.suite.changed), None)

    def _is_covered(
        self, shift: Shift, start: int, last: Change | None, nxt: Change | None
    ) -> bool:
        """Say whether a shift leads in to an accepted change, or is that change placed later."""
        rises = shift.size > 0
        if nxt and nxt.rises == rises and not shift.abrupt:
            return True
        if not last or last.rises != rises:
            return False
        level = self.scale.apply(np.array([last.after]))[0]
        return bool((shift.before + shift.size - level) * np.sign(shift.size) < self.effect) and (
            shift.index - start <= NEAR // 3
        )

    def _huge_step(self) -> Shift | None:
        latest, before = self.points[-1], self.measured[self.settled : -1][-FAR:]
        if len(latest.values) < _AGREEING_SAMPLES or len(before) < 3 or self.scale.unit:
            return None
        samples = self.scale.apply(np.array(latest.values, dtype=float))
        samples += self.measured[-1] - middle(samples)
        if max(samples.min() - before.max(), before.min() - samples.max()) < _HUGE:
            return None
        level = middle(before[-NEAR:])
        return Shift(len(self.points) - 1, level, self.measured[-1] - level, abrupt=True)

    def _change(self, shift: Shift) -> Change:
        is_step, index = shift.since is None, shift.index
        shared = self._suite_build(index)
        return Change(
            build=shared or self.points[index].build,
            before=self.scale.undo(shift.before),
            after=self.scale.undo(shift.before + shift.size),
            kind="step" if is_step else "creep",
            since=None if shift.since is None else self.points[shift.since].build,
            suite=bool(shared),
            machine_change=machine_change(self.points, index) if is_step else None,
        )

    def suspect(
        self,
        standing: Mapping[int, Change],
        dismissed: Sequence[Suspect],
        was_checked: Callable[[str], bool],
    ) -> Suspect | None:
        """Find the suspect, after `changes`. `standing` has the changes not withdrawn, by index."""
        start = max([self.settled, *standing])
        place = {point.build: at for at, point in enumerate(self.points)} if dismissed else {}
        noisy = [place[each.build] for each in dismissed if each.build in place]
        found = self._first_off(start, noisy, start in standing and bool(standing[start].confirmed))
        if not found:
            return None
        # A suspect that its check left open is not checked again, so it must not hide a later one.
        while was_checked(self.points[found.index].build) and (
            later := self._first_off(found.index, noisy, is_sure=True)
        ):
            found = later
        return Suspect(
            build=self.points[found.index].build,
            good=self.points[found.index - 1].build,
            before=self.scale.undo(found.before),
            after=self.scale.undo(found.before + found.size),
            machine_change=machine_change(self.points, found.index),
        )

    def _first_off(self, start: int, noisy: Sequence[int], is_sure: bool) -> Shift | None:
        sharing = self.suite.size if self.suite else 1
        terms = (self.effect, self.min_noise, {at - start for at in noisy}, sharing, is_sure)
        found = find_suspect(self.measured[start:], *terms)
        if not found and self.steadied is not self.measured:
            found = find_suspect(self.steadied[start:], *terms)
            # A series that stood still while the suite moved is not the one that is off.
            if found and (self.measured[-1] - found.before) / found.size < 0.5:
                found = None
        if found:
            return _moved(found, start)
        if self.shifts and (last := self.shifts[-1]).since is None:
            is_recent = max(start, len(self.points) - NEAR) < last.index
            if is_recent and all(abs(last.index - at) > NEAR // 3 for at in noisy):
                return last
        return None


def _moved(shift: Shift, by: int) -> Shift:
    since = None if shift.since is None else shift.since + by
    return dataclasses.replace(shift, index=shift.index + by, since=since)
