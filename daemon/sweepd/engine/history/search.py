"""Searching the series that have new results. `search_stale` blocks, so it is not for a pass."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, NamedTuple

from sweepd.analysis.history.tracking import MIN_POINTS, WINDOW, Revision, revise
from sweepd.engine.services.clock import Clock
from sweepd.model.history.series import MIN_IN_SUITE, Change, Point, Series
from sweepd.store import checks, history, suspects
from sweepd.store.database import Database

if TYPE_CHECKING:
    from sweepd.analysis.history.hardware import Suite

# A job reads its suite once, which is slow for a wide one, so it takes as many series as it can.
MAX_SERIES_AT_ONCE, MAX_SECONDS_AT_ONCE = 5000, 2.0
# The median of this many series is as steady as that of all, and each must be read.
_SUITE_SAMPLE = 50


class Searched(NamedTuple):
    series: int
    mark: int
    known: list[Change]
    revision: Revision


def search_stale(db: Database, clock: Clock) -> list[Searched]:
    reader, deadline = _Reader(db), math.inf
    searches = []
    for stale in history.stale_series(db, MAX_SERIES_AT_ONCE):
        searches.append(reader.search(*stale))
        deadline = min(deadline, clock.monotonic() + MAX_SECONDS_AT_ONCE)
        if clock.monotonic() > deadline:
            break
    return searches


def save_searches(db: Database, searches: list[Searched]) -> None:
    for series, mark, known, revision in searches:
        # Whatever was written during the search must not be undone by it.
        if history.changes_of_series(db, series) == known and history.mark_searched(
            db, series, mark
        ):
            history.save_changes(db, series, revision.changes)
            suspects.replace_open(db, series, revision.suspect)
            _reopen_dismissed(db, series, revision.changes)


def _reopen_dismissed(db: Database, series: int, changes: list[Change]) -> None:
    """Allow a second check, over a wider span, of a dismissed build whose level has lasted.

    The first compared it only with the build before, and a real step may have come just after.
    """
    if new := {each.build for each in changes if each.id is None and each.kind == "step"}:
        for suspect in suspects.of_series(db, series):
            if suspect.dismissed and suspect.build in new:
                checks.allow_again(db, series, suspect.build)


class _Reader:
    """Reads each suite once for all of its series."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._suite = functools.cache(self._read_suite)
        self._members: dict[int, list[Point]] = {}

    def search(self, number: int, series: Series, mark: int) -> Searched:
        db, sweep = self._db, series.sweep
        known = history.changes_of_series(db, number)
        points = self._points(sweep, number) if series.watched else []
        if not points:
            withdrawn = [dataclasses.replace(change, withdrawn=True) for change in known]
            return Searched(number, mark, known, Revision(withdrawn, None))
        reference = history.reference_point(db, sweep, number)
        revision = revise(
            points,
            known,
            series.min_effect,
            reference=reference and reference.build,
            suite=self._suite(*_suite_key(series)) if len(points) >= MIN_POINTS else None,
            dismissed=[each for each in suspects.of_series(db, number) if each.dismissed],
            was_checked=functools.partial(checks.was_checked, db, number),
            inherited=history.inherited_build(db, number),
        )
        return Searched(number, mark, known, revision)

    def _points(self, sweep: str, number: int) -> list[Point]:
        return self._members.get(number) or history.points(self._db, sweep, number, WINDOW)

    def _read_suite(self, sweep: str, *rest: object) -> "Suite | None":
        from sweepd.analysis.history.hardware import Suite

        members = [
            (number, series.better == "higher")
            for number, series in history.all_series(self._db, sweep).items()
            if series.watched and _suite_key(series) == (sweep, *rest)
        ]
        if len(members) < MIN_IN_SUITE:
            return None
        sample = members[:: math.ceil(len(members) / _SUITE_SAMPLE)]
        self._members = {number: self._points(sweep, number) for number, _ in sample}
        measured = {point.build for points in self._members.values() for point in points}
        place = history.positions(self._db, sweep)
        builds = sorted(measured, key=lambda build: place.get(build) or 0)[-WINDOW:]
        return Suite.of([(self._members[number], higher) for number, higher in sample], builds)


def _suite_key(series: Series) -> tuple[str, str, frozenset[tuple[str, str]]]:
    """Return what the series of one run have in common."""
    return series.sweep, series.executor, frozenset(series.settings.items())
