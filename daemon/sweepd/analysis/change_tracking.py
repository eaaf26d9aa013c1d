"""Keeping a series' list of changes up to date, so that each is new only once."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from sweepd.analysis.summary import median
from sweepd.model.history.series import Change, Point

WINDOW = 500
"""How many of the latest builds are searched."""

_FEWEST_POINTS = 6
# As results arrive, the best guess at where a step lies can move by about this many builds.
_SAME_STEP = 10
_BLIND_EDGE = 50


def revise_changes(
    points: Sequence[Point], known: Sequence[Change], min_effect: float, reference: str | None
) -> list[Change]:
    """The changes that are new (with no `id`), or that now differ from what is `known`."""
    place = {point.build: at for at, point in enumerate(points)}
    # Near the start of a full window too little is seen to find a change, or to doubt one.
    first = _BLIND_EDGE if len(points) >= WINDOW else 0
    accepted = sorted({place[c.build] for c in known if c.accepted and c.build in place})
    open_changes = [c for c in known if not c.accepted and c.build in place]
    found = list(_find(points, accepted, min_effect, place.get(reference or "", 0)))

    def distance(pair: tuple[Change, Change]) -> int:
        return abs(place[pair[0].build] - place[pair[1].build])

    revised = []
    for old, new in sorted(itertools.product(open_changes, found), key=distance):
        # Creep has no place of its own, and often turns into a step as it goes on.
        creeps = "creep" in (old.kind, new.kind) and not old.withdrawn
        alike = old.rises == new.rises and (creeps or distance((old, new)) <= _SAME_STEP)
        if alike and old in open_changes and new in found:
            open_changes.remove(old)
            found.remove(new)
            build = old.build if old.culprit else new.build
            moved = dataclasses.replace(old, build=build, kind=new.kind, withdrawn=False)
            revised.append(dataclasses.replace(moved, before=new.before, after=new.after))
    revised += [
        dataclasses.replace(old, withdrawn=True)
        for old in open_changes
        if not old.confirmed and place[old.build] >= first
    ]
    revised += [new for new in found if place[new.build] >= first]
    return [change for change in revised if change not in known]


def _find(
    points: Sequence[Point], accepted: Sequence[int], min_effect: float, reference: int
) -> Iterator[Change]:
    """Accepting a change cuts the series there, so that the new level is the one to keep."""
    if len(points) < _FEWEST_POINTS:
        return
    from sweepd.analysis.change_points import find_creep, find_steps  # These bring numpy.

    levels = [median(point.values) for point in points]
    settled, last_step = max([reference, *accepted]), None
    for start, end in itertools.pairwise([0, *accepted, len(points)]):
        last_step = None
        for step in find_steps(levels[start:end], min_effect):
            settled = max(settled, start + step.index)
            build = points[start + step.index].build
            last_step = Change(build=build, before=step.before, after=step.after)
            yield last_step
    if shift := find_creep(levels[settled:], min_effect):
        build = points[settled + shift.index].build
        creep = Change(build=build, before=shift.before, after=shift.after, kind="creep")
        # A long slope shows as a step too, and one open change says enough.
        if last_step is None or last_step.rises != creep.rises:
            yield creep
