"""Stops and removes abandoned batches, should their backend answer again."""

import logging

from sweepd.engine.loop import Reconciler
from sweepd.engine.runs.folders import run_folder
from sweepd.engine.runs.live_batch import BatchState, pending_bits, stored_batch
from sweepd.engine.runs.suites.packing import adapted
from sweepd.engine.services.backends import checked_handle
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.store import batches, runs

log = logging.getLogger(__name__)

FOLDERS = "folders"
GIVE_UP_SECONDS = 7 * 86400
POLL_SECONDS = 1


class Leftovers(Reconciler):
    def load(self) -> None:
        self._poll_at: dict[str, float] = {}
        self._has_folders = True

    def advance(self) -> None:
        services, clock = self.services, self.services.clock
        if self._has_folders and self.workers.start(
            FOLDERS, lambda: _tidy(services), lambda _: None
        ):
            self._has_folders = False
        for name, executor, abandoned in batches.abandoned(self.db):
            # The run that gave it up may have a call under way still.
            if not self.workers.is_free(name) or self.engine.board.has_job(name):
                continue
            if clock.time() > abandoned + GIVE_UP_SECONDS:
                log.warning("%s may still be on the executor %s; it is forgotten", name, executor)
                self._note(name, None)
            elif (left := self._poll_at.get(name, 0) - clock.monotonic()) > 0:
                self.engine.wake_in(left)
            else:
                self._clean_up(name, executor)

    def _clean_up(self, name: str, executor: str) -> None:
        services = self.services
        self.workers.start(
            name,
            lambda: _stop_or_release(services, name),
            lambda state: self._note(name, state),
            pool=f"leftovers {executor}",
        )

    def _note(self, name: str, state: BatchState | None) -> None:
        if state:
            batches.save_state(self.db, name, state.model_dump_json())
            self._poll_at[name] = self.services.clock.monotonic() + POLL_SECONDS
        else:
            batches.delete(self.db, name)
            self._poll_at.pop(name, None)
            self.workers.forget_failure(name)
            self._has_folders = True
            self.engine.wake()


def _stop_or_release(services: Services, name: str) -> BatchState | None:
    """Makes the batch's next call. Returns how it then stands, or None if it is gone."""
    row = batches.get(services.reader(), name)
    backend = services.backend(row["executor"])
    live = stored_batch(row, backend.type, 0)
    batch, state, pending = live.batch, live.state, frozenset(live.pending)
    stopped = list(state.stops)[: state.stops_sent]
    if not pending:
        backend.call(lambda it: adapted(it, live.packed).release(batch, state.handle))
        return None
    if jobs := sorted(live.open_jobs.keys() - stopped):
        handle = backend.call(lambda it: adapted(it, live.packed).cancel(batch, state.handle, jobs))
        state.stops = dict.fromkeys([*stopped, *jobs], "cancelled")
        state.stops_sent = len(state.stops)
    else:
        seen, handle = backend.call(
            lambda it: adapted(it, live.packed).poll(batch, state.handle, pending)
        )
        gone = {each.position for each in seen if each.state in ("ended", "skipped")}
        state.pending = pending_bits(pending - gone)
    state.handle = checked_handle(handle)
    return state


def _tidy(services: Services) -> None:
    """Removes the checkouts of runs that were ended at once."""
    folders = list(run_folder(services.state_dir, "").glob("*-*"))
    # A later run's folder is there a moment before its row.
    newest = [row["id"] for row in runs.newest(services.reader(), 1)]
    live = set(map(str, runs.live_ids(services.reader())))
    for folder in folders:
        run = folder.name.partition("-")[0]
        if run not in live and not (run.isdecimal() and int(run) > max(newest, default=0)):
            remove_tree(folder)
