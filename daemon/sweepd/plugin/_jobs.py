"""An executor made from a few calls to a backend that runs shell scripts as jobs."""

import contextlib
import dataclasses
import hashlib
import math
import os
import shlex
import shutil
import threading
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sweepd.model.base.errors import Refused, TryLater
from sweepd.plugin import _launcher as launcher
from sweepd.plugin._executor import (
    CHECKOUTS_FOLDER,
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Input,
    Limits,
    Observation,
    Shape,
)
from sweepd.plugin._internal import ARCHIVE_SUFFIX, check_secret_names
from sweepd.plugin._launcher import OFFERS, Absences, JobEnd, JobReader
from sweepd.plugin._launcher.stream import stream_tag
from sweepd.plugin._secrets import HostSecret
from sweepd.plugin._storage import ObjectStore, Storage

_NO_LIMIT = 2**62


class JobFiles:
    """The script, inputs and secrets of one batch. Outputs come back in the jobs' streams."""

    def __init__(self, batch: Batch, storage: Storage, secrets: Mapping[str, HostSecret]) -> None:
        self._batch, self._storage, self._secrets = batch, storage, secrets
        # Tasks often share one list of thousands of inputs.
        readers = {id(task.inputs): task for task in batch.tasks}.values()
        self._inputs = {_name(file): (task, file) for task in readers for file in task.inputs}

    @property
    def input_sizes(self) -> Mapping[str, int]:
        """Map a name for each input's content to its size. A copy can serve later batches too."""
        return {name: file.size for name, (_, file) in self._inputs.items()}

    @property
    def work_folders(self) -> str:
        """Return a pattern for the jobs' folders in $TMPDIR, which a power cut leaves behind."""
        return f"sweepd-{stream_tag(self._batch.name)}-*"

    def copy_input(self, name: str, target: Path) -> None:
        """Copy an input on the daemon's host. Raise `Refused` if it has changed since planning."""
        task, file = self._inputs[name]
        if not file.uri:
            launcher.copy_input(task, file, target)
        elif isinstance(self._storage, ObjectStore):
            self._storage.download(file.uri, target, file.digest)
        else:
            raise Refused(f'inputs: {file.uri} needs [storage] with type = "s3" in the config')

    def script(self, inputs: str, *, in_image: bool = False, home: str = "") -> bytes:
        """Return the script. A job runs `sh SCRIPT NUMBER`, and what that prints is its stream.

        It finds each input, by name, in the folder `inputs`. `in_image` says that it has the
        shape's image to itself, so that the container's count of OOM kills is its own. `home` is
        a folder in which checkouts and builds may outlive the job.
        """
        batch = self._batch
        if not in_image:
            batch = dataclasses.replace(batch, shape=dataclasses.replace(batch.shape, image=None))
        transport = launcher.Transport(
            fetch=lambda _, file: launcher.copy_from(f"{inputs}/{_name(file)}"),
            inline_limit=_NO_LIMIT,
            home=home,
        )
        return launcher.script(batch, transport)

    def secret_exports(self) -> bytes:
        """Return shell code that exports the secrets. It must run first: the script holds none."""
        lines = []
        for variable, name in self._batch.shape.secrets.items():
            if name not in self._secrets:
                raise Refused(f"secrets.{variable}: the config no longer has the secret {name!r}")
            if b"\0" in (value := self._secrets[name].read()):
                raise Refused(f"secrets.{variable}: a variable cannot hold the NUL byte in it")
            lines.append(f"export {shlex.quote(f'{variable}={os.fsdecode(value)}')}\n")
        return os.fsencode("".join(lines))


def _name(file: Input) -> str:
    if not file.uri:
        return file.digest + (ARCHIVE_SUFFIX if file.name.startswith(CHECKOUTS_FOLDER) else "")
    return hashlib.sha256(f"{file.uri}\n{file.digest}".encode()).hexdigest()


MAX_ENDS = 500
"""Jobs whose ends one poll reads."""
# Polls come after this share of a batch's age, so waiting for one adds little to any job's time.
_PAUSE_SHARE = 0.1
_STOP_AGAIN_SECONDS = 10
_KILLED, _TERMINATED = 128 + 9, 128 + 15


@dataclass(frozen=True)
class JobState:
    """What a backend says of one job."""

    state: Literal["waiting", "queued", "crowded_out", "running", "skipped", "missing"] | JobEnd
    """`waiting` is for its turn in the batch, and `queued` for the backend. `skipped`: it never
    began and never will. `missing`: the backend does not know it. `crowded_out` is
    `queued`, with `Observation.is_crowded_out`."""
    reason: str = ""
    """Why it is queued."""
    external_id: str = ""
    host: str = ""
    out_of_reach: bool = False
    """It was given up and may be running on, so none of its tasks is taken not to have begun."""


_MISSING = JobState("missing")


