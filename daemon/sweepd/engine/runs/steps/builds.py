"""Gives a run each of its builds: a checkout, or a copy of a kept build, made first if need be."""

from collections.abc import Callable
from typing import TypeVar

from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.steps import build_work
from sweepd.engine.runs.steps.host_turns import GAP_SECONDS, HostTurns
from sweepd.engine.runs.steps.runner import STEP, StepRunner
from sweepd.engine.services import kept_builds
from sweepd.model.base.values import Outcome
from sweepd.model.run.steps import Step, Variant
from sweepd.store import kept_builds as workspaces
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
            has_work = self._context.definition.has_own_folders or self._sweep.steps.build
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
            self._then(step, "succeeded", lambda: build_work.make_workdir(context, variant))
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
        context, variant = self._context, step.variant
        if (key := self._keys.get(variant)) is None:
            self._work(
                lambda: build_work.key_in_run(context, variant),
                lambda key: self._keys.update({variant: key}),
            )
            return
        found, now = workspaces.find(self._db, key), self._clock.time()
        # A retry goes on with the build that its first run made afresh.
        is_own = found and found["maker_run"] in (self._id, context.definition.retry_of)
        if step.is_private or (context.definition.options.rebuild and not is_own):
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

        def done(sealed: build_work.Sealed) -> None:
            if sealed.doubt:
                self._state.warn(f"the build was not kept: {sealed.doubt}")
            if sealed.doubt or step.is_private:
                workspaces.retire_one(self._db, workspace)
            else:
                workspaces.keep(self._db, workspace, sealed.size, step.attempt)
            self._runner.update(step, state="copying")

        self._work(lambda: build_work.seal(context, variant, workspace), done)

    def _copy(self, step: Step, workspace: str) -> None:
        context, variant = self._context, step.variant

        is_reused = step.reuses is not None

        def done(found: build_work.Copying) -> None:
            if found == "copied":
                self._runner.update(step, state="succeeded", copied_at=self._clock.time())
                return
            self._give_up_workspace(step)
            if found == "overwritten":
                self._runner.update(step, state="pending", workspace=None)
                return
            reason = "a kept build was changed after it was made, through a path that leads to it"
            if self._runner.count_interruption(step, "infra_failed"):
                self._state.warn(f"{reason}, so it was made again")
                attempt = step.attempt + (step.reuses is None)
                self._runner.update(step, state="pending", workspace=None, attempt=attempt)
            else:
                self._state.fail(reason)

        self._work(lambda: build_work.copy(context, variant, workspace, is_reused=is_reused), done)

    def _give_up_workspace(self, step: Step) -> None:
        if step.workspace:
            workspaces.retire_one(self._db, step.workspace)

    def lost(self, step: Step) -> None:
        """The run's own copy is gone."""
        self._runner.update(step, state="copying" if step.workspace else "pending")

    def spoilt(self, step: Step) -> None:
        """The kept build was written to while it was shared, so the run needs one of its own."""
        self._give_up_workspace(step)
        attempt = step.attempt + (step.reuses is None)
        self._runner.update(
            step, state="pending", workspace=None, copied_at=None, attempt=attempt, is_private=True
        )

    def close(self) -> bool:
        """The run is ending. True once no build is under way."""
        is_hurried = self._state.progress.is_forced or STEP in self._workers.failures
        if (step := self.current()) is None:
            return True
        # A build that has succeeded is worth keeping, unless that is what holds things up.
        if step.state == "sealing" and step.workspace and not is_hurried:
            self._seal(step, step.workspace)
            return False
        if step.state != "running":
            if step.state != "copying":
                self._give_up_workspace(step)
            self._runner.update(step, state="closed")
        return False
