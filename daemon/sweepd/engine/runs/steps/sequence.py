"""Asks for a run's builds, setups and teardowns, and keeps what they made in place.

Each step is an item of the stage `steps.build`, `steps.setup` or `steps.teardown`, so it is
scheduled, retried and recorded like any other. What is particular to steps is here:

- They are made when another stage asks for them, since a bisection learns its builds as it goes.
- The run *holds* what a step made: its own copy of a build, or the servers of a setup. If that is
  lost, the step is done again before any further item starts.
- A teardown follows each setup that began, however the run ends.
- On a remote executor there is a build for each kind of machine, and a setup on each host.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from sweepd.engine.runs.context import RunContext, Scope
from sweepd.engine.runs.live_batch import LiveBatch, RunBatches
from sweepd.engine.runs.machines import built_for, on_host
from sweepd.engine.runs.pinning import PIN, require_pins
from sweepd.engine.runs.stage import LiveStage, Statuses
from sweepd.engine.runs.steps import builds
from sweepd.engine.runs.steps.host_turns import HostTurns, HostUse
from sweepd.engine.runs.steps.tasks import StepTasks
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.values import FINAL_PHASES, label
from sweepd.model.run.definition import Variant
from sweepd.model.run.plan import BUILD, SETUP, TEARDOWN
from sweepd.model.run.progress import Counts
from sweepd.plugin import Batch, Handle
from sweepd.store import items, kept_builds, steps
from sweepd.store.database import to_json
from sweepd.store.items import ItemStatus, NewItem
from sweepd.store.steps import LOST, PRIVATE, SWITCH, Step

FOLDERS, CHECK = "folders", "check"
_UNDECIDED = ItemStatus("waiting")
"""A build's first status. It waits for nothing, so `LiveStage.look_at_waiting` takes it up at once,
and has a worker look for a kept build."""


class _Losses(NamedTuple):
    removed: list[Variant]
    """The builds whose folders are gone."""
    spoilt: list[Variant]
    """The builds that were written to while another run was using them too."""
    servers: list[Variant]
    """The setups whose processes have died."""


class Steps:
    def __init__(
        self,
        scope: Scope,
        context: RunContext,
        batches: RunBatches,
        stages: Mapping[str, LiveStage],
        turns: HostTurns,
    ) -> None:
        """`stages` has all the run's stages, those of its steps among them."""
        self._scope, self._context, self._batches = scope, context, batches
        self._stages, self._turns = stages, turns
        self._by_id: dict[int, Step] = {}
        self._builds: dict[Variant, Step] = {}
        self._unready_builds: dict[Variant, Step] = {}
        """Those that are yet to be made, or to be put in place."""
        self._setups: dict[Variant, Step] = {}
        """Those that have not been torn down."""
        # The first release stored an empty setup even for a run that has no steps.
        for step in steps.of_run(scope.db, context.id) if BUILD in stages else ():
            self._remember(step)

        sweep, definition = context.sweep, context.definition
        self._can_be_lost = bool(sweep.source or sweep.steps.build or sweep.steps.setup)
        self._suspicions = int(self._can_be_lost and bool(self._by_id))
        self._checked = 0
        """How many of the suspicions of a loss have been checked. Items start only if all have."""
        self._check_awaits_items = False
        self._shared_folder: Hashable = None
        """Set if its steps write in the sweep's own folder, where runs must take turns."""
        if self._can_be_lost and not sweep.source:
            self._shared_folder = (definition.folder, definition.file.name)
        self._awaited_run, self._is_required = 0, False
        self._has_files_to_return = definition.works_in_copies and not definition.shell
        self._remote_tasks: StepTasks | None = None
        """Set if the steps run on a remote executor."""
        tasks = stages[BUILD].context.tasks if BUILD in stages else None
        if isinstance(tasks, StepTasks) and tasks.remote:
            self._remote_tasks = tasks
        for stage in stages.values():
            stage.context.tasks.pins = scope.state.progress.pins
        remote = (stage for stage in stages.values() if stage.context.tasks.remote)
        self._holders = {stage.definition.executor for stage in remote if sweep.source}
        """The executors that may still have copies of the run's checkouts."""

    # The steps as they are stored.

    def _remember(self, step: Step) -> None:
        self._by_id[step.id] = step
        if step.kind == "build":
            self._builds[step.variant] = step
            if step.is_held or step.state in ("failed", "cancelled"):
                self._unready_builds.pop(step.variant, None)
            else:
                self._unready_builds[step.variant] = step
        elif step.kind == "setup" and step.is_held:
            self._setups[step.variant] = step
        elif step.kind == "setup":
            self._setups.pop(step.variant, None)

    def _refresh(self, step_id: int) -> Step:
        self._remember(step := steps.get(self._scope.db, self._context.id, step_id))
        self._scope.waker.wake()
        return step

    def _add(self, stage: str, variant: Variant, status: ItemStatus, *, is_held: bool) -> Step:
        live, params = self._stages[stage], to_json(dict(variant.values))
        number = 1 - next(reversed(self._by_id), 0)
        live.progress.counts.total += 1
        live.add([NewItem(-number, number, "", params, 0, variant.build, None, None, status)])
        return self._hold(-number, is_held)

    def _hold(self, step_id: int, is_held: bool) -> Step:
        since = self._scope.clock.time() if is_held else None
        steps.set_held(self._scope.db, self._context.id, step_id, since)
        return self._refresh(step_id)

    def _mark(self, step: Step, role: str) -> Step:
        steps.set_role(self._scope.db, self._context.id, step.id, role)
        return self._refresh(step.id)

    def _count(self, stage: str) -> Counts:
        return self._stages[stage].progress.counts

    # What other stages ask.

    def require(self, stage: LiveStage, variants: list[Variant], *, builds_only: bool) -> bool:
        """Asks for the builds and setups of these variants, which agree in `setup_for`.

        It is called in every pass, and returns True once each has succeeded or failed.
        """
        keys = self._context.sweep.steps
        if not (self._can_be_lost or keys.teardown):
            return True
        self._is_required = True
        if self._shared_folder and not self._by_id:
            holder = self._turns.take_folder(self._shared_folder, self._context.id)
            self._awaited_run = 0 if holder == self._context.id else holder
            if self._awaited_run:
                return False
        # Going through thousands of variants in every pass would cost more than making them.
        if self._unready_builds and variants[-1].narrowed(keys.build_for) in self._builds:
            return False
        if not all(map(self._is_pinned, variants)):
            return False
        built = [list(map(self._require_build, self._builds_of(variant))) for variant in variants]
        if self._unready_builds:
            return False
        if not builds_only:
            if not self._switch_to(variants[0], stage):
                return False
            for variant, its_builds in zip(variants, built, strict=True):
                if all(build.state == "succeeded" for build in its_builds):
                    for setup in self._setups_of(variant):
                        self._require_setup(setup)
        return self.allow_items

    def _template_of(self, variant: Variant) -> JobTemplate | None:
        return self._remote_tasks.template_of(variant) if self._remote_tasks else None

    def _builds_of(self, variant: Variant) -> list[Variant]:
        built = variant.narrowed(self._context.sweep.steps.build_for)
        template = self._template_of(variant)
        machines = template and template.machines
        if not (machines and builds.has_script(self._context.definition, built)):
            return [built]
        return list(dict.fromkeys(built_for(built, machines, host) for host in sorted(machines)))

    def _setups_of(self, variant: Variant) -> list[Variant]:
        template = self._template_of(variant)
        hosts = sorted(template.machines or ()) if template else []
        return [on_host(variant, host) for host in hosts] if len(hosts) > 1 else [variant]

    def _is_pinned(self, variant: Variant) -> bool:
        """Has the executor asked about this variant's machines. Returns True once it has told."""
        if not (template := self._template_of(variant)):
            return True
        state, definition = self._scope.state, self._context.definition
        warning = "neither kept builds nor the cache are used"
        if not require_pins(self._stages[BUILD], template, state.fail, warning):
            return False
        doubt = state.progress.pins.get(template.limits.pin_key or "", {}).get("unpinned")
        if doubt and definition.sweep.steps.build and definition.has_several_builds:
            state.fail(f"steps.on: its builds might not come from one toolchain: {doubt}")
            return False
        return True

    def _require_build(self, variant: Variant) -> Step:
        if variant in self._builds:
            return self._builds[variant]
        definition = self._context.definition
        if not builds.has_script(definition, variant):
            is_in_place = not definition.has_own_folders
            return self._add(BUILD, variant, ItemStatus("succeeded"), is_held=is_in_place)
        return self._add(BUILD, variant, _UNDECIDED, is_held=False)

    def _require_setup(self, variant: Variant) -> Step:
        if variant in self._setups:
            return self._setups[variant]
        state = "ready" if self._context.sweep.steps.setup else "succeeded"
        return self._add(SETUP, variant, ItemStatus(state), is_held=True)

    def _switch_to(self, variant: Variant, stage: LiveStage) -> bool:
        """Has the setups for other values of `setup_for` torn down. Returns True once they are."""
        names = self._context.sweep.steps.setup_for
        wanted = variant.narrowed(names).values
        others = [s for s in self._setups.values() if s.variant.narrowed(names).values != wanted]
        if not stage.progress.has_open_items:
            for setup in others:
                if setup.role != SWITCH:
                    self._mark(setup, SWITCH)
        return not others

    def failure_of(self, variant: Variant) -> str:
        """Why items of this variant cannot run, if a step has failed."""
        found = [
            *map(self._builds.get, self._builds_of(variant)),
            *map(self._setups.get, self._setups_of(variant)),
        ]
        failed = (step for step in found if step and step.has_failed)
        return next(map(self._describe_failure, failed), "")

    def _describe_failure(self, step: Step) -> str:
        build, values = step.variant
        names = [label(dict(values))] if values else []
        if any(other.build != build for other in self._builds):
            names.insert(0, f"build {build}")
        which = f" for {', '.join(names)}" if names else ""
        return f"{step.kind} failed{which}: {step.reason}"

    @property
    def allow_items(self) -> bool:
        """Whether all that the steps made for the items is known to be there."""
        if not self._by_id:
            return True
        if self._checked != self._suspicions or self._unready_builds:
            return False
        return not (self._count(SETUP).unfinished or self._next_to_close())

    @property
    def is_undoing(self) -> bool:
        """Whether a setup is about to be torn down, or a lost build to be made again."""
        return bool(self._next_to_close() or any(b.spent for b in self._unready_builds.values()))

    def may_start(self, stage: LiveStage) -> bool:
        """Whether the scheduler may start an item of this stage. Steps go one at a time."""
        if not stage.step:
            return self.allow_items
        # What an earlier attempt or setup left running ends only with its batch.
        if any(not (live.pending or self.still_needs(live)) for live in stage.batches):
            return False
        if any(other.step and other.has_items_in_flight for other in self._stages.values()):
            return False
        if stage.step == "teardown":
            return True
        if self._checked != self._suspicions:
            return False
        return stage.step == "build" or not (self._unready_builds or self._next_to_close())

    def still_needs(self, live: LiveBatch) -> bool:
        """Whether a batch must not be released yet, since that ends the servers of its setup."""
        if live.allocation.stage != SETUP:
            return False
        task = live.batch.tasks[0]
        setup = self._by_id[task.index]
        is_its_last = setup.state in FINAL_PHASES and setup.attempts == task.attempt
        return (setup.is_held and is_its_last) or self._scope.workers.is_busy(CHECK)

    def add_to(self, use: HostUse) -> None:
        """Notes the folder that the run's steps occupy, and any build that it is making."""
        state = self._scope.state
        is_open_shell = self._context.definition.shell and state.phase == "running"
        if self._shared_folder and self._by_id and not (state.has_ended or is_open_shell):
            use.folders[self._shared_folder] = state.id
        if self._by_id and not self._remote_tasks and self._stages[BUILD].has_items_in_flight:
            use.builds += 1
            use.quiet_builds += not self._context.sweep.steps.build_while_measuring

    def status(self) -> str:
        doing = {TEARDOWN: "tearing down", SETUP: "setting up", BUILD: "building"}
        running = {live.allocation.stage for live in self._batches if live.pending}
        return next((text for stage, text in doing.items() if stage in running), "")

    def slow_wait(self) -> str:
        if self._awaited_run:
            return f"waiting for run {self._awaited_run}, whose steps work in the same folder"
        if self._remote_tasks and self._scope.workers.is_busy(self._stages[BUILD].job(PIN)):
            return "asking what kind its machines are"
        for stage in (stage for stage in self._stages.values() if stage.step):
            if stage.progress.counts.unfinished and (wait := stage.held_back or stage.slow_wait()):
                return wait
        if build := next(iter(self._unready_builds.values()), None):
            is_copy = build.artifact and build.state == "succeeded"
            return "copying its build" if is_copy else "checking out"
        return ""

    # Moving on.

    def advance(self) -> None:
        state = self._scope.state
        is_needed, self._is_required = self._is_required or state.counts.unfinished, False
        if state.progress.ending or not self._by_id:
            return
        if self._checked != self._suspicions:
            if not (self._check_awaits_items and self._has_items_in_flight()):
                self._check_awaits_items = False
                self._check_for_losses()
        elif not is_needed:
            return  # what was lost is not made again for a run that is about to end
        elif made := next(
            (b for b in self._unready_builds.values() if b.state == "succeeded"), None
        ):
            self._put_in_place(made)
        elif not self._unready_builds and (setup := self._next_to_close()):
            self._close(setup)

    def _has_items_in_flight(self) -> bool:
        return any(stage.has_items_in_flight for stage in self._stages.values())

    def steps_changed(self, stage: LiveStage, statuses: Statuses) -> None:
        """One of the steps' stages has stored these statuses."""
        state = self._scope.state
        for step_id, _ in statuses:
            step = self._refresh(step_id)
            if step.kind == "build" and step.artifact and step.key and step.state == "ready":
                now = self._scope.clock.time()
                kept_builds.begin(self._scope.db, step.artifact, step.key, state.id, step.id, now)
            elif step.kind == "teardown" and step.state in FINAL_PHASES:
                self._torn_down(step, is_forced=stage.is_stopping)
            elif step.has_failed and not state.progress.ending:
                # A bisection skips a commit whose script fails, but not one that it cannot fetch.
                is_skipped = self._context.definition.traits.searches_commits and step.result
                if not is_skipped or self._leaves_items_without(step):
                    state.fail(self._describe_failure(step))

    def _leaves_items_without(self, step: Step) -> bool:
        """Whether a step that was being done again has failed, after items were made for it."""
        is_repeat = any(step.spent.values()) or any(
            other.role in (LOST, PRIVATE) and other.variant.build == step.variant.build
            for other in self._by_id.values()
        )
        others = (stage for stage in self._stages.values() if not stage.step)
        return is_repeat and any(stage.progress.has_open_items for stage in others)

    def _put_in_place(self, build: Step) -> None:
        """Gives the run its own checkout, or its own copy of a kept build."""
        context, scope = self._context, self._scope
        if not scope.workers.is_free(FOLDERS):
            return
        if build.artifact and not kept_builds.note_use(
            scope.db, build.artifact, scope.clock.time()
        ):
            self._build_again(build)  # it was evicted just after it had been found
            return

        def done(found: builds.Placing) -> None:
            if found == "placed":
                self._hold(build.id, is_held=True)
                return
            reason = "a kept build was changed after it was made, through a path that leads to it"
            if found == "overwritten" or self._may_redo(build, reason):
                self._build_again(build)

        scope.workers.start(
            FOLDERS, lambda: builds.put_in_place(context, build), done, scope.state.fail
        )

    def _build_again(self, build: Step) -> None:
        if build.artifact:
            kept_builds.retire(self._scope.db, [build.artifact])
        self._hold(build.id, is_held=False)
        row = items.get(self._scope.db, self._context.id, build.id)
        self._stages[BUILD].reopen(row, _UNDECIDED)

    def _next_to_close(self) -> Step | None:
        return next((setup for setup in self._setups.values() if setup.role), None)

    def _close(self, setup: Step) -> None:
        """Has a setup torn down, once nothing is running that may need it."""
        if self._count(TEARDOWN).unfinished or self._has_items_in_flight():
            return
        setup = steps.get(self._scope.db, self._context.id, setup.id)  # it may have been cancelled
        # A setup that was cut short may have started something, too.
        has_begun = setup.state in ("succeeded", "failed") or setup.attempts or setup.result
        is_forced = self._scope.state.progress.is_forced
        if has_begun and self._context.sweep.steps.teardown and not is_forced:
            self._add(TEARDOWN, setup.variant, ItemStatus("ready"), is_held=False)
        else:
            self._closed(setup)

    def _torn_down(self, teardown: Step, *, is_forced: bool) -> None:
        state, setup = self._scope.state, self._setups[teardown.variant]
        if teardown.has_failed and setup.role == LOST:  # it may have found nothing to stop
            state.warn(f"before setup ran again, {self._describe_failure(teardown)}")
        elif teardown.has_failed and not is_forced:
            state.fail(self._describe_failure(teardown))
        self._closed(setup)

    def _closed(self, setup: Step) -> None:
        self._hold(setup.id, is_held=False)
        if setup.role == LOST and not self._scope.state.progress.ending:
            again = self._require_setup(setup.variant)
            items.set_spent(self._scope.db, self._context.id, again.id, setup.spent)
            self._refresh(again.id)

    def tear_down(self) -> bool:
        """The run is ending, and its other items have ended. Returns True once nothing is held."""
        if self._scope.workers.is_busy(FOLDERS) or self._has_items_in_flight():
            return False
        if setup := next(iter(self._setups.values()), None):
            self._close(setup)
        elif self._has_files_to_return:
            self._return_files()
        elif self._holders:
            self._remove_copies()
        return not (self._setups or self._has_files_to_return or self._holders)

    def _remove_copies(self) -> None:
        """Has remote executors remove the run's checkouts, once its jobs have left them."""
        workers, context, holders = self._scope.workers, self._context, self._holders
        if any(live.name not in workers.failures for live in self._batches):
            return
        max_size = context.services.settings.config.retention.max_builds_size

        def work() -> None:
            for name in holders & context.services.backends.keys():
                context.services.backend(name).executor.end_run(context.label, max_size)

        def done(_: object) -> None:
            self._holders = set()

        workers.start(FOLDERS, work, done, done)

    def _return_files(self) -> None:
        scope, context, variants = self._scope, self._context, list(self._builds)

        def done(warnings: list[str]) -> None:
            self._has_files_to_return = False
            for warning in warnings:
                scope.state.warn(warning)

        def refused(reason: str) -> None:
            scope.state.fail(reason)
            done([])

        scope.workers.start(FOLDERS, lambda: builds.write_back(context, variants), done, refused)

    # Losses.

    def suspect_loss(self) -> None:
        """A power cut, say, may have taken a checkout or a server. Items wait for a check."""
        self._suspicions += self._can_be_lost

    def _check_for_losses(self) -> None:
        scope, context, suspicions = self._scope, self._context, self._suspicions
        held = [build for build in self._builds.values() if build.is_held]
        servers = {
            setup.variant: (live.allocation.executor, live.batch, live.state.handle)
            for live in self._stages[SETUP].batches
            if self.still_needs(live)
            and (setup := self._by_id[live.batch.tasks[0].index]).state == "succeeded"
        }

        def done(lost: _Losses) -> None:
            # Items that are still in a spoilt build must be judged by that one, and not the next.
            if lost.spoilt and self._has_items_in_flight():
                self._check_awaits_items = True
                return
            self._checked = suspicions
            if not scope.state.progress.ending:
                self._recover(lost)

        scope.workers.start(CHECK, lambda: _losses(context, held, servers), done, scope.state.fail)

    def _recover(self, lost: _Losses) -> None:
        for variant in dict.fromkeys(lost.removed + lost.spoilt):
            build = self._builds[variant]
            if variant in lost.spoilt:
                if self._may_redo(build, "a kept build was written to while runs shared it"):
                    self._build_again(self._mark(build, PRIVATE))
            elif not self._may_redo(build, "a checkout was removed"):
                continue
            elif build.result and not build.artifact:  # it was made in the run's own folder
                self._build_again(build)
            else:
                self._hold(build.id, is_held=False)
        for variant, setup in list(self._setups.items()):
            built = variant.narrowed(self._context.sweep.steps.build_for)
            is_lost = variant in lost.servers or built in lost.removed or built in lost.spoilt
            if not is_lost or setup.state != "succeeded" or setup.role:
                continue
            if built in lost.spoilt or self._may_redo(setup, "what setup started was gone"):
                self._mark(setup, LOST)

    def _may_redo(self, step: Step, reason: str) -> bool:
        """Spends one of the step's retries for `infra_failed`, or fails the run if it has none."""
        state, spent = self._scope.state, Counter(step.spent) + Counter(["infra_failed"])
        if spent["infra_failed"] > self._context.sweep.retry.infra_failed:
            state.fail(f"{reason}, too often to try again (retry.infra_failed)")
            return False
        items.set_spent(self._scope.db, state.id, step.id, spent)
        state.warn(f"{reason}, so it was made again")
        return True


def _losses(
    context: RunContext, held: list[Step], servers: Mapping[Variant, tuple[str, Batch, Handle]]
) -> _Losses:
    dead = [
        variant
        for variant, (executor, batch, handle) in servers.items()
        if context.services.backend(executor).executor.has_lost_processes(batch, handle)
    ]
    removed = [build.variant for build in held if builds.is_gone(context, build.variant)]
    spoilt = [build.variant for build in held if builds.shared_writes(context, build)]
    return _Losses(removed, spoilt, dead)
