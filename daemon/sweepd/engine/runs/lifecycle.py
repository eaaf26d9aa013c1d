"""The reconciler that moves every live run forward, and keeps each run's faults to itself."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator

from sweepd.analysis.phrases import some
from sweepd.engine.loop import FAULTS_THAT_REPEAT, Engine, FaultBoundary, Reconciler
from sweepd.engine.runs import caller_env
from sweepd.engine.runs.context import RunContext, Scope
from sweepd.engine.runs.execution.log_masking import masked_live_log
from sweepd.engine.runs.folders import RunFolders, run_folder, sweep_cache
from sweepd.engine.runs.live_batch import Allocation, stored_allocation
from sweepd.engine.runs.live_run import Daemon, LiveRun
from sweepd.engine.runs.scheduler import Scheduler, host_use
from sweepd.engine.runs.stage import KeysInFlight
from sweepd.engine.runs.state import RunState
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.settings import Settings
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.model.base.errors import Conflict, Refused, SweepdError, TryLater
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import STEP_STAGES
from sweepd.model.sweep.keys import MAIN
from sweepd.store import attempts, batches, items, publications, runs, servers
from sweepd.store.database import Database, Row

MAX_NAMES = 20
REASON = "abandoned: its backend did not confirm that it stopped"


def abandon_jobs(db: Database, state: RunState, now: float, *, with_steps: bool) -> None:
    """The batches pass to `Leftovers`, and stop holding slots and locks."""
    left: dict[str, list[str]] = {}
    for name, executor, stage in batches.outline(db, state.id):
        if with_steps or stage not in STEP_STAGES:
            batches.abandon(db, name, now)
            attempts.cancel_open(db, state.id, name, REASON, now)
            left.setdefault(executor, []).append(name)
    for executor, names in left.items():
        state.progress.warnings.append(
            f"jobs named {some(names, MAX_NAMES)} may be left on the executor "
            f"{executor}; sweepd removes them if it can reach them within a week"
        )
    for stage in reversed(state.progress.stages):  # of a stage's builds, only the last is open
        stage.counts.cancelled += items.cancel_launched(db, state.id, stage.name, REASON)
        stage.counts.running = 0
    for name in STEP_STAGES if with_steps else ():
        items.cancel_launched(db, state.id, name, REASON)
    servers.cancel_all(db, state.id, REASON)
    state.progress.is_abandoned = True


def end_at_once(db: Database, state: RunState) -> None:
    if state.has_ended:
        return
    for stage in reversed(state.progress.stages):
        stage.cancel_unmade_items()
        stage.counts.cancelled += items.cancel_unlaunched(db, state.id, stage.name, limit=-1)
    for name in STEP_STAGES:
        items.cancel_unlaunched(db, state.id, name, limit=-1)
    publications.abandon(db, state.id)
    state.end()


log = logging.getLogger(__name__)


class RunSlot:
    """Loads one run as a `LiveRun`, and loads it again after a fault.

    It lasts from the run's submission until its last batch is released.
    """

    def __init__(self, engine: Engine, run: int, keys: KeysInFlight, turns: HostTurns) -> None:
        self._engine, self._db, self.id = engine, engine.db, run
        self._keys, self._turns = keys, turns
        self.boundary = FaultBoundary(engine, f"run {run}", self._unload, self._save)
        self.run: LiveRun | None = None
        self.is_settled = self._is_outdated = False
        self.stranded: list[Allocation] = []
        """What its batches hold while it cannot be loaded."""
        self._state: RunState | None = None
        self._refused_settings: object = None

    @property
    def state(self) -> RunState:
        self._state = self._state or RunState(
            self._db, self._engine.services.clock, runs.get(self._db, self.id)
        )
        return self._state

    def _save(self) -> None:
        if self._state:
            self._state.save()

    def _unload(self) -> None:
        if self.run:
            self.run.close()
        self.run = self._state = self._refused_settings = None
        self.is_settled, self._is_outdated, self.stranded = False, False, []

    def is_backing_off(self) -> bool:
        return self.boundary.is_backing_off()

    def attempt(self, action: Callable[[], None]) -> bool:
        return self.boundary.attempt(action)

    def load(self) -> None:
        """Loads the run, unless it is loaded already or waits for another config."""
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
        folder = run_folder(services.state_dir, state.label)
        if definition.traits.is_one_off and not state.has_ended:
            if (environment := caller_env.recall(folder)) is None and not state.progress.ending:
                state.fail(f"its caller's environment is gone; `sweepd retry {self.id}` goes on")
            definition = dataclasses.replace(definition, caller_env=environment or {})
        cache = None if definition.is_sandboxed else sweep_cache(services.state_dir, definition)
        context = RunContext(
            services,
            self.id,
            state.label,
            definition,
            RunFolders(definition, folder, cache=cache),
            SweepFolder(services.state_dir, definition, folder),
            state.stopping,
        )

        def on_end() -> None:
            state.save()
            for reconciler in engine.reconcilers:
                reconciler.run_ended(self.id, definition, state.progress.counts_of(MAIN))

        scope = Scope(state, self._db, self.boundary.workers, engine, services.clock)
        return LiveRun(scope, context, Daemon(self._keys, self._turns, on_end, self._outdate))

    def _outdate(self) -> None:
        self._is_outdated = True

    def advance(self, is_storage_down: bool) -> None:
        if (run := self.run) and not self.boundary.is_backing_off():
            self.attempt(lambda: self._advance(run, is_storage_down))

    def _advance(self, run: LiveRun, is_storage_down: bool) -> None:
        run.advance(is_paused=bool(self._engine.paused), is_storage_down=is_storage_down)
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
        publishes = self.run and any(stage.sweep.publish for stage in self.run.stages.values())
        keeps_verdict = state.progress.ending and not publishes
        if not state.has_ended and (force or not keeps_verdict):
            state.cancel(force=force)
            state.progress.cancelled_by = state.progress.cancelled_by or by
        if abandons:
            abandon_jobs(self._db, state, self._now(), with_steps=force)
            if force:
                end_at_once(self._db, state)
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
        abandon_jobs(self._db, state, self._now(), with_steps=True)
        end_at_once(self._db, state)
        self._settle()

    def _now(self) -> float:
        return self._engine.services.clock.time()


IN_LINE = "waiting for other runs of this sweep"


def _loaded(slots: Iterable[RunSlot]) -> Iterator[LiveRun]:
    return (run for slot in slots if (run := slot.run))


class Runs(Reconciler):
    """In each pass it loads new runs, advances each, and then has the scheduler start items."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._slots: dict[int, RunSlot] = {}
        self._active: dict[int, RunSlot] = {}
        """The slots that each pass looks at. The others are backfills that wait in line."""
        self._lines: dict[str, set[int]] = {}
        """For each sweep, the ids of its backfills that wait in line."""
        self._keys, self._turns = KeysInFlight(), HostTurns()
        self._newest = 0

    def live(self) -> Iterator[LiveRun]:
        """From any thread, but only a pass may change them."""
        return _loaded(list(self._slots.values()))

    def live_log(self, attempt: Row, offset: int) -> Iterator[bytes]:
        """From any thread."""
        slot = self._slots.get(attempt["run"])
        if slot and (run := slot.run) and (live := run.batches.get(attempt["batch"])):
            if live.packed:  # a benchmark's log comes with its result
                return
            backend, position = self.services.backend(live.allocation.executor), attempt["position"]
            # The reader asks again, and by then the attempt may have ended and its log be stored.
            with contextlib.suppress(SweepdError, OSError):
                yield from masked_live_log(
                    self.services, backend, live.batch, live.state.handle, position, offset
                )

    def is_busy(self) -> bool:
        return bool(self._slots)

    def unload(self) -> None:
        super().unload()
        for slot in self._slots.values():
            slot.boundary.reset()

    def load(self) -> None:
        # Slots are kept, because each knows which of its calls are still under way.
        old, ids = self._slots, runs.live_ids(self.db)
        self._slots = {
            run: old.get(run) or RunSlot(self.engine, run, self._keys, self._turns) for run in ids
        }
        self._active, self._lines = dict(self._slots), {}
        self._newest = max(ids, default=0)

    def _activate(self, run: int) -> RunSlot:
        """Returns the run's slot, which the passes look at from now on."""
        if run not in self._slots:
            self._slots[run] = RunSlot(self.engine, run, self._keys, self._turns)
        for line in self._lines.values():
            line.discard(run)
        return self._active.setdefault(run, self._slots[run])

    def check_settings(self, new: Settings) -> None:
        for run in self.live():
            for name in (stage.definition.executor for stage in run.stages.values()):
                was, now = self.services.settings.executors.get(name), new.executors.get(name)
                if was and (now is None or now.type != was.type):
                    fix = "wait for it, or cancel it"
                    raise Refused(f"executors.{name}: run {run.id} uses it; {fix}")

    def cancel(
        self, run: int, *, force: bool = False, abandon: bool = False, by: str | None = None
    ) -> None:
        row = runs.get(self.db, run)
        if row["kind"] == "external":
            raise Conflict(f"run {run} runs elsewhere, so sweepd cannot cancel it")
        if row["live"]:
            slot = self._activate(run)
            if not slot.attempt(lambda: slot.cancel(force=force, abandons=abandon, by=by)):
                raise TryLater(f"run {run} cannot be cancelled: {slot.boundary.fault}")

    def advance(self) -> None:
        engine = self.engine
        for run_id in runs.live_ids(self.db, after=self._newest):
            self._newest = self._activate(run_id).id
        # All are loaded before any moves, so that no run takes what another already holds.
        self._line_up_backfills(self._load_all())
        slots = list(self._active.values())
        if woken := {engine.woken_batches.popleft() for _ in range(len(engine.woken_batches))}:
            for run in _loaded(slots):
                run.wake(woken)
        is_storage_down = engine.reconciler(Uploads).is_failing
        self._turns.begin_pass(host_use(_loaded(slots)), self.services.clock.monotonic())
        for slot in slots:
            slot.advance(is_storage_down)
        slots = self._load_all()
        Scheduler(self.services, slots, self._turns).dispatch(is_paused=bool(engine.paused))
        for slot in slots:
            slot.show_status(engine.paused)
        watched = {live.allocation.executor for run in _loaded(slots) for live in run.batches}
        for name, backend in self.services.backends.items():
            backend.keep_watching(name in watched)

    def _line_up_backfills(self, slots: list[RunSlot]) -> None:
        """Has a sweep's backfills go in turn, since builds measured at once disturb each other."""
        busy, newcomers = set(), []
        for run in _loaded(slots):
            state, definition = run.state, run.definition
            has_begun = state.phase != "queued" or state.progress.ending
            if definition.options.backfill and not has_begun:
                self._lines.setdefault(definition.file.name, set()).add(run.id)
                newcomers.append(self._active.pop(run.id))
            elif not (state.has_ended or definition.shell):
                busy.add(definition.file.name)
        self._lines = {name: line for name, line in self._lines.items() if line}
        for name, line in self._lines.items():
            if name not in busy:
                self._activate(min(line))
        for slot in newcomers:
            if slot.id not in self._active:
                slot.show_status(IN_LINE)
                if not slot.run:  # after a fault it has to be loaded again
                    self._activate(slot.id)

    def _load_all(self) -> list[RunSlot]:
        for slot in list(self._active.values()):
            if not slot.is_settled:
                slot.load()
            if slot.is_settled:
                slot.boundary.reset()
                del self._slots[slot.id], self._active[slot.id]
        return list(self._active.values())
