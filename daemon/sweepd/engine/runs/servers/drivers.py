"""Drives the batch of a server, and the batches of the items that use servers."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from sweepd.engine.runs.execution.batch_driver import BatchDriver
from sweepd.engine.runs.execution.collector import Result
from sweepd.engine.runs.execution.polling import Poll, PollResult, TaskUpdate
from sweepd.engine.runs.live_batch import Endpoint, LiveBatch, RunBatches
from sweepd.engine.runs.server_tasks import (
    NO_LISTENER,
    PORT_CLOSED,
    LogReading,
    edited_since,
    keyed_files,
)
from sweepd.engine.runs.servers.pool import Server, Servers
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Outcome, label
from sweepd.model.run.causes import TAIL_BYTES, last_words
from sweepd.plugin import Observation
from sweepd.store import attempts, files, servers

# A client can end a moment before the death of its server, which ended it, is reported.
SETTLE_SECONDS = 0.15
# If it saw the server's port closed, that report is to be expected, however busy the host is.
CLOSED_PORT_SETTLE_SECONDS = 20
_STARTING_POLL_SECONDS = 0.5
_ROOM_PATIENCE_SECONDS = 30
_KILLED = 128 + 9
_OWN_LINE = re.compile(rb"^\[sweepd: service .*\]$|^(Killed|Terminated)$", re.MULTILINE)


@dataclass
class _ServerPoll(PollResult):
    log: LogReading = dataclasses.field(default_factory=LogReading)
    log_end: bytes = b""


@dataclass
class _ClientPoll(PollResult):
    saw_closed_port: bool = False


def _read_log_end(services: Services, ended: Result) -> bytes:
    for file in (file for file in ended.files if file.name == files.LOG):
        try:
            return b"".join(services.blobs.read(file, max(file.size - TAIL_BYTES, 0)))
        except (SweepdError, OSError):
            break
    return b""


class ServerDriver(BatchDriver):
    """Reads a server's log after each poll, and words its end."""

    def __init__(
        self, stage: LiveStage, live: LiveBatch, batches: RunBatches, steps: Steps, pool: Servers
    ) -> None:
        super().__init__(stage, live, batches, steps)
        self._pool, self._server, self._log_end = pool, pool.of(live), b""

    def advance(self) -> None:
        server, scope = self._server, self._scope
        if (left := server.poll_at - scope.clock.time()) <= 0:
            server.poll_at = math.inf
            self.poll_soon()
        else:
            scope.waker.wake_in(left)
        super().advance()

    def _decide_stops(self) -> None:
        """When the run ends, `Servers` stops it, after its items."""
        if limit := self._live.batch.shape.queue_timeout:
            self._expire_queued_jobs(limit)
        live, status = self._live, self._live.statuses.get(0)
        if not status or live.state.endpoint:
            return
        waited = live.polled_from - status.since
        if status.running and waited >= self._server.keys.ready_timeout:
            live.stop_jobs(self._scope, [0], "timed_out")
        elif not status.running and live.allocation.host and waited >= _ROOM_PATIENCE_SECONDS:
            self._pool.make_room_for(self._server)

    def _ask(self, asked: Poll) -> PollResult:
        result = _ServerPoll(**vars(super()._ask(asked)), log=self._server.log)
        if ended := next((update.result for update in result.updates), None):
            result.log_end = _read_log_end(self._context.services, ended)
        else:
            chunks = self._backend.executor.log(asked.batch, result.handle, 0, result.log.offset)
            result.log = result.log.continued(chunks)
        return result

    def _take(self, result: PollResult) -> None:
        assert isinstance(result, _ServerPoll)
        live, server, scope = self._live, self._server, self._scope
        server.log, self._log_end = result.log, result.log_end
        super()._take(result)
        self._pool.note_crowding(live, result.updates)
        if not live.pending or server.is_stopping or result.unstored:
            return
        if not live.state.endpoint and result.log.listens_at and 0 in live.statuses:
            attempt = attempts.latest(scope.db, scope.state.id, server.id)
            assert attempt
            address, port, is_tcp = result.log.listens_at
            host = live.allocation.host or attempt["host"]
            live.state.endpoint = Endpoint(address=address, port=port, host=host, is_tcp=is_tcp)
            live.save(scope.db)
            servers.promote(scope.db, scope.state.id, server.id, servers.READY)
        if live.state.endpoint:
            server.alive_at = live.polled_from
        else:
            server.poll_at = scope.clock.time() + _STARTING_POLL_SECONDS

    def _record(self, updates: list[TaskUpdate]) -> None:
        state, name = self._scope.state, self._stage.name
        for seen, result in updates:
            if result:
                result.outcome, result.reason = self._ending(result, seen.exit_code)
                if result.outcome not in ("succeeded", "cancelled"):
                    what = "died" if self._live.state.endpoint else "did not start"
                    command = f"sweepd logs {state.id} --stage {name}"
                    state.warn(f"service {name} {what}; `{command}` has its log")
        super()._record(updates)

    def _ending(self, result: Result, exit_code: int | None) -> tuple[Outcome, str]:
        server, stop = self._server, self._live.state.stops.get(0)
        build, values = server.need.variant
        names = (
            [f"build {build[:12]}"] if self._context.run.definition.options.base and build else []
        )
        which = ", ".join(filter(None, [*names, label(dict(values))]))
        subject = f"service {server.need.service}" + (f" for {which}" if which else "")
        words = last_words(_OWN_LINE.sub(b"", self._log_end.partition(NO_LISTENER)[0]))
        said = f": {words}" if words else ""
        if stop == "cancelled":
            return "succeeded" if self._live.state.endpoint else "cancelled", ""
        if NO_LISTENER in self._log_end:
            return "failed", f"{subject} died, though its script ran on{said}"
        if stop == "expired":
            return "expired", f"{subject} was not started within its queue_timeout"
        if stop == "timed_out":
            what = "was not ready" if server.keys.ready else "did not listen on $SWEEPD_PORT"
            limit = server.keys.ready_timeout
            return "timed_out", f"{subject} {what} within {limit:g} s (ready_timeout){said}"
        what = "died" if self._live.state.endpoint else "ended before it was ready"
        if result.outcome == "succeeded":
            return "failed", f"{subject} {what}: exit code 0, but it must stay in the foreground"
        if result.outcome == "failed" and exit_code == _KILLED:
            return "failed", f"{subject} {what}: killed by SIGKILL"
        if result.outcome == "timed_out":  # it has no `timeout`, so this limit is the backend's
            return "infra_failed", f"{subject} reached its backend's time limit"
        outcome = "infra_failed" if result.outcome == "cancelled" else result.outcome
        return outcome, f"{subject} {what}: {result.reason}{said if outcome == 'failed' else ''}"


