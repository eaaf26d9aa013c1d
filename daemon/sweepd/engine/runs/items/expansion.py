"""Asks a run's strategy for each round, and makes the round's items a chunk at a time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweepd.analysis.rounds import void_split_pairs
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.items import late_axes
from sweepd.engine.runs.items.item_queue import ItemQueue
from sweepd.engine.runs.items.new_items import ItemOrder, make_items
from sweepd.engine.runs.items.retried_items import CHANGED
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.model.run.progress import Ending, minimum_successes
from sweepd.model.run.sample import Conclusion, Interim, Planned, Round, Sample
from sweepd.model.run.steps import Variant
from sweepd.model.sweep.cache_key import Parts, fingerprint
from sweepd.plugin import Pins
from sweepd.store import build_labels, cache, items, runs
from sweepd.store.items import NewItem

PLAN, PIN = "plan", "pin"
CHUNK_ITEMS = 2000


@dataclass
class _Chunk:
    planned: list[Planned]
    rest: Iterator[list[Planned]]
    variants: list[Variant]
    to_pin: dict[str, JobTemplate]


class Expansion(Part):
    def __init__(
        self, scope: RunScope, queue: ItemQueue, steps: Steps, reload: Callable[[], None]
    ) -> None:
        super().__init__(scope)
        self._queue, self._steps, self._reload = queue, steps, reload
        self._planned: Iterator[list[Planned]] | None = None
        """The round's chunks that are still to come."""
        self._axis_variants: list[Variant] = []
        """Those whose steps the round's late axes wait for."""
        self._chunk: _Chunk | None = None

    def advance(self, turns: HostTurns, *, is_paused: bool) -> None:
        state = self._state
        progress, counts = state.progress, state.counts
        if not progress.ending and self._sweep.fail_fast and self._is_hopeless():
            state.fail(f"{self._shortfall()}, so the rest were cancelled (fail_fast)")
        if (
            not progress.ending
            and counts.failed
            and self._context.definition.traits.stops_at_failure
        ):
            state.fail("a command failed")
        if not progress.ending and self._has_only_failed():
            state.fail(f"the first {counts.failed} items all failed, so it stopped (give_up_after)")
        if progress.round_size is not None and not counts.unfinished and not progress.ending:
            progress.round += 1
            progress.round_start, progress.round_size, progress.expanded = counts.total, None, 0
            self._planned = self._chunk = None
        has_work = state.is_expanding or (progress.round_size is None and not progress.ending)
        if not has_work or (is_paused and not progress.ending) or not self._workers.is_free(PLAN):
            return
        if self._chunk:
            if progress.ending or self._prepare_for(self._chunk, turns):
                self._make_items(self._chunk)
        elif self._planned:
            self._take_chunk(self._planned)
        elif self._has_axes_to_read():
            self._read_axes(turns)
        else:
            self._plan()

    def _has_axes_to_read(self) -> bool:
        definition = self._context.definition
        is_unread = len(definition.axes_read) <= self._state.progress.round
        return is_unread and self._state.progress.round < len(definition.axis_readings)

    def _read_axes(self, turns: HostTurns) -> None:
        context, definition = self._context, self._context.definition
        builds_only = not definition.reads_axes_after_setup
        if not self._axis_variants:
            names = self._sweep.steps.build_for + self._sweep.steps.setup_for * (not builds_only)
            points = definition.for_round(self._state.progress.round).sample_points()
            found = (Variant.of(definition.options.build, point, names) for point in points)
            self._axis_variants = list(dict.fromkeys(found))
        if not (variants := self._axis_variants):
            self._plan()  # the other axes leave no items
        elif self._steps.request(variants, turns, builds_only=builds_only):
            if failure := next(filter(None, map(self._steps.failure_of, variants)), ""):
                self._give_up(failure)
                return

            def done(read: Definition) -> None:
                runs.save_definition(self._db, self._id, read)
                for warning in read.doubtful_rows(read.axes_read[-1]):
                    self._state.warn(warning)
                self._reload()

            self._workers.start(
                PLAN, lambda: late_axes.with_late_axes_read(context, variants), done, self._give_up
            )

    def _needed_successes(self, uncounted: Sequence[Sample] = ()) -> int:
        sweep, context = self._sweep, self._context
        total = self._state.counts.total - len(uncounted)
        default = (
            int(sweep.tune is not None) if context.definition.traits.tolerates_failures else total
        )
        needed = minimum_successes(total, sweep.min_successes, sweep.min_success_ratio, default)
        needed = min(needed, total) if context.definition.is_cut else needed
        return needed + sum(sample.phase == "succeeded" for sample in uncounted)

    def _is_hopeless(self) -> bool:
        counts = self._state.counts
        if self._context.definition.traits.is_adaptive or not counts.unfinished:
            return False
        return counts.succeeded + counts.unfinished < self._needed_successes()

    def _has_only_failed(self) -> bool:
        counts, most = self._state.counts, self._sweep.give_up_after
        has_more = counts.unfinished or self._context.definition.traits.is_adaptive
        return bool(most and counts.failed >= most and not counts.succeeded and has_more)

    def _shortfall(self, uncounted: Sequence[Sample] = ()) -> str:
        counts, needed = self._state.counts, self._needed_successes(uncounted)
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
            samples = items.samples(context.services.reader(), context.id, with_measures=True)
            samples = itertools.takewhile(lambda sample: sample.index < first, samples)
            if context.definition.options.base and context.tasks.pairs_share_jobs:
                samples = void_split_pairs(samples)
            plan = context.strategy.next_round(number, samples)
            if isinstance(plan, Round) and context.sweep.steps.setup_for:
                return dataclasses.replace(plan, items=_by_setup(context, plan.items, number))
            return plan

        def done(plan: Round | Conclusion) -> None:
            if isinstance(plan, Round):
                if progress.round_size is None and not progress.ending:
                    progress.round_size, progress.together = plan.size, plan.together
                    progress.method = plan.method
                    progress.interim = plan.interim and self._with_labels(plan.interim)
                    progress.interim_start = first
                    state.counts.total += plan.size
                self._planned = _chunks(context, itertools.islice(plan.items, made, plan.size))
            elif state.is_expanding:
                self._give_up("the strategy changed its mind after a restart")
            elif not progress.ending:
                self._conclude(plan)

        self._workers.start(PLAN, work, done, self._give_up)

    def _with_labels(self, interim: Interim) -> Interim:
        progress, text = self._state.progress, interim.so_far
        if self._context.definition.traits.searches_commits:
            found = build_labels.of(self._db, interim.builds)
            progress.build_labels = found | progress.build_labels
        for build in dict.fromkeys(interim.builds):
            known = BuildLabel.of(build, {"build_labels": progress.build_labels})
            text = text.replace(build, known.short if known.name else str(known))
        return dataclasses.replace(interim, so_far=text)

    def _conclude(self, conclusion: Conclusion) -> None:
        state = self._state
        answer = state.progress.answer = conclusion.answer or None
        if answer and self._context.definition.traits.searches_commits:
            probed = (probe["build"] for probe in answer["probes"])
            named = [answer["culprit"], *answer["suspects"], *answer["skipped"], *probed]
            found = build_labels.of(self._db, named)
            state.progress.build_labels = found | state.progress.build_labels
        if conclusion.failure:
            state.fail(conclusion.failure)
        elif state.counts.succeeded < self._needed_successes(conclusion.uncounted):
            state.fail(self._shortfall(conclusion.uncounted))
        else:
            state.end_as(Ending(phase="succeeded", reason=conclusion.reason))

    def _take_chunk(self, source: Iterator[list[Planned]]) -> None:
        context = self._context
        self._planned = None  # if the worker fails, what it took is lost, so plan again

        def done(chunk: _Chunk) -> None:
            self._chunk = chunk

        self._workers.start(PLAN, lambda: _next_chunk(context, source), done, self._give_up)

    def _prepare_for(self, chunk: _Chunk, turns: HostTurns) -> bool:
        """Setup comes first, because it may make the inputs, or the image that is to be pinned."""
        if not self._steps.request(chunk.variants, turns, builds_only=False):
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
            step_failures={v: why for v in chunk.variants if (why := self._steps.failure_of(v))},
            is_cancelled=progress.ending is not None,
        )

        is_first = not (order.first_turn or order.is_cancelled or order.step_failures)

        def work() -> tuple[list[NewItem], dict[bytes, Parts], list[str]]:
            warnings = late_axes.stale_axes(context, chunk.variants) if is_first else ()
            return *make_items(context, order), list(warnings)

        def done(made: tuple[list[NewItem], dict[bytes, Parts], list[str]]) -> None:
            new, parts, warnings = made
            if any(item.status.reason == CHANGED.reason for item in new):
                warnings.append("items that had succeeded run again, as their inputs have changed")
            for warning in warnings:
                self._state.warn(warning)
            self._queue.add(new)
            cache.remember_parts(self._db, parts)
            progress.expanded += len(new)
            self._planned, self._chunk = chunk.rest, None

        self._workers.start(PLAN, work, done, self._give_up)


