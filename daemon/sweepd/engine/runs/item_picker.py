"""Picks the items of a run's next batch."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from sweepd.engine.runs.execution.batch_builder import point_of
from sweepd.engine.runs.live_run import LiveRun
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.store import cache, items
from sweepd.store.database import Database, Row

MAX_TASKS_IN_FLIGHT = 20_000
# How far past the items that it wants a run looks for some that fit the batch.
LOOK_AHEAD_ITEMS = 200


class ItemPicker:
    def __init__(
        self,
        run: LiveRun,
        db: Database,
        held_locks: Mapping[str, int],
        has_vacancy: Callable[[JobTemplate], object],
    ) -> None:
        self._run, self._db, self._held_locks = run, db, held_locks
        self._has_vacancy = has_vacancy
        self._tasks, self._now = run.context.tasks, run.context.services.clock.time()
        self._lane: str | None = None
        """Set when the run's first items wait for a lock or a host, and this lane goes ahead."""

    def next_template(self) -> JobTemplate | None:
        """That of the item whose turn it is, if one can start."""
        run = self._run
        run.queue.hold_back("")
        row = run.queue.first_ready()
        if row and self._blocked_lanes(row):
            row = self._first_in_a_free_lane() if self._may_overtake() else None
        template = self._template(row) if row else None
        return template if template and self._first_held(template.limits.locks) is None else None

    def _may_overtake(self) -> bool:
        """A sweep that measures one item at a time keeps to its order."""
        run = self._run
        is_serial = run.definition.measures and (run.sweep.parallelism or 1) == 1
        return self._tasks.has_lanes and not is_serial and run.state.progress.together == 1

    def _first_in_a_free_lane(self) -> Row | None:
        """Steps from one lane to the next, however many items wait in each."""
        passed: Sequence[str] = ()
        for _ in range(len(self._held_locks) + LOOK_AHEAD_ITEMS):
            if not (row := items.ready_past_locks(self._db, self._run.id, self._now, passed)):
                break
            if not (passed := self._blocked_lanes(row)):
                self._lane = row["locks"]
                return row
        return None

    def _blocked_lanes(self, row: Row) -> list[str]:
        """If the item must wait, so must all whose lane begins with these names."""
        names = self.locks_of(row)
        if (held := self._first_held(names)) is not None:
            return names[: held + 1]
        template = self._template(row)
        if template.limits.hosts and not self._has_vacancy(template):
            return self._tasks.lane(json.loads(row["params"]), row["build"]) or [""]
        return []

    def _first_held(self, names: Sequence[str]) -> int | None:
        for at, name in enumerate(names):
            if holder := self._held_locks.get(name):
                if holder != self._run.id:
                    reason = f"waiting for the lock {name}, which run {holder} holds"
                    self._run.queue.hold_back(reason)
                return at
        return None

    def _template(self, row: Row) -> JobTemplate:
        run = self._run
        params = json.loads(row["params"]) if self._tasks.varies_in_shape else {}
        growth = run.sweep.retry.memory_growth(json.loads(row["spent"]))
        return self._tasks.template(params, row["build"], run.state.progress.method, growth)

    def locks_of(self, row: Row) -> list[str]:
        if not self._run.sweep.locks:
            return []
        return self._tasks.locks(json.loads(row["params"]), row["build"])

    def pick(self, template: JobTemplate, job_count: int) -> list[list[Row]]:
        run, limits, progress = self._run, template.limits, self._run.state.progress
        together = progress.together
        per_job = together if together > 1 else template.shape.items_per_job
        per_job = min(per_job, limits.max_tasks_per_job)
        in_flight = sum(len(live.pending) for live in run.batches)
        wanted = min(job_count * per_job, MAX_TASKS_IN_FLIGHT)
        if in_flight + wanted > MAX_TASKS_IN_FLIGHT and in_flight > MAX_TASKS_IN_FLIGHT // 2:
            return []
        is_choosy = run.sweep.locks or limits.learns_pins or self._tasks.attempts_vary_in_shape
        window = wanted + (LOOK_AHEAD_ITEMS if is_choosy else 0)
        rows = items.ready(self._db, run.id, self._now, window, self._lane)
        if self._tasks.remote and len(rows) < wanted and run.state.is_expanding:
            return []  # a fuller batch is moments away
        fitting = self._fitting(template, run.waits.set_aside_duplicates(rows))
        grouped = [list(itertools.islice(fitting, wanted))]
        if together > 1:
            first = progress.round_start
            groups = itertools.groupby(grouped[0], lambda row: (row["turn"] - first) // together)
            grouped = [list(group) for _, group in groups]
        jobs = [
            group[at : at + per_job] for group in grouped for at in range(0, len(group), per_job)
        ]
        return jobs[:job_count]

    def _fitting(self, template: JobTemplate, rows: list[Row]) -> Iterator[Row]:
        """Those that can go in this batch. A sweep that measures keeps to its order."""
        run = self._run
        learning = {
            live.allocation.points[position]
            for live in run.batches
            for position in (live.pending if live.allocation.points else ())
        }
        for row in rows:
            fits = (
                not self._tasks.attempts_vary_in_shape
                or self._template(row).variation == template.variation
            )
            fits = fits and self._first_held(self.locks_of(row)) is None
            if fits and template.limits.learns_pins:
                point = point_of(row)
                if point in learning and cache.learnt_pins(self._db, run.id, point) is None:
                    continue
                learning.add(point)
            if fits:
                yield row
            elif run.definition.measures:
                return
