"""Runs items on machines that the system's `ssh` can reach."""

from sweepd.plugin import ExecutorType, hookimpl
from sweepd_plugins.executors.ssh.config import SshConfig, SshSettings
from sweepd_plugins.executors.ssh.executor import SshExecutor


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [ExecutorType(name="ssh", config=SshConfig, settings=SshSettings, create=SshExecutor)]
