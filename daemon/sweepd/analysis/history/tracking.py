"""Keeps a series' list of changes up to date, and reads what a comparison says of one."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from sweepd.analysis.history.wording import MIN_POINTS
from sweepd.model.base.values import Json
from sweepd.model.history.series import Change, Point, Suspect

if TYPE_CHECKING:
    from sweepd.analysis.history.findings import Finding, Search
    from sweepd.analysis.history.hardware import Suite

WINDOW = 500
"""How many of the latest builds are searched."""

# As results arrive, the best guess at where a step lies can move by about this many builds.
_SAME_STEP = 10
_BLIND_EDGE = 50
# Creep that a check refuted is new again once it has grown by this factor.
_GROWTH = 1.5
# A step in the last builds of an inherited history was too recent for anyone to know of it.
_TOO_RECENT = 4


class Revision(NamedTuple):
    changes: list[Change]
    """The changes that are new (with no `id`), or that now differ from what was known."""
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
    """Search a series, and bring its known changes up to date.

    `inherited` ends a history that users know already, as after `import --no-announce`. Changes
    before it are listed but not announced.
    """
    place = {point.build: at for at, point in enumerate(points)}
    # Near the start of a full window too little is seen to find a change, or to withdraw one.
    first = _BLIND_EDGE if len(points) >= WINDOW else 0
    placed = [change for change in known if change.build in place]
    accepted = [(place[change.build], change) for change in placed if change.accepted]
    search, found = None, []
    if len(points) >= MIN_POINTS:
        from sweepd.analysis.history.findings import Search

        search = Search(points, min_effect, suite)
        found = search.changes(accepted, place.get(reference or "", 0))
    unmatched = [change for change in placed if not change.accepted]
    revised = _match(unmatched, found, place)
    rivals = [*revised, *(new for new, held in found if not held), *dict(accepted).values()]
    for old in unmatched:
        stands = old.confirmed or place[old.build] < first or _lasts(old, search, rivals, place)
        revised.append(old if stands else _withdrawn(old))
        rivals.append(revised[-1])
    news_begins = place.get(inherited or "", -1) - _TOO_RECENT
    revised += [
        dataclasses.replace(new, announced=place[new.since or new.build] <= news_begins)
        for new, held in found
        if not held and place[new.build] >= first
    ]
    standing = {place[each.build]: each for each in revised if not each.withdrawn} | dict(accepted)
    suspect = search.suspect(standing, dismissed, was_checked) if search else None
    return Revision([change for change in revised if change not in known], suspect)


def _lasts(
    old: Change, search: "Search | None", rivals: Sequence[Change], place: Mapping[str, int]
) -> bool:
    """Whether a step that the search no longer finds still shows, with nothing else to explain it.

    The search's cuts shift as builds come and go, and that alone must not take back a real change.
    """
    from sweepd.analysis.history.shifts import NEAR

    at = place[old.build]
    is_explained = any(
        each.rises == old.rises
        and not each.withdrawn
        and place.get(each.since or each.build, 0) - NEAR < at < place[each.build] + NEAR
        for each in rivals
    )
    is_open_step = old.kind == "step" and old.confirmed is None
    return bool(search and is_open_step and not is_explained and search.lasts(at, old.rises))


def _withdrawn(change: Change) -> Change:
    return dataclasses.replace(change, withdrawn=True)


def _is_refuted_too(refuted: Change, new: Change, distance: int) -> bool:
    """Whether the check that refuted one change also speaks for a later finding."""
    if refuted.kind == new.kind == "step":
        return distance == 0
    has_grown = abs(new.after - new.before) > _GROWTH * abs(refuted.after - refuted.before)
    return refuted.kind == new.kind and distance == 0 and not has_grown


def _match(known: list[Change], found: "list[Finding]", place: Mapping[str, int]) -> list[Change]:
    """Update known changes from their findings, and take each such pair out of the two lists."""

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
    measured = [change for change in known if change.confirmed and change.kind == "step"]
    pairs = itertools.permutations(measured, 2)
    crowded = [one for one, other in pairs if distance(one, other) <= _SAME_STEP]
    crowded += [each for each in measured if place[each.build] == len(place) - 2]
    revised = []
    for old, finding in sorted(itertools.product(known, found), key=preference):
        new = finding.change
        alike = old.rises == new.rises and distance(old, new) <= _SAME_STEP
        if old.confirmed is False:
            alike = alike and _is_refuted_too(old, new, distance(old, new))
        # A measured step stays a step, whatever drift is later seen around it.
        alike = alike and not (old.confirmed and old.kind == "step" and new.since)
        if alike and old in known and finding in found:
            known.remove(old)
            found.remove(finding)
            if old.confirmed is False:  # it must not move to builds that were never compared
                revised.append(dataclasses.replace(old, withdrawn=old.withdrawn and finding.held))
                continue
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


Outcome: TypeAlias = Literal["confirmed", "dismissed", "open"]

# Noise that passes for a difference is small, while what arouses suspicion is not. So this keeps
# false reports far below the comparison's own error rate.
_MIN_SHARE_MEASURED = 1 / 3
_UNBOUNDED = 20.0


def judge(before: float, after: float, compared: Json, min_effect: float) -> Outcome:
    """Say whether `compared`, any metric of a comparison's answer, bears out a change."""
    way = 1 if after > before else -1
    suggested = abs(math.log(after / before)) if before * after > 0 else min_effect
    low, high = _log(compared["low"], -_UNBOUNDED), _log(compared["high"], _UNBOUNDED)
    rises = (compared["head"] or 0) > (compared["base"] or 0)
    centre = way * _log(compared["change"], _UNBOUNDED if rises else -_UNBOUNDED)
    smallest, largest = sorted((way * low, way * high))
    verdict = compared.get("verdict")
    is_shown = verdict in ("worse", "better") or smallest > 0
    if is_shown and centre >= max(suggested * _MIN_SHARE_MEASURED, math.log1p(min_effect) / 2):
        return "confirmed"
    if is_shown and centre > 0:
        return "open"  # real, perhaps, but not what was seen; more builds will tell
    is_ruled_out = verdict in ("same", "worse", "better") or largest < suggested / 2
    return "dismissed" if is_ruled_out else "open"


def _log(change: float | None, unbounded: float) -> float:
    return unbounded if change is None else math.log1p(max(change, -1 + 1e-9))
