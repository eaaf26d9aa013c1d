"""When a run's next items may start, and what becomes of those that end."""

import math

from sweepd.engine.runs.part import Part, RunScope
from sweepd.store import items, publications
from sweepd.store.database import Row
from sweepd.store.items import ItemStatus, NewItem
from sweepd.store.upkeep import retention


class ItemQueue(Part):
    def __init__(self, scope: RunScope) -> None:
        super().__init__(scope)
        self.last_dispatch = -math.inf
        self.seconds_per_job: float | None = None
        self.held_back = ""
        """The lock or the build that it waits for, in words."""
        self.awaited_executor = ""
        self._ready_at = 0.0
        """Unix time before which no item is ready."""
        self._paused_until = 0.0
        if self._state.phase == "running":
            self._pause()

    def is_due(self) -> bool:
        clock = self._clock
        wait = max(self._ready_at - clock.time(), self._paused_until - clock.monotonic())
        if wait > 0:
            self._waker.wake_in(wait)
        return wait <= 0

    def first_ready(self) -> Row | None:
        now = self._clock.time()
        if rows := items.ready(self._db, self._id, now, 1):
            return rows[0]
        self._ready_at = items.next_due(self._db, self._id) or math.inf
        self._waker.wake_in(self._ready_at - now)
        return None

    def slow_wait(self) -> str:
        if self.awaited_executor:
            return f"waiting for its turn on the executor {self.awaited_executor}"
        return "waiting to try items again" * (self._clock.time() < self._ready_at < math.inf)

    def await_executor(self, name: str) -> None:
        self.awaited_executor = name

    def hold_back(self, reason: str) -> None:
        self.held_back = reason

    def items_became_ready(self) -> None:
        self._ready_at = 0

    def batch_dispatched(self) -> None:
        self.last_dispatch, self.held_back = self._clock.monotonic(), ""
        self._pause()

    def jobs_ended(self, seconds_per_job: float | None) -> None:
        if seconds_per_job is not None:
            self.seconds_per_job = seconds_per_job
        self._pause()

    def _pause(self) -> None:
        self._paused_until = self._clock.monotonic() + self._sweep.pause

    def add(self, new: list[NewItem]) -> None:
        items.insert(self._db, self._id, self._state.progress.round, new)
        self._account_for([(item.idx, item.status) for item in new])
        self.items_became_ready()

    def set_statuses(self, statuses: list[tuple[int, ItemStatus]]) -> None:
        items.set_statuses(self._db, self._id, statuses)
        self._account_for(statuses)

    def _account_for(self, statuses: list[tuple[int, ItemStatus]]) -> None:
        self._state.count(status for _, status in statuses)
        if lenders := [status.result_run for _, status in statuses if status.cached]:
            self._services.meter.cache_hits.inc(len(lenders))
            retention.note_loans(self._db, self._id, lenders)
        if self._sweep.publish:
            successes = [index for index, status in statuses if status.state == "succeeded"]
            publications.mark_due(self._db, self._id, successes)
