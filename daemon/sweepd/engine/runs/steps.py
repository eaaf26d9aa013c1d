"""Each build of a run: its checkout, its `setup`, and the `teardown` that must then follow."""

from collections.abc import Iterable

from sweepd.engine.runs import step_work
from sweepd.engine.runs.live_batch import Allocation, LiveBatch
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.run_batches import NewBatch, RunBatches
from sweepd.engine.services.backends import Backend
from sweepd.model.base.values import Outcome
from sweepd.model.run.progress import Build, step_at, step_index

STEP, CHECK = "step", "check"
_INTERRUPTIONS = ("infra_failed", "lost")


class Steps(Part):
    def __init__(self, scope: RunScope, batches: RunBatches) -> None:
        super().__init__(scope)
        self._batches, self._builds = batches, scope.state.progress.builds
        self._can_be_lost = bool(self._sweep.source or self._sweep.steps.setup)
        self._suspicions, self._checked = int(self._can_be_lost and bool(self._builds)), 0
        self._awaited_executor = ""
        self.missing_outputs = ""
        """Why teardown was not given all the items' outputs, if so."""

    def request(self, names: Iterable[str | None]) -> bool:
        """Have these builds set up. True once each is, or has failed to be."""
        stages = {build.name: build.stage for build in self._builds}
        for name in names:
            if name not in stages:
                self._builds.append(Build(name=name))
                if not self._can_be_lost:
                    self._builds[-1].stage = "ready"
                stages[name] = self._builds[-1].stage
        return all(stage == "ready" for stage in stages.values()) and self.allow_items

    def setup_failures(self) -> dict[str | None, str]:
        return {build.name: build.setup_failure for build in self._builds if build.setup_failure}

    @property
    def allow_items(self) -> bool:
        """What the steps made for the items is known to be there still."""
        return self._checked == self._suspicions and not any(b.is_lost for b in self._builds)

    def suspect_loss(self) -> None:
        """A power cut, say, may have taken a checkout or a server. Items wait for a check."""
        self._suspicions += self._can_be_lost

    def status(self) -> str:
        stages = {build.stage for build in self._builds}
        return "tearing down" if "teardown" in stages else "setting up" * ("setup" in stages)

    def slow_wait(self) -> str:
        stages = {build.stage for build in self._builds}
        if self._awaited_executor:
            return f"waiting for an exclusive item on the executor {self._awaited_executor}"
        return "checking out" * ("checkout" in stages)

    def is_teardown(self, live: LiveBatch) -> bool:
        return live.is_step and step_at(live.batch.tasks[0].index)[1] == "teardown"

    def still_needs(self, live: LiveBatch) -> bool:
        """A server that `setup` started lives until its batch is released."""
        task = live.batch.tasks[0]
        number, step = step_at(task.index)
        build = self._builds[number]
        is_current = task.attempt == build.attempts.get("setup", 0) and build.stage != "done"
        return step == "setup" and (is_current or self._workers.is_busy(CHECK))

    def set_up(self, exclusive_executors: set[str]) -> None:
        """One build at a time, so that two setups never compete."""
        if self._state.progress.ending:
            return
        if self._checked != self._suspicions:
            self._check()
        for number, build in enumerate(self._builds):
            if build.stage == "ready" and not build.is_lost:
                continue
            if build.stage == "checkout":
                self._check_out(build)
            elif build.stage == "checked_out":
                self._start(number, "setup", exclusive_executors)
            elif build.stage == "ready" and not self._batches.has_items_in_flight:
                if not self._state.counts.unfinished:
                    continue  # the run may be about to end
                if self._sweep.steps.teardown:
                    self._start(number, "teardown", exclusive_executors)
                else:
                    self._start_over(build)
            return

    def tear_down(self, exclusive_executors: set[str]) -> bool:
        """True once every build is done with."""
        if self._workers.is_busy(STEP):
            return False
        wanted = self._sweep.steps.teardown and not self._state.progress.is_forced
        for number, build in enumerate(self._builds):
            # An interrupted setup may have started something, too.
            began = build.stage == "ready" or build.interruptions.get("setup")
            if build.stage in ("checkout", "checked_out", "ready"):
                if wanted and began:
                    self._start(number, "teardown", exclusive_executors)
                else:
                    build.stage = "done"
                    self._waker.wake()
            if build.stage != "done":
                return False
        return True

    def step_ended(self, index: int, outcome: Outcome, reason: str) -> None:
        number, step = step_at(index)
        build, state = self._builds[number], self._state
        is_wanted = not (state.progress.ending if step == "setup" else state.progress.is_forced)
        if outcome in _INTERRUPTIONS and is_wanted and self._may_retry(build, step, outcome):
            build.next_attempt(step)
            build.stage = "checkout" if step == "setup" else "ready"
            return
        which = f" for build {build.name}" if len(self._builds) > 1 else ""
        failure = "" if outcome == "succeeded" else f"{step} failed{which}: {reason}"
        if step == "setup":
            build.stage, build.is_lost = "ready", False
            if failure and not state.progress.ending:
                build.setup_failure = failure
                if self._context.definition.kind != "bisect":
                    state.fail(failure)
        elif build.is_lost and not state.progress.ending:
            if failure:  # it is likely to, since what it should stop is gone
                state.warn(f"before setup ran again, {failure}")
            build.next_attempt("teardown")
            self._start_over(build)
        else:
            build.stage = "done"
            if failure and is_wanted:
                state.fail(failure)

    def _may_retry(self, build: Build, step: str, outcome: Outcome) -> bool:
        build.interruptions[step] = build.interruptions.get(step, 0) + 1
        return build.interruptions[step] <= self._sweep.retry.budget(outcome)

    def _start_over(self, build: Build) -> None:
        build.next_attempt("setup")
        build.stage = "checkout"
        self._waker.wake()

    def _check(self) -> None:
        context, suspicions = self._context, self._suspicions
        ready = {
            number: build.name
            for number, build in enumerate(self._builds)
            if build.stage == "ready" and not (build.is_lost or build.setup_failure)
        }
        setups = {
            number: (live.allocation.executor, live.batch, live.state.handle)
            for live in self._batches
            if live.is_step and self.still_needs(live)
            if (number := step_at(live.batch.tasks[0].index)[0]) in ready
        }

        def done(lost: dict[int, str]) -> None:
            self._checked = suspicions
            for number, reason in lost.items():
                build = self._builds[number]
                if build.stage != "ready" or self._state.progress.ending:
                    continue
                if self._may_retry(build, "lost", "infra_failed"):
                    build.is_lost = True
                    self._state.warn(f"{reason}, so it was set up again")
                else:
                    self._state.fail(f"{reason}, too often to try again (retry.infra_failed)")

        self._workers.start(
            CHECK, lambda: step_work.lost_builds(context, ready, setups), done, self._state.fail
        )

    def _check_out(self, build: Build) -> None:
        context, name = self._context, build.name

        def done(_: None) -> None:
            build.stage = "checked_out"
            if not self._sweep.steps.setup:
                build.stage, build.is_lost = "ready", False

        self._workers.start(
            STEP, lambda: step_work.check_out(context, name), done, self._state.fail
        )

    def _host_backend(self) -> Backend:
        own = self._services.backends.get(self._context.definition.executor)
        return own if own and own.type.name == "local" else self._services.backend("local")

    def _start(self, number: int, step: str, exclusive_executors: set[str]) -> None:
        executor, build, context = self._host_backend().name, self._builds[number], self._context
        self._awaited_executor = executor if executor in exclusive_executors else ""
        if self._batches.reserved or self._awaited_executor:
            return
        index, name, attempt = step_index(number, step), build.name, build.attempts.get(step, 0)
        # What an earlier attempt left running must be gone first.
        if any(live.batch.tasks[0].index == index for live in self._batches):
            return
        ending = self._state.progress.ending
        outcome = ending.model_dump() if ending else {}

        def work() -> tuple[NewBatch, str]:
            return step_work.prepare_step(context, executor, index, name, attempt, outcome)

        def done(prepared: tuple[NewBatch, str]) -> None:
            self._batches.end_reservation()
            if step == "teardown" or not self._state.progress.ending:
                build.stage = "setup" if step == "setup" else "teardown"
                new, self.missing_outputs = prepared
                self._batches.add(new)

        if self._workers.start(STEP, work, done, lambda why: self.step_ended(index, "failed", why)):
            self._batches.reserve(Allocation(executor, width=1), STEP)
