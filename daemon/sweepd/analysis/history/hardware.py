"""Removes the machine's effect on a build, as its name or the rest of the suite shows it."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sweepd.analysis.history.shifts import NEAR, Array, Shift, find_shifts, medians, middle, noise
from sweepd.model.base.values import Machine
from sweepd.model.history.series import MIN_IN_SUITE, MachineChange, Point

_BESIDE_A_SWITCH = 5
_MIN_TO_LEARN_FROM = 10
_SUITE_EFFECT = math.log(1.02)


def machine_offsets(points: Sequence[Point], levels: Array) -> Array:
    """Estimate how much each build's hardware adds to its level.

    Two kinds of hardware are compared where the history passes from one to the other. A single
    switch cannot be told from a change of code, so it takes two, and is left to show as a step.
    """
    kinds = [point.machine and (point.machine.cpu, point.machine.cores) for point in points]
    counts = Counter(filter(None, kinds))
    if len(counts) < 2:
        return np.zeros(len(points))
    stints = [
        (kind, list(at)) for kind, at in itertools.groupby(range(len(kinds)), kinds.__getitem__)
    ]
    jumps = defaultdict(list)
    for (old, before), (new, after) in itertools.pairwise(stints):
        if old and new:
            jump = middle(levels[after[:_BESIDE_A_SWITCH]])
            jump -= middle(levels[before[-_BESIDE_A_SWITCH:]])
            jumps[old, new].append(jump)
            jumps[new, old].append(-jump)
    links = sorted((pair for pair in jumps if len(jumps[pair]) > 1), key=lambda p: -len(jumps[p]))
    offsets: dict[object, float] = {}
    for kind, _ in counts.most_common():
        offsets.setdefault(kind, 0.0)
        while link := next((p for p in links if p[0] in offsets and p[1] not in offsets), None):
            seen = sorted(jumps[link])
            # Of two jumps that disagree, the larger is the likelier to hold a change of code.
            usual = min(seen, key=abs) if len(seen) == 2 else middle(np.array(seen))
            offsets[link[1]] = offsets[link[0]] + usual
    return np.array([offsets.get(kind, 0.0) for kind in kinds])


def machine_change(points: Sequence[Point], index: int) -> MachineChange | None:
    """Return the change of machine at a build, if its machine is new to the builds before it."""
    earlier: list[Machine | None] = [p.machine for p in points[max(0, index - NEAR) : index]]
    old, new = earlier[-1] if earlier else None, points[index].machine
    return MachineChange(old, new) if old and new and new not in earlier else None


@dataclass(frozen=True)
class Suite:
    """What the series that are measured together did together."""

    wobble: dict[str, float]
    """How far all the series strayed at each build, which is the machine's doing."""
    changed: frozenset[str]
    """The builds at which their median changed for good."""
    size: int

    @classmethod
    def of(cls, members: Sequence[tuple[Sequence[Point], bool]], builds: Sequence[str]) -> "Suite":
        """Make a suite over ordered builds. A member is its points and whether higher is better."""
        column = {build: at for at, build in enumerate(builds)}
        table = np.full((len(members), len(builds)), np.nan)
        for row, (every, higher) in zip(table, members, strict=True):
            points = [point for point in every if point.build in column]
            if points and (values := medians(points)).min() > 0 and np.ptp(values):
                levels = np.log(values)
                levels -= machine_offsets(points, levels)
                row[[column[point.build] for point in points]] = -levels if higher else levels
        shared = np.isfinite(table).sum(axis=0) >= MIN_IN_SUITE
        if shared.sum() < 2:
            return cls({}, frozenset(), len(members))
        builds, table = list(itertools.compress(builds, shared)), table[:, shared]
        table = table[np.isfinite(table).any(axis=1)]
        # Median polish, so that series which come and go do not move the median.
        common = np.zeros(len(builds))
        for _ in range(2):
            common = _row_medians((table - _row_medians(table - common)[:, None]).T)
        shifts = [shift for shift in find_shifts(common, _SUITE_EFFECT) if not shift.held]
        wobble = common - _outline(shifts, len(builds))
        return cls(
            dict(zip(builds, (wobble - middle(wobble)).tolist(), strict=True)),
            frozenset(builds[shift.index] for shift in shifts),
            len(members),
        )

    def steadied(self, points: Sequence[Point], levels: Array) -> Array:
        """Return the levels without their share of the wobble, if that makes them quieter."""
        if len(points) < _MIN_TO_LEARN_FROM or not self.wobble:
            return levels
        wobble = np.array([self.wobble.get(point.build, 0.0) for point in points])
        # Each kind of machine suits a series in its own way, so the share may bend.
        bends = np.sort(wobble)[[len(wobble) * n // 4 for n in (1, 2, 3)]]
        bends = bends[: 3 * (len(points) >= NEAR)]
        causes = np.column_stack([wobble, *(np.maximum(wobble, bend) for bend in bends)])
        # It is learnt from successive differences, in which a step is a single outlier.
        moves, effects = np.diff(causes, axis=0), np.diff(levels)
        residuals = effects
        for _ in range(4):
            reach = 3 * middle(np.abs(residuals)) + 1e-9
            weighted = moves.T / (1 + (residuals / reach) ** 2)
            normal = weighted @ moves + np.eye(len(weighted)) * (reach**2 / 10 + 1e-12)
            shares = np.linalg.solve(normal, weighted @ effects)
            residuals = effects - moves @ shares
        explained = causes @ shares
        steadied: Array = levels - explained + middle(explained)
        return steadied if noise(steadied) < 0.8 * noise(levels) else levels


def _row_medians(table: Array) -> Array:
    """Return each row's median over the cells that are not NaN, which sort last."""
    ordered, counts, rows = np.sort(table), np.isfinite(table).sum(axis=1), np.arange(len(table))
    found: Array = (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
    return found


def _outline(shifts: Sequence[Shift], count: int) -> Array:
    outline, time = np.zeros(count), np.arange(count)
    for shift in shifts:
        since = shift.index - 1 if shift.since is None else shift.since
        outline += shift.size * ((time - since) / (shift.index - since)).clip(0, 1)
    return outline
