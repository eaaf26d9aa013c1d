"""What a sweep's history has in doubt, and which builds would settle it."""

from collections import defaultdict

from sweepd.analysis.history.tracking import WINDOW
from sweepd.analysis.summary import relative_change
from sweepd.model.history.series import Check, Doubt, Found, Series
from sweepd.store import checks, history, suspects
from sweepd.store.database import Database

# The search can misplace a step by a build or two, so its check spans more than that.
_MARGIN = 2


def gravity(series: Series, before: float, after: float) -> tuple[bool, bool, float]:
    change = relative_change(before, after)
    is_worse = series.verdict(after > before) == "worse"
    return is_worse, series.judged, float("inf") if change is None else abs(change)


def wants_check(db: Database, found: Found) -> bool:
    change = found.change
    is_settled = change.accepted or change.run or change.confirmed is not None
    return not (is_settled or checks.was_checked(db, found.series_id, change.build))


def checks_due(db: Database, sweep: str, changes: list[Found]) -> list[Check]:
    """One for each build in doubt, the gravest first. `changes` are those that want a check."""
    series = history.all_series(db, sweep)
    in_doubt = {
        (number, suspect.build): Doubt(number, suspect.before, suspect.after)
        for number, suspect in suspects.open_in(db, sweep).items()
        if not checks.was_checked(db, number, suspect.build)
    }
    since: dict[tuple[int, str], str | None] = {}
    for found in changes:
        number, change = found.series_id, found.change
        in_doubt[number, change.build] = Doubt(number, change.before, change.after)
        since[number, change.build] = change.since
    groups: defaultdict[tuple[str, str | None, object], list[Doubt]] = defaultdict(list)
    for (number, build), doubt in in_doubt.items():
        one_run = series[number].executor, frozenset(series[number].settings.items())
        groups[build, since.get((number, build)), one_run].append(doubt)

    def weight(doubt: Doubt) -> tuple[bool, bool, float]:
        return gravity(series[doubt.series], doubt.before, doubt.after)

    due = [
        Check(
            sweep=sweep, build=build, since=start, doubts=sorted(doubts, key=weight, reverse=True)
        )
        for (build, start, _), doubts in groups.items()
    ]
    return sorted(due, key=lambda check: weight(check.doubts[0]), reverse=True)


def builds_to_compare(db: Database, check: Check) -> tuple[str, str] | None:
    """None if it is too old for the build before it to be known."""
    if check.since:
        return check.since, check.build
    number = check.doubts[0].series
    builds = [point.build for point in history.points(db, check.sweep, number, WINDOW)]
    if check.build not in builds[1:]:
        return None
    at = builds.index(check.build)
    # A build that looked off when it was the latest, or that still is, is not misplaced.
    open_suspects = [each for each in suspects.of_series(db, number) if not each.dismissed]
    is_suspect = any(each.build == check.build for each in open_suspects)
    margin = 0 if is_suspect or at == len(builds) - 1 else _MARGIN
    others = [
        builds.index(change.build)
        for change in history.changes_of_series(db, number)
        if not change.withdrawn and change.confirmed is not False and change.build in builds
    ]
    good = max(0, at - 1 - margin, *(other for other in others if other < at))
    bad = min(len(builds) - 1, at + margin, *(other - 1 for other in others if other > at))
    return builds[good], builds[bad]
