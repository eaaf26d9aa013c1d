"""Runs items on Kubernetes, as Indexed Jobs or as any resource that a manifest describes."""

from sweepd.plugin import Executor, ExecutorContext, ExecutorType, hookimpl
from sweepd_plugins.executors.kubernetes.settings import KubernetesConfig, KubernetesSettings


def _create(config: KubernetesConfig, context: ExecutorContext) -> Executor:
    from sweepd_plugins.executors.kubernetes.executor import KubernetesExecutor

    return KubernetesExecutor(config, context)


@hookimpl
def register_executors() -> list[ExecutorType]:
    return [
        ExecutorType(
            name="kubernetes", config=KubernetesConfig, settings=KubernetesSettings, create=_create
        )
    ]
