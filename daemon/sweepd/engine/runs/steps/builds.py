"""Gives a run each of its builds: a checkout, or a copy of a kept build, made first if need be."""

from collections.abc import Callable
from typing import TypeVar

from sweepd.analysis.phrases import some
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.steps import build_work
from sweepd.engine.runs.steps.host_turns import GAP_SECONDS, HostTurns
from sweepd.engine.runs.steps.runner import STEP, StepRunner
from sweepd.engine.services import kept_builds
from sweepd.model.base.values import Outcome
from sweepd.model.run.steps import Step, Variant
from sweepd.store import workspaces
from sweepd.store.upkeep import retention

T = TypeVar("T")


class Builds(Part):
    def __init__(
        self, scope: RunScope, runner: StepRunner, on_failure: Callable[[str], None]
    ) -> None:
        super().__init__(scope)
        self._runner, self._on_failure = runner, on_failure
        self.steps = {s.variant: s for s in runner.by_index.values() if s.kind == "build"}
        self._keys: dict[Variant, str] = {}

    def request(self, variant: Variant) -> Step:
        if variant not in self.steps:
            has_work = self._sweep.source or self._sweep.steps.build
            state = "pending" if has_work else "succeeded"
            self.steps[variant] = self._runner.add("build", variant, state=state)
        return self.steps[variant]

    def current(self) -> Step | None:
        """The first that the run still waits for."""
        return next((step for step in self.steps.values() if not step.is_settled), None)

    def advance(self, step: Step, turns: HostTurns) -> None:
        context, variant, workspace = self._context, step.variant, step.workspace
        if step.state == "running" or self._runner.has_batch(step):
            return
        if not self._sweep.steps.build:
            target = context.folders.workdir(variant)
            self._then(step, "succeeded", lambda: build_work.check_out(context, variant, target))
        elif step.state == "checked_out":
            self._runner.start(step, turns, lambda reason: self.ended(step, "failed", reason))
        elif context.definition.builds_in_place:
            self._then(step, "checked_out", lambda: build_work.begin_in_place(context, variant))
        elif workspace is None:
            self._find_workspace(step)
        elif step.state == "pending":
            self._then(step, "checked_out", lambda: build_work.begin(context, variant, workspace))
        elif step.state == "sealing":
            self._seal(step, workspace)
        else:
            self._copy(step, workspace)

    def _work(self, work: Callable[[], T], done: Callable[[T], None]) -> None:
        def refused(reason: str) -> None:
            if step := self.current():
                self._give_up_workspace(step)
                self._runner.update(step, state="failed", failure=reason)
            self._state.fail(reason)

        self._workers.start(STEP, work, done, refused)

    def _then(self, step: Step, state: str, work: Callable[[], None]) -> None:
        self._work(work, lambda _: self._runner.update(step, state=state))

    def _find_workspace(self, step: Step) -> None:
        services, definition, variant = self._services, self._context.definition, step.variant
        if (key := self._keys.get(variant)) is None:
            self._work(
                lambda: build_work.build_key(services, definition, variant),
                lambda key: self._keys.update({variant: key}),
            )
            return
        found, now = workspaces.find(self._db, key), self._clock.time()
        if found and definition.options.rebuild and found["maker_run"] != self._id:
            found = None
        if found is None:
            name = kept_builds.new_name(key)
            workspaces.begin(self._db, name, key, self._id, step.idx, now)
            self._runner.update(step, workspace=name, state="pending", reuses=None)
        elif found["state"] == "building":
            self._runner.wait_for(f"waiting for run {found['maker_run']} to make the same build")
            self._waker.wake_in(GAP_SECONDS)
        else:
            maker = (found["maker_run"], found["maker_idx"], found["maker_attempt"])
            workspaces.note_use(self._db, found["name"], now)
            retention.note_loans(self._db, self._id, [maker[0]])
            self._runner.update(step, workspace=found["name"], state="copying", reuses=maker)
            if not (self._sweep.source or build_work.inputs_of_build(definition, variant)):
                self._state.warn(
                    "an earlier build was reused, but with neither [source] nor `inputs` that all "
                    "items share, sweepd cannot tell if it is out of date; list what it reads, or "
                    "give --rebuild"
                )

    def ended(self, step: Step, outcome: Outcome, reason: str) -> None:
        if outcome == "succeeded":
            self._runner.update(step, state="sealing" if step.workspace else "succeeded")
        elif not self._state.progress.ending and self._runner.count_interruption(step, outcome):
            self._runner.update(step, state="pending", attempt=step.attempt + 1)
        else:
            failure = self._runner.describe_failure(step, reason)
            self._give_up_workspace(step)
            self._runner.update(step, state="failed", failure=failure)
            self._on_failure(failure)

    def _seal(self, step: Step, workspace: str) -> None:
        context, variant = self._context, step.variant

        def done(size: int | None) -> None:
            if size is None:
                workspaces.retire(self._db, workspace)
                self._state.warn("`inputs` changed during the build, so it was not kept")
            else:
                workspaces.keep(self._db, workspace, size, step.attempt)
            self._runner.update(step, state="copying")

        self._work(lambda: build_work.seal(context, variant, workspace), done)

    def _copy(self, step: Step, workspace: str) -> None:
        context, variant = self._context, step.variant

        def done(is_intact: bool) -> None:
            if is_intact:
                self._runner.update(step, state="succeeded", copied_at=self._clock.time())
                return
            self._give_up_workspace(step)
            reason = "a kept build was changed after it was made, through a path that leads to it"
            if self._runner.count_interruption(step, "infra_failed"):
                self._state.warn(f"{reason}, so it was made again")
                attempt = step.attempt + (step.reuses is None)
                self._runner.update(step, state="pending", workspace=None, attempt=attempt)
            else:
                self._state.fail(reason)

        self._work(lambda: build_work.copy(context, variant, workspace), done)

    def _give_up_workspace(self, step: Step) -> None:
        if step.workspace:
            workspaces.retire(self._db, step.workspace)

    def lost(self, step: Step) -> None:
        """The run's own copy is gone."""
        self._runner.update(step, state="copying" if step.workspace else "pending")

    def close(self) -> bool:
        """The run is ending. True once no build is under way."""
        is_hurried = self._state.progress.is_forced or STEP in self._workers.failures
        if (step := self.current()) is None:
            return is_hurried or not any(map(self._look_for_shared_writes, self.steps.values()))
        # A build that has succeeded is worth keeping, unless that is what holds things up.
        if step.state == "sealing" and step.workspace and not is_hurried:
            self._seal(step, step.workspace)
            return False
        if step.state != "running":
            if step.state != "copying":
                self._give_up_workspace(step)
            self._runner.update(step, state="closed")
        return False

    def _look_for_shared_writes(self, step: Step) -> bool:
        """Runs that use a build at once are not safe from each other. True if it has to look."""
        name, since = step.workspace, step.copied_at
        if not name or since is None or self._context.definition.shell:
            return False
        if not (other := workspaces.other_user_since(self._db, name, self._id, since)):
            return False

        def done(writes: tuple[list[str], list[str]]) -> None:
            self._runner.update(step, copied_at=None)
            if names := [each.partition("/")[2] or each for each in writes[0] + writes[1]]:
                self._state.warn(
                    f"run {other} used the same kept build meanwhile, and one of the two wrote "
                    f"{some(names)} there through a baked path, which may have changed these "
                    "results; run it again alone, or have it write to $TMPDIR"
                )

        self._work(kept_builds.KeptBuild(self._services.state_dir, name).writes, done)
        return True
