"""Sums up each run that has ended or was parsed again: for the reporters, and for /metrics."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.queries.results import results
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.reports.result_gauges import MAX_SERIES, gauge, result_gauges, with_part
from sweepd.engine.reports.run_text import run_text
from sweepd.engine.services.workers import describe
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.kinds import TRAITS
from sweepd.plugin import Gauge, ReportEvent
from sweepd.store import items, runs, summaries
from sweepd.store.database import Database, DatabaseError
from sweepd.store.summaries import Due, Latest, Record

log = logging.getLogger(__name__)

KEY = "summaries"
RUNS_AT_ONCE = 20
# Nothing says when a sweep from outside sweeps_dir is gone, so it is shown within these bounds.
MAX_UNWATCHED = 100
UNWATCHED_SECONDS = 30 * 86400
TIDY_SECONDS = 3600
MAX_FAILING_POINTS = 10_000
MAX_DURATIONS = 10
WHOLE_SWEEP = ""
"""Stands among the failing points for a failure that no part of the sweep can clear."""


@dataclass
class Summary:
    """What a worker has read of an ended run."""

    due: Due
    run: Json
    ended: float
    path: str = ""
    is_backfill: bool = False
    results: Json | None = None
    gauges: list[Gauge] = field(default_factory=list)
    is_part: bool = False
    """It was cut by `--only` or `--limit`."""
    is_shortened: bool = False
    """It reused results, as a retry does, so its time is not that of the sweep's work."""
    passed: list[str] = field(default_factory=list)
    """For a part: the points that succeeded."""
    failing: list[str] = field(default_factory=list)

    @property
    def is_reported(self) -> bool:
        return TRAITS[self.run["kind"]].is_reported


def _sum_up(db: Database, due: Due) -> Summary:
    run = due.run
    row = runs.get(db, run)
    summary = Summary(due, dict(runs.view(row)), row["ended"])
    if row["phase"] == "failed":
        summary.failing = [WHOLE_SWEEP]
    if row["kind"] == "external" or row["phase"] == "cancelled" or not summary.is_reported:
        return summary
    try:
        definition = runs.definition(db, run)
        summary.path, overrides = definition.file.path, definition.options.set
        summary.is_backfill = definition.options.backfill
        summary.is_part = definition.is_cut
        summary.is_shortened = bool(definition.retry_of or summary.run["counts"]["cached"])
        _read_points(db, summary, definition)
        summary.results = results(db, run, MAX_SERIES)
        summary.gauges = result_gauges(row["sweep"], row["executor"], overrides, summary.results)
        if _omits_candidates(definition):
            summary.gauges = [each for each in summary.gauges if each.name != "sweepd_best"]
    except DatabaseError:
        raise
    except Exception as error:  # its end is news even so, and later runs must not wait behind it
        log.warning("run %d is reported without results: %s", run, describe(error))
    return summary


def _read_points(db: Database, summary: Summary, definition: Definition) -> None:
    """Note which points failed and which passed, if the items of `main` tell the whole story."""
    if definition.traits.is_adaptive or definition.sweep.stages:
        return
    if not (summary.is_part or summary.failing):
        return
    run = summary.due.run
    main, ids = runs.stage(db, run, None), runs.stage_ids(db, run, None)
    if summary.is_part:
        summary.passed = summaries.points(db, run, ids, MAX_FAILING_POINTS, passed=True)
    steps = (stage for stage in summary.run["stages"] if stage["name"] != main.name)
    if (
        summary.failing
        and not any(step["counts"]["failed"] for step in steps)
        and items.count(db, run, ids) == main.counts.total
    ):
        failing = summaries.points(db, run, ids, MAX_FAILING_POINTS + 1, passed=False)
        summary.failing = failing or [WHOLE_SWEEP]


def _omits_candidates(definition: Definition) -> bool:
    """Whether the run's leader may have won only because a better one was left out."""
    options, workload_names = definition.options, definition.space.all_workloads.names
    return bool(options.limit) or any(name not in workload_names for name in options.only)


def _next_record(old: Record, summary: Summary) -> Record:
    failing, durations, began = set(summary.failing), old.durations, summary.run["began_at"]
    if summary.is_part:
        failing |= set(old.failing).difference(summary.passed)
    elif began and not (failing or summary.is_shortened or summary.due.reparsed):
        seconds = max(summary.ended - datetime.fromisoformat(began).timestamp(), 0)
        durations = [*durations, seconds][-MAX_DURATIONS:]
    return Record(
        sorted(failing) if len(failing) <= MAX_FAILING_POINTS else [WHOLE_SWEEP], durations
    )


