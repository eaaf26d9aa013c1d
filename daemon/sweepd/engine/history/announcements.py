"""Tells reporters of new changes: a report for each, or one for all those of a build.

A regression that was accepted on its pull request is not announced when it reaches the branch.
All of this runs inside a pass.
"""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote

from sweepd.analysis.history.tracking import WINDOW
from sweepd.analysis.profiles.wording import heading, profile_lines
from sweepd.analysis.summary import relative_change
from sweepd.engine.history.views import (
    change_place,
    change_size,
    change_text,
    change_view,
    series_label,
    severity,
)
from sweepd.engine.loop import Engine
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.reports.outbox import Outbox
from sweepd.model.history.series import Change, Found
from sweepd.store import history, pull_requests, suspects
from sweepd.store.database import Database

log = logging.getLogger(__name__)

MAX_SERIES_IN_A_MESSAGE = 5


def apply_accepted_regressions(db: Database, found: Found) -> Found:
    """Mark a change as accepted if a merged request's acceptance covers its series and size."""
    series, change = found.series, found.change
    if found.verdict != "worse" or not pull_requests.any_accepted(db, series.sweep):
        return found
    size = relative_change(change.before, change.after)
    accepted = pull_requests.accepted_within(db, series.sweep, *_span(db, found))
    if not any(each.covers(series.params, series.name, series.labels, size) for each in accepted):
        return found
    change = dataclasses.replace(change, accepted=True)
    history.save_changes(db, found.series_id, [change])
    history.mark_stale(db, found.series_id)
    return found._replace(change=change)


def _span(db: Database, found: Found) -> tuple[int, int]:
    """Return two positions on the branch: the change came after the first, and by the second."""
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


def announce(engine: Engine, news: list[Found]) -> None:
    """Report the new changes of one sweep, and mark them as announced."""
    if not news:
        return
    db, sweep, outbox = engine.db, news[0].series.sweep, engine.reconciler(Outbox)
    earlier = [each for each in history.changes(db, sweep) if each.change.announced]
    by_build: defaultdict[str, list[Found]] = defaultdict(list)
    for found in news:
        change = dataclasses.replace(found.change, announced=True)
        dismissed = {s.build for s in suspects.of_series(db, found.series_id) if s.dismissed}
        is_unchecked = change.confirmed is None and not change.run
        if is_unchecked and change.kind == "step" and change.build in dismissed:
            change = dataclasses.replace(change, confirmed=False)
        if duplicate := _announced_duplicate(db, found):
            change = dataclasses.replace(change, accepted=change.accepted or duplicate.accepted)
            history.mark_stale(db, found.series_id)
        history.save_changes(db, found.series_id, [change])
        if not duplicate and _is_news(found := found._replace(change=change)):
            log.info("%s", text := change_text(found))
            names = [name for name in outbox.wanting(found.verdict) if not outbox.groups(name)]
            outbox.post(names, found.verdict, sweep, text, {"change": change_view(found)})
            by_build[change.build].append(found)
    _tell_culprits(engine, [found for each in by_build.values() for found in each])
    for build, changes in by_build.items():
        told = [each for each in earlier if each.change.build == build and _is_news(each)]
        for name in filter(outbox.groups, engine.services.settings.reporters):
            _post_together(engine, name, changes, told)


def _announced_duplicate(db: Database, found: Found) -> Change | None:
    """Find the same change as announced at a build that a force-push has since taken away."""
    change = found.change
    told = (each for each in history.changes_of_series(db, found.series_id) if each.announced)
    same = (each for each in told if each.culprit == change.culprit and each.rises == change.rises)
    return max(same, key=lambda each: each.accepted, default=None) if change.culprit else None


def _tell_culprits(engine: Engine, news: list[Found]) -> None:
    by_culprit: defaultdict[str, list[Found]] = defaultdict(list)
    for found in sorted(news, key=_severity, reverse=True):
        if found.change.culprit and found.verdict == "worse":
            by_culprit[found.change.culprit].append(found)
    for culprit, changes in by_culprit.items():
        lines = [_size_line(each) for each in changes[:MAX_SERIES_IN_A_MESSAGE]]
        if len(changes) > len(lines):
            lines.append(f"and {len(changes) - len(lines)} more")
        first = changes[0]
        lines.append(f"The culprit is {first.label_of(culprit)}, found by run {first.change.run}")
        engine.reconciler(PullRequests).tell_culprit(first.series.sweep, culprit, lines)


def _size_line(found: Found) -> str:
    return f"{series_label(found.series)[:200]}: {change_size(found)}"


def _is_news(found: Found) -> bool:
    return not found.change.accepted and found.change.confirmed is not False


def _severity(found: Found) -> tuple[bool, bool, float]:
    return severity(found.series, found.change.before, found.change.after)


def _post_together(engine: Engine, name: str, changes: list[Found], told: list[Found]) -> None:
    outbox = engine.reconciler(Outbox)
    verdicts = [each for each in ("worse", "better") if name in outbox.wanting(each)]
    changes = sorted((f for f in changes if f.verdict in verdicts), key=_severity, reverse=True)
    # Smaller changes of the same cause take longer to show, and are not worth another message.
    if changes and all(_severity(f) < _severity(changes[0]) for f in told if f.verdict in verdicts):
        text = "\n".join(_lines(engine, changes))
        details = {"changes": [change_view(each) for each in changes]}
        outbox.post([name], changes[0].verdict, changes[0].series.sweep, text, details)


def _lines(engine: Engine, changes: list[Found]) -> Iterator[str]:
    sweep, first = changes[0].series.sweep, changes[0].change
    counts = [(sum(f.verdict == each for f in changes), each) for each in ("worse", "better")]
    what = " and ".join(f"{count} series got {each}" for count, each in counts if count)
    is_blamed = any(each.change.culprit for each in changes)
    place = f"at {changes[0].label_of(first.build)}" if is_blamed else change_place(changes[0])
    yield f"{sweep}: {what} {place}"
    for found in changes[:MAX_SERIES_IN_A_MESSAGE]:
        yield f"• {_size_line(found)}"
    if len(changes) > MAX_SERIES_IN_A_MESSAGE:
        yield f"• and {len(changes) - MAX_SERIES_IN_A_MESSAGE} more"
    checked = max(
        changes, key=lambda each: (bool(each.change.culprit), bool(each.change.confirmed))
    )
    if culprit := checked.change.culprit:
        yield f"The culprit is {checked.label_of(culprit)}, found by run {checked.change.run}"
    elif checked.change.confirmed:
        yield f"Confirmed by run {checked.change.run}"
    elif run := max(each.change.run or 0 for each in changes):
        yield f"Run {run} could not confirm it"
    if profile := next((each.change.profile for each in changes if each.change.profile), None):
        yield f"{heading(profile)}:"
        yield from (f"• {line}" for line in profile_lines(profile))
    if moved := first.machine_change:
        yield f"The machine changed there, from {moved.before} to {moved.after}"
    if url := engine.services.settings.config.http.public_url:
        yield f"{url}/sweeps/{quote(sweep, safe='')}"
