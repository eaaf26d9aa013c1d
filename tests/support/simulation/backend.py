"""A scripted backend. It outlives engines, as a real one does, and notes all that it is asked."""

import math
from collections import Counter
from dataclasses import dataclass, field

from pydantic import Field

from sweepd.plugin import Executor, Limits, Observation, Refused, Shape, Table, Task, TryLater


class NoKeys(Table):
    pass


class HostKeys(Table):
    hosts: list[str] = Field(default_factory=lambda: ["a", "b"])


@dataclass
class Execution:
    task: Task
    run: int
    script: str | None
    start: float
    end: float
    fields: dict
    """What the observation of its end says."""
    shape: Shape
    host: str = ""
    job_size: int = 1
    ready_at: float = math.inf
    """For a server."""
    port: int = 0

    @property
    def name(self):
        return self.run, self.task.index, self.task.attempt


@dataclass
class Submitted:
    executions: dict = field(default_factory=dict)
    """By position. One that never begins has none."""
    has_lost_processes: bool = False


class Backend:
    def __init__(self, clock, script):
        """`script` gives a task's `seconds`, and any fields of the observation of its end.

        By default a server runs until it is stopped, and its `ready_after` is two seconds.
        """
        self.clock, self.script = clock, script
        self.batches, self.released = {}, set()
        self.executions = []
        self.hosts_down = set()
        self.intercept = lambda name, call: call()
        """Stands between the engine and each call."""

    def starts(self):
        return Counter(execution.name for execution in self.executions)

    def submit(self, batch):
        assert batch.name not in self.released, "a batch came back after its release"
        if batch.name in self.batches:
            return
        submitted = self.batches[batch.name] = Submitted()
        free_at = [self.clock.time()] * batch.width
        for job in batch.jobs:
            slot = free_at.index(min(free_at))
            for task in job:
                seconds = math.inf if batch.shape.is_service else 1
                fields = {"outcome": "succeeded", "seconds": seconds} | self.script(batch.run, task)
                start, free_at[slot] = free_at[slot], free_at[slot] + fields.pop("seconds")
                execution = Execution(
                    task,
                    batch.run,
                    batch.shape.script,
                    start,
                    free_at[slot],
                    fields,
                    batch.shape,
                    batch.host,
                )
                execution.job_size = len(job)
                if batch.shape.is_service:
                    execution.ready_at = start + fields.pop("ready_after", 2)
                    execution.port = 20_000 + len(self.executions)
                submitted.executions[task.position] = execution
                self.executions.append(execution)

    def stop(self, name, positions, outcome):
        now, executions = self.clock.time(), self.batches.setdefault(name, Submitted()).executions
        for position in positions & executions.keys():
            if executions[position].start > now:
                self.executions.remove(executions.pop(position))
            elif executions[position].end > now:
                executions[position].end, executions[position].fields = now, {"outcome": outcome}

    def cut_power(self):
        for name, submitted in self.batches.items():
            submitted.has_lost_processes = True
            self.stop(name, set(submitted.executions), "infra_failed")

    def observe(self, batch, position):
        execution, now = self.batches[batch.name].executions.get(position), self.clock.time()
        if execution is None:
            return [Observation(position=position, state="skipped")]
        if now < execution.start:
            return []
        if now < execution.end:
            return [Observation(position=position, state="running", host=execution.host)]
        measured = {"wall_time": 1.0, "log": repr(execution.name).encode()}
        measured["host"] = execution.host
        return [Observation(position=position, state="ended", **measured | execution.fields)]


class ScriptedExecutor(Executor):
    poll_interval = 0.5

    def __init__(self, backend, *, remote, slots):
        self._backend, self.remote, self.slots = backend, remote, slots
        self.memory = None if remote else 8 * 10**9

    def check(self, shape):
        if self.remote and (shape.memory or 0) > 100e9:
            raise Refused("resources.memory: at most 100GB")
        offers = ["checkouts"] if self.remote else ["service_beside"]
        return Limits(max_jobs=4, throttles=True, offers=offers)

    def prepare(self, batch):
        return self._backend.intercept("prepare", lambda: {"version": 1})

    def submit(self, batch, handle):
        self._backend.intercept("submit", lambda: self._backend.submit(batch))
        return handle

    def poll(self, batch, handle, pending):
        def call():
            return [seen for at in sorted(pending) for seen in self._backend.observe(batch, at)]

        return self._backend.intercept("poll", call), handle

    def log(self, batch, handle, position, offset):
        server = self._backend.batches[batch.name].executions.get(position)
        if server and server.ready_at <= self._backend.clock.time():
            line = f"[sweepd: service ready on {server.host}.lab port {server.port}]\n"
            yield line.encode()[offset:]

    def cancel(self, batch, handle, jobs):
        stopped = {task.position for job in jobs for task in batch.jobs[job]}
        backend = self._backend
        backend.intercept("cancel", lambda: backend.stop(batch.name, stopped, "cancelled"))
        return handle

    def release(self, batch, handle):
        def call():
            self._backend.batches.pop(batch.name, None)
            self._backend.released.add(batch.name)

        self._backend.intercept("release", call)

    def has_lost_processes(self, batch, handle):
        return self._backend.batches.get(batch.name, Submitted()).has_lost_processes


class ScriptedHosts(ScriptedExecutor):
    """The hosts `a` and `b`, with two slots each."""

    def __init__(self, backend):
        super().__init__(backend, remote=True, slots=4)

    def check(self, shape):
        hosts, offers = (
            dict.fromkeys(shape.settings.hosts, 2),
            ["service_beside", "service_apart", "checkouts"],
        )
        return Limits(max_jobs=4, throttles=True, hosts=hosts, offers=offers)

    def is_down(self, host):
        return host in self._backend.hosts_down

    def submit(self, batch, handle):
        if self.is_down(batch.host):
            raise TryLater(f"{batch.host} is down")
        return super().submit(batch, handle)
