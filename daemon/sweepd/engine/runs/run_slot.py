"""Keeps one run's faults to itself: loads it again after each, and ends it if they repeat."""

import dataclasses
import functools
import logging
from collections.abc import Callable

from sweepd.engine.loop import FAULTS_THAT_REPEAT, Engine, FaultBoundary
from sweepd.engine.queries.profiles import summary_of
from sweepd.engine.runs import abandon, caller_env
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.folders import RunFolders, run_folder
from sweepd.engine.runs.items.cache_waits import KeysInFlight
from sweepd.engine.runs.live_batch import Allocation, stored_allocation
from sweepd.engine.runs.live_run import Conditions, LiveRun
from sweepd.engine.runs.part import RunScope
from sweepd.engine.runs.state import RunState
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.store import batches, runs

log = logging.getLogger(__name__)


class RunSlot:
    """It lasts from a run's submission until its last batch is released."""

    def __init__(self, engine: Engine, run: int, keys: KeysInFlight) -> None:
        self._engine, self._db, self._keys, self.id = engine, engine.db, keys, run
        self.boundary = FaultBoundary(engine, f"run {run}", self._unload, self._save)
        self.run: LiveRun | None = None
        self.is_settled = self._is_outdated = False
        self.stranded: list[Allocation] = []
        """What its batches hold while it cannot be loaded."""
        self._state: RunState | None = None
        self._refused_settings: object = None

    @property
    def state(self) -> RunState:
        self._state = self._state or RunState(self._db, runs.get(self._db, self.id))
        return self._state

    def _save(self) -> None:
        if self._state:
            self._state.save()

    def _unload(self) -> None:
        if self.run:
            self.run.close()
        self.run = self._state = self._refused_settings = None
        self.is_settled, self._is_outdated, self.stranded = False, False, []

    def attempt(self, action: Callable[[], None]) -> bool:
        return self.boundary.attempt(action)

    def load(self) -> None:
        """Unless it is loaded, or waits for another config."""
        if self._is_outdated:
            self.boundary.reset()
        if self.run or self._refused_settings is self._engine.services.settings:
            return
        if self.boundary.faults < 2 * FAULTS_THAT_REPEAT:
            self.attempt(self._load)
        elif not self.boundary.is_backing_off():
            self.attempt(lambda: self._give_up(self._fault()))

    def _fault(self) -> str:
        return f"sweepd cannot carry on with it: {self.boundary.fault}"

    def _load(self) -> None:
        try:
            definition = runs.definition(self._db, self.id)
        except Refused as error:
            self._give_up(str(error))
            return
        if self.boundary.faults >= FAULTS_THAT_REPEAT and not self.state.has_ended:
            self.state.fail(self._fault())
        try:
            self.run = self._assemble(definition)
        except Refused as error:
            # Its jobs may still be running, so it waits for the config or the plugin to return.
            self._refused_settings = self._engine.services.settings
            self.stranded = [stored_allocation(row) for row in batches.of_run(self._db, self.id)]
            self.state.show_status(f"cannot resume: {error}")

    def _assemble(self, definition: Definition) -> LiveRun:
        engine, services, state = self._engine, self._engine.services, self.state
        executor = definition.executor
        if state.progress.ending and executor not in batches.executors_of_run(self._db, self.id):
            executor = "local"  # it launches nothing more, so it can end without its own
        folder = run_folder(services.state_dir, state.label)
        if definition.traits.is_one_off and not state.has_ended:
            if (environment := caller_env.recall(folder)) is None and not state.progress.ending:
                state.fail(f"its caller's environment is gone; `sweepd retry {self.id}` goes on")
            definition = dataclasses.replace(definition, caller_env=environment or {})
        tasks = TaskFactory(
            definition,
            lambda: services.backend(executor),
            RunFolders(definition, folder),
            services.state_dir,
            folder,
        )
        strategy = strategy_for(definition, functools.partial(summary_of, services, self.id))
        context = RunContext(
            services,
            self.id,
            state.label,
            definition,
            tasks,
            strategy,
            state.stopping,
        )

        def on_end() -> None:
            state.save()
            for reconciler in engine.reconcilers:
                reconciler.run_ended(self.id, definition, state.counts)

        scope = RunScope(context, state, self._db, self.boundary.workers, engine)
        return LiveRun(scope, self._keys, on_end, self._note_new_definition)

    def _note_new_definition(self) -> None:
        self._is_outdated = True

    def advance(self, conditions: Conditions) -> None:
        if (run := self.run) and not self.boundary.is_backing_off():
            self.attempt(lambda: self._advance(run, conditions))

    def _advance(self, run: LiveRun, conditions: Conditions) -> None:
        run.advance(conditions)
        if run.state.has_ended and not run.batches:
            log.info("run %d of %s %s", self.id, run.definition.file.name, run.state.phase)
            self._settle()

    def _settle(self) -> None:
        runs.settle(self._db, self.id)
        self.is_settled = True

    def show_status(self, paused: str) -> None:
        if (run := self.run) and not run.state.shows(status := run.status(paused)):
            self.attempt(lambda: run.state.show_status(status))

    def cancel(self, *, force: bool, abandons: bool, by: str | None) -> None:
        state = self.state
        # A run that only has its teardown left keeps its verdict, but one may wait on publishing.
        keeps_verdict = state.progress.ending and not (self.run and self.run.sweep.publish)
        if not state.has_ended and (force or not keeps_verdict):
            state.cancel(force=force)
            state.progress.cancelled_by = state.progress.cancelled_by or by
        if abandons:
            abandon.abandon_jobs(self._db, state, self._now(), with_steps=force)
            if force:
                abandon.end_at_once(self._db, state)
        if abandons or not self.run:
            self._save()
            self.boundary.reset()
        if abandons and force:
            self._settle()

    def _give_up(self, reason: str) -> None:
        """Nothing that could fail again is tried, so teardown does not run."""
        log.error("run %d: %s", self.id, reason)
        runs.repair_progress(self._db, self.id)
        state = self.state
        if not state.has_ended:
            state.fail(reason)
        abandon.abandon_jobs(self._db, state, self._now(), with_steps=True)
        abandon.end_at_once(self._db, state)
        self._settle()

    def _now(self) -> float:
        return self._engine.services.clock.time()
