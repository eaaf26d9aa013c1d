"""One stage of a live run: the queue of its items, from their rows until they have ended.

An item is `ready` if the scheduler may pick it. It is `waiting` if it needs an item of an earlier
stage, or if another item with its cache key is running, whose result it will then take. When what
it waited for has ended, a worker looks at it again, exactly as when its row was made.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable

from sweepd.engine.runs.context import Scope, StageContext
from sweepd.engine.runs.live_batch import Allocation, LiveBatch, RunBatches
from sweepd.engine.runs.reuse import Decision, Order, Reuse
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.progress import StageProgress
from sweepd.model.run.sample import Planned
from sweepd.store import cache, items, publications
from sweepd.store.database import Row
from sweepd.store.items import AWAITS_KEY, AWAITS_VERDICT, ItemStatus, NewItem
from sweepd.store.upkeep import retention

LOOK = "look"
ITEMS_TO_LOOK_AT = 2000
CANCELS_AT_ONCE = 10_000
# This is more than the scheduler has in flight and picks at once, so it cuts no batch short.
MAX_ROWS_AHEAD = 50_000

Statuses = list[tuple[int, ItemStatus]]
"""Pairs of an item's id and its new status."""


class KeysInFlight:
    """The cache keys of the items that all runs have launched."""

    def __init__(self) -> None:
        self._counts: Counter[bytes] = Counter()
        self.releases = 0
        """Rises whenever a key is given up."""

    def __contains__(self, key: object) -> bool:
        return key in self._counts

    def add(self, keys: list[bytes]) -> None:
        self._counts.update(keys)

    def remove(self, keys: list[bytes]) -> None:
        _take_out(self._counts, keys)
        self.releases += bool(keys)


def _take_out(counts: Counter[bytes], keys: list[bytes]) -> None:
    for key in keys:
        if (count := counts.pop(key)) > 1:
            counts[key] = count - 1


