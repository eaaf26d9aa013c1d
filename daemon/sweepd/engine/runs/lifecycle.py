"""The duty that moves every live run forward."""

import logging
import time
from collections.abc import Callable

from sweepd.engine.loop import Duty
from sweepd.engine.runs import batch_builder, batch_driver, ending, expansion, publish, steps
from sweepd.engine.runs.scheduler import Dispatcher
from sweepd.engine.runs.state import LiveRun, Sighting, stored_batch
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.runs.task_factory import Recipe
from sweepd.engine.services.workers import SURPRISES_BEFORE_GIVING_UP
from sweepd.model.base.errors import Conflict, Refused
from sweepd.model.run.progress import Ending
from sweepd.store import attempts, batches, runs

log = logging.getLogger(__name__)

# The topics of work that is keyed by (topic, run).
_TOPICS = ("load", "run", "plan", "build", "pin", "dispatch", "form", "recheck", "publish", "end")
# A backend's first word on a queued job is rarely news.
QUEUED_NEWS_SECONDS = 2


class Running(Duty):
    def load(self) -> None:
        engine = self.engine
        engine.keys_in_flight.clear()
        for run in engine.runs.values():
            run.stopping.set()
        engine.runs = {
            row["id"]: LiveRun(row, runs.definition(engine.db, row["id"]))
            for row in runs.live(engine.db)
        }

    def is_busy(self) -> bool:
        return bool(self.engine.runs)

    def cancel(self, run_id: int, *, force: bool = False) -> None:
        row = runs.get(self.engine.db, run_id)
        if row["kind"] == "external":
            raise Conflict(f"run {run_id} runs elsewhere, so sweepd cannot cancel it")
        run = self.engine.runs.get(run_id)
        # A run that only has its teardown left keeps its verdict, but one may wait on publishing.
        if run and not run.has_ended and (force or not run.progress.ending or run.sweep.publish):
            run.progress.is_forced |= force
            run.progress.ending = Ending(phase="cancelled", reason="cancelled")
            run.stopping.set()

    def advance(self) -> None:
        engine = self.engine
        self._take_wake_ups()
        # All are loaded before any moves, so that no run takes what another already holds.
        for step, topic in ((self._load, "load"), (self._advance, "run")):
            for run in list(engine.runs.values()):
                if run.is_loaded == (topic == "run") and engine.workers.is_free((topic, run.id)):
                    self._guarded(run, topic, step)
        if not engine.paused:
            Dispatcher(engine).dispatch()
        for run in engine.runs.values():
            if not run.has_ended and (status := self._status(run)) != run.status:
                run.status = status
                run.announce(engine.db, run.phase, custom_info={"status": status or None})
        watched = {run.definition.executor for run in engine.runs.values() if run.batches}
        for name, backend in engine.services.backends.items():
            backend.keep_watching(name in watched)

    def _guarded(self, run: LiveRun, topic: str, step: Callable[[LiveRun], None]) -> None:
        for each in (topic, "dispatch"):
            trouble = self.engine.workers.troubles.get((each, run.id))
            if trouble and trouble.count >= SURPRISES_BEFORE_GIVING_UP and not run.progress.ending:
                run.fail(f"sweepd cannot carry on with it: {trouble.message}")
        with self.engine.blaming((topic, run.id)):
            step(run)

    def _take_wake_ups(self) -> None:
        woken = self.engine.woken_batches
        if names := {woken.popleft() for _ in range(len(woken))}:
            for run in self.engine.runs.values():
                for live in run.batches.values():
                    if {(live.claim.executor, live.name), (live.claim.executor, None)} & names:
                        live.poll_at = 0

    def _load(self, run: LiveRun) -> None:
        engine = self.engine
        stored = batches.of_run(engine.db, run.id)
        executor = run.definition.executor
        if run.progress.ending and all(row["executor"] != executor for row in stored):
            executor = "local"  # it launches nothing more, so it can end without its own
        try:
            run.recipe = Recipe(
                run.definition,
                lambda: engine.services.backend(executor),
                lambda build: steps.workdir(engine, run, build),
            )
            run.strategy = strategy_for(run.definition)
            loaded = [
                stored_batch(row, engine.services.backend(row["executor"]).type) for row in stored
            ]
        except Refused as error:
            # Its jobs may still be running, so it waits for the config or the plugin to return.
            run.held_back = f"cannot resume: {error}"
            return
        for live in loaded:
            run.batches[live.name] = live
            for position in live.pending:
                task = live.batch.tasks[position]
                row = attempts.get(engine.db, run.id, task.index, task.attempt)
                if row and (since := row["started"] or row["queued"]):
                    running = row["started"] is not None
                    live.sightings[position] = Sighting(running, row["reason"], since)
            if not live.is_step:
                batch_builder.claim_keys(engine, [live.claim.keys[at] for at in live.pending])
        run.counts.running = sum(
            seen.running for live in loaded if not live.is_step for seen in live.sightings.values()
        )
        if run.progress.ending:
            run.stopping.set()
        run.paused_until = time.monotonic() + (run.sweep.pause if run.phase == "running" else 0)
        run.is_loaded, run.held_back = True, ""

    def _advance(self, run: LiveRun) -> None:
        engine = self.engine
        if run.phase == "queued":
            run.announce(engine.db, "initializing")
        if run.forming and not any(engine.workers.is_busy((t, run.id)) for t in ("form", "build")):
            batch_builder.drop_forming(engine, run)  # its worker failed
        if not run.has_ended:
            expansion.advance(engine, run)
            steps.set_up(engine, run)
            if run.phase == "initializing" and run.counts.succeeded:
                run.announce(engine.db, "running")
            is_published = publish.is_done(engine, run)
            if run.progress.ending:
                ending.advance(engine, run, run.progress.ending, is_published)
        for live in list(run.batches.values()):
            batch_driver.drive(engine, run, live)
        if run.has_ended and not run.batches:
            log.info("run %d of %s %s", run.id, run.definition.file.name, run.phase)
            runs.settle(engine.db, run.id)
            run.save(engine.db)
            del engine.runs[run.id]
            for topic in _TOPICS:
                engine.workers.troubles.pop((topic, run.id), None)

    def _status(self, run: LiveRun) -> str:
        """What the run is waiting for, where that is not simply its items."""
        troubles, ending_ = self.engine.workers.troubles, run.progress.ending
        keys = [*((topic, run.id) for topic in _TOPICS), *run.batches]
        trouble = next((troubles[key].message for key in keys if key in troubles), "")
        if not run.is_loaded:
            return trouble or run.held_back
        if ending_ and ending_.phase == "cancelled":
            return f"cancelling: {trouble}" if trouble else "cancelling"
        if trouble:
            return f"trying again: {trouble}"
        if any(build.stage in ("setup", "teardown") for build in run.progress.builds):
            return "tearing down" if ending_ else "setting up"
        if ending_:
            return ""
        if self.engine.paused or run.counts.running:
            return self.engine.paused
        long_ago = time.time() - QUEUED_NEWS_SECONDS
        for live in run.batches.values():
            for seen in live.sightings.values():
                if seen.reason and seen.since < long_ago:
                    return f"queued: {seen.reason}"
        return "" if any(live.pending for live in run.batches.values()) else run.held_back
