"""A shell is a run with no items: its steps are run, and it ends when its client has gone."""

from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.shell.folder import ShellFolder, runs_setup
from sweepd.engine.runs.shell.scripts import variant_of
from sweepd.engine.runs.steps.host_turns import HostTurns
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.model.run.definition import ShellItem
from sweepd.model.run.progress import Ending

KEY = "shell"
LOOK_SECONDS = 0.5


class ShellHold(Part):
    def __init__(self, scope: RunScope, steps: Steps, item: ShellItem) -> None:
        super().__init__(scope)
        definition = self._context.definition
        self._steps, self._variant = steps, variant_of(definition, item)
        self._folder = ShellFolder(definition, item, self._id, self._context.folders.root)
        self._next_look = 0.0

    def advance(self, turns: HostTurns, *, is_paused: bool) -> None:
        state = self._state
        if state.progress.ending or not self._workers.is_free(KEY):
            return
        if state.phase != "running":
            if not is_paused and self._is_prepared(turns):
                self._workers.start(
                    KEY, self._folder.make, lambda _: state.announce("running"), state.fail
                )
        elif (left := self._next_look - self._clock.monotonic()) > 0:
            self._waker.wake_in(left)
        else:
            self._next_look = self._clock.monotonic() + LOOK_SECONDS
            self._workers.start(KEY, self._folder.is_left, self._looked, state.fail)

    def _is_prepared(self, turns: HostTurns) -> bool:
        if not (self._context.definition.has_own_folders or self._sweep.steps.build):
            return True
        builds_only = not runs_setup(self._context.definition)
        return self._steps.request([self._variant], turns, builds_only=builds_only)

    def _looked(self, is_left: bool) -> None:
        if is_left and not self._state.progress.ending:
            self._state.end_as(Ending(phase="succeeded", reason=""))
