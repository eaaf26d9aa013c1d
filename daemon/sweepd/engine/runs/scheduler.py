"""Shares executors between runs, and picks the items of each next batch."""

import itertools
import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from sweepd.engine.loop import Engine
from sweepd.engine.runs import batch_builder, expansion
from sweepd.engine.runs.state import Claim, LiveRun
from sweepd.engine.runs.task_factory import Form
from sweepd.model.base.errors import Refused
from sweepd.store import cache, items
from sweepd.store.database import Row

# Where runs compete for slots, a batch should last about this long: short enough for the others'
# turn to come, long enough for the cost of a batch not to show.
TURN_SECONDS = 1.5
MOST_TASKS_IN_FLIGHT = 20_000
# How far past the items that it wants a run looks for some whose locks are free.
LOOK_AHEAD_ITEMS = 200


class Dispatcher:
    """For one pass."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._in_use: Counter[str] = Counter()
        self._by_run: Counter[int] = Counter()
        self._busy: set[str] = set()
        self._closed: set[str] = set()
        self._served_first: dict[str, int] = {}
        self._locks: dict[str, int] = {}
        """For each lock that is held, the run that holds it."""
        for run in engine.runs.values():
            for batch in run.batches.values():
                self._take(run, batch.claim, batch.slots_in_use, is_active=bool(batch.pending))
            if run.forming:
                self._take(run, run.forming, run.forming.width, is_active=True)

    def _take(self, run: LiveRun, claim: Claim, slots: int, *, is_active: bool) -> None:
        self._in_use[claim.executor] += slots
        self._by_run[run.id] += slots
        self._locks |= dict.fromkeys(claim.locks, run.id)
        if is_active:
            self._busy.add(claim.executor)
            if claim.exclusive:
                self._closed.add(claim.executor)

    def dispatch(self) -> None:
        eager = [run for run in self._engine.runs.values() if self._is_eager(run)]
        eager.sort(key=lambda run: (-run.sweep.priority, self._by_run[run.id], run.last_dispatch))
        for place, run in enumerate(eager):
            name = run.definition.executor
            if name in self._closed:
                continue
            rivals = sum(
                other.definition.executor == name and other.sweep.priority == run.sweep.priority
                for other in eager[place:]
            )
            key = ("dispatch", run.id)
            if not self._engine.workers.is_free(key):
                continue
            if run.sweep.priority < self._served_first.get(name, run.sweep.priority):
                continue
            with self._engine.blaming(key):
                try:
                    self._serve(run, rivals)
                except Refused as error:
                    run.fail(str(error))
                    self._engine.wake()
            if run.forming:  # it may want the slots that are left, once this batch is stored
                self._served_first.setdefault(name, run.sweep.priority)

    def _is_eager(self, run: LiveRun) -> bool:
        if not run.is_loaded or run.progress.ending or not run.counts.unfinished:
            return False
        wait = max(run.ready_at - time.time(), run.paused_until - time.monotonic())
        if wait > 0:
            self._engine.wake_in(wait)
        return wait <= 0 and self._room_in(run) > 0

    def _room_in(self, run: LiveRun) -> float:
        limit = run.sweep.parallelism or (1 if run.definition.measures else math.inf)
        return limit - self._by_run[run.id]

    def _serve(self, run: LiveRun, rivals: int) -> None:
        engine, backend = self._engine, self._engine.services.backend(run.definition.executor)
        slots = backend.executor.slots
        free = math.inf if slots is None else slots - self._in_use[backend.name]
        if free <= 0 or run.forming or not engine.workers.is_free(("form", run.id)):
            return
        run.held_back = ""
        if not (first := items.ready(engine.db, run.id, time.time(), 1)):
            run.ready_at = items.next_due(engine.db, run.id) or math.inf
            engine.wake_in(run.ready_at - time.time())
            return
        form = self._form(run, first[0])
        exclusive = run.sweep.exclusive and not form.limits.isolates
        if exclusive and backend.name in self._busy:
            self._closed.add(backend.name)  # or it would never be empty
            return
        if self._is_locked_out(run, form.limits.locks):
            return
        alone = exclusive or run.sweep.locks or run.sweep.pause
        # With at most half of the slots, one batch keeps running while the next is being formed.
        share = free if slots is None else math.ceil(min(free / rivals, slots / 2))
        width = int(min(1 if alone else share, self._room_in(run), form.limits.max_jobs))
        if jobs := self._pick(run, form, self._job_count(run, form, width, slots is not None)):
            locks = [name for job in jobs for row in job for name in self._locks_of(run, row)]
            claim = Claim(
                backend.name, min(width, len(jobs)), [*form.limits.locks, *locks], exclusive
            )
            if form.limits.learns_pins:
                claim.points = [batch_builder.point_of(row) for job in jobs for row in job]
            batch_builder.form_batch(engine, run, form, jobs, claim)
            self._take(run, claim, claim.width, is_active=True)
            run.last_dispatch = time.monotonic()
            run.paused_until = run.last_dispatch + run.sweep.pause

    def _is_locked_out(self, run: LiveRun, names: Sequence[str]) -> bool:
        held = next((name for name in names if name in self._locks), None)
        if held is not None and self._locks[held] != run.id:
            run.held_back = f"waiting for the lock {held}, which run {self._locks[held]} holds"
        return held is not None

    def _job_count(self, run: LiveRun, form: Form, width: int, is_shared: bool) -> int:
        if not form.limits.throttles or run.sweep.locks or run.sweep.pause:
            return width
        if not is_shared:
            return form.limits.max_jobs
        turns = int(TURN_SECONDS / max(run.seconds_per_job or TURN_SECONDS, 1e-4))
        if run.sweep.fail_fast:  # what is handed over may start before a failure is seen
            turns = min(turns, run.counts.succeeded // 10)
        return min(width * max(turns, 1), form.limits.max_jobs)

    def _form(self, run: LiveRun, row: Row) -> Form:
        params = json.loads(row["params"]) if run.recipe.varies_in_shape else {}
        return run.recipe.form(params, row["build"])

    def _locks_of(self, run: LiveRun, row: Row) -> list[str]:
        return run.recipe.locks(json.loads(row["params"]), row["build"]) if run.sweep.locks else []

    def _pick(self, run: LiveRun, form: Form, job_count: int) -> list[list[Row]]:
        together = run.progress.together
        per_job = together if together > 1 else form.shape.items_per_job
        per_job = min(per_job, form.limits.max_tasks_per_job)
        in_flight = sum(len(batch.pending) for batch in run.batches.values())
        wanted = min(job_count * per_job, MOST_TASKS_IN_FLIGHT)
        if in_flight + wanted > MOST_TASKS_IN_FLIGHT and in_flight > MOST_TASKS_IN_FLIGHT // 2:
            return []
        is_choosy = run.sweep.locks or form.limits.learns_pins or run.recipe.varies_in_shape
        window = wanted + (LOOK_AHEAD_ITEMS if is_choosy else 0)
        rows = items.ready(self._engine.db, run.id, time.time(), window)
        if run.recipe.remote and len(rows) < wanted and expansion.is_expanding(run):
            return []  # a fuller batch is moments away
        rows = list(itertools.islice(self._fitting(run, form, self._unclaimed(run, rows)), wanted))
        if together > 1:
            first = run.progress.round_start
            groups = itertools.groupby(rows, lambda row: (row["turn"] - first) // together)
            grouped = [list(group) for _, group in groups]
        else:
            grouped = [rows]
        jobs = [
            group[at : at + per_job] for group in grouped for at in range(0, len(group), per_job)
        ]
        return jobs[:job_count]

    def _unclaimed(self, run: LiveRun, rows: list[Row]) -> list[Row]:
        """Set aside items whose key another has in hand, or has stored since they last looked."""
        keys = [row["key"] for row in rows if row["key"]]
        if not keys or run.definition.options.fresh:
            return rows
        engine = self._engine
        stored = {key: entry.created for key, entry in cache.find(engine.db, keys).items()}
        waiting = {
            row["idx"]
            for row in rows
            if row["key"] in engine.keys_in_flight
            or stored.get(row["key"], row["seen"]) != row["seen"]
        }
        if waiting:
            items.set_state(engine.db, run.id, waiting, "waiting")
            run.has_waiting, run.recheck_after = True, -1
            engine.wake()
        return [row for row in rows if row["idx"] not in waiting]

    def _fitting(self, run: LiveRun, form: Form, rows: list[Row]) -> Iterator[Row]:
        """Those that can go in this batch. A sweep that measures keeps to its order."""
        learning = {
            batch.claim.points[position]
            for batch in run.batches.values()
            for position in (batch.pending if batch.claim.points else ())
        }
        for row in rows:
            fits = (
                not run.recipe.varies_in_shape or self._form(run, row).variation == form.variation
            )
            fits = fits and not self._is_locked_out(run, self._locks_of(run, row))
            if fits and form.limits.learns_pins:
                point = batch_builder.point_of(row)
                if point in learning and cache.learnt_pins(self._engine.db, run.id, point) is None:
                    continue
                learning.add(point)
            if fits:
                run.held_back = ""
                yield row
            elif run.definition.measures:
                return
