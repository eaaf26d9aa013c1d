"""Checks a history's suspected changes by measuring them again.

A check goes through stages, each of which is one run: it compares two builds, and then bisects
between them if a culprit is wanted. Every stage is started and followed in the same way, and
differs only in its options and in what its answer changes. The run of the last stage profiles,
as any comparison or bisect does.

A sweep has one check at a time, and its changes are not announced until that has ended.
"""

import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sweepd.analysis.history.tracking import WINDOW, Outcome, judge
from sweepd.analysis.profiles.wording import changed_functions
from sweepd.engine.history.announcements import announce, apply_accepted_regressions
from sweepd.engine.history.views import severity
from sweepd.engine.loop import Engine
from sweepd.engine.pulls.reconciler import PullRequests
from sweepd.engine.services.context import Services
from sweepd.engine.services.workers import Workers
from sweepd.engine.submit import admit
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import FINAL_PHASES, Json, as_text
from sweepd.model.history.series import (
    Change,
    Check,
    CheckStage,
    Found,
    Series,
    Suspect,
    SuspectedChange,
)
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.store import checks, history, runs, suspects
from sweepd.store.database import Database

log = logging.getLogger(__name__)

PREPARING = "preparing a check"
DAY_SECONDS = 86400
# An import can bring years of changes at once, and they must not cost a run each.
MAX_CHECKS_WAITING = 10
# The search can misplace a step by a build or two, so its check spans more than that.
_MARGIN = 2
_DUET_TIMES = ("wall_time", "cpu_time")


class Checks:
    """Advances the checks of all sweeps. An instance lasts for one pass."""

    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._engine, self._db, self._workers = engine, engine.db, workers
        self._now = engine.services.clock.time()
        self._has_more = False

    def advance(self) -> bool:
        """Follow and start checks. Return whether there is more to do before any run ends."""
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
                changes = [apply_accepted_regressions(self._db, each) for each in news[sweep]]
                self._check_or_announce(sweep, changes)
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
            wanting = [found for found in news if _wants_check(self._db, found)]
            due = _checks_due(self._db, sweep, wanting)[:MAX_CHECKS_WAITING]
        waiting = {(each.series, check.build) for check in due for each in check.suspected}
        ready = [found for found in news if (found.series_id, found.change.build) not in waiting]
        announce(self._engine, ready)
        if definition and due:
            self._start(due[0], definition)

    def _follow(self, check: Check) -> bool:
        """Move a check on to its next stage when it can. Return whether it is still under way."""
        if check.run is None:
            definition = self._definition(check.sweep)
            if definition and self._seconds_left(definition) > check.seconds:
                self._start(check, definition)
                return True
        elif (answer := self._answer(check, check.run)) is None:
            return True
        else:
            still_suspected = _APPLY_ANSWER[check.stage](self._db, check, answer)
            definition = self._definition(check.sweep)
            stage = _next_stage(self._db, definition, check) if definition else None
            if stage and still_suspected:
                check.stage, check.previous_run, check.run = stage, check.run, None
                check.suspected = still_suspected
                checks.save(self._db, check)
                self._has_more = True
                self._engine.wake()
                return True
        self._end(check)
        return False

    def _answer(self, check: Check, run: int) -> Json | None:
        """Return a run's answer once it has ended, and add its time to the check's."""
        try:
            row = runs.get(self._db, run)
        except NotFound:
            return {}
        if row["phase"] not in FINAL_PHASES:
            return None
        check.seconds += max(row["ended"] - row["created"], 0)
        return dict(runs.view(row)["answer"] or {}) if row["phase"] == "succeeded" else {}

    def _end(self, check: Check) -> None:
        checks.save(self._db, check, ended=self._now)
        checks.forget_before(self._db, check.sweep, self._now - DAY_SECONDS)
        self._engine.wake()

    def _start(self, check: Check, latest: Definition) -> None:
        """Start the run of the check's current stage."""
        engine, seconds = self._engine, self._seconds_left(latest) - check.seconds

        def done(definition: Definition) -> None:
            check.run = admit.admit(engine, definition, f"a check of the history at {check.build}")
            check.good, check.bad = definition.options.base or "", definition.options.build or ""
            checks.save(engine.db, check)

        def refused(reason: str) -> None:
            log.warning("%s: cannot check %s: %s", check.sweep, check.build, reason)
            self._end(check)

        self._has_more = True
        self._workers.start(
            PREPARING, lambda: _prepare(engine.services, check, latest, seconds), done, refused
        )


# Which checks are due


def _wants_check(db: Database, found: Found) -> bool:
    change = found.change
    is_settled = change.accepted or change.run or change.confirmed is not None
    return not (is_settled or checks.was_checked(db, found.series_id, change.build))


