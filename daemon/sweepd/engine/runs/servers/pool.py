"""Starts the servers that a run's items need, says where those items may run, and stops them.

Each service is a stage, and each start of it is an item of that stage, which the scheduler launches
like any other. What is particular to servers is here:

- One is made when the item whose turn it is needs it. So a bisection and a search get theirs as
  they go, and items that the cache has start none.
- It takes no slot, so servers can never keep their own items out.
- A run's servers share one host, and those that are `apart` share another. So two builds are
  always compared on the same machines.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sweepd.engine.runs.context import Scope
from sweepd.engine.runs.execution.polling import TaskUpdate
from sweepd.engine.runs.live_batch import Allocation, LiveBatch, ServerUse
from sweepd.engine.runs.pinning import require_pins
from sweepd.engine.runs.server_tasks import APART, BESIDE, LogReading
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.tasks import JobTemplate
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Outcome, Params
from sweepd.model.run.definition import Variant
from sweepd.model.run.progress import Counts
from sweepd.model.sweep.keys import Service
from sweepd.model.sweep.services import server_parameters, variable_names
from sweepd.store import attempts, items, servers
from sweepd.store.database import Row, to_json
from sweepd.store.items import ItemStatus, NewItem

MAX_SERVERS = 8
"""Of one service, at once. Beyond that they take turns."""
# How many of the coming items are looked at, to tell which servers are still needed.
_LOOK_AHEAD_ITEMS = 2000
_ENDED_TO_RECALL = 200
_ACCIDENTS = ("infra_failed", "lost")


class Need(NamedTuple):
    """Which server an item needs of one service."""

    service: str
    variant: Variant


@dataclass
class Server:
    """A server that has been launched, and whose end has not been recorded."""

    need: Need
    keys: Service
    live: LiveBatch
    is_on_loopback: bool
    """Its items run on its host."""
    log: LogReading = field(default_factory=LogReading)
    alive_at: float = 0.0
    """The Unix time at which the latest poll that found it serving began."""
    poll_at: float = math.inf
    """When an item that has ended wants it to be polled."""

    @property
    def id(self) -> int:
        return self.live.batch.tasks[0].index

    @property
    def is_stopping(self) -> bool:
        return bool(self.live.state.stops) or self.log.has_ended

    @property
    def is_serving(self) -> bool:
        """After a restart of the daemon, this is not known until it has been polled."""
        return bool(self.alive_at) and not self.is_stopping


class Servers:
    """The servers of one run."""

    def __init__(
        self, scope: Scope, stages: Mapping[str, LiveStage], work: list[LiveStage], steps: Steps
    ) -> None:
        """`stages` are those of the services, and `work` the stages whose items may use them."""
        self._scope, self._stages, self._steps = scope, stages, steps
        self._users = [stage for stage in work if stage.sweep.services]
        self._parameters = {
            name: server_parameters(stage.sweep, name) for name, stage in stages.items()
        }
        self._known: dict[str, Server] = {}
        self._measures = any(stage.definition.measures for stage in self._users)
        self._earlier: tuple[int, dict[Need, str]] = 0, {}
        """How many servers had ended when `_earlier_hosts` last looked, and what it found."""
        self._max_servers = MAX_SERVERS
        """It is lowered when their host turns out to have no room for so many."""

    # The servers as they stand.

    def all(self) -> list[Server]:
        batches = (live for stage in self._stages.values() for live in stage.batches)
        self._known = {live.name: self.of(live) for live in batches if live.pending}
        return list(self._known.values())

    def of(self, live: LiveBatch) -> Server:
        if live.name not in self._known:
            name, values = live.allocation.stage, live.batch.tasks[0].values
            need = Need(name, Variant.of(values["build"] or None, values, self._parameters[name]))
            keys = self._stages[name].sweep.services[name]
            is_on_loopback = not keys.apart and BESIDE in self._offers(need)
            self._known[live.name] = Server(need, keys, live, is_on_loopback)
        return self._known[live.name]

    def _template(self, need: Need) -> JobTemplate:
        tasks = self._stages[need.service].context.tasks
        return tasks.template(dict(need.variant.values), need.variant.build)

    def _offers(self, need: Need) -> set[str]:
        return set(self._template(need).limits.offers)

    def _needs_of(self, stage: LiveStage, row: Row) -> list[Need]:
        params = json.loads(row["params"])
        return [
            Need(name, Variant.of(row["build"], params, self._parameters[name]))
            for name in stage.sweep.services
        ]

    def _in_use(self) -> set[int]:
        """The ids of the servers that have items in flight."""
        held = [live.allocation for stage in self._users for live in stage.batches if live.pending]
        held += [stage.reserved for stage in self._users if stage.reserved]
        return {use["server"] for allocation in held for use in allocation.servers}

    def cause_of_end(self, server_id: int) -> tuple[Outcome, str]:
        """The outcome and the reason that the items of a server get, once it has ended."""
        db, run = self._scope.db, self._scope.state.id
        if not (attempt := attempts.latest(db, run, server_id)):
            row = items.get(db, run, server_id)
            return "failed", f"service {row['stage']} did not start: {row['reason']}"
        return "infra_failed" if attempt["outcome"] in _ACCIDENTS else "failed", attempt["reason"]

    def status(self) -> str:
        serving = [server.need.service for server in self.all() if server.live.state.endpoint]
        for name, stage in self._stages.items():
            if stage.progress.counts.unfinished > serving.count(name):
                queued = (seen.reason for live in stage.batches for seen in live.statuses.values())
                wait = stage.held_back or next(queued, "")
                return f"starting the service {name}" + (f": {wait}" if wait else "")
        return ""

    # What the scheduler asks.

    def hosts_for(self, stage: LiveStage, template: JobTemplate) -> Mapping[str, int]:
        """What remains of `Limits.hosts` for a batch of items or a server, or the one host."""
        hosts, (wanted, avoided) = template.limits.hosts, self._placement(stage, template)
        if wanted:
            return {wanted: hosts.get(wanted, 2**31)}
        left = {host: slots for host, slots in hosts.items() if host != avoided}
        if hosts and not left:
            raise Refused(f"a service with `apart = true` needs a host besides {min(hosts)}")
        return left

    def _placement(self, stage: LiveStage, template: JobTemplate) -> tuple[str, str]:
        """The host on which a batch must run, and the one on which it must not. "" is none."""
        is_server, offers = stage.name in self._stages, template.limits.offers
        near = apart = own = ""
        for need, host in self._hosts_so_far():
            # Other settings, such as another partition, stand for other machines.
            if self._template(need).settings != template.settings:
                continue
            own = host if need.service == stage.name else own
            if is_server or need.service in stage.sweep.services:
                is_apart = self._stages[need.service].sweep.services[need.service].apart
                near, apart = (near, host) if is_apart else (host, apart)
        if BESIDE not in offers and is_server:  # only servers that are compared belong together
            return own if self._measures else "", ""
        if is_server and stage.sweep.services[stage.name].apart:
            near, apart = apart, near
        return near if BESIDE in offers and APART in offers else "", apart

    def _hosts_so_far(self) -> Iterator[tuple[Need, str]]:
        """Where servers have run, and last where they do. Figures must come from one machine."""
        for need, host in self._earlier_hosts().items() if self._measures else ():
            if not self._is_down(need, host):
                yield need, host
        for server in self.all():
            if endpoint := server.live.state.endpoint:
                yield server.need, endpoint.host

    def _is_down(self, need: Need, host: str) -> bool:
        context = self._stages[need.service].context
        return context.services.backend(context.definition.executor).executor.is_down(host)

    def _earlier_hosts(self) -> dict[Need, str]:
        """Where the latest servers ran that have ended, unless a host has failed one since."""
        counts = sum((stage.progress.counts for stage in self._stages.values()), Counts())
        ended = counts.total - counts.unfinished
        if ended != self._earlier[0]:
            hosts: dict[Need, str] = {}
            for row in servers.ended(self._scope.db, self._scope.state.id, _ENDED_TO_RECALL):
                if row["outcome"] in _ACCIDENTS:
                    hosts = {need: host for need, host in hosts.items() if host != row["host"]}
                elif row["role"]:
                    (need,) = self._needs_of(self._stages[row["stage"]], row)
                    hosts[need] = row["host"]
            self._earlier = ended, hosts
        return self._earlier[1]

    def max_queued(self, stage: LiveStage) -> int:
        """How many jobs a batch may hold if they are to wait in it for its slots.

        A queue spares quick items the wait for each end to be confirmed. But it hides which item a
        server died under, so queues grow slowly, and there are none after a death.
        """
        if any(each.progress.counts.failed for each in self._stages.values()):
            return 0
        return stage.progress.counts.succeeded // 2

    def admit(self, stage: LiveStage, jobs: list[list[Row]]) -> list[list[Row]]:
        """The first of these jobs, for as long as their servers are ready.

        If there is none, it has a server started, or fails the items whose server cannot start.
        """
        if stage.name in self._stages:
            return jobs
        failures, admitted = self._scope.workers.failures, list[list[Row]]()
        serving = {s.need for s in self.all() if s.is_serving and s.live.name not in failures}
        most = max(Counter(need.service for need in serving).values(), default=0)
        if most > self._max_servers or any(server.is_stopping for server in self.all()):
            return []  # a server that is on its way out would disturb them
        for job in jobs:
            rows, needs = self._what_fits(stage, job)
            if self._fail_unservable(stage, rows, needs, serving):
                break
            if missing := [need for need in needs if need not in serving]:
                if not admitted:
                    self._start(stage, rows, missing[0], keep=needs)
                break
            admitted.append(rows)
            if len(rows) < len(job):
                break
        return admitted

    def _capacity(self, need: Need) -> int:
        """A fixed port can serve only one server at a time, unless each has an address."""
        return 1 if self._template(need).limits.locks else self._max_servers

    def _what_fits(self, stage: LiveStage, job: list[Row]) -> tuple[list[Row], list[Need]]:
        """The first items of a job whose servers can all live at once, and those servers."""
        needs: list[Need] = []
        for at, row in enumerate(job):
            more = [need for need in self._needs_of(stage, row) if need not in needs]
            for need in more:
                if sum(each.service == need.service for each in needs) >= self._capacity(need):
                    return job[:at], needs
            needs += more
        return job, needs

    def note_in(
        self, allocation: Allocation, stage: LiveStage, template: JobTemplate, jobs: list[list[Row]]
    ) -> None:
        """Writes into a new batch's allocation what it is to know of servers."""
        _, avoided = self._placement(stage, template)
        allocation.avoid_hosts = [avoided] if avoided else []
        allocation.is_server = stage.name in self._stages
        if allocation.is_server:
            return
        allocation.is_queue = len(jobs) > allocation.width
        serving = {server.need: server for server in self.all() if server.is_serving}
        users: dict[Need, list[int]] = {}
        for row in (row for job in jobs for row in job):
            for need in self._needs_of(stage, row):
                users.setdefault(need, []).append(row["idx"])
        allocation.servers = [_use(serving[need], ids) for need, ids in users.items()]

    # Starting.

    def _params(self, stage: LiveStage, rows: list[Row], need: Need) -> Params:
        """The server's parameters, with the types that its items give them."""
        params = json.loads(next(r["params"] for r in rows if need in self._needs_of(stage, r)))
        return {name: params[name] for name, _ in need.variant.values}

    def _fail_unservable(
        self, stage: LiveStage, rows: list[Row], needs: list[Need], serving: set[Need]
    ) -> bool:
        for need in needs:
            params = self._params(stage, rows, need)
            reason = self._why_unfed(stage, need, params)
            if not reason and need not in serving:
                reason = self._why_broken(stage, need, params)
            if reason:
                failed = ItemStatus("failed", reason, failure="step")
                own = (row for row in rows if need in self._needs_of(stage, row))
                stage.set_statuses([(row["idx"], failed) for row in own])
                self._scope.waker.wake()
                return True
        return False

    def _why_unfed(self, stage: LiveStage, need: Need, params: Params) -> str:
        """A new server would lack what an earlier stage left in the old one."""
        scope, ids = self._scope, self._stages[need.service].context.stage.ids
        if need.service not in stage.context.stage.is_fed_by or not servers.has_lost_feed(
            scope.db, scope.state.id, ids, need.variant.build, to_json(params)
        ):
            return ""
        return (
            f"service {need.service} has ended since an earlier stage used it, and so has lost "
            "what that left there; have its own script load its data, from $SWEEPD_IN"
        )

    def _why_broken(self, stage: LiveStage, need: Need, params: Params) -> str:
        """Why the server is not started again, if so.

        One that failed before it was ready would fail again. One that was cut short, or died before
        any item ended, gets the retries of `infra_failed`.
        """
        scope, ids = self._scope, self._stages[need.service].context.stage.ids
        starts = stage.sweep.retry.infra_failed + 1
        rows = servers.latest(
            scope.db, scope.state.id, ids, need.variant.build, to_json(params), starts
        )
        of_use = servers.USED, servers.FED
        futile = [row["state"] == "failed" and row["role"] not in of_use for row in rows]
        if not (rows and futile[0]):
            return ""
        outcome, reason = self.cause_of_end(rows[0]["idx"])
        is_its_fault = outcome == "failed" and rows[0]["role"] != servers.READY
        return reason if is_its_fault or sum(futile) == starts else ""

    def _start(self, user: LiveStage, rows: list[Row], need: Need, keep: list[Need]) -> None:
        """Servers start one at a time, so each knows where the others are."""
        running, stage = self.all(), self._stages[need.service]
        unfinished = sum(each.progress.counts.unfinished for each in self._stages.values())
        if unfinished > sum(server.is_serving for server in running):
            return
        if any(server.need == need for server in running):
            return  # its backend cannot be reached just now
        if user.definition.measures and user.has_items_in_flight:
            return  # a server that starts would disturb them
        own = [server for server in running if server.need.service == need.service]
        if self._has_room(user, own, keep, self._capacity(need)) and self._is_pinned(need):
            counts = stage.progress.counts
            number, params = (
                stage.context.stage.first_id + counts.total,
                self._params(user, rows, need),
            )
            counts.total += 1
            build, status = need.variant.build, ItemStatus("ready")
            stage.add([NewItem(number, number, "", to_json(params), 0, build, None, None, status)])
            self._scope.waker.wake()

    def _has_room(
        self, user: LiveStage, own: list[Server], keep: list[Need], capacity: int
    ) -> bool:
        """Stops the servers that no coming item needs, or else the one that is needed last."""
        in_use = self._in_use()
        idle = [server for server in own if server.id not in in_use and server.need not in keep]
        turns = self._next_turns(user) if idle else {}
        # The items of a later stage may not be ready yet, so a server that is fed stays if it can.
        fed = {name for stage in self._users for name in stage.context.stage.feeds}
        surplus = [s for s in idle if s.need not in turns and s.need.service not in fed]
        if idle and not surplus and len(own) >= capacity:
            surplus = [max(idle, key=lambda server: turns.get(server.need, math.inf))]
        self._stop(surplus)
        return not surplus and len(own) < capacity

    def _next_turns(self, first: LiveStage) -> dict[Need, int]:
        """How soon each server is needed."""
        scope, turns = self._scope, dict[Need, int]()
        for stage in sorted(self._users, key=lambda stage: stage is not first):
            for row in items.ready(
                scope.db, scope.state.id, stage.name, math.inf, _LOOK_AHEAD_ITEMS
            ):
                for need in self._needs_of(stage, row):
                    turns.setdefault(need, len(turns))
        return turns

    def _is_pinned(self, need: Need) -> bool:
        """A server that is started again must run the same image."""

        def fail(reason: str) -> None:
            self._scope.state.fail(f"service {need.service}: {reason}")

        return require_pins(self._stages[need.service], self._template(need), fail)

    # Stopping.

    def _stop(self, doomed: Iterable[Server]) -> None:
        for server in doomed:
            server.live.stop_jobs(self._scope, [0], "cancelled")

    def note_crowding(self, live: LiveBatch, updates: list[TaskUpdate]) -> None:
        """If servers leave a batch no room on their host, fewer live at once from now on."""
        jobs = [live.job_of[seen.position] for seen, _ in updates if seen.is_crowded_out]
        if not jobs or live.state.stops:
            return
        most = max(Counter(server.need.service for server in self.all()).values(), default=0)
        if most > 1:
            self._max_servers = min(self._max_servers, most - 1)
            live.stop_jobs(
                self._scope, live.open_jobs, "cancelled" if live.allocation.is_server else "failed"
            )
        elif not self._scope.state.progress.ending:
            self._scope.state.fail(
                f"{live.allocation.host} has no room for a job beside its services; lower their "
                "`resources` or those of the items, or set `apart = true`"
            )

    def make_room_for(self, waiting: Server) -> None:
        """A server has long been queued for its service's host, which the others may be filling."""
        if others := sum(s.need.service == waiting.need.service for s in self.all()) - 1:
            self._max_servers = min(self._max_servers, others)

    def advance(self) -> bool:
        """Stops the servers that are done with. False while one stands in the way of the steps."""
        running, in_use, is_undoing = self.all(), self._in_use(), self._steps.is_undoing
        idle = [server for server in running if server.id not in in_use]
        for name, stage in self._stages.items():
            is_done = all(u.progress.verdict for u in self._users if name in u.sweep.services)
            own = [s for s in running if s.need.service == name and not s.is_stopping]
            if is_done or is_undoing or stage.is_stopping:
                stage.cancel_unlaunched()
                self._stop(server for server in idle if server.need.service == name)
            elif len(own) > self._max_servers:
                self._stop([s for s in own if s.is_serving and s.id not in in_use][-1:])
            elif stage.held_back:  # two runs must not each hold a port that the other waits for
                self._stop(server for server in idle if server.live.allocation.locks)
        return not (is_undoing and any(s.has_items_in_flight for s in self._stages.values()))


def _use(server: Server, item_ids: list[int]) -> ServerUse:
    endpoint, (host, port) = server.live.state.endpoint, variable_names(server.need.service)
    assert endpoint
    address = "127.0.0.1" if server.is_on_loopback else endpoint.address
    use: ServerUse = {
        "server": server.id,
        "items": item_ids,
        "env": {host: address, port: str(endpoint.port)},
    }
    if server.is_on_loopback and endpoint.is_tcp:
        use["local_port"] = endpoint.port
    return use