def _setup_values(context: RunContext, item: Planned) -> Variant:
    return Variant.of(None, item.params, context.sweep.steps.setup_for)


def _by_setup(context: RunContext, planned: Iterable[Planned], number: int) -> list[Planned]:
    """Every other round goes backwards, so that it starts with the setup that is in place."""
    groups: dict[Variant, list[Planned]] = {}
    for item in planned:
        groups.setdefault(_setup_values(context, item), []).append(item)
    order = (
        sorted(groups, reverse=bool(number % 2))
        if context.definition.traits.is_adaptive
        else groups
    )
    return [item for values in order for item in groups[values]]


def _chunks(context: RunContext, planned: Iterator[Planned]) -> Iterator[list[Planned]]:
    """No chunk spans two values of `setup_for`."""
    groups: Iterable[Iterator[Planned]] = [planned]
    if context.sweep.steps.setup_for:
        groups = (g for _, g in itertools.groupby(planned, lambda it: _setup_values(context, it)))
    for group in groups:
        while chunk := list(itertools.islice(group, CHUNK_ITEMS)):
            yield chunk


def _next_chunk(context: RunContext, source: Iterator[list[Planned]]) -> _Chunk:
    tasks, planned = context.tasks, next(source, None)
    if not planned:
        raise Refused("the strategy gave fewer items than it promised")
    distinct = planned if tasks.varies_in_shape else planned[:1]
    if context.stopping.is_set():
        distinct = []
    templates = [tasks.template(item.params, item.build) for item in distinct]
    to_pin = {key: each for each in templates if (key := each.limits.pin_key) is not None}
    variants = dict.fromkeys(tasks.variant(item.params, item.build) for item in planned)
    return _Chunk(planned, source, list(variants), to_pin)