def _checks_due(db: Database, sweep: str, changes: list[Found]) -> list[Check]:
    """Plan a check for each build that has a suspect or one of `changes`, the most severe first."""
    series = history.all_series(db, sweep)
    unchecked = {
        (number, suspect.build): SuspectedChange(number, suspect.before, suspect.after)
        for number, suspect in suspects.open_in(db, sweep).items()
        if not checks.was_checked(db, number, suspect.build)
    }
    since: dict[tuple[int, str], str | None] = {}
    for found in changes:
        number, change = found.series_id, found.change
        unchecked[number, change.build] = SuspectedChange(number, change.before, change.after)
        since[number, change.build] = change.since
    groups: defaultdict[tuple[str, str | None, object], list[SuspectedChange]] = defaultdict(list)
    for (number, build), suspected in unchecked.items():
        one_run = series[number].executor, frozenset(series[number].settings.items())
        groups[build, since.get((number, build)), one_run].append(suspected)

    def weight(suspected: SuspectedChange) -> tuple[bool, bool, float]:
        return severity(series[suspected.series], suspected.before, suspected.after)

    due = [
        Check(
            sweep=sweep, build=build, since=start, suspected=sorted(group, key=weight, reverse=True)
        )
        for (build, start, _), group in groups.items()
    ]
    return sorted(due, key=lambda check: weight(check.suspected[0]), reverse=True)


def _builds_to_compare(db: Database, check: Check) -> tuple[str, str] | None:
    """Choose a check's good and bad builds, unless it is too old for them to be known."""
    if check.since:
        return check.since, check.build
    number = check.suspected[0].series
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


# The run of a stage


def _next_stage(db: Database, definition: Definition, check: Check) -> CheckStage | None:
    """Return the stage that follows if the current one confirms a change."""
    places = history.positions(db, check.sweep)
    commits = (places.get(check.bad) or 0) - (places.get(check.good) or 0)
    # Creep has no one culprit, and the later of two neighbours is the culprit already.
    wants_culprit = definition.sweep.history.bisect and commits > 1 and not check.since
    return "bisect" if check.stage == "compare" and wants_culprit else None


def _prepare(services: Services, check: Check, latest: Definition, seconds: float) -> Definition:
    """Define the run of a check's current stage. This blocks, so it is for a worker."""
    db = services.reader()
    ends = (check.good, check.bad) if check.good else _builds_to_compare(db, check)
    if ends is None:
        raise Refused("it is too old")
    every = history.all_series(db, check.sweep)
    numbers = [each.series for each in check.suspected]
    first = every[numbers[0]]
    only: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for number in numbers:
        for name, value in every[number].params.items():
            only[name][as_text(value)] = None
    # On one shared core a command's own figures are distorted, and may even be named otherwise,
    # as Go's are. So they are checked as the history measured them, in turn.
    is_duet = latest.sweep.compare.duet and all(every[n].name in _DUET_TIMES for n in numbers)
    is_comparison = check.stage == "compare"
    # With no metric named, the comparison goes on until all that the sweep judges is decided.
    is_judged_as_usual = is_comparison and first.judged
    metric = "cpu_time" if is_duet else first.metric
    tolerance = latest.sweep.compare.tolerance
    spanned = check.model_copy(update={"good": ends[0], "bad": ends[1]})
    options = Options(
        mode=check.stage,
        base=ends[0],
        build=ends[1],
        benchmarks_from=_benchmarks_behind(db, check.sweep, numbers[0], ends[1]),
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
        profile=False if _next_stage(db, latest, spanned) else None,
    )
    prepared = admit.prepare(services, latest.file.text, latest.file.path, options, latest.folder)
    return prepared.named(check.sweep)


def _benchmarks_behind(db: Database, sweep: str, series: int, build: str) -> str | None:
    """Return the build whose benchmarks gave a point, if a backfill lent them to its own build."""
    points = history.points(db, sweep, series, WINDOW)
    for run in (run for point in points if point.build == build for run in reversed(point.runs)):
        with contextlib.suppress(Refused):  # retention may have deleted the run
            return runs.definition(db, run).options.benchmarks_from
    return None


# What the answer of a stage changes. Each function returns what a later stage should measure.


