"""Calls Slurm's commands, and says what their errors and the queue's states mean."""

import logging
import math
import os
import re
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from sweepd.plugin import Batch, JobEnd, Outcome, Refused, Shape, TryLater
from sweepd_plugins.executors.slurm import SlurmConfig, SlurmSettings

TIMEOUT_SECONDS = 60
# Jobs inherit what sbatch has, and variables such as SBATCH_* and SQUEUE_* change the commands.
_KEPT = "HOME LANG LD_LIBRARY_PATH LOGNAME PATH SLURM_CONF SLURM_CONF_SERVER TZ USER"
_NO_ROOM = re.compile(r"MaxSubmit|GrpSubmit")
_TOO_LARGE = "Invalid job array specification"
_PASSING = re.compile(
    r"timed out|unable to contact|temporar|zero bytes|connect|standby|authentication|munge"
    r"|credential|inactive or drain|I/O error|submissions disabled|try again|message (send|rec)"
    r"|nodes are busy|configuration source|unexpected message|communication",
    re.I,
)
_QUEUE_LINE = re.compile(r"^(\d+(?:_\d+)?)\|(\w+)[^|\n]*\|([^|\n]*)\|([^|\n]*)\|(.*)$", re.M)
_IDS_IN_A_COMMAND = 1000


class NoRoom(TryLater):
    """Nothing was submitted, and fewer jobs might be taken."""


class ArrayTooLarge(NoRoom):
    """The array exceeds the cluster's MaxArraySize, so no such array will ever be taken."""


class Entry(NamedTuple):
    """One line of the queue."""

    id: str
    """`ARRAY_INDEX`, or a plain job's number."""
    state: str
    name: str
    partitions: str
    """Those that a pending job may run in, with commas between them."""
    reason: str

    @property
    def array_index(self) -> int:
        return int(self.id.partition("_")[2] or 0)


