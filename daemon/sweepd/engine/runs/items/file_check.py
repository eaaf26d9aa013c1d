"""A last look at a run's files: what it wrote, and whether its inputs held still."""

from sweepd.engine.runs.part import Part, RunScope

CHECK_FILES = "files"


class FileCheck(Part):
    def __init__(self, scope: RunScope) -> None:
        super().__init__(scope)
        self._is_done = not (self._sweep.cache or self._sweep.steps.build)

    def settle(self) -> bool:
        """Call it once nothing more will run. True when the look has been taken."""

        def done(_: object) -> None:
            self._is_done = True
            self._waker.wake()

        if not self._is_done and self._workers.is_free(CHECK_FILES):
            self._workers.start(CHECK_FILES, self._context.sweep_folder.close, done, done)
        return self._is_done
