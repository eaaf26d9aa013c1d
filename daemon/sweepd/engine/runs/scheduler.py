"""Shares executors, their hosts and locks between runs."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sweepd.engine.runs.item_picker import ItemPicker
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.live_run import LiveRun
from sweepd.engine.runs.run_slot import RunSlot
from sweepd.engine.runs.steps.host_turns import GAP_SECONDS, HostTurns, HostUse
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.engine.services.context import Services
from sweepd.engine.services.workers import Waker
from sweepd.model.base.errors import Refused
from sweepd.model.base.units import format_quantity
from sweepd.store.database import Database, Row

# Where runs compete for slots, a batch should last about this long: short enough for the others'
# turn to come, long enough for the cost of a batch not to show.
TURN_SECONDS = 1.5


class _Place(NamedTuple):
    """What has slots, and can be had exclusively: a whole executor, or one of its hosts."""

    executor: str
    host: str = ""


def _allocations(run: LiveRun) -> Iterator[tuple[Allocation, int, bool]]:
    """Each with the slots that it fills, and whether anything of it may be running."""
    for live in run.batches:
        yield live.allocation, live.slots_in_use, bool(live.pending)
    if reserved := run.batches.reserved:
        yield reserved, reserved.width, True


def host_use(runs: Iterable[LiveRun]) -> HostUse:
    use = HostUse()
    for run in runs:
        run.steps.add_to(use)
        for allocation, _, is_active in _allocations(run):
            if is_active and allocation.exclusive:
                use.exclusive_executors.add(allocation.executor)
        use.is_measuring |= run.batches.has_items_in_flight and run.measures_here
    return use


class Scheduler:
    """For one pass."""

    def __init__(
        self, services: Services, db: Database, waker: Waker, slots: list[RunSlot], turns: HostTurns
    ) -> None:
        self._services, self._db, self._waker, self._slots = services, db, waker, slots
        self._turns = turns
        self._in_use: Counter[_Place] = Counter()
        self._by_run: Counter[int] = Counter()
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
        self._memory_in_use[allocation.executor] += slots * allocation.memory
        self._locks |= dict.fromkeys(allocation.locks, run)
        if is_active:
            self._busy.add(place)
            if allocation.exclusive:
                self._closed.add(place)

    def dispatch(self) -> None:
        eager = [(slot, run) for slot in self._slots if (run := slot.run) and self._is_eager(run)]
        eager.sort(key=lambda each: self._place_in_line(each[1]))
        rivals = Counter((run.definition.executor, run.sweep.priority) for _, run in eager)
        served_first: dict[str, int] = {}
        for slot, run in eager:
            name, priority = group = run.definition.executor, run.sweep.priority
            is_taken = _Place(name) in self._closed or self._free_slots(name) <= 0
            run.queue.await_executor(name if is_taken else "")
            if not is_taken and priority >= served_first.get(name, priority):
                if run.builder.is_free() and not slot.boundary.is_backing_off():
                    serve = functools.partial(self._serve, run, rivals[group])
                    if not slot.attempt(serve):
                        return  # what that run holds is not known until it is loaded again
                if run.batches.reserved:  # it may want the slots that are left, after this batch
                    served_first.setdefault(name, priority)
            rivals[group] -= 1

    def _place_in_line(self, run: LiveRun) -> tuple[float, ...]:
        return -run.sweep.priority, self._by_run[run.id], run.queue.last_dispatch

    def _is_eager(self, run: LiveRun) -> bool:
        state = run.state
        if state.progress.ending or not state.counts.unfinished or not run.steps.allow_items:
            return False
        return run.queue.is_due() and self._room_in(run) > 0

    def _room_in(self, run: LiveRun) -> float:
        limit = run.sweep.parallelism or (1 if run.definition.measures else math.inf)
        return limit - self._by_run[run.id]

    def _free_slots(self, executor: str) -> float:
        slots = self._services.backend(executor).executor.slots
        return math.inf if slots is None else slots - self._in_use[_Place(executor)]

    def _serve(self, run: LiveRun, rivals: int) -> None:
        try:
            self._start_batch(run, rivals)
        except Refused as error:
            run.state.fail(str(error))
            self._waker.wake()

    def _start_batch(self, run: LiveRun, rivals: int) -> None:
        name, sweep = run.definition.executor, run.sweep

        @functools.cache
        def vacancy_for(template: JobTemplate) -> tuple[str, float] | None:
            vacancy = self._vacancy(run, template)
            run.queue.await_executor("" if vacancy else name)
            return vacancy

        picker = ItemPicker(run, self._db, self._locks, vacancy_for)
        if (template := picker.next_template()) is None:
            return
        if run.measures_here and not self._turns.take_measuring_turn():
            run.queue.hold_back("waiting for a build, which would disturb its measurements")
            self._waker.wake_in(GAP_SECONDS)
            return
        if not (vacancy := vacancy_for(template)):
            return
        (host, room), exclusive = vacancy, _takes_turns(run, template)
        memory, fitting = self._memory_for(run, template.shape.memory or 0)
        if not (room := min(room, fitting)):
            self._memory_awaited.add(name)  # or small items would keep a large one out for ever
            run.queue.await_executor(f"{name}, which has too little memory free")
            return
        slots, free = self._services.backend(name).executor.slots, self._free_slots(name)
        alone = exclusive or sweep.locks or sweep.pause
        # With at most half of the slots, one batch keeps running while the next is being built.
        share = free if slots is None else math.ceil(min(free / rivals, slots / 2))
        width = int(min(1 if alone else share, room, self._room_in(run), template.limits.max_jobs))
        if jobs := picker.pick(template, _job_count(run, template, width, slots is not None)):
            locks = [lock for job in jobs for row in job for lock in picker.locks_of(row)]
            locks = [*template.limits.locks, *locks]
            allocation = Allocation(name, min(width, len(jobs)), locks, exclusive, host=host)
            allocation.memory = memory
            run.builder.start(template, _merged(template, jobs, allocation.width), allocation)
            self._take(run.id, allocation, allocation.width, True)

    def _memory_for(self, run: LiveRun, wanted: int) -> tuple[int, float]:
        """What each job takes of its executor's memory, and how many such jobs fit."""
        name = run.definition.executor
        if not (wanted and (total := self._services.backend(name).executor.memory)):
            return 0, math.inf
        if wanted > total:
            run.state.warn(
                f"resources.memory is more than the {format_quantity(total, 'bytes')} of the "
                f"executor {name}, so such an item is given all of that"
            )
        each, free = min(wanted, total), max(total - self._memory_in_use[name], 0)
        return each, 0 if name in self._memory_awaited else free // each

    def _vacancy(self, run: LiveRun, template: JobTemplate) -> tuple[str, float] | None:
        """The emptiest host that can take a batch, or "" if there are none, and its free slots."""
        name, limits = run.definition.executor, template.limits
        if self._by_run[run.id] and self._free_slots(name) < limits.min_jobs:
            return None
        is_down = self._services.backend(name).executor.is_down
        # If all are down, one gets the batch, whose calls then back off and say why.
        hosts = [host for host in limits.hosts if not is_down(host)] or list(limits.hosts) or [""]
        places = (_Place(name, host) for host in hosts)
        room = {
            place: limits.hosts.get(place.host, math.inf) - self._in_use[place]
            for place in places
            if place not in self._closed
        }
        if not room:
            return None
        best = max(room, key=lambda place: (place not in self._busy, room[place]))
        if _takes_turns(run, template) and best in self._busy:
            self._closed.add(best)  # or it would never be empty
            return None
        return (best.host, room[best]) if room[best] > 0 else None


def _takes_turns(run: LiveRun, template: JobTemplate) -> bool:
    return run.sweep.exclusive and not template.limits.isolates


def _job_count(run: LiveRun, template: JobTemplate, width: int, is_shared: bool) -> int:
    if not template.limits.throttles or run.sweep.locks or run.sweep.pause:
        return width
    if not is_shared:
        return template.limits.max_jobs
    pace = run.queue.seconds_per_job
    turns = int(TURN_SECONDS / max(TURN_SECONDS if pace is None else pace, 1e-4))
    # What is handed over may start before a failure is seen.
    if run.sweep.fail_fast or (run.sweep.give_up_after and not run.state.counts.succeeded):
        turns = min(turns, run.state.counts.succeeded // 10)
    return min(width * max(turns, 1), template.limits.max_jobs)


def _merged(template: JobTemplate, jobs: list[list[Row]], width: int) -> list[list[Row]]:
    """Jobs that would share a slot of one host become one, to spare the cost of starting each."""
    limits, longest = template.limits, math.ceil(len(jobs) / width) * max(map(len, jobs))
    if not limits.hosts or template.shape.duet or longest > limits.max_tasks_per_job:
        return jobs
    return [[row for job in jobs[slot::width] for row in job] for slot in range(width)]
