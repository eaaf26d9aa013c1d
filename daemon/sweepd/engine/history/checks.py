"""Measures what a history has in doubt: a comparison first, and then a bisect if one is wanted.

A sweep has one check at a time, and its changes are not announced until that has ended.
"""

import logging
from collections import defaultdict

from sweepd.engine.history import announcements, check_results, doubts
from sweepd.engine.history.meant import accept_if_meant
from sweepd.engine.loop import Engine
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.services.context import Services
from sweepd.engine.services.workers import Workers
from sweepd.engine.submit import admit
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import FINAL_PHASES, Json, as_text
from sweepd.model.history.series import Check, Found
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.store import checks, history, runs
from sweepd.store.database import Database

log = logging.getLogger(__name__)

PREPARING = "preparing a check"
DAY_SECONDS = 86400
# An import can bring years of changes at once, and they must not cost a run each.
MAX_CHECKS_WAITING = 10
_DUET_TIMES = ("wall_time", "cpu_time")


class Checks:
    """For one pass."""

    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._engine, self._db, self._workers = engine, engine.db, workers
        self._now = engine.services.clock.time()
        self._has_more = False

    def advance(self) -> bool:
        """True if there is more to do before any run has ended."""
        busy = {check.sweep for check in checks.under_way(self._db) if self._follow(check)}
        if not history.is_current(self._db):
            return True
        news: defaultdict[str, list[Found]] = defaultdict(list)
        for found in history.unannounced(self._db):
            news[found.series.sweep].append(found)
        for sweep in sorted({*news, *checks.sweeps_with_suspects(self._db)} - busy):
            if self._engine.reconciler(PullRequests).may_have_merged(sweep):
                self._has_more = True
            else:
                self._check_or_announce(sweep, [accept_if_meant(self._db, f) for f in news[sweep]])
        if is_stale := not history.is_current(self._db):  # what is accepted moves the reference
            self._engine.wake()
        return self._has_more or is_stale

    def _definition(self, sweep: str) -> Definition | None:
        try:
            return history.definition(self._db, sweep)
        except Refused as error:
            log.warning("%s: its changes cannot be checked: %s", sweep, error)
            return None

    def _seconds_left(self, definition: Definition) -> float:
        spent = checks.seconds_since(self._db, definition.file.name, self._now - DAY_SECONDS)
        return definition.sweep.history.max_check_time - spent

    def _may_check(self, definition: Definition) -> bool:
        sweep = definition.sweep
        is_wanted = sweep.history.checks(has_source=bool(sweep.source))
        return is_wanted and self._seconds_left(definition) > 0

    def _check_or_announce(self, sweep: str, news: list[Found]) -> None:
        definition, due = self._definition(sweep), []
        if definition and self._may_check(definition):
            wanting = [found for found in news if doubts.wants_check(self._db, found)]
            due = doubts.checks_due(self._db, sweep, wanting)[:MAX_CHECKS_WAITING]
        waiting = {(doubt.series, check.build) for check in due for doubt in check.doubts}
        ready = [found for found in news if (found.series_id, found.change.build) not in waiting]
        announcements.announce(self._engine, ready)
        if definition and due:
            self._start(due[0], definition)

    def _follow(self, check: Check) -> bool:
        """True while it is under way."""
        if check.bisects is not None and check.bisect_run is None:
            definition = self._definition(check.sweep)
            if definition and self._seconds_left(definition) > check.seconds:
                self._start(check, definition)
                return True
        elif (answer := self._answer(check)) is None:
            return True
        elif check.bisect_run:
            check_results.apply_bisection(self._db, check, answer)
        elif self._conclude_comparison(check, answer):
            checks.save(self._db, check)
            self._has_more = True
            self._engine.wake()
            return True
        self._end(check)
        return False

    def _answer(self, check: Check) -> Json | None:
        """Of its latest run. None until that has ended."""
        try:
            row = runs.get(self._db, check.bisect_run or check.compare_run or 0)
        except NotFound:
            return {}
        if row["phase"] not in FINAL_PHASES:
            return None
        check.seconds += max(row["ended"] - row["created"], 0)
        return dict(runs.view(row)["answer"] or {}) if row["phase"] == "succeeded" else {}

    def _conclude_comparison(self, check: Check, answer: Json) -> bool:
        """True if a bisect is to follow."""
        confirmed = check_results.apply_comparison(self._db, check, answer)
        definition = self._definition(check.sweep)
        if confirmed and definition and _would_bisect(self._db, definition, check):
            check.bisects = confirmed[0]
        return check.bisects is not None

    def _end(self, check: Check) -> None:
        checks.save(self._db, check, ended=self._now)
        checks.forget_before(self._db, check.sweep, self._now - DAY_SECONDS)
        self._engine.wake()

    def _start(self, check: Check, latest: Definition) -> None:
        engine, seconds = self._engine, self._seconds_left(latest) - check.seconds

        def done(definition: Definition) -> None:
            run = admit.admit(engine, definition, f"a check of the history at {check.build}")
            if check.compare_run:
                check.bisect_run = run
            else:
                check.good, check.bad = (
                    definition.options.base or "",
                    definition.options.build or "",
                )
                check.compare_run = run
            checks.save(engine.db, check)

        def refused(reason: str) -> None:
            log.warning("%s: cannot check %s: %s", check.sweep, check.build, reason)
            self._end(check)

        self._has_more = True
        self._workers.start(
            PREPARING, lambda: _prepare(engine.services, check, latest, seconds), done, refused
        )


