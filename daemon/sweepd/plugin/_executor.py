"""The work that the engine hands to an executor, and what an executor must do with it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Machine, Outcome
from sweepd.model.metrics.reading import LogPart
from sweepd.plugin._storage import Storage

_COUNTING_SLOWDOWN = 100


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What all tasks of a batch share. Placeholders have been filled."""

    sweep: str
    folder: Path
    """Where relative paths in `settings` start: the sweep file's folder."""
    settings: Any
    """The sweep's table for this type of executor, as an instance of its `settings` model."""
    script: str | None = None
    """Written to a file and run by `shell`. If None, each task's `argv` is run."""
    shell: Sequence[str] = ()
    """The program that takes the script's path. Empty means `bash -euo pipefail`, or without
    bash `sh -eu`, with pipefail if it has it. `before` and `after` always use that default."""
    before: str | None = None
    """If it fails, the command is not run and the attempt is `failed`. What it starts lives
    until `after` has ended."""
    after: str | None = None
    """Runs whatever happened before it. Its failure fails an attempt that had succeeded."""
    warmup: int = 0
    """Unmeasured executions after `before`. A failure fails the attempt; outputs are dropped."""
    image: str | None = None
    cpu: float | None = None
    memory: int | None = None
    gpu: int | None = None
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Variable name to the name of a secret in the executor's config."""
    outputs: Sequence[str] = ()
    """Patterns that the sweep wants from `$SWEEPD_OUT`, besides `output.json`. An executor may
    hand back the whole folder: the engine picks."""
    has_inputs: bool = False
    timeout: float | None = None
    """Applies to `before`, each execution and `after`, each on its own."""
    queue_timeout: float | None = None
    """The engine enforces this one. A backend may use it as a backstop."""
    idle_timeout: float | None = None
    grace: float = 10.0
    log_limit: int = 256 * 2**20
    exclusive: bool = False
    is_step: bool = False
    """The tasks are builds, setups or teardowns, which take no slot and no core of their own."""
    is_service: bool = False
    """The one task is a server, which runs until it is cancelled and is never started twice. The
    engine learns from its `log` that it is ready. `is_step` is set too. Export `SWEEPD_ADDRESS` to
    it if `uname -n` is not how other jobs reach it."""
    items_per_job: int = 1
    host_env: Mapping[str, str] = field(default_factory=dict)
    """The submitter's PATH, HOME and so on. Only for tasks on the daemon's host."""
    linger: bool = False
    """Processes that a task leaves behind live until `release`. Only asked of `local`."""
    duet: bool = False
    """A job's two tasks start their measured executions at one moment, on one core."""
    measures: Sequence[str] = ()
    """Those that are worth some cost to take. `instructions` must be given, from an execution
    that is not the timed one. `max_rss`, `cpu_wait` and `steal` may be left out."""
    discard_output: bool = False
    """The command's standard output goes to /dev/null."""
    visible: Sequence[str] = ()
    """For an executor that `is_sandboxed`: paths of the daemon's that tasks may read. Some may
    not exist. Tasks may write to their working folder and `$SWEEPD_BUILT`, and read
    `$SWEEPD_IN`."""
    hidden: Sequence[str] = ()
    """For the same: paths to keep from them, also inside a folder that they see."""
    sees_host: bool = False
    """Tasks keep the host's files and network, but may only read `visible`, and never see
    `hidden`. Only asked of `local`, which then needs bubblewrap."""
    writable: Sequence[str] = ()
    """Further folders that a confined task may write, even inside a hidden one."""
    has_remote_steps: bool = False
    """The run's steps run on this executor, so `pin` should tell what kind its machines are."""
    programs: Sequence[str] = ()
    """Programs that a build names, and folders of them, which are part of a machine's kind."""
    hosts: Sequence[str] = ()
    """If given, `Limits.hosts` may name no others."""

    def executions(self, task: "Task | None" = None) -> dict[str, int]:
        """Return the task's executions in order, each with the factor that stretches its limits.

        Each has its own `before`, warm-ups and `after`, and starts with empty folders. `command`
        is the measured one. `solo` runs a duet's side alone, for the measures `solo.NAME`.
        `counting` gives `instructions.COUNTER`. With no task: the most that any task has.
        """
        is_first_pair = self.duet and (not task or task.env.get("SWEEPD_REPETITION") == "0")
        executions = {"counting": _COUNTING_SLOWDOWN} if "instructions" in self.measures else {}
        executions |= {"solo": 1} if is_first_pair else {}
        return executions | {"command": 2 if self.duet else 1}


