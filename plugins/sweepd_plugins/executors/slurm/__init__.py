"""Runs items as the tasks of Slurm job arrays."""

from sweepd.plugin import ExecutorType, hookimpl
from sweepd_plugins.executors.slurm.config import SlurmConfig, SlurmSettings
from sweepd_plugins.executors.slurm.executor import SlurmExecutor


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(name="slurm", config=SlurmConfig, settings=SlurmSettings, create=SlurmExecutor)
    ]
