"""Puts a run's steps in order: one at a time, builds first, and teardown before another setup."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.live_batch import LiveBatch
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.run_batches import RunBatches
from sweepd.engine.runs.steps import build_work
from sweepd.engine.runs.steps.builds import Builds
from sweepd.engine.runs.steps.host_turns import HostTurns, HostUse
from sweepd.engine.runs.steps.runner import STEP, StepRunner
from sweepd.engine.runs.steps.setups import Setups
from sweepd.engine.runs.steps.shared_writes import shared_writes
from sweepd.model.base.values import Outcome
from sweepd.model.run.steps import Step, Variant
from sweepd.plugin import Batch, Handle

CHECK = "check"


class _Losses(NamedTuple):
    removed: list[Variant]
    """The builds whose folders are gone."""
    spoilt: list[Variant]
    """The builds that were written to while another run was using them too."""
    servers: list[Variant]
    """The setups whose processes have died."""


class Steps(Part):
    def __init__(self, scope: RunScope, batches: RunBatches) -> None:
        super().__init__(scope)
        self._batches = batches
        self._runner = StepRunner(scope, batches)
        self._builds = Builds(scope, self._runner, self._failed)
        self._setups = Setups(scope, self._runner, self._failed)
        sweep, definition = self._sweep, self._context.definition
        self._can_be_lost = bool(sweep.source or sweep.steps.build or sweep.steps.setup)
        self._suspicions = int(self._can_be_lost and bool(self._runner.by_index))
        self._checked = 0
        self._awaits_items = False
        self._shared_folder: Hashable = None
        """Set if its steps write in the sweep's own folder, where runs must take turns."""
        if self._can_be_lost and not sweep.source:
            self._shared_folder = (definition.folder, definition.file.name)
        self._awaited_run, self._is_requested = 0, False
        self._has_files_to_return = definition.works_in_copies and not definition.shell

    def request(self, variants: list[Variant], turns: HostTurns, *, builds_only: bool) -> bool:
        """Ask for the steps of these variants, which agree in `setup_for`.

        True once each has succeeded or failed.
        """
        if not (self._can_be_lost or self._sweep.steps.teardown):
            return True
        self._is_requested = True
        if self._shared_folder and not self._runner.by_index:
            holder = turns.take_folder(self._shared_folder, self._id)
            self._awaited_run = 0 if holder == self._id else holder
            if self._awaited_run:
                return False
        build_for = self._sweep.steps.build_for
        builds = [self._builds.request(variant.narrowed(build_for)) for variant in variants]
        if self._builds.current():
            return False
        if not builds_only:
            if not self._switch_to(variants[0]):
                return False
            for variant, build in zip(variants, builds, strict=True):
                if build.state == "succeeded":
                    self._setups.request(variant)
        return self.allow_items

    def _switch_to(self, variant: Variant) -> bool:
        """True if nothing is set up for other values of `setup_for`."""
        names = self._sweep.steps.setup_for
        wanted = variant.narrowed(names).values
        others = [
            s for s in self._setups.open.values() if s.variant.narrowed(names).values != wanted
        ]
        if not self._state.has_open_items:
            for step in others:
                self._setups.close_early(step, "switch")
        return not others

    def failure_of(self, variant: Variant) -> str:
        build = self._builds.steps.get(variant.narrowed(self._sweep.steps.build_for))
        steps = (build, self._setups.open.get(variant))
        return next((step.failure for step in steps if step and step.failure), "")

    def _failed(self, failure: str) -> None:
        if not self._state.progress.ending and not self._context.definition.traits.searches_commits:
            self._state.fail(failure)

    @property
    def allow_items(self) -> bool:
        """What the steps made for the items is known to be there."""
        setups = self._setups
        if self._checked != self._suspicions or self._builds.current():
            return False
        return not (setups.next_to_close() or setups.next_to_run())

    @property
    def missing_outputs(self) -> str:
        return self._runner.missing_outputs

    def suspect_loss(self) -> None:
        """A power cut, say, may have taken a checkout or a server. Items wait for a check."""
        self._suspicions += self._can_be_lost

    def add_to(self, use: HostUse) -> None:
        is_open_shell = self._context.definition.shell and self._state.phase == "running"
        is_done_there = self._state.has_ended or is_open_shell
        if self._shared_folder and self._runner.by_index and not is_done_there:
            use.folders[self._shared_folder] = self._id
        if (build := self._builds.current()) and self._runner.is_running(build):
            use.builds += 1
            use.quiet_builds += not self._sweep.steps.build_while_measuring

    def status(self) -> str:
        build, setup = self._builds.current(), self._setups.next_to_run()
        doing = {"tearing down": self._setups.teardown, "setting up": setup, "building": build}
        return next((text for text, s in doing.items() if s and s.state == "running"), "")

    def slow_wait(self) -> str:
        if self._awaited_run:
            return f"waiting for run {self._awaited_run}, whose steps work in the same folder"
        if build := self._builds.current():
            copies = build.state in ("sealing", "copying")
            return self._runner.waits_for or ("copying its build" if copies else "checking out")
        return self._runner.waits_for

    def _step_of(self, live: LiveBatch) -> Step | None:
        return self._runner.by_index.get(live.batch.tasks[0].index)

    def is_teardown(self, live: LiveBatch) -> bool:
        return (step := self._step_of(live)) is not None and step.kind == "teardown"

    def still_needs(self, live: LiveBatch) -> bool:
        """A server that `setup` started lives until its batch is released."""
        step = self._step_of(live)
        if step is None or step.kind != "setup":
            return False
        return step.state in ("succeeded", "failed") or self._workers.is_busy(CHECK)

    def advance(self, turns: HostTurns) -> None:
        self._runner.wait_for("")
        is_needed, self._is_requested = self._is_requested or self._state.counts.unfinished, False
        if self._state.progress.ending or not self._runner.by_index:
            return
        if self._checked != self._suspicions:
            if not (self._awaits_items and self._batches.has_items_in_flight):
                self._awaits_items = False
                self._check()
        elif not (is_needed and self._workers.is_free(STEP)):
            return  # what was lost is not made again for a run that is about to end
        elif build := self._builds.current():
            self._builds.advance(build, turns)
        elif closing := self._setups.next_to_close():
            if not self._batches.has_items_in_flight:
                self._setups.close(closing, turns)
        elif setup := self._setups.next_to_run():
            self._setups.run(setup, turns)

    def tear_down(self, turns: HostTurns) -> bool:
        """The run is ending. True once every step is done with."""
        if self._workers.is_busy(STEP) or not self._builds.close():
            return False
        if setup := next(iter(self._setups.open.values()), None):
            self._setups.close(setup, turns)
        if not self._setups.open and self._has_files_to_return:
            self._return_files()
        return not (self._setups.open or self._has_files_to_return)

    def _return_files(self) -> None:
        context, variants = self._context, list(self._builds.steps)

        def done(warnings: list[str]) -> None:
            self._has_files_to_return = False
            for warning in warnings:
                self._state.warn(warning)
            self._waker.wake()

        def refused(reason: str) -> None:
            self._state.fail(reason)
            done([])

        self._workers.start(STEP, lambda: build_work.write_back(context, variants), done, refused)

    def step_ended(self, index: int, outcome: Outcome, reason: str) -> None:
        step = self._runner.by_index[index]
        if outcome == "succeeded" and reason:
            self._state.warn(f"{step.kind}: {reason}")
        (self._builds if step.kind == "build" else self._setups).ended(step, outcome, reason)
        if outcome in ("infra_failed", "lost"):
            self.suspect_loss()

    def _check(self) -> None:
        context, suspicions = self._context, self._suspicions
        builds = [s.model_copy() for s in self._builds.steps.values() if s.state == "succeeded"]
        servers = {
            step.variant: (live.allocation.executor, live.batch, live.state.handle)
            for live in self._batches
            if (step := self._step_of(live)) and step.kind == "setup" and step.state == "succeeded"
        }

        def done(lost: _Losses) -> None:
            # Items that are still in a spoilt build must be judged by that one, and not the next.
            if lost.spoilt and self._batches.has_items_in_flight:
                self._awaits_items = True
                return
            self._checked = suspicions
            if not self._state.progress.ending:
                self._recover(lost)

        self._workers.start(
            CHECK, lambda: _losses(context, builds, servers), done, self._state.fail
        )

    def _recover(self, lost: _Losses) -> None:
        builds, servers = lost.removed + lost.spoilt, lost.servers
        for variant in dict.fromkeys(builds):
            step = self._builds.steps[variant]
            if variant in lost.spoilt:
                if self._may_redo(step, "a kept build was written to while runs shared it"):
                    self._builds.spoilt(step)
            elif self._may_redo(step, "a checkout was removed"):
                self._builds.lost(step)
        for variant, step in self._setups.open.items():
            is_lost = variant in servers or variant.narrowed(self._sweep.steps.build_for) in builds
            is_in_use = step.state == "succeeded" and not step.closing
            is_spoilt = variant.narrowed(self._sweep.steps.build_for) in lost.spoilt
            if not (is_lost and is_in_use):
                continue
            if is_spoilt or self._may_redo(step, "what setup started was gone"):
                self._setups.close_early(step, "lost")

    def _may_redo(self, step: Step, reason: str) -> bool:
        if may_redo := self._runner.count_interruption(step, "infra_failed"):
            self._state.warn(f"{reason}, so it was made again")
        else:
            self._state.fail(f"{reason}, too often to try again (retry.infra_failed)")
        return may_redo


def _losses(
    context: RunContext,
    builds: list[Step],
    servers: Mapping[Variant, tuple[str, Batch, Handle]],
) -> _Losses:
    dead = [
        variant
        for variant, (executor, batch, handle) in servers.items()
        if context.services.backend(executor).executor.has_lost_processes(batch, handle)
    ]
    removed = [step.variant for step in builds if build_work.is_gone(context, step.variant)]
    spoilt = [step.variant for step in builds if shared_writes(context, step)]
    return _Losses(removed, spoilt, dead)
