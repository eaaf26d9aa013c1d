"""The Slurm executor runs a batch as one job array, or as several if the cluster's limits are low.

Results are read from the jobs' own files. The queue only says why a job waits, and how one that
left no result ended.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from sweepd.plugin import (
    Batch,
    ExecutorContext,
    JobEnd,
    JobExecutor,
    JobFiles,
    JobState,
    Limits,
    Pins,
    Refused,
    Shape,
    Task,
    TryLater,
)
from sweepd_plugins.executors import homes
from sweepd_plugins.executors.slurm import SlurmConfig
from sweepd_plugins.executors.slurm.client import (
    ArrayTooLarge,
    Entry,
    NoRoom,
    Queue,
    Slurm,
    array_name,
    end_of,
    job_flags,
    placement,
    refusal_of,
    why_queued,
    with_nodes,
)

KEEP_INPUTS_SECONDS = 3 * 86400
WITHDRAWN = "withdrawn"

# It holds no secret and no parameter, since Slurm's accounting may keep it.
_BATCH_SCRIPT = """#!/bin/sh
cd {folder} || exit 1
sw_job=$(({first} + ${{SLURM_ARRAY_TASK_ID:-0}}))
sw_id=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
ln -s "$sw_id $SLURMD_NODENAME" "$sw_job.claim" || exit 1
exec >"$sw_job.out" 2>&1
. ./secrets
exec {shell} {folder}/job.sh "$sw_job"
"""


class Claim(NamedTuple):
    id: str
    node: str


class BatchFolder:
    """A batch's folder on the file system that the nodes share.

    | File | Holds |
    |---|---|
    | `job.sh`, `inputs/`, `secrets` | What its jobs read |
    | `JOB.claim` | A link to `SLURM-ID NODE`, or to `withdrawn`. Only a job that makes it runs |
    | `JOB.out` | The job's stream |
    | `unsettled` | The queue may hold jobs of the batch that will never run |
    """

    def __init__(self, work_dir: str, name: str) -> None:
        self.path = Path(work_dir, name)
        self._kept = _kept_inputs(work_dir)
        self._home = _home(work_dir)

    def batch_script(self, first: int, prefix: Sequence[str]) -> str:
        """Return the sbatch script for an array whose index 0 is the job `first`."""
        folder, shell = shlex.quote(str(self.path)), shlex.join([*prefix, "sh"])
        return _BATCH_SCRIPT.format(folder=folder, first=first, shell=shell)

    def fill(self, batch: Batch, files: JobFiles) -> None:
        # The script comes last, so once it is there jobs may be reading all of it.
        if (self.path / "job.sh").exists():
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if homes.runs_with_checkouts(batch):
            self._home.mkdir(mode=0o700, exist_ok=True)
        if sizes := homes.inputs_to_send(batch, files, partial(_run_in, self._home)):
            self._kept.mkdir(mode=0o700, exist_ok=True)
            (self.path / "inputs").mkdir(exist_ok=True)
        for name, size in sizes.items():
            self._add_input(files, name, size)
        (self.path / "secrets").touch(0o600)
        (self.path / "secrets").write_bytes(files.secret_exports())
        script = files.script(str(self.path / "inputs"), home=str(self._home))
        (self.path / "job.new").write_bytes(script)
        (self.path / "job.new").rename(self.path / "job.sh")

    def _add_input(self, files: JobFiles, name: str, size: int) -> None:
        # A second link keeps it for later batches, where the file system has links.
        kept, target = self._kept / name, self.path / "inputs" / name
        target.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            if kept.stat().st_size == size:
                os.utime(kept)
                target.hardlink_to(kept)
                return
            kept.unlink()
        files.copy_input(name, target)
        with contextlib.suppress(OSError):
            kept.hardlink_to(target)

    def prune_inputs(self) -> None:
        for path in self._kept.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > KEEP_INPUTS_SECONDS:
                    path.unlink()

    def claims(self) -> dict[int, Claim]:
        names = (name.partition(".") for name in os.listdir(self.path))
        return {int(job): _claim(self.path, job) for job, _, kind in names if kind == "claim"}

    def withdraw(self, job: int) -> None:
        """Keep a job from ever running, unless it has begun."""
        with contextlib.suppress(FileExistsError):
            (self.path / f"{job}.claim").symlink_to(WITHDRAWN)

    def read(self, job: int, offset: int) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError), (self.path / f"{job}.out").open("rb") as file:
            file.seek(offset)
            yield from iter(partial(file.read, 2**20), b"")

    @property
    def unsettled(self) -> Path:
        return self.path / "unsettled"

    def delete(self) -> None:
        # It is moved first, or a job that is still queued could claim what is being deleted.
        discarded = self.path.with_suffix(".old")
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(discarded)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(discarded)


def _kept_inputs(work_dir: str) -> Path:
    return Path(work_dir, f"inputs-{os.getuid()}")


def _home(work_dir: str) -> Path:
    return Path(work_dir, f"builds-{os.getuid()}")


def _run_in(home: Path, command: str) -> str:
    script = homes.script_in(str(home), command)
    return subprocess.run(["sh"], input=script, capture_output=True, text=True, check=False).stdout


@lru_cache(maxsize=2**15)
def _claim(folder: Path, job: str) -> Claim:
    # A claim never changes, and each look at one may be a call to the file server.
    slurm_id, _, node = os.readlink(folder / f"{job}.claim").partition(" ")
    return Claim(slurm_id, node)


_JOBS_IN_A_BATCH = 1000
_PRUNE_SECONDS = 3600


class SlurmExecutor(JobExecutor):
    first_poll = 0.25

    def __init__(self, config: SlurmConfig, context: ExecutorContext) -> None:
        super().__init__(context, config.secrets)
        self._config, self._slurm = config, Slurm(config.slurm_conf)
        self.slots, self.lag = config.max_jobs, config.lost_after
        self.poll_interval = config.poll_interval
        self._queue = Queue(self._slurm, config.squeue_interval)
        self._submitted: dict[str, float] = {}
        """When, so that an older listing is not taken to lack its jobs."""
        self._checked_for_room: dict[str, float] = {}
        """For a batch that must run on one node: the listing at which it was last found to fit."""
        self._array_size = _JOBS_IN_A_BATCH
        """Halved when the cluster has no room for an array, and doubled when it has."""
        self._largest_array = _JOBS_IN_A_BATCH
        self._pruned = -math.inf

    def limits(self, shape: Shape) -> Limits:
        config, settings = self._config, shape.settings
        where = [*placement(config, settings), *config.options]
        nodes = [*where, *settings.options, *settings.prefix, settings.gpu_type or ""]
        return Limits(
            max_jobs=_JOBS_IN_A_BATCH,
            # Or a full queue would be topped up with one call of sbatch for each job.
            min_jobs=math.ceil(config.max_jobs / 10),
            isolates=True,
            fingerprint=" ".join(where),
            pin_key=shlex.join(["nodes", *nodes]) if shape.has_remote_steps else None,
            offers=homes.OFFERS,
        )

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        """Ask a node what kind it is, by a job that is placed as the run's others will be."""
        home = str(_home(self._config.work_dir))
        question = f"set +e; {homes.programs_setting(shape)}; sw_describe_kind | sw_digest; :"
        script = homes.script_in(home, question)
        probe = dataclasses.replace(shape, script=script, exclusive=False, outputs=(), secrets={})
        task = Task(position=0, index=0, attempt=0, argv=(), env={}, workdir=shape.folder)
        batch = Batch(name=name, run=0, shape=probe, jobs=[[task]], width=1)
        handle = self.submit(batch, self.prepare(batch))
        while not stop.wait(self.first_poll):
            seen, handle = self.poll(batch, handle, {0})
            if end := next((each for each in seen if each.state in ("ended", "skipped")), None):
                kind = end.log.read_text().strip() if isinstance(end.log, Path) else ""
                self.release(batch, handle)
                if end.outcome == "succeeded" and kind:
                    return Pins({"machines": {"": f"{kind} {self.limits(shape).pin_key}"}})
                raise Refused(f"steps.on: a job could not tell its node's kind: {end.reason}")
        self.release(batch, self.cancel(batch, handle, [0]))
        raise TryLater("it was stopped")

    def end_run(self, run: str, max_builds_size: int) -> None:
        work_dir = self._config.work_dir
        command = homes.end_run_command(run, max_builds_size, str(_kept_inputs(work_dir)))
        _run_in(_home(work_dir), command)

    def _folder(self, batch: Batch) -> BatchFolder:
        return BatchFolder(self._config.work_dir, batch.name)

    @contextlib.contextmanager
    def _using_files(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = f"work_dir ({error.filename or self._config.work_dir})"
            raise TryLater(f"cannot use {where}: {error.strerror}") from None

    def find(self, batch: Batch) -> Collection[int]:
        folder = self._folder(batch)
        with self._using_files():
            if not folder.path.exists():
                return ()
            folder.unsettled.touch()
            # The queue comes first: a job that has left it has made its claim by then.
            return {*self._queue.fresh().entries.get(batch.name, ()), *folder.claims()}

    def start(self, batch: Batch, jobs: Sequence[int], files: JobFiles) -> None:
        folder, left = self._folder(batch), list(jobs)
        with self._using_files():
            folder.fill(batch, files)
            try:
                while left:
                    del left[: self._submit_array(batch, left)]
            except (NoRoom, Refused):
                if len(left) == len(batch.jobs):
                    raise
                for job in left:  # a later batch takes them, so that this one's results can flow
                    folder.withdraw(job)
            finally:
                self._submitted[batch.name] = time.monotonic()
                self._queue.note_change()

    def _submit_array(self, batch: Batch, jobs: Sequence[int]) -> int:
        """Submit as many of the first jobs as are consecutive and fit, and return their number."""
        first = jobs[0]
        size = len(list(itertools.takewhile(lambda x: x[1] == first + x[0], enumerate(jobs))))
        flags = job_flags(self._config, batch.shape, max(map(len, batch.jobs)))
        flags = with_nodes(flags, batch)
        flags.append(f"--job-name={array_name(batch.name, first)}")
        script = self._folder(batch).batch_script(first, batch.shape.settings.prefix)
        while True:
            size = min(size, self._array_size, self._largest_array)
            try:
                # A cluster may forbid arrays.
                array = [f"--array=0-{size - 1}"] if size > 1 else []
                self._slurm.submit(flags + array, script)
            except TryLater as error:
                # Also after a timeout, since a queue at MaxJobCount makes sbatch wait.
                self._array_size = max(size // 2, 1)
                if isinstance(error, ArrayTooLarge):
                    self._largest_array = self._array_size
                if size == 1 or not isinstance(error, NoRoom):
                    raise
            else:
                self._array_size = max(self._array_size, 2 * size)
                return size

    def states(self, batches: Sequence[Batch]) -> Mapping[str, Mapping[int, JobState]]:
        listing, error = self._queue.recent(), self._queue.error
        found = {}
        with self._using_files():
            for batch in batches:
                is_current = not error and listing.taken > self._submitted.get(batch.name, 0)
                entries = listing.entries.get(batch.name, {})
                found[batch.name] = self._states(batch, entries, is_current, error)
                if batch.host and is_current:
                    self._note_crowding(batch, found[batch.name], listing.taken)
        return found

    def _note_crowding(self, batch: Batch, states: dict[int, JobState], taken: float) -> None:
        """Mark a job that would wait for ever, since servers fill the node that it must run on."""
        job = next((job for job, each in states.items() if each.state == "queued"), None)
        if job is None or self._checked_for_room.get(batch.name) == taken:
            return
        names = [array_name(each.name, 0) for each in self.batches() if each.shape.is_service]
        with contextlib.suppress(TryLater):
            if self._slurm.is_crowded_out(states[job].external_id, batch.host, names):
                states[job] = JobState("crowded_out", external_id=states[job].external_id)
            else:
                self._checked_for_room[batch.name] = taken

    def _states(
        self, batch: Batch, entries: Mapping[int, list[Entry]], is_current: bool, error: str
    ) -> dict[int, JobState]:
        folder, jobs = self._folder(batch), range(len(batch.jobs))
        try:
            claims = folder.claims()
        except FileNotFoundError:
            os.stat(self._config.work_dir)  # a file system that is not mounted says nothing
            claims = {}
        found = {}
        for job in jobs:
            if claim := claims.get(job):
                found[job] = _begun(claim, entries.get(job, []), is_current)
            elif job in entries:
                found[job] = self._not_begun(folder, entries[job])
            elif not is_current:
                found[job] = JobState("queued", error or "pending in Slurm")
        return found

    def _not_begun(self, folder: BatchFolder, entries: list[Entry]) -> JobState:
        entry = next((each for each in entries if not end_of(each)), entries[-1])
        if end := refusal_of(entry):
            folder.unsettled.touch()
        elif not (end := end_of(entry)):
            return JobState("queued", why_queued(entry), entry.id)
        elif entry.state == "FAILED":
            hint = f"can its node write to work_dir, {self._config.work_dir}?"
            end = JobEnd(end.outcome, f"{end.reason} before it began; {hint}")
        return JobState(end, external_id=entry.id)

    def read(self, batch: Batch, offsets: Mapping[int, int]) -> Iterator[tuple[int, bytes]]:
        folder = self._folder(batch)
        with self._using_files():
            for job, offset in offsets.items():
                yield from ((job, data) for data in folder.read(job, offset))

    def stop(self, batch: Batch, jobs: Collection[int]) -> None:
        folder = self._folder(batch)
        with self._using_files():
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.unsettled.touch()
            for job in jobs:
                folder.withdraw(job)
            claims = folder.claims()
        live = self._live_entries(batch, jobs)
        owners = {claim.id for claim in claims.values()}
        running = [x.id for x in live if x.id in owners and x.state == "RUNNING"]
        # Told alone, the launcher gives the item its `grace` and runs `after`.
        self._slurm.cancel(running, "--batch", "--signal=TERM")
        self._slurm.cancel([entry.id for entry in live if entry.id not in running])
        self._queue.note_change()

    def _live_entries(self, batch: Batch, jobs: Collection[int]) -> list[Entry]:
        entries = self._queue.fresh().entries.get(batch.name, {})
        return [entry for job in jobs for entry in entries.get(job, ()) if not end_of(entry)]

    def remove(self, batch: Batch) -> None:
        folder = self._folder(batch)
        with self._using_files():
            if folder.unsettled.exists():
                live = self._live_entries(batch, range(len(batch.jobs)))
                # One that runs is on its way out: it has reported, or it finds no claim to make.
                self._slurm.cancel([entry.id for entry in live if entry.state != "RUNNING"])
            folder.delete()
            if time.monotonic() - self._pruned > _PRUNE_SECONDS:
                self._pruned = time.monotonic()
                folder.prune_inputs()
        self._submitted.pop(batch.name, None)
        self._checked_for_room.pop(batch.name, None)


def _begun(claim: Claim, entries: list[Entry], is_current: bool) -> JobState:
    if claim.id == WITHDRAWN:
        return JobState("skipped")
    own = next((entry for entry in entries if entry.id == claim.id), None)
    state = partial(JobState, external_id=claim.id, host=claim.node)
    if own:
        return state(end_of(own) or "running")
    return state("missing" if is_current else "running")
