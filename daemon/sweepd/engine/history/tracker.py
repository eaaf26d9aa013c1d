"""Keeps each sweep's history: it records ended runs, searches what changed, and has it checked."""

import contextlib
import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweepd.analysis.history.tracking import WINDOW, Revision, revise
from sweepd.analysis.history.wording import MIN_POINTS
from sweepd.engine.history.checks import PREPARING, Checks
from sweepd.engine.history.intake import (
    ImportRequest,
    Intake,
    gather_import,
    gather_run,
    store_intake,
)
from sweepd.engine.history.views import change_view, known_series, series_title
from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.runs.history_limit import enters_history, has_new_figures, is_plainly_too_wide
from sweepd.engine.services.clock import Clock
from sweepd.engine.services.source import Repository
from sweepd.engine.watch.sweeps_dir import sweep_named
from sweepd.model.base.errors import NotFound, Refused, TryLater
from sweepd.model.base.values import Json
from sweepd.model.history.importing import look_alikes
from sweepd.model.history.series import MIN_IN_SUITE, Change, Found, Point, Series
from sweepd.model.run.definition import Definition
from sweepd.model.run.kinds import TRAITS
from sweepd.model.run.progress import Counts, Progress
from sweepd.model.sweep.keys import Sweep
from sweepd.store import checks, history, runs, suspects
from sweepd.store.database import Database

if TYPE_CHECKING:
    from sweepd.analysis.history.hardware import Suite

# A job reads its suite once, which is slow for a wide one, so it takes as many series as it can.
MAX_SERIES_AT_ONCE, MAX_SECONDS_AT_ONCE = 5000, 2.0
# The median of this many series is as steady as that of all, and each must be read.
_SUITE_SAMPLE = 50

log = logging.getLogger(__name__)

RECORDING, SEARCHING = "history: recording", "history: searching"
MAX_WAIT_SECONDS = 60


class History(Reconciler):
    def load(self) -> None:
        self.has_work = True
        """False spares a pass the queries. Whoever writes to the history sets it."""

    def run_ended(self, run: int, definition: Definition, counts: Counts) -> None:
        if has_new_figures(definition, counts) and not is_plainly_too_wide(definition, counts):
            history.mark_due(self.engine.db, run)
        self.has_work = True
        self.engine.wake()

    def results_changed(self, run: int) -> None:
        kind = runs.get(self.engine.db, run)["kind"]
        if TRAITS[kind].enters_history and enters_history(runs.definition(self.engine.db, run)):
            history.mark_due(self.engine.db, run)
            self.has_work = True

    def advance(self) -> None:
        if not self.has_work:
            return
        engine = self.engine
        if due := history.first_due(engine.db):
            self._record(*due)
        if history.stale_series(engine.db, 1):
            self.workers.start(
                SEARCHING,
                lambda: search_stale(engine.services.reader(), engine.services.clock),
                lambda searches: save_searches(engine.db, searches),
            )
        else:
            # Only now is it known which changes came together, and so which to check first.
            is_preparing = Checks(engine, self.workers).advance()
            self.has_work = is_preparing or due is not None

    def is_busy(self) -> bool:
        keys = (RECORDING, SEARCHING, PREPARING)
        return any(map(self.workers.is_busy, keys))

    def _record(self, run: int, mark: int) -> None:
        engine = self.engine

        def done(intake: Intake | None) -> None:
            # A run that was parsed again may have lost some metrics, or all.
            history.forget_values(engine.db, run)
            if intake:
                store_intake(engine.db, intake)
            history.settle(engine.db, run, mark)

        def refused(reason: str) -> None:
            log.warning("run %d is left out of the history: %s", run, reason)
            _warn_ended_run(engine.db, run, f"this run is left out of the history: {reason}")
            done(None)

        self.workers.start(RECORDING, lambda: gather_run(self.services, run), done, refused)


