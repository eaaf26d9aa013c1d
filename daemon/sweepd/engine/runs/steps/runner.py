"""Stores a run's steps, and runs their scripts as batches on the local executor."""

from collections.abc import Callable
from typing import Any

from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.run_batches import NewBatch, RunBatches
from sweepd.engine.runs.steps.batch import prepare_step
from sweepd.engine.runs.steps.host_turns import GAP_SECONDS, HostTurns
from sweepd.engine.services.backends import Backend
from sweepd.model.base.values import Outcome, label
from sweepd.model.run.steps import Step, StepKind, Variant
from sweepd.store import steps

STEP = "step"
"""The key of all work for steps, since a run's steps go one at a time."""


class StepRunner(Part):
    def __init__(self, scope: RunScope, batches: RunBatches) -> None:
        super().__init__(scope)
        self._batches = batches
        self.by_index = {step.idx: step for step in steps.of_run(self._db, self._id)}
        self.starting: Step | None = None
        """The one whose batch a worker is preparing, or last prepared."""
        self.waits_for = ""
        """What keeps the next step from starting, in words."""
        self.missing_outputs = ""
        """Why a teardown was not given all the items' outputs, if so."""

    def add(self, kind: StepKind, variant: Variant, **fields: Any) -> Step:
        index = next(reversed(self.by_index), 0) - 1
        step = self.by_index[index] = Step(idx=index, kind=kind, variant=variant, **fields)
        self.update(step)
        return step

    def update(self, step: Step, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(step, name, value)
        steps.save(self._db, self._id, step)
        self._waker.wake()

    def wait_for(self, reason: str) -> None:
        self.waits_for = reason

    def has_batch(self, step: Step) -> bool:
        return any(live.batch.tasks[0].index == step.idx for live in self._batches)

    def has_closed_setup_batch(self) -> bool:
        held = (self.by_index.get(live.batch.tasks[0].index) for live in self._batches)
        return any(step and step.kind == "setup" and step.state == "closed" for step in held)

    def count_interruption(self, step: Step, outcome: Outcome) -> bool:
        """True if it was cut short, and the sweep's `[retry]` allows it another attempt."""
        if outcome not in ("infra_failed", "lost"):
            return False
        self.update(step, interruptions=step.interruptions + 1)
        return step.interruptions <= self._sweep.retry.budget(outcome)

    def describe_failure(self, step: Step, reason: str) -> str:
        build, values = step.variant
        has_others = any(other.variant.build != build for other in self.by_index.values())
        which = ", ".join(filter(None, [f"build {build}" * has_others, label(dict(values))]))
        return f"{step.kind} failed{f' for {which}' * bool(which)}: {reason}"

    def _host_backend(self) -> Backend:
        own = self._services.backends.get(self._context.definition.executor)
        is_here = own and (own.type.name == "local" or own.executor.is_sandboxed)
        return own if own and is_here else self._services.backend("local")

    def start(self, step: Step, turns: HostTurns, refused: Callable[[str], None]) -> None:
        """Its state becomes `running` when its batch is stored."""
        backend, context, progress = self._host_backend(), self._context, self._state.progress
        # What an earlier attempt left running must be gone first.
        if self._batches.reserved or self.has_batch(step) or not self._workers.is_free(STEP):
            return
        if backend.name in turns.use.exclusive_executors:
            self.wait_for(f"waiting for an exclusive item on the executor {backend.name}")
            return
        if step.kind == "build":
            is_quiet = not self._sweep.steps.build_while_measuring
            if reason := turns.take_build_turn(backend.executor.slots or 1, is_quiet=is_quiet):
                self.wait_for(reason)
                self._waker.wake_in(GAP_SECONDS)
                return
        copy, ending = step.model_copy(), progress.ending.model_dump() if progress.ending else {}

        def done(prepared: tuple[NewBatch, str]) -> None:
            self._batches.end_reservation()
            if step.kind == "teardown" or not progress.ending:
                self._batches.add(prepared[0])
                self.missing_outputs = self.missing_outputs or prepared[1]
                self.update(step, state="running")

        self._workers.start(
            STEP, lambda: prepare_step(context, backend.name, copy, ending), done, refused
        )
        self._batches.reserve(Allocation(backend.name, width=1), STEP)
        self.starting = step

    def is_running(self, step: Step) -> bool:
        is_starting = step is self.starting and self._batches.reserved is not None
        return step.state == "running" or (is_starting and self._workers.is_busy(STEP))