@dataclass(frozen=True, kw_only=True)
class Input:
    """One file that a task reads."""

    name: str
    """A file's path from the working folder, or an object's key below `$SWEEPD_IN`."""
    size: int
    digest: str
    """A file's SHA-256 in hex, or an object's version as `ObjectStore.stat` gave it."""
    uri: str | None = None
    """Set for an object. A file is at `task.workdir / name` on the daemon's host."""
    executable: bool = False


CHECKOUTS_FOLDER = ".sweepd-checkouts"
"""The folder among a task's inputs that holds the archives of its checkouts."""


class Checkout(NamedTuple):
    """A build's checkout and `$SWEEPD_BUILT`, which the launcher unpacks from archives."""

    name: str
    run: str
    """The label of the run. Its tasks share one copy wherever the executor keeps files."""
    making: str = ""
    """Set if it is built on the executor, and so belongs at one path. It names that attempt."""
    cache: str = ""
    """Set if this task is the one that builds it. It names the task's `$SWEEPD_CACHE`."""
    python: str = ""
    """Set if the host's Python may hold another copy of the project. It is a request in JSON."""

    @property
    def folder(self) -> str:
        """Return the folder of the task's inputs in which the archives are."""
        return f"{CHECKOUTS_FOLDER}/{self.name}/"


@dataclass(slots=True, kw_only=True)
class Task:
    """One attempt at one item."""

    position: int
    """Its place in the batch, from 0. Executors speak of tasks by position alone."""
    index: int
    """An id that is unique in its run, and may be very large. Show users `item_index` instead."""
    attempt: int
    argv: Sequence[str]
    env: Mapping[str, str]
    """Everything but secrets and the paths that the executor makes: `SWEEPD_OUT`, `TMPDIR`,
    `SWEEPD_PREVIOUS` (with `previous`) and, for object inputs, `SWEEPD_IN` unless it is given here.

    `SWEEPD_BUILT` and `SWEEPD_IN` name folders that the engine has filled. For a local task they
    are absolute. For a remote task they are paths from the working folder, whose files are among
    the `inputs`: the executor makes each folder, even an empty one, and makes its path absolute.
    Object inputs join the files in `SWEEPD_IN`."""
    workdir: Path
    """On the daemon's host. A remote task starts in a fresh folder that holds its inputs."""
    values: Mapping[str, str] = field(default_factory=dict)
    """Parameters, vars and `build`, for an executor that fills templates of its own."""
    inputs: Sequence[Input] = ()
    previous: Json | None = None
    """The content of the file that `$SWEEPD_PREVIOUS` names."""
    pins: Json = field(default_factory=dict)
    """`Observation.pins` of the first result for the same parameters, or the previous run's."""
    checkouts: Sequence[Checkout] = ()
    """For an executor that offers `checkouts`. The task starts in the first, not a fresh folder."""

    @property
    def item_index(self) -> int:
        """Return the index by which users know the item. A step has none, and gives 0."""
        return int(self.env.get("SWEEPD_INDEX", 0))


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Jobs that are submitted together. A job runs its tasks in turn."""

    name: str
    """Unique for ever: at most 40 of `a-z0-9-`, with a letter first."""
    run: int
    shape: Shape
    jobs: Sequence[Sequence[Task]]
    width: int
    """Most jobs at once, begun in order. Equal to `len(jobs)` unless `Limits.throttles`."""
    pins: Json = field(default_factory=dict)
    """What `Executor.pin` returned for this shape."""
    host: str = ""
    """Which of `Limits.hosts` it is to run on, or else the `Observation.host` of its service."""
    avoid_hosts: Sequence[str] = ()
    """Hosts that it must not run on, as `Observation.host` names them."""

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """Return all tasks, by position."""
        return [task for job in self.jobs for task in job]


Handle: TypeAlias = Json
"""An executor's own notes on a batch. Keep it small, and put a `version` in it."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How the engine must cut up work of one shape."""

    max_jobs: int = 1000
    """In one batch."""
    max_tasks_per_job: int = 1000
    max_bytes: int = 8 * 2**20
    """Of arguments, environment and input names in one batch. One job is always let through."""
    throttles: bool = False
    """The backend keeps to `Batch.width` by itself, so a batch may hold more jobs than that."""
    isolates: bool = False
    """The backend gives `exclusive` jobs a machine each, so they need not take turns."""
    locks: Sequence[str] = ()
    """Names that a batch holds against all others until it is released."""
    fingerprint: str = ""
    """What else can change a result and so belongs in the cache key: a queue, a file's hash."""
    pin_key: str | None = None
    """If set, `pin` is called once a run for each distinct key, before the cache is asked."""
    learns_pins: bool = False
    """Repetitions wait for the first result with their parameters, to receive its pins."""
    needs_command: bool = True
    """False if the settings say what to run, so the sweep may have no command or script."""
    offers: Collection[str] = ()
    """Which of `duet`, `instructions` and `discard_output` it can give. It is asked no other.

    For services, `service_beside` says that items can run on a service's host and reach it on
    loopback, and `service_apart` that they can reach it from elsewhere."""
    hosts: Mapping[str, int] = field(default_factory=dict)
    """Hosts that may run it, each with its slots. If set, a batch goes whole to one of them, as
    `Batch.host`, and `exclusive` holds for that host alone. With `throttles`, quick jobs that would
    share a slot are merged, whatever `Shape.items_per_job` says."""
    min_jobs: int = 1
    """A run that has jobs under way gets no further batch until this many slots are free."""