def _would_bisect(db: Database, definition: Definition, check: Check) -> bool:
    """Creep has no one culprit, and the later of two neighbours is the culprit already."""
    places = history.positions(db, definition.file.name)
    commits = (places.get(check.bad) or 0) - (places.get(check.good) or 0)
    return commits > 1 and definition.sweep.history.bisect and not check.since


def _prepare(services: Services, check: Check, latest: Definition, seconds: float) -> Definition:
    db = services.reader()
    ends = (check.good, check.bad) if check.compare_run else doubts.builds_to_compare(db, check)
    if ends is None:
        raise Refused("it is too old")
    every = history.all_series(db, check.sweep)
    numbers = [doubt.series for doubt in check.doubts] if check.bisects is None else [check.bisects]
    first = every[numbers[0]]
    only: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for number in numbers:
        for name, value in every[number].params.items():
            only[name][as_text(value)] = None
    # On one shared core a command's own figures are distorted, and may even be named otherwise,
    # as Go's are. So they are checked as the history measured them, in turn.
    is_duet = latest.sweep.compare.duet and all(every[n].name in _DUET_TIMES for n in numbers)
    is_comparison = check.bisects is None
    # With no metric named, the comparison goes on until all that the sweep judges is decided.
    is_judged_as_usual = is_comparison and first.judged
    metric = "cpu_time" if is_duet else first.metric
    tolerance = latest.sweep.compare.tolerance
    spanned = check.model_copy(update={"good": ends[0], "bad": ends[1]})
    options = Options(
        mode="compare" if is_comparison else "bisect",
        base=ends[0],
        build=ends[1],
        metric=None if is_judged_as_usual else metric,
        duet=is_duet,
        # A gate's tolerance would let the comparison stop before it has settled a smaller change.
        tolerance=min(tolerance, first.min_effect) if is_comparison and tolerance else None,
        # A kept build may come from another toolchain, which a shim can hide from its key.
        rebuild=True,
        set=first.settings,
        only={name: list(values) for name, values in only.items()},
        executor=first.executor,
        env=latest.options.env,
        max_time=min(seconds, latest.sweep.compare.max_time or seconds),
        # The bisect profiles the culprit, which tells more than the ends do.
        profile=False if is_comparison and _would_bisect(db, latest, spanned) else None,
    )
    prepared = admit.prepare(services, latest.file.text, latest.file.path, options, latest.folder)
    return prepared.named(check.sweep)
