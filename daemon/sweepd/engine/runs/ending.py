"""The end of a run: it gets its final phase only when nothing is left to do for it."""

import json
from collections.abc import Callable
from typing import NamedTuple

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.history_limit import history_warnings
from sweepd.engine.runs.items.expansion import PIN
from sweepd.engine.runs.part import Part, RunScope
from sweepd.engine.runs.run_batches import RunBatches
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.steps.teardown_files import doubtful_outputs
from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.values import Json
from sweepd.model.run.causes import describe_failures, group_failures
from sweepd.model.run.progress import WHOLE_RUN, Counts, Ending
from sweepd.store import files, items

END = "end"
CANCELS_AT_ONCE = 5000


class _Summary(NamedTuple):
    fields: Json
    kept: list[files.File]


class Finisher(Part):
    def __init__(
        self, scope: RunScope, batches: RunBatches, steps: Steps, on_end: Callable[[], None]
    ) -> None:
        super().__init__(scope)
        self._batches, self._steps, self._on_end = batches, steps, on_end

    def stop_items(self) -> bool:
        """True once every item has ended."""
        state = self._state
        if state.counts.unfinished and not self._batches.reserved:
            cancelled = items.cancel_unlaunched(self._db, self._id, CANCELS_AT_ONCE)
            state.counts.cancelled += cancelled
            if cancelled:
                self._waker.wake()
        is_pinning = self._workers.is_busy(PIN) and not state.progress.is_abandoned
        return not (state.counts.unfinished or state.is_expanding or is_pinning)

    def finish(self, *, is_storage_down: bool) -> None:
        """Releases and uploads are waited for, as people expect, but not through an outage."""
        state, context = self._state, self._context
        if any(live.name not in self._workers.failures for live in self._batches):
            return
        if not is_storage_down and files.any_spooled(self._db, self._id):
            return
        if self._steps.missing_outputs:
            state.fail(self._steps.missing_outputs)
        assert state.progress.ending
        ending, counts = state.progress.ending.model_copy(), Counts(**vars(state.counts))

        def work() -> tuple[_Summary, list[str]]:
            teardown = self._sweep.steps.teardown if counts.succeeded < counts.total else None
            db = context.services.reader()
            warnings = [
                *doubtful_outputs(db, context.id, teardown or ""),
                *history_warnings(db, context.id, context.definition, counts),
            ]
            return _sum_up(context, ending, counts), warnings

        def done(result: tuple[_Summary, list[str]]) -> None:
            summary, warnings = result
            if ending == state.progress.ending:
                for warning in warnings:
                    state.warn(warning)
                files.insert(self._db, summary.kept)
                state.end(**summary.fields)
                self._on_end()

        def refused(reason: str) -> None:
            state.fail(f"it cannot be summed up: {reason}")
            state.end()
            self._on_end()

        self._workers.start(END, work, done, refused)


def _sum_up(context: RunContext, ending: Ending, counts: Counts) -> _Summary:
    remove_tree(context.folders.root)
    db, blobs, run = context.services.reader(), context.services.blobs, context.id
    reason = ending.reason
    if counts.failed:
        reason = reason or f"{counts.failed} of {counts.total} items failed, which is allowed"
        reason += ": " + describe_failures(group_failures(items.failures(db, run)))
    fields: Json = {"reason": reason}
    if ending.phase != "succeeded" or not items.has_outputs(db, run):
        return _Summary(fields, [])
    texts = enumerate(items.outputs(db, run))
    array = (
        f"{',' if n else '['}{text}{']' * (n == counts.total - 1)}".encode() for n, text in texts
    )
    file = blobs.keep(context.storage_prefix, (run, WHOLE_RUN, 0), "outputs.json", array)
    if file.key:
        return _Summary(fields | {"output_uri": blobs.storage.uri(file.key)}, [file])
    return _Summary(fields | {"output_data": json.loads(file.data or b"")}, [])
