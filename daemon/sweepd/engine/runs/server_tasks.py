"""A server as a task, and what its log says of it. Calls here block.

The task is the service's command inside `server_wrapper.sh`, which prints a line when the server is
ready and another when it has ended. So an executor needs nothing but `log` to report either.
"""

import contextlib
import dataclasses
import os
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

from sweepd.engine.runs.item_files import NamedFiles
from sweepd.engine.runs.tasks import JobTemplate, TaskFactory
from sweepd.engine.services.write_ledger import version_of
from sweepd.model.base.errors import Refused
from sweepd.model.base.patterns import file_state
from sweepd.model.base.templates import render
from sweepd.model.run.definition import Variant
from sweepd.model.run.sample import Method
from sweepd.model.sweep.keys import Service
from sweepd.model.sweep.mentions import mentions
from sweepd.plugin import Batch, Limits, Task

BESIDE, APART = "service_beside", "service_apart"
"""What an executor may offer, in `Limits.offers`."""
NO_LISTENER = b"[sweepd: service has no listener, though its script runs on]"
PORT_CLOSED = "[sweepd: the port of a service is closed]"
"""In an item's log. See `with_port_check`."""

# The kernel gives the ports above these to clients, at any moment.
_FREE_PORTS = range(20_000, 32_768)
_PORTS_TO_TRY = 20
_READY = re.compile(rb"\[sweepd: service ready on (\S{1,255}) (TCP )?port (\d{1,5})\]")
_ENDED = b"[sweepd: service ended]"
_TAIL_BYTES = 512


class ServerTasks(TaskFactory):
    """A server gets an item's variables and folders, but takes no slot and is never measured."""

    @property
    def service(self) -> Service:
        (service,) = self.sweep.services.values()
        return service

    def _make_template(
        self, variation: tuple[str, ...], method: Method, growth: float
    ) -> JobTemplate:
        template, backend = super()._make_template(variation, method, growth), self._backend()
        shape = dataclasses.replace(template.shape, is_service=True, is_step=True, measures=())
        try:
            limits = backend.executor.check(shape)
        except Refused as error:
            self.definition.file.refuse(str(error).splitlines())
            raise
        self.definition.file.refuse(filter(None, [lack_in(limits, self.service, backend.name)]))
        # Two runs that started at once would both find the port free, and then share one server.
        port = self.service.port if BESIDE in limits.offers else None
        locks = [f"port {port} on {backend.name}"] if port else []
        limits = dataclasses.replace(limits, max_jobs=1, locks=locks)
        return dataclasses.replace(template, shape=shape, limits=limits)


def lack_in(limits: Limits, service: Service, executor: str) -> str:
    """What an executor with these limits lacks for the service, if anything."""
    if BESIDE not in limits.offers and APART not in limits.offers:
        return (
            f"executor: {executor!r} cannot run services with these settings; use a local one that "
            "has the network, SSH, Slurm or Kubernetes, or start the server in steps.before"
        )
    if service.apart and (APART not in limits.offers or len(limits.hosts) == 1):
        return (
            f"apart: the executor {executor!r} has only one host for it; remove `apart`, or add one"
        )
    return ""


def wrapped(batch: Batch, service: Service) -> Batch:
    """A server's batch, with its command or script inside the wrapper."""
    ports = [service.port] if service.port else random.sample(_FREE_PORTS, _PORTS_TO_TRY)
    script = files(__package__).joinpath("server_wrapper.sh").read_text()
    start = ["sh", "-c", script, "sweepd-service", " ".join(map(str, ports)), service.ready or ""]
    if batch.shape.script is not None:
        shape = dataclasses.replace(batch.shape, shell=[*start, "script"])
        return dataclasses.replace(batch, shape=shape)
    task = dataclasses.replace(batch.tasks[0], argv=[*start, "command", *batch.tasks[0].argv])
    return dataclasses.replace(batch, jobs=[[task]])


def with_port_check(batch: Batch, ports: Iterable[int]) -> Batch:
    """A batch whose items say, once they have ended, if one of these local ports is closed.

    A server's own log can tell of its death at any later time, but its port closes as it dies.
    The second look is for a server that opens its port anew for each client.
    """
    checks = ""
    for port in ports:
        listens = f"grep -qs ':{port:04X} [0-9A-F]*:0000 0A ' /proc/net/tcp /proc/net/tcp6"
        checks += f"{listens} || {{ sleep 0.2; {listens}; }} || echo '{PORT_CLOSED}'; "
    after = checks + (batch.shape.after or "") if checks else batch.shape.after
    return dataclasses.replace(batch, shape=dataclasses.replace(batch.shape, after=after))


def files_read(tasks: TaskFactory, batch: Batch) -> dict[str, str]:
    """The version of each of a server's `inputs`, and of each file that its table names."""
    task, names = batch.tasks[0], list[str]()
    for word in mentions(tasks.sweep, task.values.keys(), batch.shape.host_env):
        with contextlib.suppress(Refused):
            names += render([word], task.values)
    states = {path: file_state(path) for path in _paths(tasks, task, names)}
    return {path: version_of(state) for path, state in states.items() if state}


def edited_since(read: Mapping[str, str]) -> list[str]:
    states = {path: file_state(path) for path in read}
    return [path for path, state in states.items() if not state or version_of(state) != read[path]]


def keyed_files(tasks: TaskFactory, task: Task) -> list[str]:
    """The files whose content is in an item's cache key."""
    named = NamedFiles(tasks.files, is_first_look=False)
    variation = tasks.key_variation(task.values, task.values["build"] or None, named)
    return _paths(tasks, task, variation.named_files)


def _paths(tasks: TaskFactory, task: Task, names: Iterable[str]) -> list[str]:
    """Where these files and the task's `inputs` are, on the daemon's host."""
    variant = Variant.of(task.values["build"] or None, task.values, tasks.sweep.steps.build_for)
    folder = tasks.folders.workdir(variant)
    inputs = (each.name for each in task.inputs if each.uri is None)
    return [os.path.normpath(folder / name) for name in (*names, *inputs)]


@dataclass(frozen=True)
class LogReading:
    """What the wrapper has said in a server's log, up to an offset."""

    offset: int = 0
    tail: bytes = b""
    """The last bytes before the offset, in which a line may have begun."""
    listens_at: tuple[str, int, bool] | None = None
    """The address, the port, and whether /proc showed a TCP listener there."""
    has_ended: bool = False

    def continued(self, chunks: Iterable[bytes]) -> "LogReading":
        offset, tail, listens_at, has_ended = dataclasses.astuple(self)
        for chunk in chunks:
            text = tail + chunk
            if not listens_at and (found := _READY.search(text)):
                listens_at = found[1].decode(errors="replace"), int(found[3]), bool(found[2])
            has_ended = has_ended or _ENDED in text
            offset, tail = offset + len(chunk), text[-_TAIL_BYTES:]
        return LogReading(offset, tail, listens_at, has_ended)