class LiveStage:
    """Stores the statuses of a stage's items, counts them, and wakes those that wait."""

    def __init__(
        self,
        scope: Scope,
        context: StageContext,
        progress: StageProgress,
        batches: RunBatches,
        reuse: Reuse,
        in_flight: KeysInFlight,
        on_statuses: Callable[["LiveStage", Statuses], None],
    ) -> None:
        """`on_statuses` hears of each new status, in the transaction that stores it."""
        self.scope, self.context, self.progress, self.reuse = scope, context, progress, reuse
        self.name, self.step = context.stage.name, context.stage.step
        self.definition, self.sweep = context.definition, context.sweep
        self._batches, self._in_flight, self._on_statuses = batches, in_flight, on_statuses

        self.reserved: Allocation | None = None
        """What the batch that a worker is preparing will take. A stage prepares one at a time."""
        self.last_dispatch = -math.inf
        self.seconds_per_job: float | None = None
        self.held_back = ""
        """The lock or the build that its ready items wait for, in words."""
        self.awaited_executor = ""
        self._ready_at = 0.0
        """The Unix time before which no item is ready."""
        self._paused_until = 0.0
        if scope.state.phase == "running":
            self._pause()

        self._held_keys: Counter[bytes] = Counter()
        # After a restart it is not known what has ended meanwhile, so every wait is looked into.
        self._may_have_due = self._awaits_keys = self._awaits_verdicts = bool(progress.counts.total)
        self._releases_seen = self._verdicts_seen = -1
        for live in self.batches:
            self.hold_keys(live.allocation.keys[position] for position in live.pending)
        progress.counts.running = sum(
            status.running for live in self.batches for status in live.statuses.values()
        )

    def job(self, purpose: str) -> str:
        """The key of this stage's worker for one purpose."""
        return f"{self.name}: {purpose}"

    @property
    def batches(self) -> list[LiveBatch]:
        return [live for live in self._batches if live.allocation.stage == self.name]

    @property
    def has_items_in_flight(self) -> bool:
        return self.reserved is not None or any(live.pending for live in self.batches)

    @property
    def is_stopping(self) -> bool:
        """Nothing more of it may start. A teardown goes on after the run has begun to end."""
        progress = self.scope.state.progress
        return progress.ending is not None and (self.step != "teardown" or progress.is_forced)

    @property
    def measures_here(self) -> bool:
        """Its items' figures matter, and other work on the daemon's host would change them."""
        sweep = self.sweep
        has_figures = sweep.parser or sweep.metrics or sweep.source or sweep.steps.build
        return not self.context.tasks.remote and bool(has_figures or self.definition.measures)

    @property
    def wants_rows(self) -> bool:
        """Whether more items should get rows now. Few are made ahead, to keep a cancel quick.

        A cancelled stage gives rows to the rest of its items unless they are very many. A later
        stage needs all the rows before it starts, and with lanes any item may be the next to run.
        With a late axis, `fail_fast` knows the stage's size only once all its rows are made.
        """
        progress, stages = self.progress, self.scope.state.progress.stages
        if self.is_stopping:
            return progress.unmade <= MAX_ROWS_AHEAD
        if progress.counts.unfinished - progress.unmade < MAX_ROWS_AHEAD:
            return True
        is_needed = any(self.name in each.needs for each in stages)
        needs_size = self.sweep.fail_fast and bool(self.definition.late_axes)
        return is_needed or needs_size or self.context.tasks.has_lanes

    def slow_wait(self) -> str:
        """What the stage is waiting for, in words, if that is known."""
        if self.awaited_executor and self.step:  # a step waits for no slot
            return f"waiting for an exclusive item on the executor {self.awaited_executor}"
        if self.awaited_executor:
            return f"waiting for its turn on the executor {self.awaited_executor}"
        if self.scope.clock.time() < self._ready_at < math.inf:
            return "waiting to try items again"
        if self._awaits_keys and self.step == "build":
            return "waiting for another run to make the same build"
        return "waiting for the same items in another run" if self._awaits_keys else ""

    # What the scheduler asks.

    def is_due(self) -> bool:
        """Whether an item may be ready to start now."""
        clock = self.scope.clock
        wait = max(self._ready_at - clock.time(), self._paused_until - clock.monotonic())
        if wait > 0:
            self.scope.waker.wake_in(wait)
        return wait <= 0

    def first_ready(self) -> Row | None:
        scope, now = self.scope, self.scope.clock.time()
        if rows := items.ready(scope.db, scope.state.id, self.name, now, 1):
            return rows[0]
        self._ready_at = items.next_due(scope.db, scope.state.id, self.name) or math.inf
        scope.waker.wake_in(self._ready_at - now)
        return None

    def set_aside_duplicates(self, rows: list[Row]) -> list[Row]:
        """Makes those wait whose result is on its way, or has just come. Returns the others."""
        scope = self.scope
        if waiting := self.reuse.duplicates(scope.db, rows, self._in_flight):
            items.set_waiting(scope.db, scope.state.id, waiting, AWAITS_KEY)
            self._awaits_keys, self._releases_seen = True, -1
            scope.waker.wake()
        return [row for row in rows if row["idx"] not in waiting]

    # What launching and recording tell it.

    def items_became_ready(self) -> None:
        self._ready_at = 0

    def batch_dispatched(self) -> None:
        self.last_dispatch, self.held_back = self.scope.clock.monotonic(), ""
        self._pause()

    def jobs_ended(self, seconds_per_job: float | None) -> None:
        if seconds_per_job is not None:
            self.seconds_per_job = seconds_per_job
        self._pause()

    def _pause(self) -> None:
        self._paused_until = self.scope.clock.monotonic() + self.sweep.pause

    def hold_keys(self, keys: Iterable[bytes | None]) -> None:
        given = list(filter(None, keys))
        self._held_keys.update(given)
        self._in_flight.add(given)

    def release_keys(self, keys: Iterable[bytes | None]) -> None:
        given = list(filter(None, keys))
        _take_out(self._held_keys, given)
        self._in_flight.remove(given)

    def release_all_keys(self) -> None:
        self.release_keys(self._held_keys.elements())

    def end_reservation(self) -> None:
        if self.reserved:
            self.release_keys(self.reserved.keys)
        self.reserved = None

    # Storing items and their statuses.

    def add(self, new: list[NewItem]) -> None:
        """Stores new items. They are in the stage's total already."""
        items.insert(self.scope.db, self.scope.state.id, self.name, self.progress.round, new)
        self._account_for([(item.idx, item.status) for item in new])
        self._verdicts_seen = -1  # one may have come while the rows were being made

    def set_statuses(self, statuses: Statuses) -> None:
        items.set_statuses(self.scope.db, self.scope.state.id, statuses)
        self._account_for(statuses)

    def _account_for(self, statuses: Statuses) -> None:
        db, run, counts = self.scope.db, self.scope.state.id, self.progress.counts
        lenders, waiting = [], []
        for item_id, status in statuses:
            if status.state == "succeeded":
                counts.succeeded += 1
                if status.cached:
                    lenders.append(status.result_run)
            elif status.state == "failed":
                counts.failed += 1
            elif status.state == "cancelled":
                counts.cancelled += 1
                self.progress.unmet += status.failure == "need"
            elif status.state == "ready":
                self.items_became_ready()
            else:
                waiting.append(item_id)
                self._awaits_verdicts |= status.waits_for == AWAITS_VERDICT
        if waiting:
            # What an item waits for may have ended while the worker was looking.
            items.wake_if_ended(db, run, waiting)
            self._may_have_due = True
        if lenders:
            counts.cached += len(lenders)
            retention.note_loans(db, run, lenders)
            if not self.step:
                self.context.services.meter.cache_hits.inc(len(lenders))
        if self.sweep.publish:
            successes = [item_id for item_id, status in statuses if status.state == "succeeded"]
            publications.mark_due(db, run, successes)
        self._on_statuses(self, statuses)

    def reopen(self, row: Row, status: ItemStatus) -> None:
        """Takes back an item's success, because what it made has been lost."""
        self.progress.counts.succeeded -= 1
        self.progress.counts.cached -= row["cached"]
        if not row["cached"]:
            items.count_attempt(self.scope.db, self.scope.state.id, row["idx"])
        self.set_statuses([(row["idx"], status)])

    def cancel_unlaunched(self) -> None:
        scope, counts = self.scope, self.progress.counts
        if counts.unfinished and not self.reserved:
            cancelled = items.cancel_unlaunched(
                scope.db, scope.state.id, self.name, CANCELS_AT_ONCE
            )
            counts.cancelled += cancelled
            if cancelled:
                scope.waker.wake()

    # Waiting items.

    def needed_items_ended(self, statuses: Statuses) -> None:
        """An earlier stage has stored these statuses."""
        ended = [item_id for item_id, status in statuses if status.state in FINAL_PHASES]
        if ended and self.progress.counts.unfinished:
            items.wake_waiters(self.scope.db, self.scope.state.id, self.name, ended)
            self._may_have_due = True

    def look_at_waiting(self, verdicts: int) -> None:
        """Decides again about the items whose wait is over, which have no `waits_for`.

        `verdicts` counts the run's stages of which it is known whether they pass. When it rises,
        the items that wait for a verdict are woken.
        """
        scope, key = self.scope, self.job(LOOK)
        if self.is_stopping or not scope.workers.is_free(key):
            return
        db, run = scope.db, scope.state.id
        if self._awaits_keys and self._releases_seen != self._in_flight.releases:
            self._releases_seen = self._in_flight.releases
            waiters = items.waiters(db, run, self.name, AWAITS_KEY)
            free = [row["idx"] for row in waiters if row["key"] not in self._in_flight]
            items.set_waiting(db, run, free, None)
            self._awaits_keys = len(free) < len(waiters)
            self._may_have_due |= bool(free)
        if self._awaits_verdicts and self._verdicts_seen != verdicts:
            items.wake_waiters(db, run, self.name, [AWAITS_VERDICT])
            self._awaits_verdicts, self._may_have_due = False, True
        self._verdicts_seen = verdicts
        if not self._may_have_due:
            return
        # A build's key is slow to make, and the first build should not wait for all the others'.
        rows = items.waiters(db, run, self.name, None, 1 if self.step else ITEMS_TO_LOOK_AT)
        self._may_have_due = bool(rows)
        if rows:
            self._look_again(key, rows)

    def _look_again(self, key: str, rows: list[Row]) -> None:
        scope, ids = self.scope, [row["idx"] for row in rows]
        planned = [
            Planned(
                row["idx"], json.loads(row["params"]), row["repetition"], row["build"], row["role"]
            )
            for row in rows
        ]
        keys = {row["idx"]: row["key"] for row in rows}
        order = Order(planned, first_id=0, pins=dict(scope.state.progress.pins), keys=keys)

        def done(decision: Decision) -> None:
            if not self.is_stopping:
                self.note(decision)
                items.set_keys(scope.db, scope.state.id, zip(ids, decision.keys, strict=True))
                self.set_statuses(list(zip(ids, decision.statuses, strict=True)))

        scope.workers.start(key, lambda: self.reuse.decide(order), done, scope.state.fail)

    def note(self, decision: Decision) -> None:
        """Stores a decision's warnings, and what its keys were made from."""
        cache.remember_parts(self.scope.db, decision.parts)
        for warning in decision.warnings:
            self.scope.state.warn(warning)
