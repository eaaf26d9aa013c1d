"""What becomes of a new change: it is announced, after a bisect if its sweep asks for one."""

import dataclasses
import logging
from collections import Counter
from typing import Any

from sweepd.analysis.change_tracking import WINDOW
from sweepd.analysis.summary import relative_change
from sweepd.engine.history.views import change_text, change_view
from sweepd.engine.loop import Engine
from sweepd.engine.reports import outbox
from sweepd.engine.services.context import Services
from sweepd.engine.services.workers import Workers
from sweepd.engine.submit import admit
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import FINAL_PHASES, Json, as_text
from sweepd.model.history.series import Found
from sweepd.model.run.submission import Definition, Options
from sweepd.store import history, runs

log = logging.getLogger(__name__)

PREPARING = "history: preparing a bisect"
# A new machine moves every series at once, and must not cost a run for each.
MOST_CHECKS_WAITING = 10
# The search can misplace a step by a build or two, so the bisect starts wider than that.
_MARGIN = 2


def advance(engine: Engine, workers: Workers) -> bool:
    """Inside a pass. True while a bisect is still to be submitted."""
    bisects: dict[str, bool] = {}
    under_way: set[str] = set()
    waiting: list[Found] = []
    for found in history.unannounced(engine.db):
        sweep, change = found.series.sweep, found.change
        if sweep not in bisects:
            definition = history.definition(engine.db, sweep)
            bisects[sweep] = bool(definition and definition.sweep.history.bisect)
        if change.run:
            if not _conclude(engine, found, change.run):
                under_way.add(sweep)
        elif bisects[sweep] and change.kind == "step" and not change.accepted:
            waiting.append(found)
        else:
            _announce(engine, found)
    counts: Counter[str] = Counter()
    for found in sorted(waiting, key=_gravity, reverse=True):
        counts[found.series.sweep] += 1
        if counts[found.series.sweep] > MOST_CHECKS_WAITING:
            _announce(engine, found)
    due = [found for found in waiting if found.series.sweep not in under_way]
    if due:
        _submit(engine, workers, max(due, key=_gravity))
    return bool(due)


def _gravity(found: Found) -> tuple[bool, float]:
    change = relative_change(found.change.before, found.change.after)
    return found.verdict == "worse", float("inf") if change is None else abs(change)


def _update(engine: Engine, found: Found, **fields: Any) -> Found:
    change = dataclasses.replace(found.change, **fields)
    history.save_changes(engine.db, found.series_id, [change])
    return found._replace(change=change)


def _announce(engine: Engine, found: Found, **fields: Any) -> None:
    found = _update(engine, found, announced=True, **fields)
    if not found.change.accepted and found.change.confirmed is not False:
        text = change_text(found)
        log.info("%s", text)
        details = {"change": change_view(found)}
        outbox.announce(engine, found.verdict, found.series.sweep, text, details)


def _conclude(engine: Engine, found: Found, run: int) -> bool:
    """False if the run has yet to end."""
    try:
        row = runs.get(engine.db, run)
    except NotFound:
        answer: Json = {}
    else:
        if row["phase"] not in FINAL_PHASES:
            return False
        answer = dict(runs.view(row)["answer"] or {})
    verdict = answer.get("verdict", "undecided")
    confirmed = None if verdict == "undecided" else verdict == found.verdict
    _announce(engine, found, confirmed=confirmed, culprit=answer["culprit"] if confirmed else None)
    return True


def _submit(engine: Engine, workers: Workers, found: Found) -> None:
    def as_it_stands() -> Found | None:
        now = history.unannounced(engine.db)
        return next((each for each in now if each.change.id == found.change.id), None)

    def done(definition: Definition) -> None:
        if current := as_it_stands():
            origin = f"a change in {found.series.metric} at {found.change.build}"
            _update(engine, current, run=admit.admit(engine, definition, origin))

    def refused(reason: str) -> None:
        log.warning("%s: cannot bisect a change: %s", found.series.sweep, reason)
        if current := as_it_stands():
            _announce(engine, current)

    workers.start(PREPARING, lambda: _prepare(engine.services, found), done, refused)


def _prepare(services: Services, found: Found) -> Definition:
    db, series = services.reader(), found.series
    latest = history.definition(db, series.sweep)
    builds = [point.build for point in history.points(db, series.sweep, found.series_id, WINDOW)]
    if latest is None or found.change.build not in builds[1:]:
        raise Refused("it is too old")
    at = builds.index(found.change.build)
    others = [
        builds.index(change.build)
        for change in history.changes_of_series(db, found.series_id)
        if not change.withdrawn and change.build in builds
    ]
    good = max(0, at - 1 - _MARGIN, *(other for other in others if other < at))
    bad = min(len(builds) - 1, at + _MARGIN, *(other - 1 for other in others if other > at))
    is_in_duet = latest.sweep.compare.duet and series.metric == "wall_time"
    options = Options(
        mode="bisect",
        base=builds[good],
        build=builds[bad],
        metric="cpu_time" if is_in_duet else series.metric,
        set=series.settings,
        only={name: [as_text(value)] for name, value in series.params.items()},
        executor=series.executor,
        env=latest.options.env,
    )
    return admit.prepare(services, latest.file.text, latest.file.path, options)