def wait_for_summaries(engine: Engine, seconds: float) -> None:
    """Block until every ended run is summed up, so that a scrape just after one shows it."""
    engine.wait_until(lambda: not summaries.due(engine.services.reader(), 1), seconds)


class Summaries(Reconciler):
    def load(self) -> None:
        self._tidy_at = 0.0
        self._tidied_for: Collection[str] | None = None

    def advance(self) -> None:
        engine = self.engine
        if self.workers.is_free(KEY) and (due := summaries.due(engine.db, RUNS_AT_ONCE)):
            self.workers.start(
                KEY, lambda: [_sum_up(engine.services.reader(), each) for each in due], self._record
            )
        watched = engine.reconciler(SweepsDir).sweeps
        now = self.services.clock.monotonic()
        is_due = watched is not self._tidied_for or now >= self._tidy_at
        if watched is not None and is_due:
            self._tidied_for, self._tidy_at = watched, now + TIDY_SECONDS
            self._tidy(watched)

    def results_changed(self, run: int) -> None:
        summaries.mark_reparsed(self.engine.db, run)

    def is_busy(self) -> bool:
        return self.workers.is_busy(KEY)

    def _record(self, done: list[Summary]) -> None:
        engine = self.engine
        for summary in done:
            run = summary.run
            summaries.mark_done(engine.db, summary.due)
            if not summary.is_reported:
                continue
            gauges = self._make_latest(summary) if self._is_latest(summary) else []
            text = run_text(run, summary.results, engine.services.settings.config.http.public_url)
            details = {"run": run, "results": summary.results}
            event: ReportEvent = run["phase"]
            if summary.due.reparsed:
                event, text = "reparsed", f"Parsed again: {text}"
            engine.reconciler(Outbox).announce(event, run["sweep"], text, details, gauges)
        self._tidy_at = 0

    def _is_latest(self, summary: Summary) -> bool:
        run = summary.run
        # A comparison measures builds that may never be merged, and a backfill old ones.
        if run["phase"] == "cancelled" or TRAITS[run["kind"]].has_answer or summary.is_backfill:
            return False
        if summary.due.reparsed:
            return summaries.latest_end(self.engine.db, run["sweep"]) == summary.ended
        return True

    def _make_latest(self, summary: Summary) -> list[Gauge]:
        db, sweep = self.engine.db, summary.run["sweep"]
        record = _next_record(summaries.record(db, sweep), summary)
        failed, shown = bool(record.failing), summary.gauges
        succeeded = (
            summaries.last_success(db, sweep) if failed or summary.is_part else summary.ended
        )
        if summary.is_part:
            old = [gauge(*stored) for stored in summaries.gauges_of(db, sweep)]
            shown = with_part(old, shown, sweep, summary.results or {"workloads": []})
        gauges = [gauge("sweepd_sweep_last_run_failed", {"sweep": sweep}, failed), *shown]
        if succeeded:
            name = "sweepd_sweep_last_success_timestamp_seconds"
            gauges.append(gauge(name, {"sweep": sweep}, succeeded))
        folder = self.engine.reconciler(SweepsDir)
        watched = sweep in (folder.sweeps or ()) or folder.holds(summary.path)
        summaries.save_latest(db, Latest(sweep, summary.ended, succeeded, watched), gauges)
        summaries.save_record(db, sweep, record)
        return gauges

    def _tidy(self, watched: Collection[str]) -> None:
        db, oldest = self.engine.db, self.services.clock.time() - UNWATCHED_SECONDS
        absent = [latest for latest in summaries.all_latest(db) if latest.sweep not in watched]
        gone = [latest for latest in absent if latest.watched]
        others = [latest for latest in absent if not latest.watched]
        gone += [latest for latest in others[:MAX_UNWATCHED] if latest.ended < oldest]
        for latest in gone + others[MAX_UNWATCHED:]:
            summaries.forget_latest(db, latest.sweep)
            why = "its file has gone" if latest.watched else "it is no longer run"
            self.engine.reconciler(Outbox).announce(
                "removed", latest.sweep, f"{latest.sweep}: {why}", {}
            )