class _BatchState:
    """What this process remembers of a batch. All of it can be lost."""

    def __init__(self, batch: Batch, folder: Path, lag: float) -> None:
        self.batch, self._folder = batch, folder
        self.absences = Absences(lag)
        self.readers: dict[int, JobReader] = {}
        self.changed = time.monotonic()
        """When its jobs were last started or stopped."""
        self.stopped = -math.inf
        self.wake_at = math.inf
        self.unread: tuple[float, Mapping[int, JobState]] = (-math.inf, {})
        """States that came with another batch's query, and when that began."""

    def reader(self, job: int) -> JobReader:
        if job not in self.readers:
            self.readers[job] = JobReader(self.batch, job, self._folder / str(job))
        return self.readers[job]


class JobExecutor(Executor):
    """An executor that runs each job with the launcher. Write `limits` and six backend calls.

    Jobs are known by their batch's name and their number in it, and no id is stored for them. The
    rules of `Executor` hold for each call. `context.scratch / batch.name` is deleted on release.
    """

    first_poll: float = math.inf
    """Seconds. If set, a young batch is polled this often, slowing down to `poll_interval`."""
    lag: float = 120.0
    """Seconds for which a job, or the end of its stream, may be missing before it is `lost`."""

    def __init__(self, context: ExecutorContext, secrets: Mapping[str, HostSecret]) -> None:
        self.context, self._secrets = context, secrets
        self._followed: dict[str, _BatchState] = {}
        self._asking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._timers = threading.Condition()

    @abstractmethod
    def limits(self, shape: Shape) -> Limits:
        """Do what `Executor.check` does. The names of secrets have already been checked."""

    @abstractmethod
    def find(self, batch: Batch) -> Collection[int]:
        """Return the jobs that an earlier `start` created, though its reply may have been lost."""

    @abstractmethod
    def start(self, batch: Batch, jobs: Sequence[int], files: JobFiles) -> None:
        """Create these jobs. One for which there is no room may be left out, as `skipped`."""

    @abstractmethod
    def states(self, batches: Sequence[Batch]) -> Mapping[str, Mapping[int, JobState]]:
        """Return job states by batch name and job number, for all live batches of one host.

        A job that is left out is `missing`. One that has ended is `succeeded` if the script
        exited with 0, whatever its items did.
        """

    @abstractmethod
    def read(self, batch: Batch, offsets: Mapping[int, int]) -> Iterator[tuple[int, bytes]]:
        """Yield pieces of these jobs' streams, each in order from its offset to its present end."""

    @abstractmethod
    def stop(self, batch: Batch, jobs: Collection[int]) -> None:
        """Send TERM to the jobs that run, and keep the others from beginning.

        They may not exist.
        """

    @abstractmethod
    def remove(self, batch: Batch) -> None:
        """Delete whatever the backend has of the batch, which may be nothing."""

    def batches(self) -> list[Batch]:
        """Return the batches that this process follows, on all hosts."""
        return [followed.batch for followed in self._followed.copy().values()]

    def files(self, batch: Batch) -> JobFiles:
        return JobFiles(batch, self.context.storage, self._secrets)

    def check(self, shape: Shape) -> Limits:
        check_secret_names(shape.secrets, self._secrets, self.context.name)
        limits = self.limits(shape)
        return replace(limits, offers=(*OFFERS, *limits.offers))

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        return [self._secrets[x].read() for x in shape.secrets.values() if x in self._secrets]

    def prepare(self, batch: Batch) -> Handle:
        return {"version": 1, "stopped": []}

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        found = set(self.find(batch))
        if jobs := [job for job in range(len(batch.jobs)) if job not in found]:
            self.start(batch, jobs, self.files(batch))
        self._follow(batch).changed = time.monotonic()
        return handle

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        # Polls try again, and they must go on: only they can give up on a backend that is gone.
        with contextlib.suppress(TryLater):
            self._stop(self._follow(batch), jobs)
        return {**handle, "stopped": sorted({*handle["stopped"], *jobs})}

    def _stop(self, followed: _BatchState, jobs: Collection[int]) -> None:
        self.stop(followed.batch, jobs)
        followed.changed = followed.stopped = time.monotonic()

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        followed, stopped = self._follow(batch), set(handle["stopped"])
        told = self._states_of(followed)
        states = {
            number: told.get(number, _MISSING)
            for number, job in enumerate(batch.jobs)
            if any(task.position in pending for task in job)
        }
        followed.readers = {job: x for job, x in followed.readers.items() if job in states}
        over = [job for job, each in states.items() if _is_over(each)]
        for job in over[MAX_ENDS:]:
            del states[job]
        begun = [job for job, x in states.items() if x.state == "running" or _is_over(x)]
        if offsets := {job: followed.reader(job).resume() for job in begun}:
            for job, data in self.read(batch, offsets):
                followed.reader(job).feed(data)
        seen = [
            observation
            for job, state in states.items()
            for observation in _observe(followed, job, state, pending, job in stopped)
            if observation.position in pending
        ]
        alive = [job for job in stopped.intersection(states) if not _is_over(states[job])]
        if alive and time.monotonic() - followed.stopped > _STOP_AGAIN_SECONDS:
            with contextlib.suppress(TryLater):
                self._stop(followed, alive)
        has_more = any(states[job].state != "missing" for job in over[:MAX_ENDS])
        self._wake_in(followed, 0 if over[MAX_ENDS:] and has_more else self._pause(followed))
        return seen, handle

    def _states_of(self, followed: _BatchState) -> Mapping[int, JobState]:
        # One query answers the next poll of every batch, unless that comes too long after it.
        batch = followed.batch
        with self._asking[batch.host]:
            (asked, states), now = followed.unread, time.monotonic()
            if asked <= followed.changed or now - asked >= self._pause(followed):
                others = [x for x in self._followed.copy().values() if x.batch.host == batch.host]
                answer = self.states([each.batch for each in others])
                for each in others:
                    each.unread = now, answer.get(each.batch.name, {})
                states = followed.unread[1]
            followed.unread = -math.inf, {}
        return states

    def _pause(self, followed: _BatchState) -> float:
        age = time.monotonic() - followed.changed
        return min(max(self.first_poll, age * _PAUSE_SHARE), self.poll_interval)

    def _wake_in(self, followed: _BatchState, seconds: float) -> None:
        if seconds < self.poll_interval:
            with self._timers:
                followed.wake_at = time.monotonic() + seconds
                self._timers.notify_all()

    def watch(self, stop: threading.Event) -> None:
        with self._timers:
            while not stop.is_set():
                now, pause = time.monotonic(), 1.0
                for followed in self._followed.copy().values():
                    if followed.wake_at <= now:
                        followed.wake_at = math.inf
                        self.context.wake(followed.batch.name)
                    pause = min(pause, followed.wake_at - now)
                self._timers.wait(pause)

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        job = next(n for n, tasks in enumerate(batch.jobs) if position <= tasks[-1].position)
        # A reader of its own sees what polls have saved, and cannot get in their way.
        return JobReader(batch, job, self._streams(batch) / str(job)).log(position, offset)

    def release(self, batch: Batch, handle: Handle) -> None:
        self._followed.pop(batch.name, None)
        self.remove(batch)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.context.scratch / batch.name)

    def _streams(self, batch: Batch) -> Path:
        return self.context.scratch / batch.name / "streams"

    def _follow(self, batch: Batch) -> _BatchState:
        if batch.name not in self._followed:
            self._followed[batch.name] = _BatchState(batch, self._streams(batch), self.lag)
        return self._followed[batch.name]


