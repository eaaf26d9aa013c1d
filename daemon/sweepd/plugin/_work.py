"""What the engine hands to an executor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sweepd.model.base.values import Json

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
    """With `sees_host`: paths inside a hidden folder that tasks may use as before."""

    def executions(self, task: "Task | None" = None) -> dict[str, int]:
        """The task's executions in order, each with the factor that stretches its time limits.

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

    @property
    def item_index(self) -> int:
        """The index by which users know the item. A step has none, and gives 0."""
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
    """Which of `Limits.hosts` it is to run on."""

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """All tasks, by position."""
        return [task for job in self.jobs for task in job]
