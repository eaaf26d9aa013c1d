"""The looks at a sweep's folder with which a run begins and ends."""

from sweepd.engine.runs.part import Part, RunScope
from sweepd.store import cache

CHECK_FILES = "files"


class FileCheck(Part):
    def __init__(self, scope: RunScope) -> None:
        super().__init__(scope)
        self._files = self._context.tasks.files
        self._has_begun = not (
            self._files.keys_folder and self._context.definition.traits.uses_cache
        )
        self._has_ended = not (self._sweep.cache or self._sweep.steps.build)

    def begin(self) -> bool:
        """True once steps may start, and what they write will be told from what was there."""
        if self._has_begun or self._state.progress.ending:
            return True

        def done(_: str) -> None:
            self._has_begun = True
            self._waker.wake()

        def refused(reason: str) -> None:
            if not self._state.progress.ending:
                self._state.fail(reason)
            self._waker.wake()

        if self._workers.is_free(CHECK_FILES):
            self._workers.start(CHECK_FILES, self._files.folder_digest, done, refused)
        return False

    def settle(self) -> bool:
        """Call it once nothing more will run. True when the last look has been taken."""

        def done(changed: list[str]) -> None:
            # Nothing says which items read the file after it had changed.
            if changed and cache.drop_run(self._db, self._id):
                self._state.warn(f"{changed[0]} changed during the run, so nothing was cached")
            self._has_ended = True
            self._waker.wake()

        if not self._has_ended and self._workers.is_free(CHECK_FILES):
            self._workers.start(CHECK_FILES, self._files.close, done, lambda why: done([why]))
        return self._has_ended
