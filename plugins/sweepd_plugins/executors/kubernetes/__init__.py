"""Registers the Kubernetes executor, with its keys in the config and in a sweep's `[kubernetes]`.

A sweep's values may still hold placeholders here, so their content is judged in `executor`.
"""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from sweepd.plugin import Duration, Executor, ExecutorContext, ExecutorType, Table, Text, hookimpl
from sweepd_plugins.executors.kubernetes.names import DNS_LABEL


class SecretKey(Table):
    name: str
    """A Secret in the executor's namespace."""
    key: str
    """The key in it that holds the value."""


class KubernetesConfig(Table):
    kubeconfig: str | None = None
    """Default: `$KUBECONFIG`, the service account of the daemon's own pod, `~/.kube/config`."""
    context: str | None = None
    """Default: the kubeconfig's current context."""
    namespace: str | None = None
    """Default: that of the context, or of the daemon's own pod."""
    secrets: dict[str, SecretKey] = Field(default_factory=dict)
    """The secrets that sweeps may ask for, by name."""
    poll_interval: Duration = Field(default=3.0, gt=0)
    """How often to list pods, in case the watch has missed something."""

    @field_validator("namespace")
    @classmethod
    def _is_a_name(cls, namespace: str | None) -> str | None:
        if namespace is not None and not DNS_LABEL.fullmatch(namespace):
            raise ValueError("must be at most 63 lower-case letters, digits and hyphens")
        return namespace


class Adaptor(Table):
    """How to read a kind of resource. Each expression is JMESPath, applied to the resource."""

    kind: str | None = None
    """The kind that it reads. Required if the manifest holds several kinds."""
    succeeded: str
    """True once it has succeeded."""
    failed: str
    """True once it has failed."""
    reason: str | None = None
    """Gives the text that explains a failure."""
    pods: dict[str, str] = Field(default_factory=dict)
    """The labels of the pods to read. Each gives a value, or a list of alternatives."""
    pod_names: list[str] = Field(default_factory=list)
    """Each gives a text that the names of the pods to read contain."""
    container: str | None = None
    """The container to read. Default: the pod's default container, or its first."""

    @model_validator(mode="after")
    def _finds_pods(self) -> Self:
        if not self.pods and not self.pod_names:
            raise ValueError("give `pods` or `pod_names`, to say whose logs to read")
        return self


class Tuning(Table):
    profile: str | None = None
    """A TuneD profile that the cluster has. `default` leaves the nodes as they are."""
    settings: dict[str, dict[str, Text]] = Field(default_factory=dict)
    """TuneD plugins and their settings, applied over `profile`."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.profile is None and not self.settings:
            raise ValueError("give `profile`, `settings` or both")
        return self


class KubernetesSettings(Table):
    image_pull_policy: str | None = None
    """`Always`, `IfNotPresent` or `Never`. Default: as Kubernetes chooses."""
    node_selector: dict[str, Text] = Field(default_factory=dict)
    """Labels that a node must have."""
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    """As in a pod spec."""
    service_account: str | None = None
    """The service account that pods run as."""
    labels: dict[str, Text] = Field(default_factory=dict)
    """For jobs and their pods."""
    annotations: dict[str, Text] = Field(default_factory=dict)
    """For jobs and their pods."""
    volumes: list[dict[str, Any]] = Field(default_factory=list)
    """As in a pod spec, each with the `mountPath` (and `readOnly`, `subPath`) of its mount."""
    pod: dict[str, Any] = Field(default_factory=dict)
    """Merged over the pod spec. The item's container is called `main`."""
    manifest: str | None = None
    """A YAML file with the resources to create for each item, in place of a command."""
    adaptor: Adaptor | None = None
    """How to read the manifest's resource. Default: the built-in adaptor for its kind."""
    tuning: Tuning | None = None
    """What OpenShift's Node Tuning Operator applies to the selected nodes while items run."""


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
