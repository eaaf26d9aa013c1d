"""A run that is under way: its stages, its batches, and how it ends.

All of this is memory that the store can rebuild. `LiveRun.advance` is called in every pass, and
moves each part on as far as it can without waiting.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sweepd.engine.runs.context import RunContext, Scope, StageContext
from sweepd.engine.runs.execution.batch_driver import BatchDriver
from sweepd.engine.runs.execution.launching import PREPARE
from sweepd.engine.runs.expansion import PLAN, Expansion
from sweepd.engine.runs.history_limit import history_warnings
from sweepd.engine.runs.live_batch import LiveBatch, RunBatches
from sweepd.engine.runs.needs import Needs, Upstream, Upstreams
from sweepd.engine.runs.pinning import PIN
from sweepd.engine.runs.publish import PUBLISH, publish_due
from sweepd.engine.runs.reuse import CachedResults, Reuse
from sweepd.engine.runs.server_tasks import ServerTasks
from sweepd.engine.runs.servers.drivers import ClientDriver, ServerDriver
from sweepd.engine.runs.servers.pool import Servers
from sweepd.engine.runs.shell import ShellHold
from sweepd.engine.runs.stage import LOOK, KeysInFlight, LiveStage, Statuses
from sweepd.engine.runs.steps import builds
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.steps.tasks import StepTasks, doubtful_outputs
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.values import Json
from sweepd.model.run.causes import describe_failures, group_failures
from sweepd.model.run.plan import (
    STEP_KINDS,
    Stage,
    ancestors,
    ids_around,
    plan_services,
    plan_stages,
    step_stage,
)
from sweepd.model.run.progress import WHOLE_RUN, Ending, Progress, StageProgress
from sweepd.model.sweep.keys import MAIN
from sweepd.store import cache, files, items, readings, servers, steps

END, CHECK_FILES = "end", "files"
# Every change of status is an event, and a short wait is not news.
NEWS_SECONDS = 2
_SLOW_WORK = {
    PIN: "resolving its image or packages",
    PLAN: "choosing items and hashing their inputs",
    CHECK_FILES: "looking for changes in its folder",
    PREPARE: "preparing a batch",
    PUBLISH: "publishing outputs",
}


@dataclass(frozen=True)
class Daemon:
    """What a run shares with the other runs, and its two calls back to `lifecycle.RunSlot`."""

    keys: KeysInFlight
    turns: HostTurns
    on_end: Callable[[], None]
    reload: Callable[[], None]


class LiveRun:
    def __init__(self, scope: Scope, context: RunContext, daemon: Daemon) -> None:
        """Raises `Refused` if the config lacks an executor that the run needs."""
        self._scope, self.context, self._daemon = scope, context, daemon
        self.state, self.id = scope.state, context.id
        self.definition, self.sweep = context.definition, context.sweep
        self.batches = RunBatches(scope, context)
        self._upstreams: Upstreams = {}

        planned = plan_stages(self.definition)
        served = plan_services(self.definition, planned)
        self.state.progress.services = list(self.sweep.services)
        graph = {name: list(stage.needs) for name, stage in planned.items()}
        self._ancestors = {name: ancestors(graph, name) for name in planned}
        self.stages: dict[str, LiveStage] = {}
        """Steps and services come first, and each other stage after those that it needs."""
        try:
            for stage in (*self._step_stages(), *served.values(), *planned.values()):
                self.stages[stage.name] = self._load_stage(stage)
        except Exception:
            self._release_keys()
            raise
        self._work = [self.stages[name] for name in planned]
        """The stages that are neither steps nor services."""
        finite = {name: stage for name, stage in self.stages.items() if name not in served}
        for live in self.stages.values():
            live.context.tasks.pins = self.state.progress.pins
        self.steps = Steps(scope, context, self.batches, finite, daemon.turns)
        self.servers = Servers(
            scope, {name: self.stages[name] for name in served}, self._work, self.steps
        )
        self._shell = None
        self._expansions: dict[str, Expansion] = {}
        if self.definition.shell:
            self._shell = ShellHold(self._work[0], self.steps, self.definition.shell)
        else:
            self._expansions = {stage.name: self._expansion(stage) for stage in self._work}
        self._note_upstreams()

        self._drivers: dict[str, BatchDriver] = {}
        self._position, self._moved_at = (-1, -1), scope.clock.monotonic()
        self._has_seen_folder = not self._stages_keyed_by_folder()
        self._has_closed_folder = not (
            self.sweep.steps.build or any(stage.sweep.cache for stage in self._work)
        )

    def _step_stages(self) -> Iterator[Stage]:
        """Steps run on the daemon's host, in the run's sandbox if it has one, or by `steps.on`."""
        definition = self.definition
        if not (
            definition.has_own_folders or any(getattr(self.sweep.steps, k) for k in STEP_KINDS)
        ):
            return
        own = self.context.services.backends.get(definition.executor)
        is_here = own and (own.type.name == "local" or own.executor.is_sandboxed)
        is_remote = bool(own and self.sweep.steps.on == "executor" and own.executor.remote)
        executor = definition.executor if is_here or is_remote else "local"
        for kind in STEP_KINDS:
            yield step_stage(definition, kind, executor, is_remote=is_remote)

    def _load_stage(self, stage: Stage) -> LiveStage:
        scope, run = self._scope, self.context
        services, executor = run.services, stage.definition.executor
        is_done = self.state.progress.ending and stage.step in (None, "service")
        if is_done and executor not in services.backends:
            executor = "local"  # it launches nothing more, so it can end without its own
        reuse: Reuse
        tasks: TaskFactory
        if stage.step == "service":
            counts = servers.counts(scope.db, run.id, stage.ids)
            progress = StageProgress(name=stage.name, counts=counts)
            tasks = ServerTasks(stage.definition, lambda: services.backend(executor), run.folders)
        elif stage.step:
            counts = steps.counts(scope.db, run.id, stage.name)
            progress = StageProgress(name=stage.name, counts=counts)
            tasks = StepTasks(run, stage, lambda: services.backend(executor))
        else:
            stage = readings.with_axis_names(scope.db, run.id, stage)
            progress = self.state.progress.current(stage.name)
            tasks = TaskFactory(
                stage.definition, lambda: services.backend(executor), run.folders, run.sweep_folder
            )
        needs = Needs(services, run.id, stage, self._upstreams)
        context = StageContext(run, stage, tasks, needs)
        reuse = builds.KeptBuilds(run) if stage.step == "build" else CachedResults(context)
        return LiveStage(
            scope, context, progress, self.batches, reuse, self._daemon.keys, self._statuses_stored
        )

    def _expansion(self, stage: LiveStage) -> Expansion:
        return Expansion(stage, self.steps, self, self._daemon.reload)

    def close(self) -> None:
        """Stops its workers and gives up its keys, because this object is being thrown away."""
        self.state.stopping.set()
        self._release_keys()

    def _release_keys(self) -> None:
        for stage in self.stages.values():
            stage.release_all_keys()

    # One pass.

    def advance(self, *, is_paused: bool, is_storage_down: bool) -> None:
        state, workers = self.state, self._scope.workers
        if state.phase == "queued":
            state.announce("initializing")
        for stage in self.stages.values():
            if stage.reserved and not workers.is_busy(stage.job(PREPARE)):
                stage.end_reservation()  # its worker has failed
        if not state.has_ended:
            self._advance_stages(is_paused=is_paused)
            is_published = publish_due(self._scope, [stage.context for stage in self._work])
            if (
                state.progress.ending
                and self._stop_items()
                and is_published
                and self.steps.tear_down()
                and self._close_folder()
            ):
                self._finish(is_storage_down=is_storage_down)
        if self.batches or self._drivers:
            self._drivers = {live.name: self._driver(live) for live in self.batches}
            for driver in reversed(self._drivers.values()):  # items ask things of their servers
                driver.advance()
        if (position := (state.counts.unfinished, len(self.batches))) != self._position:
            self._position, self._moved_at = position, self._scope.clock.monotonic()

    def _advance_stages(self, *, is_paused: bool) -> None:
        state = self.state
        verdicts = self._note_upstreams()
        if self._shell:
            self._shell.advance(is_paused=is_paused)
        elif self._look_at_folder():
            for name in list(self._expansions):
                self._expansions[name].advance(is_paused=is_paused)
            if not state.progress.ending:
                self._end_if_judged()
        for stage in self.stages.values():
            stage.look_at_waiting(verdicts)
        if not self.sweep.services or self.servers.advance():
            self.steps.advance()
        if state.phase == "initializing" and state.counts.succeeded:
            state.announce("running")

    def _driver(self, live: LiveBatch) -> BatchDriver:
        if live.name in self._drivers:
            return self._drivers[live.name]
        stage = self.stages[live.allocation.stage]
        if not stage.sweep.services:
            return BatchDriver(stage, live, self.batches, self.steps)
        kind = ServerDriver if live.allocation.is_server else ClientDriver
        return kind(stage, live, self.batches, self.steps, self.servers)

    def wake(self, woken: set[tuple[str, str | None]]) -> None:
        """Executors have news of these batches. None stands for all of an executor's."""
        for live in self.batches:
            executor = live.allocation.executor
            if (executor, live.name) in woken or (executor, None) in woken:
                self._driver(live).poll_soon()
                if not live.pending and self.steps.still_needs(live):
                    self.steps.suspect_loss()

    # The graph of stages.

    def _statuses_stored(self, stage: LiveStage, statuses: Statuses) -> None:
        if stage.step in STEP_KINDS:
            self.steps.steps_changed(stage, statuses)
        for later in self._work:
            if stage.name in later.context.stage.needs:
                later.needed_items_ended(statuses)

    def require(self, stage: LiveStage, build: str | None) -> bool:
        """Has the stages that this one needs run for a build. True once all their items have rows.

        An adaptive stage must start its items in the order that it planned, so it waits longer:
        until the earlier stages have their verdicts.
        """
        is_ready = True
        for name in stage.context.stage.needs:
            progress = self.state.progress.of(name, build) or self._begin(name, build)
            is_known = progress and (name, build) in self._upstreams
            is_ready = is_ready and bool(is_known)
        if stage.definition.traits.is_adaptive and is_ready:
            earlier = (self.state.progress.of(name, build) for name in self._ancestors[stage.name])
            return all(each is None or each.verdict for each in earlier)
        return is_ready

    def _begin(self, name: str, build: str | None) -> StageProgress | None:
        """Starts a stage for a further build, once it is done with the last."""
        stage = self.stages[name]
        if not (last := stage.progress).verdict:
            return None
        stage.progress = last.for_build(build)
        self.state.progress.stages.append(stage.progress)
        self._expansions[name] = self._expansion(stage)
        self._scope.waker.wake()
        return stage.progress

    def passed(self, stage: str, build: str | None) -> bool | None:
        """Whether all the stages before this one pass for a build. None until that is known."""
        return _all_of([self._has_passed(name, build) for name in self._ancestors[stage]])

    def _has_passed(self, name: str, build: str | None) -> bool | None:
        if (progress := self.state.progress.of(name, build)) is None:
            return False  # it was never begun, because this build has failed
        if progress.verdict:
            return progress.verdict.phase == "succeeded"
        return False if self._expansions[name].is_hopeless() else None

    def _note_upstreams(self) -> int:
        """Tells the workers how earlier stages stand. Returns how many have passed or failed."""
        if len(self._work) == 1:
            return 0
        for progress in self.state.progress.stages:
            name, build = key = progress.name, progress.build
            if not progress.is_expanded:
                continue
            if key not in self._upstreams:
                self._upstreams[key] = Upstream(name, progress.ids, self.stages[name].definition)
            if self._upstreams[key].allows_failures is None:
                verdicts = [self._has_passed(name, build), self.passed(name, build)]
                self._upstreams[key].allows_failures = _all_of(verdicts)
        return sum(each.allows_failures is not None for each in self._upstreams.values())

    def _end_if_judged(self) -> None:
        """Ends the run when every stage has its verdict. A failed one lets the others finish."""
        state, judged = self.state, self.state.progress.stages
        if not all(progress.verdict for progress in judged):
            return
        if self.definition.traits.searches_commits:  # it skips a commit for which a stage fails
            judged = [progress for progress in judged if progress.name == MAIN]
        reason = ""
        for progress in judged:
            assert progress.verdict
            if progress.verdict.phase == "failed":
                state.fail_stage(progress, progress.verdict.reason)
            reason = reason or progress.verdict.reason
        if not state.progress.ending:
            state.end_as(Ending(phase="succeeded", reason=reason))

    # The sweep's folder, for the keys of cached items.

    def _stages_keyed_by_folder(self) -> list[LiveStage]:
        cached = (stage for stage in self._work if stage.definition.traits.uses_cache)
        return [stage for stage in cached if stage.context.tasks.files.keys_folder]

    def _look_at_folder(self) -> bool:
        """Notes how the sweep's folder stands before anything writes in it. True once it has."""
        state = self.state
        if self._has_seen_folder or state.progress.ending:
            return True
        looks = [
            stage.context.tasks.files.folder_digest for stage in self._stages_keyed_by_folder()
        ]

        def done(_: object) -> None:
            self._has_seen_folder = True

        def refused(reason: str) -> None:
            if not state.progress.ending:
                state.fail(reason)

        self._scope.workers.start(CHECK_FILES, lambda: [look() for look in looks], done, refused)
        return False

    def _close_folder(self) -> bool:
        """Notes what the run wrote there. Returns True when that has been done."""
        closes = [stage.context.tasks.files.close for stage in self._work]

        def done(changed: list[str]) -> None:
            # Nothing says which items read the file after it had changed.
            if changed and cache.drop_run(self._scope.db, self.id):
                self.state.warn(f"{changed[0]} changed during the run, so nothing was cached")
            self._has_closed_folder = True

        def work() -> list[str]:
            return [name for close in closes for name in close()]

        if not self._has_closed_folder:
            self._scope.workers.start(CHECK_FILES, work, done, lambda why: done([why]))
        return self._has_closed_folder

    # The end.

    def _stop_items(self) -> bool:
        """Returns True once every item has ended, apart from teardowns."""
        is_stopped, workers = True, self._scope.workers
        for stage in self.stages.values():
            if stage.is_stopping:
                stage.cancel_unlaunched()
                is_pinning = (
                    workers.is_busy(stage.job(PIN)) and not self.state.progress.is_abandoned
                )
                if stage.progress.counts.unfinished or stage.progress.is_expanding or is_pinning:
                    is_stopped = False
        return is_stopped

    def _finish(self, *, is_storage_down: bool) -> None:
        """Releases and uploads are waited for, as people expect, but not through an outage."""
        scope, state, context = self._scope, self.state, self.context
        if any(live.name not in scope.workers.failures for live in self.batches):
            return
        if not is_storage_down and files.any_spooled(scope.db, self.id):
            return
        if missing := state.progress.missing_outputs:
            state.fail(missing)
        assert state.progress.ending
        progress = state.progress.model_copy(deep=True)

        def done(summary: _Summary) -> None:
            if progress.ending == state.progress.ending:
                for warning in summary.warnings:
                    state.warn(warning)
                files.insert(scope.db, summary.kept)
                state.end(**summary.fields)
                self._daemon.on_end()

        def refused(reason: str) -> None:
            state.fail(f"it cannot be summed up: {reason}")
            state.end()
            self._daemon.on_end()

        scope.workers.start(END, lambda: _sum_up(context, progress), done, refused)

    # What it is waiting for, in words.

    def is_asking_the_cache(self) -> bool:
        is_busy = self._scope.workers.is_busy
        return any(is_busy(stage.job(job)) for stage in self._work for job in (PLAN, LOOK))

    def status(self, paused: str) -> str:
        """What the run is waiting for, where that is not simply its items."""
        trouble, ending = next(self._troubles(), ""), self.state.progress.ending
        if ending and ending.phase == "cancelled":
            return f"cancelling: {trouble}" if trouble else "cancelling"
        if trouble:
            return f"trying again: {trouble}"
        if step := self.steps.status() or (not ending and self.servers.status()):
            return step
        if self.state.counts.running or (paused and not ending):
            return paused
        long_ago = self._scope.clock.time() - NEWS_SECONDS
        for live in self.batches:
            for seen in live.statuses.values():
                if seen.reason and seen.since < long_ago:
                    return f"queued: {seen.reason}"
        if any(live.pending and not live.allocation.is_server for live in self.batches):
            return ""
        held_back = "" if ending else next(filter(None, (s.held_back for s in self._work)), "")
        return held_back or self._slow_wait()

    def _slow_wait(self) -> str:
        scope = self._scope
        if (left := self._moved_at + NEWS_SECONDS - scope.clock.monotonic()) > 0:
            scope.waker.wake_in(left)
            return ""
        for job, text in _SLOW_WORK.items():
            if any(map(scope.workers.is_busy, [job, *(stage.job(job) for stage in self._work)])):
                return text
        if waits := self.steps.slow_wait():
            return waits
        if self.state.progress.ending:
            return "storing its files and cleaning up"
        return next(filter(None, (stage.slow_wait() for stage in self._work)), "")

    def _troubles(self) -> Iterator[str]:
        yield from (failure.message for failure in self._scope.workers.failures.values())
        yield from filter(None, (driver.unstored for driver in self._drivers.values()))