def _apply_comparison(db: Database, check: Check, answer: Json) -> list[SuspectedChange]:
    """Confirm or dismiss each suspected change. The most severe confirmed one can be bisected."""
    every, places = history.all_series(db, check.sweep), history.positions(db, check.sweep)
    good, bad = places.get(check.good), places.get(check.bad)
    culprit = check.bad if good is not None and bad == good + 1 else None
    measured = {
        _identity(each["params"], each["name"], each["labels"]): each
        for each in answer.get("comparisons", []) + answer.get("others", [])
    }
    confirmed, profile = [], _kept_profile(answer)
    for suspected in check.suspected:
        series = every[suspected.series]
        finding = _finding(series, suspected, measured)
        known = _change_measured(db, check, suspected, places)
        if finding == "confirmed":
            confirmed.append(suspected)
            new = known or Change(
                build=check.build,
                before=suspected.before,
                after=suspected.after,
                kind="creep" if check.since else "step",
                since=check.since,
            )
            if profile and _explains(profile, series, new):
                new, profile = dataclasses.replace(new, profile=profile), None
            _save(db, suspected.series, new, run=check.run, confirmed=True, culprit=culprit)
        elif known:
            is_real = None if finding == "open" else False
            _save(db, suspected.series, known, run=check.run, confirmed=is_real)
        if finding == "dismissed" and not check.since:
            suspect = Suspect(
                build=check.build, good=check.good, before=suspected.before, after=suspected.after
            )
            suspects.dismiss(db, suspected.series, suspect)
        history.mark_stale(db, suspected.series)
    return confirmed[:1]


def _kept_profile(answer: Json) -> Json | None:
    profile: Json | None = answer.get("profile")
    return profile and profile | {"functions": changed_functions(profile)}


def _explains(profile: Json, series: Series, change: Change) -> bool:
    is_its_point = _point(profile["params"]) == _point(series.params)
    return is_its_point and series.verdict(change.rises) == "worse"


def _point(params: Json) -> object:
    return frozenset((name, as_text(value)) for name, value in params.items())


def _identity(params: Json, name: str, labels: dict[str, str]) -> object:
    return _point(params), name, frozenset(labels.items())


def _finding(series: Series, suspected: SuspectedChange, measured: dict[object, Json]) -> Outcome:
    """Judge one suspected change. A comparison that lacks its series leaves it open."""

    def judged(name: str, labels: dict[str, str]) -> Outcome:
        compared = measured.get(_identity(series.params, name, labels))
        return (
            judge(suspected.before, suspected.after, compared, series.min_effect)
            if compared
            else "open"
        )

    finding = judged(series.name, series.labels)
    # A duet says little of wall time. More CPU time bears a slowdown out, but the same does not
    # refute it.
    if finding == "open" and series.name == "wall_time" and judged("cpu_time", {}) == "confirmed":
        return "confirmed"
    return finding


def _change_measured(
    db: Database, check: Check, suspected: SuspectedChange, places: dict[str, int | None]
) -> Change | None:
    """Return the stored change that matches a suspected one, if the search has found it.

    It may have moved since the check began. A comparison says nothing of a step that does not
    lie between its builds, however near, so that one gets a check of its own.
    """
    good, bad = places.get(check.good), places.get(check.bad)
    spanned = range(good + 1, bad + 1) if good is not None and bad is not None else range(0)

    def is_new_between(change: Change) -> bool:
        is_settled = change.announced or change.run or change.withdrawn
        # Creep's build moves on with each result, so it is known by the span that it covers.
        at, start = places.get(change.build), places.get(change.since or "")
        overlaps = at is not None and start is not None and start < spanned.stop <= at + 1
        return not is_settled and (at in spanned or overlaps)

    def distance(change: Change) -> int:
        return abs((places.get(change.build) or 0) - (places.get(check.build) or 0))

    fitting = [
        change
        for change in history.changes_of_series(db, suspected.series)
        if change.rises == (suspected.after > suspected.before)
        and bool(change.since) == bool(check.since)
        if change.build == check.build or is_new_between(change)
    ]
    return min(fitting, key=distance, default=None)


def _save(db: Database, series: int, change: Change, **fields: Any) -> None:
    history.save_changes(db, series, [dataclasses.replace(change, withdrawn=False, **fields)])


def _apply_bisection(db: Database, check: Check, answer: Json) -> list[SuspectedChange]:
    """Give the culprit to the series that was bisected. The others may have another."""
    number = check.suspected[0].series
    series, verdict = history.all_series(db, check.sweep)[number], answer.get("verdict")
    for change in history.changes_of_series(db, number):
        if change.run != check.previous_run:
            continue
        agrees = verdict == series.verdict(change.rises)
        # A bisect compares its ends too, which settles a change that nothing has confirmed.
        confirmed = change.confirmed or (None if verdict in (None, "undecided") else agrees)
        culprit = answer["culprit"] if agrees else None
        if agrees and (profile := _kept_profile(answer)):
            change = dataclasses.replace(change, profile=profile)
        _save(db, number, change, run=check.run, confirmed=confirmed, culprit=culprit)
    return []


_APPLY_ANSWER: dict[CheckStage, Callable[[Database, Check, Json], list[SuspectedChange]]] = {
    "compare": _apply_comparison,
    "bisect": _apply_bisection,
}