class Slurm:
    def __init__(self, slurm_conf: str | None) -> None:
        self._conf = {"SLURM_CONF": slurm_conf} if slurm_conf else {}

    def submit(self, flags: Sequence[str], script: str) -> None:
        """Call sbatch. After any `TryLater` but `NoRoom`, the jobs may exist all the same."""
        try:
            self._run(["sbatch", *flags], script)
        except _Failed as error:
            if _TOO_LARGE in error.text:
                raise ArrayTooLarge(str(error)) from None
            if _NO_ROOM.search(error.text):
                raise NoRoom(f"Slurm takes no more jobs for now: {error}") from None
            if error.was_killed or _PASSING.search(error.text):
                raise
            raise Refused(f"{error}; check [resources], [slurm] and the config") from None

    def queue(self) -> list[Entry]:
        """Return all of this user's jobs that the controller remembers, in whichever partition."""
        flags = ["--me", "--all", "--states=all", "--array", "--noheader"]
        listing = self._run(["squeue", *flags, "--format=%i|%T|%j|%P|%r"])
        # A site's wrapper may print a banner.
        return [Entry(*row) for row in _QUEUE_LINE.findall(listing)]

    def is_crowded_out(self, job: str, node: str, servers: Sequence[str]) -> bool:
        """Tell whether a pending job cannot fit on a node while jobs of these names run there."""
        query = ["squeue", "--me", "--all", "--noheader", "--Format=tres-alloc:500"]
        running = [f"--nodelist={node}", "--states=RUNNING", f"--name={','.join(servers)}"]
        if not (held := _amounts(self._run([*query, *running]))):
            return False
        wanted = _amounts(self._run([*query, "--states=PENDING", f"--jobs={job}"]))
        found = re.search(r"CfgTRES=\S*", self._run(["scontrol", "show", "node", node]))
        return bool(wanted and found) and any(
            wanted[kind] and held[kind] + wanted[kind] > total
            for kind, total in _amounts(found[0] if found else "").items()
        )

    def cancel(self, ids: Sequence[str], *flags: str) -> None:
        for at in range(0, len(ids), _IDS_IN_A_COMMAND):
            try:
                self._run(["scancel", "--quiet", *flags, *ids[at:][:_IDS_IN_A_COMMAND]])
            except _Failed as error:
                if not re.search("Invalid job id|already complet", error.text):
                    raise

    def _run(self, command: Sequence[str], text: str = "") -> str:
        env = {name: os.environ[name] for name in _KEPT.split() if name in os.environ} | self._conf
        try:
            done = subprocess.run(
                command,
                input=text,
                env=env,
                cwd="/",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise _Failed(f"{command[0]} is not on the daemon's PATH", was_killed=False) from None
        except subprocess.TimeoutExpired as error:
            said = f"{command[0]} did not answer in {TIMEOUT_SECONDS} s\n"
            raise _Failed(said + (error.stderr or b"").decode(errors="replace"), True) from None
        if done.returncode:
            said = done.stderr.strip() or f"{command[0]} exited with {done.returncode}"
            raise _Failed(said, was_killed=done.returncode < 0)
        return done.stdout


def _amounts(text: str) -> Counter[str]:
    """Add up the CPUs, memory and GPUs in lists like `cpu=2,mem=1.5G,node=1`."""
    sums: Counter[str] = Counter()
    for kind, number, unit in re.findall(r"\b(cpu|mem|gres/gpu)=([\d.]+)([KMGTP]?)", text):
        sums[kind] += round(float(number) * 1024 ** " KMGTP".index(unit or " "))
    return sums


class _Failed(TryLater):
    def __init__(self, text: str, was_killed: bool) -> None:
        lines = text.replace(": error:", ":").splitlines()
        super().__init__("; ".join(lines[-3:])[-600:])
        self.text, self.was_killed = "\n".join(lines[-3:]), was_killed


_MIN_PAUSE_SECONDS = 2


def array_name(batch: str, first: int) -> str:
    # The name alone says which jobs an array holds, so no id has to be stored.
    return f"{batch}.{first}"


@dataclass(frozen=True)
class Listing:
    taken: float = -math.inf
    entries: Mapping[str, Mapping[int, list[Entry]]] = field(default_factory=dict)
    """By batch and job. A job has two if a submission that seemed to fail did not."""


class Queue:
    """The latest listing of the queue, which all batches share so as to spare the controller."""

    def __init__(self, slurm: Slurm, max_pause: float) -> None:
        self._slurm, self._max_pause = slurm, max_pause
        self._lock = threading.Lock()
        self._listing = Listing()
        self._asked = -math.inf
        self._changed = time.monotonic()
        self.error = ""
        """Why the latest query failed, if it did."""

    def note_change(self) -> None:
        """Note that jobs were submitted or cancelled, so that queries come sooner for a while."""
        self._changed = time.monotonic()

    def fresh(self) -> Listing:
        with self._lock:
            return self._ask()

    def recent(self) -> Listing:
        """Return a recent listing. This never fails or waits, so results flow in an outage."""
        if self._lock.acquire(blocking=False):
            try:
                pause = max(self._asked - self._changed, _MIN_PAUSE_SECONDS)
                if time.monotonic() - self._asked >= min(pause, self._max_pause):
                    self._ask()
            except TryLater:
                pass
            finally:
                self._lock.release()
        return self._listing

    def _ask(self) -> Listing:
        taken = time.monotonic()
        try:
            lines = self._slurm.queue()
        except TryLater as error:
            self.error = str(error)
            raise
        finally:
            self._asked = time.monotonic()
        entries: dict[str, dict[int, list[Entry]]] = defaultdict(dict)
        for entry in lines:
            batch, _, first = entry.name.rpartition(".")
            if first.isdecimal():
                entries[batch].setdefault(int(first) + entry.array_index, []).append(entry)
        self._listing, self.error = Listing(taken, dict(entries)), ""
        return self._listing


log = logging.getLogger(__name__)

_ENDS: dict[str, tuple[Outcome, str]] = {
    "COMPLETED": ("succeeded", ""),
    "FAILED": ("infra_failed", "its Slurm job failed"),
    "TIMEOUT": ("timed_out", "its job reached Slurm's time limit; raise slurm.time"),
    "OUT_OF_MEMORY": ("out_of_memory", "its job ran out of memory; raise resources.memory"),
    "CANCELLED": ("infra_failed", "its job was cancelled in Slurm, by a person or by preemption"),
    "PREEMPTED": ("infra_failed", "its job was preempted"),
    "NODE_FAIL": ("infra_failed", "its node failed"),
    "BOOT_FAIL": ("infra_failed", "its node did not boot"),
    "LAUNCH_FAILED": ("infra_failed", "Slurm could not launch its job"),
    "RECONFIG_FAIL": ("infra_failed", "its node could not be set up"),
    "REVOKED": ("infra_failed", "its job went to another cluster of the federation"),
    "DEADLINE": ("failed", "its job could not end by its deadline"),
}
# Whether such a job has begun is told by its claim.
_ALIVE = """
    PENDING CONFIGURING POWER_UP_NODE EXPEDITING REQUEUED REQUEUE_FED REQUEUE_HOLD SPECIAL_EXIT
    RESV_DEL_HOLD RUNNING SUSPENDED RESIZING SIGNALING STOPPED COMPLETING STAGE_OUT UPDATE_DB
"""
_TOO_LONG = (
    "PartitionTimeLimit",
    "QOSMaxWallDurationPerJobLimit",
    "AssocMaxWallDurationPerJobLimit",
)


def end_of(entry: Entry) -> JobEnd | None:
    """Return how a job ended, or None while it runs or may yet run."""
    if entry.state in _ENDS:
        return JobEnd(*_ENDS[entry.state])
    if entry.state not in _ALIVE.split():
        _note_unknown(entry.state)
    return None


def refusal_of(entry: Entry) -> JobEnd | None:
    """Return a rejection for a job that Slurm took, but would keep waiting for ever."""
    if entry.state != "PENDING" or entry.reason not in _TOO_LONG:
        return None
    if "," in entry.partitions:  # the reason speaks of one of them, and another may fit
        return None
    fix = "lower `timeout` or `items_per_job`, or set slurm.time"
    return JobEnd("rejected", f"its job asks for too much time ({entry.reason}); {fix}")


def why_queued(entry: Entry) -> str:
    reason = "" if entry.reason == "None" else f": {entry.reason}"
    return f"{entry.state.lower().replace('_', ' ')} in Slurm{reason}"


@cache
def _note_unknown(state: str) -> None:
    log.warning("Slurm's state %s is not known; such jobs are taken to be alive", state)


# For the prolog, and for copying inputs and outputs, which no timeout of the sweep covers.
_SPARE_SECONDS = 300
_SPARE_SECONDS_PER_TASK = 5


def placement(config: SlurmConfig, settings: SlurmSettings) -> list[str]:
    keys = ("partition", "account", "qos", "constraint")
    values = {key: getattr(settings, key) or getattr(config, key) for key in keys}
    return [f"--{key}={value}" for key, value in values.items() if value]


def job_flags(config: SlurmConfig, shape: Shape, tasks: int) -> list[str]:
    settings: SlurmSettings = shape.settings
    # The engine retries. Each job's script sends its own output where it belongs.
    flags = ["--no-requeue", "--chdir=/", "--output=/dev/null", "--export=ALL", "--nodes=1"]
    flags += placement(config, settings)
    if shape.cpu:
        flags.append(f"--cpus-per-task={math.ceil(shape.cpu)}")
    if shape.memory:
        flags.append(f"--mem={math.ceil(shape.memory / 2**20)}M")
    if shape.gpu:
        kind = f"{settings.gpu_type}:" if settings.gpu_type else ""
        flags.append(f"--gres=gpu:{kind}{shape.gpu}")
    if shape.exclusive:
        flags.append("--exclusive")
    # `time` is meant for an item, and a server has to outlive many.
    if not shape.is_service and (seconds := settings.time or _time_needed(shape, tasks)):
        flags.append(f"--time={math.ceil(seconds / 60)}")
    return [*flags, *config.options, *settings.options]


def with_nodes(flags: list[str], batch: Batch) -> list[str]:
    """Add the flags that put a job on a server's node, or off it. The last of a kind counts."""
    if batch.host:
        return [*flags, f"--nodelist={batch.host}"]
    if not batch.avoid_hosts:
        return flags
    earlier = [flag.partition("=")[2] for flag in flags if flag.startswith("--exclude=")]
    return [*flags, f"--exclude={','.join([*earlier[-1:], *batch.avoid_hosts])}"]


def _time_needed(shape: Shape, tasks: int) -> float | None:
    if shape.timeout is None:
        return None
    around = shape.warmup + (shape.before is not None) + (shape.after is not None)
    steps = sum(stretch + around for stretch in shape.executions().values())
    each = steps * (shape.timeout + shape.grace) + _SPARE_SECONDS_PER_TASK
    return tasks * each + _SPARE_SECONDS