@dataclass(frozen=True)
class Pins:
    """What movable names, such as an image tag, stand for during one run."""

    values: Json
    unpinned: str = ""
    """Why something could not be resolved. If set, the cache is not used and the user is told."""


@dataclass(frozen=True)
class Link:
    name: str
    uri: str


@dataclass(slots=True, kw_only=True)
class Observation:
    """How one task stands."""

    position: int
    state: Literal["queued", "running", "ended", "skipped"]
    """`queued` starts the `queue_timeout` clock, so say nothing of a task that only awaits its
    turn in the batch or job. `skipped`: it never began and never will; it is requeued free."""
    reason: str = ""
    external_id: str = ""
    host: str = ""
    links: Sequence[Link] = ()
    is_crowded_out: bool = False
    """It is `queued` for `Batch.host`, and cannot start there until a service has ended."""

    outcome: Outcome | None = None
    """This and the rest are for `ended`. Exit 0 is `succeeded`: the engine judges validity."""
    exit_code: int | None = None
    wall_time: float | None = None
    """Seconds of the measured execution alone. None if unknown; never a guess."""
    cpu_time: float | None = None
    max_rss: int | None = None
    measures: Mapping[str, float] = field(default_factory=dict)
    """Any others, by name: `cpu_wait` and `steal` in seconds, `instructions.COUNTER`, and
    `cpu_tick`, the seconds in which `cpu_time` is counted if that is coarse."""
    log: bytes | Path = b""
    """Both streams, with secrets masked, cut at `log_limit`. Files must last until `release`."""
    log_incomplete: bool = False
    """Part of the log is missing, and a line in it says so. No metric is read from such a log."""
    measured: tuple[int, int] | None = None
    """The log's byte range that the measured execution printed or, if another step failed, that
    step. None means all of it."""
    outputs: Path | None = None
    """A folder on the daemon's host with the content of `$SWEEPD_OUT`."""
    pins: Json | None = None
    expires_at: float | None = None
    """Unix time after which the result must not be reused."""
    machine: Machine | None = None
    """What it ran on, so that history can tell a new machine from new code."""
    measured_parts: Sequence[LogPart] = ()
    """If several processes printed the log, the part of each. Each gives figures of its own."""


@dataclass(frozen=True)
class ProgressChannel:
    """Lets a running task POST `reason`, `logs` and `custom_info` about itself, and no more."""

    url: str
    token: str


