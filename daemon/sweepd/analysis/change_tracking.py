"""Keeping a series' list of changes up to date, so that each is new only once."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sweepd.model.history.series import Change, Point, Suspect

if TYPE_CHECKING:
    from sweepd.analysis.history.findings import Finding
    from sweepd.analysis.history.hardware import Suite

WINDOW = 500
"""How many of the latest builds are searched."""

FEWEST_POINTS = 3
# As results arrive, the best guess at where a step lies can move by about this many builds.
_SAME_STEP = 10
_BLIND_EDGE = 50
# A step this near the end of what an earlier release searched was too young for it to report.
_TOO_YOUNG = 4


class Revision(NamedTuple):
    changes: list[Change]
    """Those that are new (with no `id`), or that now differ from what was known."""
    suspect: Suspect | None


def revise(
    points: Sequence[Point],
    known: Sequence[Change],
    min_effect: float,
    *,
    reference: str | None = None,
    suite: "Suite | None" = None,
    dismissed: Sequence[Suspect] = (),
    was_checked: Callable[[str], bool] = lambda _: False,
    inherited: str | None = None,
) -> Revision:
    """`inherited` is the last build searched elsewhere, or earlier: what is older is no news."""
    place = {point.build: at for at, point in enumerate(points)}
    # Near the start of a full window too little is seen to find a change, or to doubt one.
    first = _BLIND_EDGE if len(points) >= WINDOW else 0
    placed = [change for change in known if change.build in place]
    accepted = [(place[change.build], change) for change in placed if change.accepted]
    search, found = None, []
    if len(points) >= FEWEST_POINTS:
        from sweepd.analysis.history.findings import Search

        search = Search(points, min_effect, suite)
        found = search.changes(accepted, place.get(reference or "", 0))
    unmatched = [change for change in placed if not change.accepted]
    revised = _match(unmatched, found, place)
    revised += [
        old if old.confirmed or place[old.build] < first else _withdrawn(old) for old in unmatched
    ]
    news_begins = place.get(inherited or "", -1) - _TOO_YOUNG
    revised += [
        dataclasses.replace(new, announced=place[new.since or new.build] <= news_begins)
        for new, held in found
        if not held and place[new.build] >= first
    ]
    standing = {place[each.build]: each for each in revised if not each.withdrawn} | dict(accepted)
    suspect = search.suspect(standing, dismissed, was_checked) if search else None
    return Revision([change for change in revised if change not in known], suspect)


def _withdrawn(change: Change) -> Change:
    return dataclasses.replace(change, withdrawn=True)


def _match(known: list[Change], found: "list[Finding]", place: Mapping[str, int]) -> list[Change]:
    """Known changes brought up to date. Each pair is taken out of the two lists."""

    def span(change: Change) -> tuple[int, int]:
        end = place[change.build]
        return end if change.kind == "step" else place.get(change.since or "", 0), end

    def distance(old: Change, new: Change) -> int:
        (old_start, old_end), (new_start, new_end) = span(old), span(new)
        return max(0, old_start - new_end, new_start - old_end)

    def preference(pair: "tuple[Change, Finding]") -> tuple[int, bool, bool]:
        old, new = pair[0], pair[1].change
        return distance(old, new), old.kind != new.kind, old.withdrawn

    # A search blurs steps that are close together into one, which has the size of none of them.
    # The latest build may be such a step, and has not been checked yet.
    measured = [change for change in known if change.confirmed]
    pairs = itertools.permutations(measured, 2)
    crowded = [one for one, other in pairs if distance(one, other) <= _SAME_STEP]
    crowded += [each for each in measured if place[each.build] == len(place) - 2]
    revised = []
    for old, finding in sorted(itertools.product(known, found), key=preference):
        new = finding.change
        alike = old.rises == new.rises and distance(old, new) <= _SAME_STEP
        # A measured step stays a step, whatever drift is later seen around it.
        if alike and old in known and finding in found and not (old.confirmed and new.since):
            known.remove(old)
            found.remove(finding)
            if old in crowded:
                new = dataclasses.replace(new, before=old.before, after=old.after)
            # The start of a long drift may have left the window.
            start = old if new.since and old.since and old.since not in place else new
            revised.append(
                dataclasses.replace(
                    old,
                    build=old.build if old.culprit else new.build,
                    kind=new.kind,
                    since=start.since,
                    before=start.before,
                    after=new.after,
                    suite=new.suite,
                    machine_change=new.machine_change,
                    withdrawn=old.withdrawn and finding.held,
                )
            )
    return revised
