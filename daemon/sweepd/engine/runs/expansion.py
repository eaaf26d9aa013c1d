"""Asks a run's strategy for each round, and makes the round's items a chunk at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.item_queue import ItemQueue
from sweepd.engine.runs.new_items import ItemOrder, make_items
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.steps import Steps
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.errors import Refused
from sweepd.model.run.progress import Ending
from sweepd.model.run.sample import Conclusion, Planned, Round
from sweepd.model.run.verdict import minimum_successes
from sweepd.model.sweep.cache_key import Parts, fingerprint
from sweepd.plugin import Pins
from sweepd.store import cache, items
from sweepd.store.items import NewItem

PLAN, PIN = "plan", "pin"
CHUNK_ITEMS = 2000


@dataclass
class _Chunk:
    planned: list[Planned]
    rest: Iterator[Planned]
    builds: list[str | None]
    to_pin: dict[str, JobTemplate]


class Expansion(Part):
    def __init__(self, scope: RunScope, queue: ItemQueue, steps: Steps) -> None:
        super().__init__(scope)
        self._queue, self._steps = queue, steps
        self._planned: Iterator[Planned] | None = None
        """The round's items that no chunk has taken."""
        self._chunk: _Chunk | None = None

    def advance(self, *, is_paused: bool) -> None:
        state = self._state
        progress, counts = state.progress, state.counts
        if not progress.ending and self._sweep.fail_fast and self._is_hopeless():
            state.fail(f"{self._shortfall()}, so the rest were cancelled (fail_fast)")
        if progress.round_size is not None and not counts.unfinished and not progress.ending:
            progress.round += 1
            progress.round_start, progress.round_size, progress.expanded = counts.total, None, 0
            self._planned = self._chunk = None
        has_work = state.is_expanding or (progress.round_size is None and not progress.ending)
        if not has_work or (is_paused and not progress.ending) or not self._workers.is_free(PLAN):
            return
        if self._chunk:
            if progress.ending or self._prepare_for(self._chunk):
                self._make_items(self._chunk)
        elif self._planned:
            self._take_chunk(self._planned)
        else:
            self._plan()

    def _needed_successes(self) -> int:
        sweep, total, context = self._sweep, self._state.counts.total, self._context
        default = int(sweep.tune is not None) if context.strategy.tolerates_failures else total
        needed = minimum_successes(total, sweep.min_successes, sweep.min_success_ratio, default)
        return min(needed, total) if context.definition.is_cut else needed

    def _is_hopeless(self) -> bool:
        counts = self._state.counts
        if self._context.definition.kind != "grid" or not counts.unfinished:
            return False
        return counts.succeeded + counts.unfinished < self._needed_successes()

    def _shortfall(self) -> str:
        counts, needed = self._state.counts, self._needed_successes()
        if counts.total < needed:
            return f"it has only {counts.total} items, and {needed} had to succeed"
        what = "failed" if counts.failed else "were cancelled"
        text = f"{counts.failed or counts.cancelled} of {counts.total} items {what}"
        return text if needed == counts.total else f"{text}, and {needed} had to succeed"

    def _give_up(self, reason: str) -> None:
        self._state.drop_unmade_items()
        self._state.fail(reason)

    def _plan(self) -> None:
        context, state, progress = self._context, self._state, self._state.progress
        number, first, made = progress.round, progress.round_start, progress.expanded

        def work() -> Round | Conclusion:
            samples = items.samples(context.services.reader(), context.id)
            so_far = itertools.takewhile(lambda sample: sample.index < first, samples)
            return context.strategy.next_round(number, so_far)

        def done(plan: Round | Conclusion) -> None:
            if isinstance(plan, Round):
                if progress.round_size is None and not progress.ending:
                    progress.round_size, progress.together = plan.size, plan.together
                    state.counts.total += plan.size
                self._planned = itertools.islice(plan.items, made, None)
            elif state.is_expanding:
                self._give_up("the strategy changed its mind after a restart")
            elif not progress.ending:
                self._conclude(plan)

        self._workers.start(PLAN, work, done, self._give_up)

    def _conclude(self, conclusion: Conclusion) -> None:
        state = self._state
        state.progress.answer = conclusion.answer or None
        if conclusion.failure:
            state.fail(conclusion.failure)
        elif state.counts.succeeded < self._needed_successes():
            state.fail(self._shortfall())
        else:
            state.end_as(Ending(phase="succeeded", reason=conclusion.reason))

    def _take_chunk(self, source: Iterator[Planned]) -> None:
        context, progress = self._context, self._state.progress
        wanted = min(CHUNK_ITEMS, (progress.round_size or 0) - progress.expanded)
        self._planned = None  # if the worker fails, what it took is lost, so plan again

        def done(chunk: _Chunk) -> None:
            self._chunk = chunk

        self._workers.start(PLAN, lambda: _next_chunk(context, source, wanted), done, self._give_up)

    def _prepare_for(self, chunk: _Chunk) -> bool:
        """Setup comes first, because it may make the inputs, or the image that is to be pinned."""
        if not self._steps.request(chunk.builds):
            return False
        for key, template in chunk.to_pin.items():
            if key not in self._state.progress.pins:
                self._pin(key, template)
                return False
        return True

    def _pin(self, key: str, template: JobTemplate) -> None:
        context, state = self._context, self._state
        backend = self._services.backend(context.definition.executor)
        name = f"sweepd-{context.label}-p{fingerprint(key)[:8]}"

        def work() -> Pins:
            return backend.call(lambda it: it.pin(template.shape, name, context.stopping))

        def done(pins: Pins) -> None:
            state.progress.pins[key] = {"values": pins.values, "unpinned": pins.unpinned}
            if pins.unpinned and self._sweep.cache:
                state.warn(f"the cache is not used: {pins.unpinned}")

        def refused(reason: str) -> None:
            if not state.progress.ending:
                state.fail(reason)

        self._workers.start(PIN, work, done, refused, pool=f"pins {backend.name}")

    def _make_items(self, chunk: _Chunk) -> None:
        context, progress = self._context, self._state.progress
        order = ItemOrder(
            planned=chunk.planned,
            first_index=progress.round_start,
            first_turn=progress.round_start + progress.expanded,
            pins=dict(progress.pins),
            setup_failures=self._steps.setup_failures(),
            is_cancelled=progress.ending is not None,
        )

        def done(made: tuple[list[NewItem], dict[bytes, Parts]]) -> None:
            new, parts = made
            self._queue.add(new)
            cache.remember_parts(self._db, parts)
            progress.expanded += len(new)
            self._planned, self._chunk = chunk.rest, None

        self._workers.start(PLAN, lambda: make_items(context, order), done, self._give_up)


def _next_chunk(context: RunContext, source: Iterator[Planned], wanted: int) -> _Chunk:
    tasks, planned = context.tasks, list(itertools.islice(source, wanted))
    if not planned:
        raise Refused("the strategy gave fewer items than it promised")
    distinct = planned if tasks.varies_in_shape else planned[:1]
    if context.stopping.is_set():
        distinct = []
    templates = [tasks.template(item.params, item.build) for item in distinct]
    to_pin = {key: each for each in templates if (key := each.limits.pin_key) is not None}
    return _Chunk(planned, source, list(dict.fromkeys(item.build for item in planned)), to_pin)