@dataclass(frozen=True, kw_only=True)
class ExecutorContext:
    """What the daemon lends to an executor."""

    name: str
    scratch: Path
    """A private folder that outlives restarts. It may not exist yet."""
    storage: Storage
    wake: Callable[[str | None], None] = field(default=lambda batch_name: None)
    """Asks for an early poll of the named batch, or of all. Safe from any thread."""
    progress: Callable[[str, int], ProgressChannel | None] = field(default=lambda name, at: None)
    """For a batch name and position. None if the daemon has no `http.public_url`."""
    known_secrets: Callable[[], Collection[bytes]] = field(default=tuple)
    """Every secret that the daemon knows, to mask on its own host. Send them nowhere else."""


class Executor(ABC):
    """Runs batches on one backend.

    Every call can be repeated, also by a new process that has only the batch and the last handle
    that was returned. Calls for one batch come one at a time, `log` aside; different batches use
    different threads. Put a timeout on all network calls. Raise `TryLater` when you cannot tell,
    and `Refused` when trying again cannot help. Constructing an executor must touch nothing.
    """

    remote: bool = True
    """False if tasks run on the daemon's host."""
    is_sandboxed: bool = False
    """It keeps code on the daemon's host from that host's files and network, and runs steps too."""
    slots: int | None = None
    """Most jobs at once over all runs, if there is such a limit."""
    memory: int | None = None
    """If set, jobs run at once only while their `Shape.memory` adds up to no more than this."""
    poll_interval: float = 5.0

    @abstractmethod
    def check(self, shape: Shape) -> Limits:
        """Refuse a shape that cannot run here, naming the key and the fix. Be quick and offline."""

    @abstractmethod
    def prepare(self, batch: Batch) -> Handle:
        """Return a handle that can find, cancel and undo what `submit` will do. Change nothing."""

    @abstractmethod
    def submit(self, batch: Batch, handle: Handle) -> Handle:
        """Create the jobs, or adopt those of an earlier call.

        `Refused` ends every task as `rejected`, and `release` follows.
        """

    @abstractmethod
    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        """Report on the `pending` positions, fetching the logs and outputs of those that ended.

        An end must be reported again for as long as its position is pending: the daemon may have
        died before recording it. Other states may be repeated or left out. Bound the work of one
        call to some hundreds of ends, and `wake` if there is more.
        """

    @abstractmethod
    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        """Yield what a running task has printed, from `offset`. It is a prefix of the final log."""

    @abstractmethod
    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        """Begin to stop the jobs with these numbers; `poll` then reports each of their tasks.

        This may come though `submit` never returned, or was never called. It is then not called
        again, and `poll` must find and stop whatever an unclear call may have started.
        """

    @abstractmethod
    def release(self, batch: Batch, handle: Handle) -> None:
        """Delete and undo what is left, here and on the backend. Every task has been recorded."""

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        """Resolve movable names. May block, until `stop` is set, and must tidy up after itself.

        `name` is formed like a batch's, and is the same when the call is repeated.
        """
        return Pins({})

    def end_run(self, run: str, max_builds_size: int) -> None:  # noqa: B027
        """Remove the run's copies of its checkouts, and the kept builds beyond that many bytes."""

    def has_lost_processes(self, batch: Batch, handle: Handle) -> bool:
        """Tell whether what an ended batch with `Shape.linger` left running has been killed."""
        return False

    def is_down(self, host: str) -> bool:
        """Tell, without waiting, whether to pass over this one of `Limits.hosts`."""
        return False

    def host_faults(self) -> Mapping[str, str]:
        """Map each host, without waiting, to "" or to a message that names it and its fault."""
        return {}

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        """Return the shape's secrets, where the daemon can know them, to be masked in outputs."""
        return ()

    def watch(self, stop: threading.Event) -> None:  # noqa: B027
        """Call `wake` sooner than the next poll. This runs on its own thread while batches live.

        It is started again, after a pause, if it raises.
        """

    def notify(self, headers: Mapping[str, str], body: bytes) -> None:
        """Take a message pushed to `/api/v1/executors/NAME/notify`. Header names are lower case.

        The daemon does not authenticate it: raise `Refused` for a sender you do not trust.
        """
        raise Refused("this executor takes no notifications")