def _warn_ended_run(db: Database, run: int, warning: str) -> None:
    with contextlib.suppress(NotFound):
        row = runs.get(db, run)
        progress = Progress.model_validate_json(row["progress"])
        if warning not in progress.warnings:
            progress.warnings.append(warning)
            runs.save_progress(db, run, row["counts"], progress.model_dump_json())


class Searched(NamedTuple):
    series: int
    mark: int
    known: list[Change]
    revision: Revision


def search_stale(db: Database, clock: Clock) -> list[Searched]:
    """Search the series that have new results. This blocks, so it is for a worker."""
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


def wait_until_current(engine: Engine, seconds: float = MAX_WAIT_SECONDS) -> None:
    """Wait, outside the loop, until the history has taken in every run that has ended."""
    engine.wait_until(lambda: history.is_current(engine.services.reader()), seconds)


def import_history(engine: Engine, sweep: str, request: ImportRequest) -> Json:
    """Import all of a file or none of it. This blocks, so it is not for a pass."""
    wait_until_current(engine)
    intake = gather_import(engine.services, sweep, request, _known_sweep(engine, sweep))
    old = {s.identity: s for s in history.all_series(engine.services.reader(), sweep).values()}
    named = {each.series.identity: each.series for each in intake.measured}
    new = [series for identity, series in named.items() if identity not in old]
    alike = look_alikes(new, old.values())

    def store() -> None:
        store_intake(engine.db, intake)
        engine.reconciler(History).has_work = True

    engine.call(store)
    builds = list(dict.fromkeys(each.build for each in intake.measured))
    placed = history.positions(engine.services.reader(), sweep)
    return {
        "sweep": sweep,
        "values": sum(len(each.values) for each in intake.measured),
        "series": len({(each.series.identity, each.series.unit) for each in intake.measured}),
        "existing": len(old),
        "created": [
            series_title(series)
            | {"resembles": series_title(like) if (like := alike.get(series.identity)) else None}
            for series in new
        ],
        "builds": len(builds),
        "left_out": intake.left_out,
        "off_branch": [b for b in builds if placed.get(intake.commits.get(b, b)) is None],
    }


def _known_sweep(engine: Engine, name: str) -> tuple[Sweep, Path] | None:
    try:
        file = sweep_named(engine, name)
    except Refused:
        definition = history.definition(engine.services.reader(), name)
        return (definition.sweep, definition.folder) if definition else None
    return file.sweep, Path(file.path).parent


def accept(engine: Engine, sweep: str, build: str) -> list[Json]:
    """Accept and return the changes at a build, or with that culprit. This is not for a pass."""
    wait_until_current(engine)
    known_series(engine.services.reader(), sweep)
    # A range, as `changes` shows it, goes by its end.
    end = build.rpartition("..")[2]
    commit = _commit_named(engine, sweep, end)

    def store() -> list[Json]:
        every = history.changes(engine.db, sweep)
        chosen = [f for f in every if {f.change.build, f.change.culprit} & {build, end, commit}]
        if not chosen:
            raise NotFound(f"{sweep!r} has no change at {build!r}; {_open_builds(every)}")
        views = []
        for found in chosen:
            accepted = found._replace(change=dataclasses.replace(found.change, accepted=True))
            history.save_changes(engine.db, found.series_id, [accepted.change])
            history.mark_stale(engine.db, found.series_id)
            views.append(change_view(accepted))
        engine.reconciler(History).has_work = True
        return views

    return engine.call(store)


def _commit_named(engine: Engine, sweep: str, build: str) -> str:
    known = _known_sweep(engine, sweep)
    if known and known[0].source:
        repository = Repository(known[0].source, known[1], engine.services.state_dir)
        if not repository.find(build):  # a tag may be newer than the last run
            with contextlib.suppress(Refused, TryLater):
                repository.fetch(build)
        return repository.find(build) or build
    return build


def _open_builds(changes: list[Found]) -> str:
    builds = list(dict.fromkeys(each.change.build for each in changes if not each.change.accepted))
    return f"the latest are at {', '.join(builds[-5:])}" if builds else "none is left to accept"
