"""Takes one stored batch through submit, poll, cancel and release, one call at a time."""

import math
import shutil
from pathlib import Path

from sweepd.engine.runs.execution.collector import Result
from sweepd.engine.runs.execution.polling import (
    Poll,
    PollResult,
    TaskUpdate,
    known_secrets,
    poll,
)
from sweepd.engine.runs.execution.recorder import Recorder
from sweepd.engine.runs.live_batch import LiveBatch, RunBatches
from sweepd.engine.runs.needs import is_shared_folder
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.suites.packing import adapted
from sweepd.engine.services.backends import Backend, checked_handle
from sweepd.engine.services.clock import backoff_seconds
from sweepd.model.base.values import Outcome
from sweepd.plugin import Handle, Observation

# An executor may report an outage by an exception of its own, so its jobs are not given up soon.
BUG_PATIENCE_SECONDS = 300
# Long enough for someone to make room on a full disk. The batch's own files may be what fills it.
STORING_PATIENCE_SECONDS = 60


class BatchDriver:
    def __init__(
        self, stage: LiveStage, live: LiveBatch, batches: RunBatches, steps: Steps
    ) -> None:
        self._stage, self._live, self._batches, self._steps = stage, live, batches, steps
        self._scope, self._context = stage.scope, stage.context
        self._poll_at = 0.0
        self._secrets: frozenset[bytes] = frozenset()
        self._unstored_since, self._unstored_polls = math.inf, 0
        self.unstored = ""
        """Why the files of an attempt that has ended could not be kept, if so."""

    @property
    def _backend(self) -> Backend:
        return self._context.services.backend(self._live.allocation.executor)

    def poll_soon(self) -> None:
        self._poll_at = 0

    def advance(self) -> None:
        live, state = self._live, self._live.state
        if live.pending:
            self._decide_stops()
        if not self._scope.workers.is_free(live.name):
            return
        failure = self._scope.workers.failures.get(live.name)
        since = failure and failure.unexpected_since
        if failure and since and self._scope.clock.monotonic() - since > BUG_PATIENCE_SECONDS:
            self._give_up(failure.message)
        elif not live.pending:
            if not self._steps.still_needs(live):
                self._release()
        elif state.stops_sent < len(state.stops):
            self._cancel()
        elif not state.submitted and not state.stops:
            self._submit()
        elif not self._may_poll():
            return
        elif (left := self._poll_at - self._scope.clock.monotonic()) <= 0:
            self._poll()
        else:
            self._scope.waker.wake_in(left)

    def _decide_stops(self) -> None:
        live = self._live
        if self._stage.is_stopping:
            live.stop_jobs(self._scope, live.open_jobs, "cancelled")
        elif limit := live.batch.shape.queue_timeout:
            self._expire_queued_jobs(limit)

    def _expire_queued_jobs(self, limit: float) -> None:
        live, expired = self._live, []
        waits = {live.job_of[p]: s.since for p, s in live.statuses.items() if not s.running}
        if not live.state.submitted and live.name in self._scope.workers.failures:
            waits = dict.fromkeys(live.open_jobs, live.created)
        for job, since in waits.items():
            if (left := since + limit - self._scope.clock.time()) > 0:
                self._scope.waker.wake_in(left)
            elif not live.state.submitted or live.polled_from >= since + limit:
                expired.append(job)
            elif not self._scope.workers.is_busy(
                live.name
            ):  # it may have begun since it was last seen
                self.poll_soon()
        live.stop_jobs(self._scope, expired, "expired")

    # The drivers of servers and of their items change these four.

    def _may_poll(self) -> bool:
        return True

    def _ask(self, asked: Poll) -> PollResult:
        """On a worker."""
        return poll(self._context, asked)

    def _take(self, result: PollResult) -> None:
        self._record(result.updates)

    def _record(self, updates: list[TaskUpdate]) -> None:
        Recorder(self._stage, self._live, self._steps).record(updates)

    def _end_all(self, outcome: Outcome, reason: str) -> None:
        ends = [Observation(position=at, state="ended") for at in sorted(self._live.pending)]
        self._record([TaskUpdate(end, Result(outcome, reason[:1000])) for end in ends])
        self._live.save(self._scope.db)

    def _give_up(self, reason: str) -> None:
        """Its jobs may be running, so they are not tried again."""
        live = self._live
        self._end_all("malformed", f"its executor keeps failing: {reason}")
        self._batches.abandon(live)
        self._scope.workers.forget_failure(live.name)
        self._scope.state.warn(
            f"{live.name} may be left on the executor {live.allocation.executor}"
        )
        self._scope.waker.wake()

    def _submit(self) -> None:
        live, backend, batch = self._live, self._backend, self._live.batch
        handle = live.state.handle

        def work() -> tuple[frozenset[bytes], Handle]:
            secrets, _ = known_secrets(backend, batch, frozenset())
            new = backend.call(lambda it: adapted(it, live.packed).submit(batch, handle))
            return secrets, checked_handle(new)

        def done(submitted: tuple[frozenset[bytes], Handle]) -> None:
            self._secrets, live.state.handle = submitted
            live.state.submitted = True
            live.save(self._scope.db)

        def refused(reason: str) -> None:
            self._end_all("rejected", reason)

        self._scope.workers.start(live.name, work, done, refused, backend.pool)

    def _cancel(self) -> None:
        live, backend, batch = self._live, self._backend, self._live.batch
        handle, jobs = live.state.handle, list(live.state.stops)[live.state.stops_sent :]

        def work() -> Handle:
            new = backend.call(lambda it: adapted(it, live.packed).cancel(batch, handle, jobs))
            return checked_handle(new)

        def done(new: Handle) -> None:
            live.state.handle = new
            live.state.stops_sent += len(jobs)
            live.save(self._scope.db)
            self.poll_soon()

        self._scope.workers.start(live.name, work, done, pool=backend.pool)

    def _poll(self) -> None:
        live, backend, clock = self._live, self._backend, self._scope.clock
        began, waited = clock.time(), clock.monotonic() - self._unstored_since
        asked = Poll(
            batch=live.batch,
            packed=live.packed,
            allocation=live.allocation,
            handle=live.state.handle,
            pending=frozenset(live.pending),
            secrets=self._secrets,
            pins=dict(self._scope.state.progress.pins),
            may_postpone=waited < STORING_PATIENCE_SECONDS
            and not self._scope.state.progress.is_forced,
        )
        # Any time in the past would do. A wake-up during the poll sets 0, and so is not lost.
        self._poll_at = -1

        def done(result: PollResult) -> None:
            live.state.handle, self._secrets = result.handle, result.secrets
            live.polled_from = began
            self._schedule_poll(result)
            self._take(result)
            if result.handle != asked.handle or len(live.pending) < len(asked.pending):
                live.save(self._scope.db)

        self._scope.workers.start(live.name, lambda: self._ask(asked), done, pool=backend.pool)

    def _schedule_poll(self, result: PollResult) -> None:
        now, self.unstored = self._scope.clock.monotonic(), result.unstored
        if result.unstored:
            self._unstored_since = min(self._unstored_since, now)
            self._unstored_polls += 1
            self._poll_at = now + backoff_seconds(self._unstored_polls, 0.5, 10)
            return
        self._unstored_since, self._unstored_polls = math.inf, 0
        if self._poll_at and not result.has_more:
            self._poll_at = now + self._backend.executor.poll_interval

    def _release(self) -> None:
        live, backend, batch = self._live, self._backend, self._live.batch
        handle, parent = live.state.handle, self._context.run.folders.handed

        def work() -> None:
            backend.call(lambda it: adapted(it, live.packed).release(batch, handle))
            for task in batch.tasks if live.allocation.handed else ():
                if not is_shared_folder(folder := parent / Path(task.env["SWEEPD_IN"]).name):
                    shutil.rmtree(folder, ignore_errors=True)  # the rest goes with the run

        self._scope.workers.start(
            live.name, work, lambda _: self._batches.released(live), pool=backend.pool
        )
