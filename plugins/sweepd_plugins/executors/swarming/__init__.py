"""Runs items as tasks of LUCI Swarming, through its pRPC v2 API."""

from sweepd.plugin import Executor, ExecutorContext, ExecutorType, hookimpl
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.settings import SwarmingSettings


def _create(config: SwarmingConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.swarming.executor import SwarmingExecutor

    return SwarmingExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(
            name="swarming", config=SwarmingConfig, settings=SwarmingSettings, create=_create
        )
    ]
