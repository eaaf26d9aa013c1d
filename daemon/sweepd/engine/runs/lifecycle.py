"""The reconciler that moves every live run forward."""

import contextlib
from collections.abc import Iterator

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.runs.execution.log_masking import masked_live_log
from sweepd.engine.runs.items.cache_waits import KeysInFlight
from sweepd.engine.runs.live_run import Conditions, LiveRun
from sweepd.engine.runs.run_slot import RunSlot
from sweepd.engine.runs.scheduler import Scheduler, host_use
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.uploads import Uploads
from sweepd.engine.services.settings import Settings
from sweepd.model.base.errors import Conflict, Refused, SweepdError, TryLater
from sweepd.store import runs
from sweepd.store.database import Row

IN_LINE = "waiting for other runs of this sweep"


def _backfills_in_line(live: Iterator[LiveRun]) -> set[int]:
    """Those that may not start yet, since builds that are measured at once disturb each other."""
    busy, line = set(), []
    for run in live:
        state, definition = run.state, run.definition
        if definition.options.backfill and state.phase == "queued" and not state.progress.ending:
            line.append((run.id, definition.file.name))
        elif not (state.has_ended or definition.shell):
            busy.add(definition.file.name)
    waiting = set()
    for number, name in sorted(line):
        if name in busy:
            waiting.add(number)
        busy.add(name)
    return waiting


class Runs(Reconciler):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._slots: dict[int, RunSlot] = {}
        self._keys, self._turns = KeysInFlight(), HostTurns()
        self._newest = 0

    def live(self) -> Iterator[LiveRun]:
        """From any thread, but only a pass may change them."""
        return (run for slot in list(self._slots.values()) if (run := slot.run))

    def live_log(self, attempt: Row, offset: int) -> Iterator[bytes]:
        """From any thread."""
        slot = self._slots.get(attempt["run"])
        if slot and (run := slot.run) and (live := run.batches.get(attempt["batch"])):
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
        self._slots = {run: old.get(run) or RunSlot(self.engine, run, self._keys) for run in ids}
        self._newest = max(ids, default=0)

    def _slot(self, run: int) -> RunSlot:
        if run not in self._slots:
            self._slots[run] = RunSlot(self.engine, run, self._keys)
        return self._slots[run]

    def check_settings(self, new: Settings) -> None:
        for run in self.live():
            name = run.definition.executor
            was, now = self.services.settings.executors.get(name), new.executors.get(name)
            if was and (now is None or now.type != was.type):
                raise Refused(f"executors.{name}: run {run.id} uses it; wait for it, or cancel it")

    def cancel(
        self, run: int, *, force: bool = False, abandon: bool = False, by: str | None = None
    ) -> None:
        row = runs.get(self.db, run)
        if row["kind"] == "external":
            raise Conflict(f"run {run} runs elsewhere, so sweepd cannot cancel it")
        if row["live"]:
            slot = self._slot(run)
            if not slot.attempt(lambda: slot.cancel(force=force, abandons=abandon, by=by)):
                raise TryLater(f"run {run} cannot be cancelled: {slot.boundary.fault}")

    def advance(self) -> None:
        engine = self.engine
        for run_id in runs.live_ids(self.db, after=self._newest):
            self._newest = self._slot(run_id).id
        # All are loaded before any moves, so that no run takes what another already holds.
        slots = self._load_all()
        if woken := {engine.woken_batches.popleft() for _ in range(len(engine.woken_batches))}:
            for run in self.live():
                run.wake(woken)
        is_storage_down = engine.reconciler(Uploads).is_failing
        self._turns.begin_pass(host_use(self.live()), self.services.clock.monotonic())
        conditions = Conditions(engine.paused, is_storage_down, self._turns)
        in_line = _backfills_in_line(self.live())
        for slot in slots:
            if slot.id not in in_line:
                slot.advance(conditions)
        slots = self._load_all()
        if not engine.paused:
            Scheduler(self.services, self.db, engine, slots, self._turns).dispatch()
        for slot in slots:
            slot.show_status(IN_LINE if slot.id in in_line else engine.paused)
        watched = {run.definition.executor for run in self.live() if run.batches}
        for name, backend in self.services.backends.items():
            backend.keep_watching(name in watched)

    def _load_all(self) -> list[RunSlot]:
        for slot in list(self._slots.values()):
            if not slot.is_settled:
                slot.load()
            if slot.is_settled:
                slot.boundary.reset()
                del self._slots[slot.id]
        return list(self._slots.values())
