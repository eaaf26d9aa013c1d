"""A run that is under way, put together from its parts. The store can rebuild all of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sweepd.engine.runs.ending import Finisher
from sweepd.engine.runs.execution.batch_builder import BUILD_BATCH, BatchBuilder
from sweepd.engine.runs.execution.batch_driver import BatchDriver
from sweepd.engine.runs.execution.polling import TaskUpdate
from sweepd.engine.runs.execution.recorder import Recorder
from sweepd.engine.runs.items.cache_waits import RECHECK, CacheWaits, KeysInFlight
from sweepd.engine.runs.items.expansion import PIN, PLAN, Expansion
from sweepd.engine.runs.items.file_check import CHECK_FILES, FileCheck
from sweepd.engine.runs.items.item_queue import ItemQueue
from sweepd.engine.runs.live_batch import LiveBatch
from sweepd.engine.runs.part import RunScope
from sweepd.engine.runs.publish import PUBLISH, Publisher
from sweepd.engine.runs.run_batches import RunBatches
from sweepd.engine.runs.shell.hold import ShellHold
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.steps.sequence import Steps

# Every change of status is an event, and a short wait is not news.
NEWS_SECONDS = 2
_SLOW_WORK = {
    PIN: "resolving its image or packages",
    PLAN: "choosing items and hashing their inputs",
    CHECK_FILES: "looking for changes in its folder",
    BUILD_BATCH: "preparing a batch",
    PUBLISH: "publishing outputs",
}


@dataclass(frozen=True)
class Conditions:
    """What a run must know of the rest of the daemon, for one pass."""

    paused: str
    is_storage_down: bool
    turns: HostTurns


class LiveRun:
    def __init__(
        self,
        scope: RunScope,
        keys: KeysInFlight,
        on_end: Callable[[], None],
        reload: Callable[[], None],
    ) -> None:
        self._scope = scope
        self.context, self.state = scope.context, scope.state
        self.id, self.definition = scope.context.id, scope.context.definition
        self.sweep = self.definition.sweep
        self.batches = RunBatches(scope)
        self.queue = ItemQueue(scope)
        self.waits = CacheWaits(scope, self.queue, keys)
        self.steps = Steps(scope, self.batches)
        self.builder = BatchBuilder(scope, self.batches, self.queue, self.waits)
        self._expansion = (
            ShellHold(scope, self.steps, self.definition.shell)
            if self.definition.shell
            else Expansion(scope, self.queue, self.steps, reload)
        )
        self._publisher = Publisher(scope)
        self._file_check = FileCheck(scope)
        self._finisher = Finisher(scope, self.batches, self.steps, on_end)
        self._drivers: dict[str, BatchDriver] = {}
        self._position, self._moved_at = (-1, -1), self.context.services.clock.monotonic()
        for live in self.batches:
            if not live.is_step:
                self.waits.hold(live.allocation.keys[position] for position in live.pending)

    @property
    def measures_here(self) -> bool:
        """Its items' figures matter, and other work on the daemon's host would change them."""
        sweep = self.sweep
        has_figures = sweep.parser or sweep.metrics or sweep.source or sweep.steps.build
        return not self.context.tasks.remote and bool(has_figures or self.definition.measures)

    def close(self) -> None:
        """Its memory is being thrown away."""
        self.state.stopping.set()
        self.waits.release_all()

    def advance(self, conditions: Conditions) -> None:
        state = self.state
        if state.phase == "queued":
            state.announce("initializing")
        if self.batches.is_reservation_orphaned():
            self.builder.drop_reservation()
        if not state.has_ended:
            if self._file_check.begin():
                self._expansion.advance(conditions.turns, is_paused=bool(conditions.paused))
            self.waits.advance()
            self.steps.advance(conditions.turns)
            if state.phase == "initializing" and state.counts.succeeded:
                state.announce("running")
            is_published = self._publisher.publish()
            if (
                state.progress.ending
                and self._finisher.stop_items()
                and is_published
                and self.steps.tear_down(conditions.turns)
                and self._file_check.settle()
            ):
                self._finisher.finish(is_storage_down=conditions.is_storage_down)
        if self.batches or self._drivers:
            self._drivers = {live.name: self._driver(live) for live in self.batches}
            for driver in self._drivers.values():
                driver.advance()
        if (position := (state.counts.unfinished, len(self.batches))) != self._position:
            self._position, self._moved_at = position, self.context.services.clock.monotonic()

    def _driver(self, live: LiveBatch) -> BatchDriver:
        return self._drivers.get(live.name) or BatchDriver(
            self._scope, live, self.batches, self.steps, self._record
        )

    def _record(self, live: LiveBatch, updates: list[TaskUpdate]) -> None:
        Recorder(self._scope, live, self.queue, self.waits, self.steps).record(updates)

    def wake(self, woken: set[tuple[str, str | None]]) -> None:
        """Executors have news of these batches. None stands for all of an executor's."""
        for live in self.batches:
            executor = live.allocation.executor
            if (executor, live.name) in woken or (executor, None) in woken:
                self._driver(live).poll_soon()
                if live.is_step and not live.pending:
                    self.steps.suspect_loss()

    def is_asking_the_cache(self) -> bool:
        return any(map(self._scope.workers.is_busy, (PLAN, RECHECK)))

    def status(self, paused: str) -> str:
        """What the run is waiting for, where that is not simply its items."""
        trouble, ending = next(self._troubles(), ""), self.state.progress.ending
        if ending and ending.phase == "cancelled":
            return f"cancelling: {trouble}" if trouble else "cancelling"
        if trouble:
            return f"trying again: {trouble}"
        if step := self.steps.status():
            return step
        if self.state.counts.running or (paused and not ending):
            return paused
        long_ago = self.context.services.clock.time() - NEWS_SECONDS
        for live in self.batches:
            for seen in live.statuses.values():
                if seen.reason and seen.since < long_ago:
                    return f"queued: {seen.reason}"
        if any(live.pending for live in self.batches):
            return ""
        return self._slow_wait() if ending else self.queue.held_back or self._slow_wait()

    def _slow_wait(self) -> str:
        clock, workers = self.context.services.clock, self._scope.workers
        if (left := self._moved_at + NEWS_SECONDS - clock.monotonic()) > 0:
            self._scope.waker.wake_in(left)
            return ""
        if work := next((text for key, text in _SLOW_WORK.items() if workers.is_busy(key)), ""):
            return work
        if self.state.progress.ending:
            return self.steps.slow_wait() or "storing its files and cleaning up"
        return self.steps.slow_wait() or self.queue.slow_wait() or self.waits.slow_wait()

    def _troubles(self) -> Iterator[str]:
        yield from (failure.message for failure in self._scope.workers.failures.values())
        yield from filter(None, (driver.unstored for driver in self._drivers.values()))