class ClientDriver(BatchDriver):
    """Holds each item's end back until its servers are seen to have outlived it.

    A client may well exit with 0, and print a figure, though its server died under it.
    """

    def __init__(
        self, stage: LiveStage, live: LiveBatch, batches: RunBatches, steps: Steps, pool: Servers
    ) -> None:
        super().__init__(stage, live, batches, steps)
        self._pool = pool
        self._held: list[TaskUpdate] = []
        self._files_read: list[dict[str, str]] = []
        self._held_until = 0.0
        """Each server must be found serving by a poll that begins after this Unix time."""

    def advance(self) -> None:
        if self._live.pending:
            self._follow_servers()
        super().advance()

    def _may_poll(self) -> bool:
        # The worker that polls must not look at the pool, which the loop changes.
        own = {use["server"] for use in self._live.allocation.servers}
        self._files_read = [s.live.allocation.files_read for s in self._pool.all() if s.id in own]
        return not self._held

    def _ask(self, asked: Poll) -> PollResult:
        """If a file was edited after a server read it, a later item's key names the wrong text."""
        result = _ClientPoll(**vars(super()._ask(asked)))
        ends = [(asked.batch.tasks[seen.position], it) for seen, it in result.updates if it]
        if ends and self._context.sweep.cache:
            edited = {path for read in self._files_read for path in edited_since(read)}
            for task, ended in ends if edited else ():
                if edited.intersection(keyed_files(self._context.tasks, task)):
                    ended.is_reusable = False
        log_ends = (_read_log_end(self._context.services, ended) for _, ended in ends)
        result.saw_closed_port = any(PORT_CLOSED.encode() in end for end in log_ends)
        return result

    def _take(self, result: PollResult) -> None:
        assert isinstance(result, _ClientPoll)
        self._held = [update for update in result.updates if update.result]
        wait = CLOSED_PORT_SETTLE_SECONDS if result.saw_closed_port else SETTLE_SECONDS
        self._held_until = self._scope.clock.time() + wait
        self._record([update for update in result.updates if not update.result])
        self._pool.note_crowding(self._live, result.updates)

    def _follow_servers(self) -> None:
        live, scope = self._live, self._scope
        running = {server.id: server for server in self._pool.all()}
        lost: dict[int, int] = {}
        """For each item whose server has died, that server."""
        is_confirmed = True
        for use in live.allocation.servers:
            if not (server := running.get(use["server"])):
                lost |= dict.fromkeys(use["items"], use["server"])
            elif self._held and server.alive_at < self._held_until:
                is_confirmed = False
                if server.live.polled_from < self._held_until:
                    server.poll_at = min(server.poll_at, self._held_until)
        if self._held and is_confirmed:
            held, self._held = self._held, []
            updates = [self._judged(update, lost) for update in held]
            self._note_use(updates, running)
            self._record(updates)
            live.save(scope.db)
        # They might wait for ever, or reach the next server on the same port.
        orphans = [live.job_of[at] for at in live.pending if live.batch.tasks[at].index in lost]
        live.stop_jobs(scope, orphans, "failed")

    def _note_use(self, updates: list[TaskUpdate], running: Mapping[int, Server]) -> None:
        live, scope = self._live, self._scope
        ends = {live.batch.tasks[seen.position].index: it for seen, it in updates if it}
        for use in live.allocation.servers:
            if outcomes := {ends[item].outcome for item in use["items"] if item in ends}:
                server = running.get(use["server"])
                feeds = server and server.need.service in self._context.stage.feeds
                role = servers.FED if feeds and "succeeded" in outcomes else servers.USED
                servers.promote(scope.db, scope.state.id, use["server"], role)

    def _judged(self, update: TaskUpdate, lost: dict[int, int]) -> TaskUpdate:
        (seen, result), live = update, self._live
        assert result
        server = lost.get(live.batch.tasks[seen.position].index)
        stop, status = (
            live.state.stops.get(live.job_of[seen.position]),
            live.statuses.get(seen.position),
        )
        has_begun = result.files or seen.exit_code is not None or (status and status.running)
        if stop == "failed" and result.outcome == "cancelled" and not (server and has_begun):
            return TaskUpdate(Observation(position=seen.position, state="skipped"), None)
        if server and stop != "cancelled":
            result.outcome, result.reason = self._pool.cause_of_end(server)
            if live.allocation.is_queue:  # it may have ended before the death, or begun after it
                result.outcome = "infra_failed"
            result.metrics, result.output, result.failure = None, None, "attempt"
        elif server:
            result.outcome, result.metrics, result.output = "cancelled", None, None
        elif seen.host in live.batch.avoid_hosts:
            result.outcome, result.metrics, result.output = "rejected", None, None
            result.reason = (
                f"it ran on {seen.host}, beside a service that has `apart = true`; "
                "remove `apart`, or whatever setting ties the item to that host"
            )
        return update
