"""Shares executors, their hosts and locks between the stages of all runs, and picks their items."""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from sweepd.engine.runs.execution.launching import PREPARE, launch, point_of
from sweepd.engine.runs.expansion import PLAN
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.live_run import LiveRun
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.host_turns import GAP_SECONDS, HostTurns, HostUse
from sweepd.engine.runs.suites.packing import MAX_TASKS_IN_A_JOB
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import Refused
from sweepd.model.base.units import format_quantity
from sweepd.store import cache, items
from sweepd.store.database import Row

MAX_TASKS_IN_FLIGHT = 20_000
# How far past the items that it wants a run looks for some that fit the batch.
LOOK_AHEAD_ITEMS = 200
# How many jobs a suite's round is spread over, on an executor that has no number of slots.
DEFAULT_SUITE_JOBS = 4


class ItemPicker:
    """Picks the items of a stage's next batch."""

    def __init__(
        self,
        stage: LiveStage,
        held_locks: Mapping[str, int],
        has_vacancy: Callable[[JobTemplate], object],
    ) -> None:
        self._stage, self._held_locks = stage, held_locks
        self._db, self._run = stage.scope.db, stage.scope.state.id
        self._has_vacancy = has_vacancy
        self._tasks, self._now = stage.context.tasks, stage.context.services.clock.time()
        self._lane: str | None = None
        """Set when the stage's first items wait for a lock or a host, and this lane goes ahead."""

    def next_template(self) -> JobTemplate | None:
        """That of the item whose turn it is, if one can start."""
        stage = self._stage
        stage.held_back = ""
        row = stage.first_ready()
        if row and self._blocked_lanes(row):
            row = self._first_in_a_free_lane() if self._may_overtake() else None
        template = self._template(row) if row else None
        return template if template and self._first_held(template.limits.locks) is None else None

    def _may_overtake(self) -> bool:
        """A sweep that measures one item at a time keeps to its order."""
        stage = self._stage
        is_serial = stage.definition.measures and (stage.sweep.parallelism or 1) == 1
        return self._tasks.has_lanes and not is_serial and stage.progress.together == 1

    def _first_in_a_free_lane(self) -> Row | None:
        """Steps from one lane to the next, however many items wait in each."""
        passed: Sequence[str] = ()
        for _ in range(len(self._held_locks) + LOOK_AHEAD_ITEMS):
            if not (
                row := items.ready_past_locks(
                    self._db, self._run, self._stage.name, self._now, passed
                )
            ):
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
                if holder != self._run:
                    reason = f"waiting for the lock {name}, which run {holder} holds"
                    self._stage.held_back = reason
                return at
        return None

    def _template(self, row: Row) -> JobTemplate:
        stage = self._stage
        params = json.loads(row["params"]) if self._tasks.varies_in_shape else {}
        growth = stage.sweep.retry.memory_growth(json.loads(row["spent"]))
        return self._tasks.template(params, row["build"], stage.progress.method, growth)

    def locks_of(self, row: Row) -> list[str]:
        if not self._stage.sweep.locks:
            return []
        return self._tasks.locks(json.loads(row["params"]), row["build"])

    def pick(self, template: JobTemplate, job_count: int) -> list[list[Row]]:
        stage, limits, progress = self._stage, template.limits, self._stage.progress
        together = progress.together
        per_job = together if together > 1 else template.shape.items_per_job
        per_job = min(per_job, limits.max_tasks_per_job)
        in_flight = sum(len(live.pending) for live in stage.batches)
        wanted = min(job_count * per_job, MAX_TASKS_IN_FLIGHT)
        if in_flight + wanted > MAX_TASKS_IN_FLIGHT and in_flight > MAX_TASKS_IN_FLIGHT // 2:
            return []
        is_choosy = stage.sweep.locks or limits.learns_pins or self._tasks.attempts_vary_in_shape
        window = wanted + (LOOK_AHEAD_ITEMS if is_choosy else 0)
        rows = items.ready(self._db, self._run, stage.name, self._now, window, self._lane)
        # The round's other items may instead be waiting for these, as those of another setup do.
        is_making_rows = progress.is_expanding and stage.scope.workers.is_busy(stage.job(PLAN))
        if self._tasks.remote and len(rows) < wanted and is_making_rows:
            return []  # a fuller batch is moments away
        fitting = self._fitting(template, stage.set_aside_duplicates(rows))
        grouped = [list(itertools.islice(fitting, wanted))]
        if together > 1:
            groups = itertools.groupby(grouped[0], lambda row: progress.group_of(row["turn"]))
            grouped = [list(group) for _, group in groups]
        jobs = [
            group[at : at + per_job] for group in grouped for at in range(0, len(group), per_job)
        ]
        return jobs[:job_count]

    def pick_packed(self, template: JobTemplate, job_count: int, slots: int) -> list[list[Row]]:
        """Shares a suite's ready items out among `slots` jobs, and returns `job_count` of them.

        Each job pays for starting its harness once for each repetition in it, so it gets as few
        repetitions as may be.
        """
        stage, progress = self._stage, self._stage.progress
        wanted = min(slots * MAX_TASKS_IN_A_JOB, MAX_TASKS_IN_FLIGHT)
        rows = items.ready(self._db, self._run, stage.name, self._now, wanted + 1, self._lane)
        is_making_rows = progress.is_expanding and stage.scope.workers.is_busy(stage.job(PLAN))
        if len(rows) <= wanted and is_making_rows:
            return []
        fitting = self._fitting(template, stage.set_aside_duplicates(rows))
        blocks = [list(block) for _, block in itertools.groupby(fitting, self._block_of)]
        if len(rows) > wanted and len(blocks) > 1:
            blocks.pop()  # the rest of it may lie beyond the rows that were read
        blocks.sort(key=lambda block: block[0]["repetition"])
        count = min(slots, len(blocks))
        ends = [len(blocks) * number // max(count, 1) for number in range(count + 1)]
        shares = itertools.islice(itertools.pairwise(ends), job_count)
        return [[row for block in blocks[start:end] for row in block] for start, end in shares]

    def _block_of(self, row: Row) -> object:
        """Consecutive items that agree in this are compared, and so must share a machine."""
        stage = self._stage
        if stage.progress.together > 1:
            return stage.progress.group_of(row["turn"])
        params = json.loads(row["params"])
        return [row["repetition"], *map(params.get, stage.definition.space.all_workloads.names)]

    def _fitting(self, template: JobTemplate, rows: list[Row]) -> Iterator[Row]:
        """Those that can go in this batch. A sweep that measures keeps to its order."""
        stage = self._stage
        learning = {
            live.allocation.points[position]
            for live in stage.batches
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
                if point in learning and cache.learnt_pins(self._db, self._run, point) is None:
                    continue
                learning.add(point)
            if fits:
                yield row
            elif stage.definition.measures:
                return


# Where runs compete for slots, a batch should last about this long: short enough for the others'
# turn to come, long enough for the cost of a batch not to show.
TURN_SECONDS = 1.5


class _Place(NamedTuple):
    """What has slots, and can be had exclusively: a whole executor, or one of its hosts."""

    executor: str
    host: str = ""


class Slot(Protocol):
    """A run as the scheduler sees it, whether or not it could be loaded."""

    id: int
    run: LiveRun | None
    stranded: list[Allocation]

    def is_backing_off(self) -> bool: ...

    def attempt(self, action: Callable[[], None]) -> bool: ...


def _allocations(run: LiveRun) -> Iterator[tuple[Allocation, int, bool]]:
    """Each with the slots that it fills, and whether it may be keeping its host busy.

    A server does not, or an exclusive item or a build would wait for it for ever.
    """
    for live in run.batches:
        yield (
            live.allocation,
            live.slots_in_use,
            bool(live.pending) and not live.allocation.is_server,
        )
    for stage in run.stages.values():
        if reserved := stage.reserved:
            yield reserved, reserved.width if reserved.takes_slots else 0, True


def host_use(runs: Iterable[LiveRun]) -> HostUse:
    use = HostUse()
    for run in runs:
        run.steps.add_to(use)
        if not run.state.has_ended:
            use.runs.add(run.id)
        for allocation, _, is_active in _allocations(run):
            if is_active and run.stages[allocation.stage].measures_here:
                use.measuring.add(run.id)
    return use


class Scheduler:
    """For one pass."""

    def __init__(self, services: Services, slots: Sequence[Slot], turns: HostTurns) -> None:
        self._services, self._slots, self._turns = services, slots, turns
        self._in_use: Counter[_Place] = Counter()
        self._by_run: Counter[int] = Counter()
        self._by_stage: Counter[tuple[int, str]] = Counter()
        self._busy: set[_Place] = set()
        self._closed: set[_Place] = set()
        """Those that an exclusive item has or awaits."""
        self._memory_in_use: Counter[str] = Counter()
        self._memory_awaited: set[str] = set()
        """Executors on which a run that is further ahead in line waits for memory."""
        self._locks: dict[str, int] = {}
        """For each lock that is held, the run that holds it."""
        for slot in slots:
            for allocation in slot.stranded:
                self._locks |= dict.fromkeys(allocation.locks, slot.id)
            for held in _allocations(slot.run) if slot.run else ():
                self._take(slot.id, *held)

    def _take(self, run: int, allocation: Allocation, slots: int, is_active: bool) -> None:
        place = _Place(allocation.executor, allocation.host)
        self._in_use.update(dict.fromkeys([place, _Place(allocation.executor)], slots))
        self._by_run[run] += slots
        self._by_stage[run, allocation.stage] += slots
        self._memory_in_use[allocation.executor] += slots * allocation.memory
        self._locks |= dict.fromkeys(allocation.locks, run)
        if is_active:
            self._busy.add(place)
            if allocation.exclusive:
                self._closed.add(place)

    def dispatch(self, *, is_paused: bool) -> None:
        """While the daemon is paused only teardowns start, since a cancel has to go through."""
        eager = [
            (slot, run, stage)
            for slot in self._slots
            if (run := slot.run)
            for stage in run.stages.values()
            if (stage.step == "teardown" or not is_paused) and self._is_eager(run, stage)
        ]
        eager.sort(key=lambda each: self._place_in_line(each[2]))
        rivals = Counter(
            (s.definition.executor, s.sweep.priority) for _, _, s in eager if not s.step
        )
        served_first: dict[str, int] = {}
        for slot, run, stage in eager:
            name, priority = group = stage.definition.executor, stage.sweep.priority
            is_taken = _Place(name) in self._closed or (
                not stage.step and self._free_slots(name) <= 0
            )
            stage.awaited_executor = name if is_taken else ""
            if not is_taken and priority >= served_first.get(name, priority):
                is_free = not stage.reserved and stage.scope.workers.is_free(stage.job(PREPARE))
                if is_free and not slot.is_backing_off() and self._may_start_beside(run, stage):
                    serve = functools.partial(self._serve, run, stage, rivals[group])
                    if not slot.attempt(serve):
                        return  # what that run holds is not known until it is loaded again
                if stage.reserved and not stage.step:  # it may want the slots that are left
                    served_first.setdefault(name, priority)
            rivals[group] -= not stage.step

    def _place_in_line(self, stage: LiveStage) -> tuple[float, ...]:
        in_use = self._by_run[stage.scope.state.id]
        return not stage.step, -stage.sweep.priority, in_use, stage.last_dispatch

    def _is_eager(self, run: LiveRun, stage: LiveStage) -> bool:
        if not stage.progress.counts.unfinished or stage.is_stopping:
            return False
        return run.steps.may_start(stage) and stage.is_due() and self._room_in(stage) > 0

    def _may_start_beside(self, run: LiveRun, stage: LiveStage) -> bool:
        """A stage that repeats or ranks its items shares its executor with no other of its run."""
        if stage.step:
            return run.steps.may_start(stage)  # another step may have started in this very pass
        return not any(
            other is not stage
            and other.step != "service"
            and other.definition.executor == stage.definition.executor
            and (stage.definition.measures or other.definition.measures)
            and other.has_items_in_flight
            for other in run.stages.values()
        )

    def _room_in(self, stage: LiveStage) -> float:
        default = 1 if stage.definition.measures else math.inf
        if stage.sweep.suite:
            slots = self._services.backend(stage.definition.executor).executor.slots
            default = slots or DEFAULT_SUITE_JOBS
        limit = stage.sweep.parallelism or default
        return limit - self._by_stage[stage.scope.state.id, stage.name]

    def _free_slots(self, executor: str) -> float:
        slots = self._services.backend(executor).executor.slots
        return math.inf if slots is None else slots - self._in_use[_Place(executor)]

    def _serve(self, run: LiveRun, stage: LiveStage, rivals: int) -> None:
        try:
            self._start_batch(run, stage, rivals)
        except Refused as error:
            run.state.fail(str(error))
            stage.scope.waker.wake()

    def _takes_host_turn(self, run: LiveRun, stage: LiveStage) -> bool:
        """Builds and measurements take turns on the daemon's host."""
        if stage.step == "build" and not stage.context.tasks.remote:
            slots = self._services.backend(stage.definition.executor).executor.slots or 1
            is_quiet = not run.sweep.steps.build_while_measuring
            stage.held_back = self._turns.take_build_turn(slots, is_quiet=is_quiet)
        elif stage.measures_here and not self._turns.take_measuring_turn():
            stage.held_back = "waiting for a build, which would disturb its measurements"
        else:
            return True
        if stage.held_back:
            stage.scope.waker.wake_in(GAP_SECONDS)
        return not stage.held_back

    def _start_batch(self, run: LiveRun, stage: LiveStage, rivals: int) -> None:
        name, sweep = stage.definition.executor, stage.sweep

        @functools.cache
        def vacancy_for(template: JobTemplate) -> tuple[str, float] | None:
            vacancy = self._vacancy(run, stage, template)
            stage.awaited_executor = "" if vacancy else name
            return vacancy

        picker = ItemPicker(stage, self._locks, vacancy_for)
        if (template := picker.next_template()) is None:
            return
        if not self._takes_host_turn(run, stage):
            return
        if not (vacancy := vacancy_for(template)):
            return
        (host, room), exclusive = vacancy, _takes_turns(stage, template)
        memory, fitting = self._memory_for(stage, template.shape.memory or 0)
        if not (room := min(room, fitting)):
            self._memory_awaited.add(name)  # or small items would keep a large one out for ever
            stage.awaited_executor = f"{name}, which has too little memory free"
            return
        slots, free = self._services.backend(name).executor.slots, self._free_slots(name)
        alone = exclusive or sweep.locks or sweep.pause or stage.step
        # With at most half of the slots, one batch keeps running while the next is being built.
        share = free if slots is None or alone else math.ceil(min(free / rivals, slots / 2))
        if sweep.suite and slots:  # its jobs are long, and all are prepared at once
            share = math.ceil(free / rivals)
        width = int(
            min(1 if alone else share, room, self._room_in(stage), template.limits.max_jobs)
        )
        if sweep.suite:
            # The other hosts take their shares in the passes that follow.
            spread = int(min(share, self._room_in(stage), self._free_on_hosts(stage, template)))
            jobs = picker.pick_packed(template, width, max(spread, width))
        else:
            jobs = picker.pick(template, _job_count(stage, template, width, slots is not None))
        if sweep.services:
            jobs = run.servers.admit(stage, jobs[: max(width, run.servers.max_queued(stage))])
        if jobs:
            locks = [lock for job in jobs for row in job for lock in picker.locks_of(row)]
            locks = [*template.limits.locks, *locks]
            allocation = Allocation(name, min(width, len(jobs)), locks, exclusive, host=host)
            allocation.memory, allocation.stage = memory, stage.name
            if sweep.services:
                run.servers.note_in(allocation, stage, template, jobs)
            launch(
                stage, run.batches, template, _merged(template, jobs, allocation.width), allocation
            )
            self._take(run.id, allocation, 0 if stage.step else allocation.width, True)

    def _free_on_hosts(self, stage: LiveStage, template: JobTemplate) -> int:
        """How many of the stage's jobs could start now on the hosts that it may use, if any."""
        name, sweep = stage.definition.executor, stage.sweep
        if sweep.locks or sweep.pause:
            return 0
        is_down = self._services.backend(name).executor.is_down
        free = [
            slots - self._in_use[_Place(name, host)]
            for host, slots in template.limits.hosts.items()
            if not is_down(host) and _Place(name, host) not in self._closed
        ]
        return len(free) if _takes_turns(stage, template) else sum(free)

    def _memory_for(self, stage: LiveStage, wanted: int) -> tuple[int, float]:
        """What each job takes of its executor's memory, and how many such jobs fit."""
        name = stage.definition.executor
        if not (wanted and (total := self._services.backend(name).executor.memory)):
            return 0, math.inf
        if wanted > total:
            stage.scope.state.warn(
                f"resources.memory is more than the {format_quantity(total, 'bytes')} of the "
                f"executor {name}, so such an item is given all of that"
            )
        each, free = min(wanted, total), max(total - self._memory_in_use[name], 0)
        return each, 0 if name in self._memory_awaited else free // each

    def _vacancy(
        self, run: LiveRun, stage: LiveStage, template: JobTemplate
    ) -> tuple[str, float] | None:
        """The emptiest host that can take a batch, or "" if there are none, and its free slots."""
        name, limits = stage.definition.executor, template.limits
        if (
            self._by_stage[stage.scope.state.id, stage.name]
            and self._free_slots(name) < limits.min_jobs
        ):
            return None
        is_down = self._services.backend(name).executor.is_down
        # If all are down, one gets the batch, whose calls then back off and say why.
        allowed = run.servers.hosts_for(stage, template) if stage.sweep.services else limits.hosts
        hosts = [host for host in allowed if not is_down(host)] or list(allowed) or [""]
        places = (_Place(name, host) for host in hosts)
        room = {
            place: limits.hosts.get(place.host, math.inf) - self._in_use[place]
            for place in places
            if place not in self._closed
        }
        if not room:
            return None
        best = max(room, key=lambda place: (place not in self._busy, room[place]))
        if _takes_turns(stage, template) and best in self._busy:
            self._closed.add(best)  # or it would never be empty
            return None
        return (best.host, room[best]) if room[best] > 0 else None


def _takes_turns(stage: LiveStage, template: JobTemplate) -> bool:
    return stage.sweep.exclusive and not template.limits.isolates


def _job_count(stage: LiveStage, template: JobTemplate, width: int, is_shared: bool) -> int:
    if not template.limits.throttles or stage.sweep.locks or stage.sweep.pause or stage.step:
        return width
    if not is_shared:  # a job that waits long in a batch could begin after its server has died
        return width if stage.sweep.services else template.limits.max_jobs
    pace = stage.seconds_per_job
    turns = int(TURN_SECONDS / max(TURN_SECONDS if pace is None else pace, 1e-4))
    # What is handed over may start before a failure is seen.
    if stage.sweep.fail_fast or (stage.sweep.give_up_after and not stage.progress.counts.succeeded):
        turns = min(turns, stage.progress.counts.succeeded // 10)
    return min(width * max(turns, 1), template.limits.max_jobs)


def _merged(template: JobTemplate, jobs: list[list[Row]], width: int) -> list[list[Row]]:
    """Jobs that would share a slot of one host become one, to spare the cost of starting each."""
    limits, longest = template.limits, math.ceil(len(jobs) / width) * max(map(len, jobs))
    if not limits.hosts or template.shape.duet or longest > limits.max_tasks_per_job:
        return jobs
    return [[row for job in jobs[slot::width] for row in job] for slot in range(width)]
