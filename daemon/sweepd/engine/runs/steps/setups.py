"""Each `setup`, and the `teardown` that must follow it."""

from collections.abc import Callable

from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.steps.runner import StepRunner
from sweepd.model.base.values import Outcome
from sweepd.model.run.steps import Step, Variant


class Setups(Part):
    def __init__(
        self, scope: RunScope, runner: StepRunner, on_failure: Callable[[str], None]
    ) -> None:
        super().__init__(scope)
        self._runner, self._on_failure = runner, on_failure
        unclosed = [step for step in runner.by_index.values() if step.state != "closed"]
        self.open = {step.variant: step for step in unclosed if step.kind == "setup"}
        """Those that have not been torn down."""
        self.teardown = next((step for step in unclosed if step.kind == "teardown"), None)

    def request(self, variant: Variant, interruptions: int = 0) -> Step:
        if variant not in self.open:
            state = "pending" if self._sweep.steps.setup else "succeeded"
            step = self._runner.add("setup", variant, state=state, interruptions=interruptions)
            self.open[variant] = step
        return self.open[variant]

    def close_early(self, step: Step, why: str) -> None:
        if step.closing != why:
            self._runner.update(step, closing=why)

    def next_to_close(self) -> Step | None:
        return next((step for step in self.open.values() if step.closing), None)

    def next_to_run(self) -> Step | None:
        return next((s for s in self.open.values() if s.state in ("pending", "running")), None)

    def run(self, step: Step, turns: HostTurns) -> None:
        # The servers of a setup that was torn down end only with its batch.
        if step.state == "pending" and not self._runner.has_closed_setup_batch():
            self._runner.start(step, turns, lambda reason: self.ended(step, "failed", reason))

    def close(self, setup: Step, turns: HostTurns) -> None:
        """Takes it one step further towards `closed`."""
        if self.teardown:
            setup = self._runner.by_index[self.teardown.closes or 0]
        if setup.state == "running" or (self.teardown and self.teardown.state == "running"):
            return
        # An interrupted setup may have started something, too.
        began = setup.state != "pending" or setup.attempt
        if not (began and self._sweep.steps.teardown) or self._state.progress.is_forced:
            self._closed(setup)
            return
        step = self.teardown or self._runner.add("teardown", setup.variant, closes=setup.idx)
        self.teardown = step
        self._runner.start(step, turns, lambda reason: self.ended(step, "failed", reason))

    def _closed(self, setup: Step) -> None:
        if self.teardown:
            self._runner.update(self.teardown, state="closed")
        self._runner.update(setup, state="closed")
        self.teardown = None
        del self.open[setup.variant]
        if setup.closing == "lost" and not self._state.progress.ending:
            self.request(setup.variant, setup.interruptions)

    def ended(self, step: Step, outcome: Outcome, reason: str) -> None:
        progress, runner = self._state.progress, self._runner
        is_wanted = not (progress.ending if step.kind == "setup" else progress.is_forced)
        if is_wanted and runner.count_interruption(step, outcome):
            runner.update(step, state="pending", attempt=step.attempt + 1)
            return
        failure = "" if outcome == "succeeded" else runner.describe_failure(step, reason)
        runner.update(step, state="failed" if failure else "succeeded", failure=failure)
        if step.kind == "setup":
            if failure:
                self._on_failure(failure)
            return
        setup = runner.by_index[step.closes or 0]
        if failure and setup.closing == "lost":  # what it was to stop is gone, so it may well
            self._state.warn(f"before setup ran again, {failure}")
        elif failure and is_wanted:
            self._state.fail(failure)
        self._closed(setup)
