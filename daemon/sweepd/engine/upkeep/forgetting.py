"""Forgets a sweep: its history and gauges in one step, and then its runs as retention would."""

from sweepd import api
from sweepd.engine.loop import Engine
from sweepd.engine.reports.outbox import Outbox
from sweepd.engine.reports.summaries import wait_for_summaries
from sweepd.engine.upkeep import sweep_caches
from sweepd.engine.upkeep.retention import drop_runs
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.errors import Conflict, NotFound, TryLater
from sweepd.store import checks, history, runs, summaries, sweep_names
from sweepd.store.database import Database
from sweepd.store.upkeep import old_runs

PATIENCE_SECONDS = 60


def forget(engine: Engine, sweep: str, *, dry_run: bool) -> api.Forgotten:
    """Delete all that is stored of a sweep. It blocks, and can be repeated if it is cut short."""
    db = engine.services.reader()
    engine.reconciler(SweepsDir).catch_up()
    _refuse_if_in_use(engine, db, sweep)
    if not old_runs.is_known(db, sweep):
        raise NotFound(f"nothing is stored of a sweep {sweep!r}; `sweepd list` shows the names")
    wait_for_summaries(engine, PATIENCE_SECONDS)
    series, own = old_runs.series_count(db, sweep), old_runs.of_sweep(db, sweep)
    if not dry_run:
        engine.call(lambda: _forget_all_but_runs(engine, sweep))
        sweep_caches.remove(engine, sweep_caches.folders_of(engine.services.state_dir, db, own))
    dropped = drop_runs(engine, own, dry_run=dry_run)
    kept = [run for run in own if run not in dropped]
    return {"dry_run": dry_run, "runs": len(dropped), "series": series, "kept_runs": kept}


def _refuse_if_in_use(engine: Engine, db: Database, sweep: str) -> None:
    if file := (engine.reconciler(SweepsDir).sweeps or {}).get(sweep):
        raise Conflict(f"{sweep} is a watched sweep; remove {file.path} first")
    busy = [row["sweep"] for row in runs.under_way(db)] + [c.sweep for c in checks.under_way(db)]
    if sweep in busy:
        raise Conflict(f"{sweep} has a run under way; wait for it, or cancel it")


def _forget_all_but_runs(engine: Engine, sweep: str) -> None:
    db = engine.db
    _refuse_if_in_use(engine, db, sweep)
    # What a worker is reading now would be written back afterwards.
    if summaries.due(db, 1) or not history.is_current(db):
        raise TryLater("the daemon is still taking in results; try again")
    if summaries.latest_end(db, sweep) is not None:
        engine.reconciler(Outbox).announce("removed", sweep, f"{sweep}: it was forgotten", {})
    old_runs.delete_all_but_runs(db, sweep)
    sweep_names.release(db, sweep)