def _all_of(answers: list[bool | None]) -> bool | None:
    """False if any answer is, or else None if any is still open."""
    if False in answers:
        return False
    return None if None in answers else True


class _Summary(NamedTuple):
    fields: Json
    """Of the run's last event."""
    kept: list[files.File]
    warnings: list[str]


def _has_passed(stage: StageProgress) -> bool:
    return stage.verdict is not None and stage.verdict.phase == "succeeded"


def _sum_up(context: RunContext, progress: Progress) -> _Summary:
    """On a worker: removes the run's folder, and works out what its last event says."""
    assert progress.ending
    db, blobs, run = context.services.reader(), context.services.blobs, context.id
    counts, main = progress.counts, progress.counts_of(MAIN)
    warnings = list(history_warnings(db, run, context.definition, main))
    if counts.succeeded < counts.total:
        warnings += doubtful_outputs(db, run, context.sweep.steps.teardown or "")
    remove_tree(context.folders.root)
    reason = progress.ending.reason
    with_failures = (stage for stage in progress.stages if stage.counts.failed)
    if failed := min(with_failures, key=_has_passed, default=None):
        allowed = f"{failed.counts.failed} of {failed.counts.total} items failed, which is allowed"
        if not reason:
            reason = progress.about(failed, allowed)
        elif _has_passed(failed) and len(progress.stages) > 1:  # the reason is about another stage
            reason += f"; {progress.about(failed, allowed)}"
        causes = group_failures(items.failures(db, run, ids_around(failed.first_id)))
        reason += f": {describe_failures(causes)}"
    fields: Json = {"reason": reason}
    ids = progress.ids_of(progress.shown_by_default.name)
    if progress.ending.phase != "succeeded" or not items.has_outputs(db, run, ids):
        return _Summary(fields, [], warnings)
    file = blobs.keep(
        context.storage_prefix,
        (run, WHOLE_RUN, 0),
        "outputs.json",
        items.outputs_json(db, run, ids),
    )
    if file.key:
        return _Summary(fields | {"output_uri": blobs.storage.uri(file.key)}, [file], warnings)
    return _Summary(fields | {"output_data": json.loads(file.data or b"")}, [], warnings)
