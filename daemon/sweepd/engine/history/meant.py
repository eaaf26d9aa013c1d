"""A slowdown that was accepted on its pull request is no news when it reaches the branch."""

import dataclasses

from sweepd.analysis.history.tracking import WINDOW
from sweepd.analysis.summary import relative_change
from sweepd.model.history.series import Found
from sweepd.store import history, pull_requests
from sweepd.store.database import Database


def accept_if_meant(db: Database, found: Found) -> Found:
    """Inside a pass. A larger change than was accepted, or one of another series, stays news."""
    series, change = found.series, found.change
    if found.verdict != "worse" or not pull_requests.any_accepted(db, series.sweep):
        return found
    size = relative_change(change.before, change.after)
    meant = pull_requests.accepted_within(db, series.sweep, *_span(db, found))
    if not any(each.covers(series.params, series.name, series.labels, size) for each in meant):
        return found
    change = dataclasses.replace(change, accepted=True)
    history.save_changes(db, found.series_id, [change])
    history.mark_stale(db, found.series_id)
    return found._replace(change=change)


def _span(db: Database, found: Found) -> tuple[int, int]:
    """The change came after the first of these positions on the branch, and by the second."""
    sweep, change = found.series.sweep, found.change
    places = history.positions(db, sweep)
    if (at := places.get(change.culprit or "")) is not None:
        return at - 1, at
    end = places[change.build] or 0
    if (since := places.get(change.since or "")) is not None:
        return since, end
    measured = (
        places[each.build] or 0 for each in history.points(db, sweep, found.series_id, WINDOW)
    )
    return max((at for at in measured if at < end), default=end), end
