"""Runs items on the daemon's host."""

from sweepd.plugin import ExecutorType, hookimpl
from sweepd_plugins.executors.local.executor import LocalExecutor
from sweepd_plugins.executors.local.settings import LocalConfig, LocalSettings


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(name="local", config=LocalConfig, settings=LocalSettings, create=LocalExecutor)
    ]
