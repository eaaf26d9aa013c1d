"""Takes each stored batch through submit, poll, cancel and release, one call at a time."""

import math
import time

from sweepd.engine.loop import Engine
from sweepd.engine.runs import steps
from sweepd.engine.runs.collector import Result
from sweepd.engine.runs.poll_results import remember_secrets, reports_on
from sweepd.engine.runs.recorder import Recorder, Report
from sweepd.engine.runs.state import LiveBatch, LiveRun
from sweepd.engine.services.backends import Backend
from sweepd.model.run.progress import step_at
from sweepd.plugin import Handle, Observation
from sweepd.store import batches

MOST_ENDS_AT_ONCE = 2000


def drive(engine: Engine, run: LiveRun, live: LiveBatch) -> None:
    backend, state = engine.services.backend(live.claim.executor), live.state
    if live.pending:
        _decide_stops(engine, run, live)
    if not engine.workers.is_free(live.name):
        return
    if not live.pending:
        if not (live.is_step and steps.is_still_needed(run, live)):
            _release(engine, run, live, backend)
    elif state.stops_sent < len(state.stops):
        _cancel(engine, live, backend)
    elif not state.submitted and not state.stops:
        _submit(engine, run, live, backend)
    elif time.monotonic() >= live.poll_at:
        _poll(engine, run, live, backend)
    else:
        engine.wake_at(live.poll_at)


def _save(engine: Engine, live: LiveBatch) -> None:
    batches.save_state(engine.db, live.name, live.state_json())


def _decide_stops(engine: Engine, run: LiveRun, live: LiveBatch) -> None:
    stops, before = live.state.stops, len(live.state.stops)
    is_teardown = live.is_step and step_at(live.batch.tasks[0].index)[1] == "teardown"
    if run.progress.ending and (run.progress.is_forced or not is_teardown):
        for job in live.open_jobs:
            stops.setdefault(job, "cancelled")
    elif limit := live.batch.shape.queue_timeout:
        waits = {live.job_of[p]: s.since for p, s in live.sightings.items() if not s.running}
        if not live.state.submitted and live.name in engine.workers.troubles:
            waits = dict.fromkeys(live.open_jobs, live.created)
        for job, since in waits.items():
            if (left := since + limit - time.time()) > 0:
                engine.wake_in(left)
            elif not live.state.submitted or live.polled_from >= since + limit:
                stops.setdefault(job, "expired")
            elif live.poll_at != math.inf:  # it may have begun since it was last seen queued
                live.poll_at = 0
    if len(stops) > before:
        _save(engine, live)
        if not before:  # a stop should not sit out the back-off of the call that it replaces
            engine.workers.troubles.pop(live.name, None)


def _submit(engine: Engine, run: LiveRun, live: LiveBatch, backend: Backend) -> None:
    handle = live.state.handle

    def done(new: Handle) -> None:
        live.state.handle, live.state.submitted = new, True
        _save(engine, live)

    def refused(reason: str) -> None:
        reports = [
            Report(Observation(position=position, state="ended"), Result("rejected", reason[:1000]))
            for position in sorted(live.pending)
        ]
        Recorder(engine, run, live).record(reports)
        _save(engine, live)

    def work() -> Handle:
        remember_secrets(live, backend)
        return backend.call(lambda executor: executor.submit(live.batch, handle))

    engine.workers.start(live.name, work, done, refused, backend.pool)


def _cancel(engine: Engine, live: LiveBatch, backend: Backend) -> None:
    handle, jobs = live.state.handle, list(live.state.stops)[live.state.stops_sent :]

    def done(new: Handle) -> None:
        live.state.handle, live.poll_at = new, 0
        live.state.stops_sent += len(jobs)
        _save(engine, live)

    def work() -> Handle:
        return backend.call(lambda executor: executor.cancel(live.batch, handle, jobs))

    engine.workers.start(live.name, work, done, pool=backend.pool)


def _poll(engine: Engine, run: LiveRun, live: LiveBatch, backend: Backend) -> None:
    handle, pending, began = live.state.handle, frozenset(live.pending), time.time()
    live.poll_at = math.inf  # a wake-up during the poll sets it to 0, and so is not lost

    def work() -> tuple[list[Report], Handle]:
        try:
            seen, new = backend.call(lambda executor: executor.poll(live.batch, handle, pending))
            wanted = {each.position: each for each in seen if each.position in pending}
            if len(wanted) > MOST_ENDS_AT_ONCE:
                ends = [at for at, each in wanted.items() if each.state == "ended"]
                for position in ends[MOST_ENDS_AT_ONCE:]:
                    del wanted[position]
                    live.poll_at = 0
            return reports_on(engine, run, live, backend, list(wanted.values())), new
        except BaseException:
            live.poll_at = 0
            raise

    def done(polled: tuple[list[Report], Handle]) -> None:
        reports, live.state.handle = polled
        live.polled_from = began
        live.poll_at = min(live.poll_at, time.monotonic() + backend.executor.poll_interval)
        Recorder(engine, run, live).record(reports)
        if live.state.handle != handle or len(live.pending) < len(pending):
            _save(engine, live)

    engine.workers.start(live.name, work, done, pool=backend.pool)


def _release(engine: Engine, run: LiveRun, live: LiveBatch, backend: Backend) -> None:
    def done(_: None) -> None:
        batches.delete(engine.db, live.name)
        del run.batches[live.name]

    def work() -> None:
        backend.call(lambda executor: executor.release(live.batch, live.state.handle))

    engine.workers.start(live.name, work, done, pool=backend.pool)
