"""Registers the Slurm executor, with its keys in the config and in a sweep's `[slurm]`."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from sweepd.plugin import (
    Duration,
    Executor,
    ExecutorContext,
    ExecutorType,
    HostSecret,
    Table,
    Text,
    hookimpl,
)

# sbatch takes any unambiguous start of a flag's name, so those are refused too.
_OURS = "array chdir clusters error hold job-name output parsable quiet requeue test-only wait wrap"


def _option(word: str) -> str:
    if not (match := re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", word, re.S)):
        raise ValueError('is not one long flag of sbatch; write it like "--reservation=bench"')
    if any(flag.startswith(match[1]) for flag in _OURS.split()):
        raise ValueError("would keep sweepd from following its jobs; remove it")
    return word


def _absolute(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError('must be a full path, like "/shared/sweepd"')
    return str(Path(path).expanduser())


_Path = Annotated[str, AfterValidator(_absolute)]


class _JobKeys(Table):
    partition: Text | None = None
    """Default: the cluster's."""
    account: Text | None = None
    """The account to charge."""
    qos: Text | None = None
    """The quality of service."""
    constraint: Text | None = None
    """Features that a node must have."""
    options: list[Annotated[str, AfterValidator(_option)]] = Field(default_factory=list)
    """Further flags for sbatch, each as `--name` or `--name=value`."""


class SlurmConfig(_JobKeys):
    work_dir: _Path
    """A folder that the daemon and the nodes see at the same path."""
    slurm_conf: _Path | None = None
    """The cluster's slurm.conf. Default: the one that Slurm's commands find."""
    max_jobs: int = Field(default=1000, ge=1)
    """Most jobs queued or running at once, over all runs."""
    secrets: dict[str, HostSecret] = Field(default_factory=dict)
    """The secrets that sweeps may name."""
    poll_interval: Duration = Field(default=2.0, gt=0)
    """The longest pause between two looks at the jobs' files."""
    squeue_interval: Duration = Field(default=30.0, gt=0)
    """The longest pause between two calls of squeue."""
    lost_after: Duration = 270.0
    """How long a job, or the end of its output, may be missing before it is taken to be lost."""


class SlurmSettings(_JobKeys):
    time: Annotated[Duration, Field(gt=0)] | None = None
    """Each job's time limit. Default: enough for the sweep's `timeout`, or the partition's."""
    gpu_type: Text | None = None
    """The kind of GPU that `resources.gpu` counts."""
    prefix: list[Text] = Field(default_factory=list)
    """A command that each job's shell runs under, such as `apptainer exec IMAGE`."""


def _create(config: SlurmConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.slurm.executor import SlurmExecutor

    return SlurmExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [ExecutorType(name="slurm", config=SlurmConfig, settings=SlurmSettings, create=_create)]
