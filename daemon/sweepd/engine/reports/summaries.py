"""Sums up each run that has ended or was parsed again: for the reporters, and for /metrics."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.queries.results import results
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.reports.result_gauges import MAX_SERIES, gauge, result_gauges
from sweepd.engine.reports.run_text import run_text
from sweepd.engine.services.workers import describe
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import TRAITS
from sweepd.plugin import Gauge, ReportEvent
from sweepd.store import runs, summaries
from sweepd.store.database import Database, DatabaseError
from sweepd.store.summaries import Due, Latest

log = logging.getLogger(__name__)

KEY = "summaries"
RUNS_AT_ONCE = 20
# Nothing says when a sweep from outside sweeps_dir is gone, so it is shown within these bounds.
MAX_UNWATCHED = 100
UNWATCHED_SECONDS = 30 * 86400
TIDY_SECONDS = 3600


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

    @property
    def is_reported(self) -> bool:
        return TRAITS[self.run["kind"]].is_reported


def _sum_up(db: Database, due: Due) -> Summary:
    run = due.run
    row = runs.get(db, run)
    summary = Summary(due, dict(runs.view(row)), row["ended"])
    if row["kind"] == "external" or row["phase"] == "cancelled" or not summary.is_reported:
        return summary
    try:
        definition = runs.definition(db, run)
        summary.path, overrides = definition.file.path, definition.options.set
        summary.is_backfill = definition.options.backfill
        summary.results = results(db, run, MAX_SERIES)
        summary.gauges = result_gauges(row["sweep"], row["executor"], overrides, summary.results)
    except DatabaseError:
        raise
    except Exception as error:  # its end is news even so, and later runs must not wait behind it
        log.warning("run %d is reported without results: %s", run, describe(error))
    return summary


def wait_for_summaries(engine: Engine, seconds: float) -> None:
    """Block until every ended run is summed up, so that a scrape just after one shows it."""
    clock = engine.services.clock
    deadline = clock.monotonic() + seconds
    while clock.monotonic() < deadline:
        passes = engine.passes
        if not summaries.due(engine.services.reader(), 1):
            return
        engine.wait_for_pass(passes, deadline - clock.monotonic())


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
        failed = summary.run["phase"] == "failed"
        succeeded = summaries.last_success(db, sweep) if failed else summary.ended
        gauges = [gauge("sweepd_sweep_last_run_failed", {"sweep": sweep}, failed), *summary.gauges]
        if succeeded:
            name = "sweepd_sweep_last_success_timestamp_seconds"
            gauges.append(gauge(name, {"sweep": sweep}, succeeded))
        folder = self.engine.reconciler(SweepsDir)
        watched = sweep in (folder.sweeps or ()) or folder.holds(summary.path)
        summaries.save_latest(db, Latest(sweep, summary.ended, succeeded, watched), gauges)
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
