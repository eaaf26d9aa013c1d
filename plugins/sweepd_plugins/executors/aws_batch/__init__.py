"""Runs items as the children of AWS Batch array jobs."""

from sweepd.plugin import Executor, ExecutorContext, ExecutorType, hookimpl
from sweepd_plugins.executors.aws_batch.config import BatchConfig, BatchSettings


def _create(config: BatchConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.aws_batch.executor import BatchExecutor

    return BatchExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(name="aws-batch", config=BatchConfig, settings=BatchSettings, create=_create)
    ]
