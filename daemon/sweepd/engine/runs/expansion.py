"""Makes a stage's items a round at a time, and gives the stage its verdict when they have ended."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from sweepd.engine.runs import rounds
from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.pauses import (
    AwaitsItem,
    AwaitsSteps,
    AwaitsVerdict,
    Pause,
    Prerequisites,
    Reading,
    prerequisites_of,
)
from sweepd.engine.runs.pinning import require_pins
from sweepd.engine.runs.reuse import Decision, Order
from sweepd.engine.runs.rounds import Planner
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.progress import Ending, minimum_successes
from sweepd.model.run.sample import Conclusion, Interim, Planned, Round, Sample
from sweepd.store import build_labels, items, readings
from sweepd.store.database import to_json
from sweepd.store.items import NewItem

PLAN = "plan"


class EarlierStages(Protocol):
    """What an expansion asks of the stages before its own."""

    def require(self, stage: LiveStage, build: str | None) -> bool:
        """Has them run for this build. Returns True once all their items have rows."""

    def passed(self, stage: str, build: str | None) -> bool | None:
        """Whether all of them have enough successes. None while that is open."""


@dataclass
class _Chunk:
    """Items that get their rows at once, with the steps and the pins that they need first."""

    planned: list[Planned]
    rest: Iterator[list[Planned]]
    needs: Prerequisites


class Expansion:
    """Expands one stage for one build.

    `_expand` takes it round a cycle, with one worker for each move: plan a round, take a chunk
    of it, and once the chunk's steps and earlier stages are ready, make the chunk's rows.
    """

    def __init__(
        self, stage: LiveStage, steps: Steps, earlier: EarlierStages, reload: Callable[[], None]
    ) -> None:
        """`reload` has the run loaded again from the store."""
        self._stage, self._steps, self._earlier, self._reload = stage, steps, earlier, reload
        self._scope, self._progress = stage.scope, stage.progress
        self._planner = Planner(stage.context, stage.progress.build, stage.progress.first_id)
        self._pause: Pause | None = None
        """What the planner is waiting for."""
        self._chunks: Iterator[list[Planned]] | None = None
        """The round's chunks that are still to come."""
        self._chunk: _Chunk | None = None
        if stage.definition.traits.overlaps_rounds and not self._progress.expanded:
            # The cache may have changed since a warm start was planned, and with it the size.
            self._progress.drop_unmade_items()
            self._progress.round_size = None

    def advance(self, *, is_paused: bool) -> None:
        stage, progress = self._stage, self._progress
        if progress.verdict:
            return
        if not stage.is_stopping:
            self._stop_early_if_told()
            self._begin_next_round()
        if progress.is_expanded:
            if not (progress.counts.unfinished or stage.is_stopping):
                self._give_verdict(Conclusion())
        elif stage.is_stopping:
            # The items that were planned are still given rows, so that each is listed.
            if progress.is_expanding:
                self._expand()
        elif not is_paused and (progress.is_expanding or progress.round_size is None):
            self._expand()

    def _begin_next_round(self) -> None:
        progress = self._progress
        if progress.round_size is None or progress.is_expanding:
            return
        unfinished = progress.counts.unfinished
        if self._stage.definition.traits.is_adaptive and unfinished:
            has_news = unfinished < len(progress.left_running) + progress.round_size
            has_room = unfinished < (self._stage.sweep.parallelism or 1)
            if not (self._stage.definition.traits.overlaps_rounds and has_news and has_room):
                return
            progress.left_running = items.unfinished(
                self._scope.db, self._scope.state.id, progress.ids
            )
        else:
            progress.left_running = []
        progress.round += 1
        progress.round_start = progress.first_id + progress.counts.total
        progress.round_size, progress.expanded = None, 0
        self._chunks = self._chunk = None

    def _expand(self) -> None:
        stage = self._stage
        if not self._scope.workers.is_free(stage.job(PLAN)):
            return
        if not stage.wants_rows:
            if stage.is_stopping:
                unmade = self._progress.unmade
                self._scope.state.warn(f"{unmade:,} items that never began are not listed")
                self._progress.cancel_unmade_items()
        elif self._chunk:
            if stage.is_stopping or self._is_prepared_for(self._chunk.needs):
                self._make_items(self._chunk)
        elif self._chunks:
            self._take_chunk(self._chunks)
        elif stage.is_stopping or self._may_plan():
            self._plan()

    def _give_up(self, reason: str) -> None:
        self._progress.drop_unmade_items()
        self._fail_run(reason)

    def _fail_run(self, reason: str) -> None:
        self._scope.state.fail_stage(self._progress, reason)

    # Planning.

    def _may_plan(self) -> bool:
        stage, pause, scope = self._stage, self._pause, self._scope
        reads_outputs = any(
            a.after in stage.context.stage.needs for a in stage.definition.late_axes
        )
        if reads_outputs and not self._earlier.require(stage, self._progress.build):
            return False
        if isinstance(pause, Prerequisites):
            return self._is_prepared_for(pause)
        if isinstance(pause, AwaitsSteps):
            if not self._steps.require(stage, pause.variants, builds_only=pause.builds_only):
                return False
            failure = next(filter(None, map(self._steps.failure_of, pause.variants)), "")
            if failure and not pause.may_fail:
                self._give_up(failure)
                return False
        elif isinstance(pause, AwaitsVerdict):
            return pause.upstream.allows_failures is not None
        elif isinstance(pause, AwaitsItem):
            return items.get(scope.db, scope.state.id, pause.item_id)["state"] in FINAL_PHASES
        return True

    def _plan(self) -> None:
        planner, progress = self._planner, self._progress
        place = progress.round, progress.round_start, progress.left_running
        planner.pins.update(self._scope.state.progress.pins)

        def done(plan: Round | Conclusion | Pause) -> None:
            self._pause = None
            if isinstance(plan, Round):
                self._take_round(plan)
            elif progress.is_expanding and (
                self._stage.is_stopping or isinstance(plan, Conclusion)
            ):
                self._give_up("the strategy changed its mind after a restart")
            elif isinstance(plan, Reading):
                self._store_reading(plan)
            elif not isinstance(plan, Conclusion):
                self._pause = plan
            elif not self._stage.is_stopping:
                self._conclude(plan)

        self._scope.workers.start(
            self._stage.job(PLAN), lambda: planner.plan(*place), done, self._give_up
        )

    def _store_reading(self, reading: Reading) -> None:
        scope, axis = self._scope, reading.axis
        readings.save(
            scope.db,
            scope.state.id,
            self._stage.name,
            self._progress.build,
            reading.number,
            axis,
            is_of_step=reading.after not in self._stage.context.stage.needs,
        )
        for warning in reading.warnings:
            scope.state.warn(warning)
        # A CSV's columns are parameters, and the stage's tasks have to know those by name.
        if any(
            each.key == axis.key and not each.names for each in self._stage.definition.late_axes
        ):
            self._reload()

    def _take_round(self, plan: Round) -> None:
        progress, run = self._progress, self._scope.state.progress
        if progress.round_size is None and not self._stage.is_stopping:
            progress.round_size, progress.together = plan.size, plan.together
            progress.method = plan.method
            if self._stage.definition.traits.is_adaptive:
                run.interim = plan.interim and self._with_labels(plan.interim)
                run.interim_start = progress.counts.total - len(progress.left_running)
            progress.counts.total += plan.size
        unmade = itertools.islice(plan.items, progress.expanded, progress.round_size or 0)
        self._chunks = self._planner.chunks(unmade)
        self._scope.waker.wake()

    def _with_labels(self, interim: Interim) -> Interim:
        run, text = self._scope.state.progress, interim.so_far
        self._learn_labels(interim.builds)
        for build in dict.fromkeys(interim.builds):
            known = BuildLabel.of(build, {"build_labels": run.build_labels})
            text = text.replace(build, known.short if known.name else str(known))
        return dataclasses.replace(interim, so_far=text)

    def _learn_labels(self, builds: Sequence[str | None]) -> None:
        run = self._scope.state.progress
        if self._stage.definition.traits.searches_commits:
            run.build_labels = build_labels.of(self._scope.db, builds) | run.build_labels

    # Making rows.

    def _take_chunk(self, source: Iterator[list[Planned]]) -> None:
        context = self._stage.context
        self._chunks = None  # if the worker fails, what it took is lost, so plan again

        def done(chunk: _Chunk) -> None:
            self._chunk = chunk

        self._scope.workers.start(
            self._stage.job(PLAN), lambda: _next_chunk(context, source), done, self._give_up
        )

    def _is_prepared_for(self, needs: Prerequisites) -> bool:
        """Setup comes first, because it may make the inputs, or the image that is to be pinned."""
        stage, steps = self._stage, self._stage.sweep.steps
        builds_only = not (steps.setup or steps.teardown)
        if not self._steps.require(stage, needs.variants, builds_only=builds_only):
            return False
        built = {each.build: None for each in needs.variants if not self._steps.failure_of(each)}
        if not all(self._earlier.require(stage, build) for build in built):
            return False
        warning = "the cache is not used" if self._stage.sweep.cache else ""
        templates = needs.to_pin.values()
        return all(require_pins(self._stage, each, self._fail_run, warning) for each in templates)

    def _make_items(self, chunk: _Chunk) -> None:
        stage, progress = self._stage, self._progress
        order = Order(
            planned=chunk.planned,
            first_id=progress.round_start,
            pins=dict(self._scope.state.progress.pins),
            step_failures={
                v: why for v in chunk.needs.variants if (why := self._steps.failure_of(v))
            },
            is_cancelled=stage.is_stopping,
        )
        first_turn = progress.round_start + progress.expanded
        is_first = first_turn == progress.first_id

        def work() -> tuple[list[NewItem], Decision]:
            decision = stage.reuse.decide(order)
            if is_first and not (order.is_cancelled or order.step_failures):
                decision.warnings += rounds.stale_axes(stage.context, chunk.needs.variants)
            return new_rows(stage.context, order, decision, first_turn), decision

        def done(made: tuple[list[NewItem], Decision]) -> None:
            new, decision = made
            stage.note(decision)
            stage.add(new)
            progress.expanded += len(new)
            self._chunks, self._chunk = chunk.rest, None

        self._scope.workers.start(stage.job(PLAN), work, done, self._give_up)

    # The verdict.

    def _conclude(self, conclusion: Conclusion) -> None:
        """The planner has no further round."""
        self._progress.is_expanded = True
        self._scope.waker.wake()  # for the stages that need this one
        if not self._stage.definition.traits.is_adaptive:
            return
        self._scope.state.progress.answer = conclusion.answer or None
        self._learn_labels(conclusion.builds)
        self._give_verdict(conclusion)

    def _give_verdict(self, conclusion: Conclusion) -> None:
        progress = self._progress
        has_passed = self._earlier.passed(self._stage.name, progress.build)
        if conclusion.failure:
            progress.verdict = Ending(phase="failed", reason=conclusion.failure)
        elif progress.unmet and has_passed is None:
            return  # whether the earlier stages may have those failures is not yet known
        elif progress.unmet and not has_passed and not progress.counts.failed:
            progress.verdict = Ending(phase="cancelled", reason="a stage that it needs failed")
        elif progress.counts.succeeded < self._needed_successes(conclusion.uncounted):
            progress.verdict = Ending(phase="failed", reason=self._shortfall(conclusion.uncounted))
        else:
            progress.verdict = Ending(phase="succeeded", reason=conclusion.reason)
        self._scope.waker.wake()

    def _needed_successes(self, uncounted: Sequence[Sample] = ()) -> int:
        """An item whose needs were not met is judged with the stage that failed it, not here."""
        sweep, definition, progress = self._stage.sweep, self._stage.definition, self._progress
        total = progress.counts.total - len(uncounted) - progress.unmet
        default = int(sweep.tune is not None) if definition.traits.tolerates_failures else total
        if progress.unmet:
            default = max(default, 1)  # or a merge that never ran could pass
        needed = minimum_successes(total, sweep.min_successes, sweep.min_success_ratio, default)
        needed = min(needed, total) if definition.is_cut and total else needed
        return needed + sum(sample.phase == "succeeded" for sample in uncounted)

    def is_hopeless(self) -> bool:
        """Too few of its items are left for it to reach its minimum of successes."""
        progress, counts = self._progress, self._progress.counts
        is_whole = progress.is_expanded or not self._stage.definition.late_axes
        if self._stage.definition.traits.is_adaptive or not (counts.unfinished and is_whole):
            return False
        return counts.succeeded + counts.unfinished < self._needed_successes()

    def _stop_early_if_told(self) -> None:
        sweep, traits, counts = (
            self._stage.sweep,
            self._stage.definition.traits,
            self._progress.counts,
        )
        has_more = counts.unfinished or traits.is_adaptive
        if sweep.fail_fast and self.is_hopeless():
            self._fail_run(f"{self._shortfall()}, so the rest were cancelled (fail_fast)")
        elif traits.stops_at_failure and counts.failed:
            self._fail_run("a command failed")
        elif has_more and not counts.succeeded and 0 < (sweep.give_up_after or 0) <= counts.failed:
            reason = f"the first {counts.failed} items all failed, so it stopped (give_up_after)"
            self._fail_run(reason)

    def _shortfall(self, uncounted: Sequence[Sample] = ()) -> str:
        counts, needed = self._progress.counts, self._needed_successes(uncounted)
        if counts.total < needed:
            return f"it has only {counts.total} items, and {needed} had to succeed"
        what = "failed" if counts.failed else "were cancelled"
        text = f"{counts.failed or counts.cancelled} of {counts.total} items {what}"
        return text if needed == counts.total else f"{text}, and {needed} had to succeed"


def _next_chunk(context: StageContext, source: Iterator[list[Planned]]) -> _Chunk:
    if not (planned := next(source, None)):
        raise Refused("the strategy gave fewer items than it promised")
    return _Chunk(planned, source, prerequisites_of(context, planned))


def new_rows(
    context: StageContext, order: Order, decision: Decision, first_turn: int
) -> list[NewItem]:
    rows = []
    for at, (offset, params, repetition, build, role, _) in enumerate(order.planned):
        status = decision.statuses[at]
        lane = () if status.state in FINAL_PHASES else context.tasks.lane(params, build)
        columns = (
            role,
            to_json(params),
            repetition,
            build,
            decision.keys[at],
            items.pack_locks(lane),
        )
        rows.append(NewItem(order.first_id + offset, first_turn + at, *columns, status))
    return rows