def _is_over(state: JobState) -> bool:
    return state.state == "missing" or isinstance(state.state, JobEnd)


def _observe(
    followed: _BatchState, job: int, told: JobState, pending: Set[int], was_stopped: bool
) -> list[Observation]:
    positions = [task.position for task in followed.batch.jobs[job]]
    if told.state != "missing":
        followed.absences.found(job)
    if told.state == "waiting":
        return []
    if told.state == "skipped":
        return [Observation(position=at, state="skipped") for at in positions]
    if told.state in ("queued", "crowded_out"):
        first = Observation(position=positions[0], state="queued", reason=told.reason)
        first.external_id, first.is_crowded_out = told.external_id, told.state == "crowded_out"
        return [first]
    reader, end = followed.reader(job), _end(followed, job, told, was_stopped)
    seen = reader.observe(pending, end, external_id=told.external_id, host=told.host)
    latest = max((each.position for each in seen if each.state != "skipped"), default=None)
    for at, each in enumerate(seen):
        # A backend that ends a job may signal the item first, and only it knows why.
        is_signalled = each.outcome == "failed" and each.exit_code in (_KILLED, _TERMINATED)
        # The batch may be released once its last task ends, so the launcher must be through.
        is_early = each.position == positions[-1] and not reader.complete
        if end and told.out_of_reach and each.state == "skipped":
            each.state, each.outcome, each.reason = "ended", end.outcome, end.reason
            each.external_id, each.host = told.external_id, told.host
        elif end is None:
            if is_signalled or is_early:
                seen[at] = Observation(position=each.position, state="running")
                seen[at].external_id, seen[at].host = told.external_id, told.host
        elif is_signalled and end.outcome != "succeeded":
            is_oom = end.outcome == "out_of_memory" and each.exit_code == _KILLED
            if is_oom or (each.position == latest and not reader.complete):
                each.outcome, each.reason = end.outcome, end.reason
    return seen


def _end(followed: _BatchState, job: int, told: JobState, was_stopped: bool) -> JobEnd | None:
    """Return how a job ended, or None while more of its stream may come."""
    if told.state == "running":
        return None
    is_complete = followed.reader(job).complete
    if not isinstance(told.state, JobEnd):
        if is_complete:
            return JobEnd("succeeded")
        if not followed.absences.missing(job):
            return None
        end = JobEnd("lost", "its job is gone, and left no result")
    elif (end := told.state).outcome == "succeeded" and not is_complete and not was_stopped:
        return end if followed.absences.missing((job, "stream")) else None
    return JobEnd("cancelled", "cancelled") if was_stopped and not is_complete else end
