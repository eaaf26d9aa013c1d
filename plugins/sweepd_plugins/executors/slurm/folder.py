"""A batch's folder on the file system that the nodes share.

| File | Holds |
|---|---|
| `job.sh`, `inputs/`, `secrets` | What its jobs read |
| `JOB.claim` | A link to `SLURM-ID NODE`, or to `withdrawn`. Only a job that makes it runs |
| `JOB.out` | The job's stream |
| `unsettled` | The queue may hold jobs of the batch that will never run |
"""

import contextlib
import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from sweepd.plugin import JobFiles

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
    def __init__(self, work_dir: str, name: str) -> None:
        self.path = Path(work_dir, name)
        self._kept = Path(work_dir, f"inputs-{os.getuid()}")

    def batch_script(self, first: int, prefix: Sequence[str]) -> str:
        """For an array whose index 0 is the job `first`."""
        folder, shell = shlex.quote(str(self.path)), shlex.join([*prefix, "sh"])
        return _BATCH_SCRIPT.format(folder=folder, first=first, shell=shell)

    def fill(self, files: JobFiles) -> None:
        """The script comes last, so once it is there jobs may be reading all of it."""
        if (self.path / "job.sh").exists():
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sizes := files.input_sizes:
            self._kept.mkdir(mode=0o700, exist_ok=True)
            (self.path / "inputs").mkdir(exist_ok=True)
        for name, size in sizes.items():
            self._add_input(files, name, size)
        (self.path / "secrets").touch(0o600)
        (self.path / "secrets").write_bytes(files.secret_exports())
        (self.path / "job.new").write_bytes(files.script(str(self.path / "inputs")))
        (self.path / "job.new").rename(self.path / "job.sh")

    def _add_input(self, files: JobFiles, name: str, size: int) -> None:
        """A second link keeps it for later batches, where the file system has links."""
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
        """Unless it has begun."""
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
        """It is moved first, or a job that is still queued could claim what is being deleted."""
        discarded = self.path.with_suffix(".old")
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(discarded)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(discarded)


@lru_cache(maxsize=2**15)
def _claim(folder: Path, job: str) -> Claim:
    """A claim never changes, and each look at one may be a call to the file server."""
    slurm_id, _, node = os.readlink(folder / f"{job}.claim").partition(" ")
    return Claim(slurm_id, node)
