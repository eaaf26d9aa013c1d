"""Finding the cluster and its credentials, which is the official client's part."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3

from sweepd.plugin import Refused, read_file
from sweepd_plugins.executors.kubernetes.settings import KubernetesConfig

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Connection:
    configuration: Any
    pool: urllib3.PoolManager
    """The client's own, with its certificates and proxy. Its generated methods are passed over:
    they differ between releases, decode logs as text, and take seconds to model a pod list."""
    namespace: str
    context: str
    """The name of the kubeconfig's context. Empty in a pod."""

    @property
    def host(self) -> str:
        return str(self.configuration.host).rstrip("/")

    def credentials(self) -> dict[str, str]:
        """Headers for one request. This renews a token that is known to be near its end."""
        settings = self.configuration.auth_settings().values()
        return {each["key"]: each["value"].strip() for each in settings if each["value"]}


def connect(config: KubernetesConfig, executor: str) -> Connection:
    """Read the kubeconfig and token files as they are now."""
    import kubernetes

    configuration = kubernetes.client.Configuration()
    configuration.connection_pool_maxsize = 64
    file = config.kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not file and not config.context and "KUBERNETES_SERVICE_HOST" in os.environ
    file = os.path.expanduser(file or "~/.kube/config")
    try:
        if in_cluster:
            kubernetes.config.load_incluster_config(configuration)
            context, namespace = "", _OWN_NAMESPACE.read_text().strip()
        else:
            for part in filter(os.path.exists, map(os.path.expanduser, file.split(os.pathsep))):
                read_file(Path(part))  # the client would wait for ever on a pipe
            kubernetes.config.load_kube_config(
                file, config.context, configuration, persist_config=False
            )
            contexts, current = kubernetes.config.list_kube_config_contexts(file)
            chosen = next((each for each in contexts if each["name"] == config.context), current)
            context, namespace = chosen["name"], chosen["context"].get("namespace", "default")
    # The loader lets through whatever a malformed file makes it trip over.
    except Exception as error:
        source = "the pod's service account" if in_cluster else file
        # Only the client's own messages are sure not to quote the file, which holds a token.
        known = isinstance(error, kubernetes.config.ConfigException | OSError)
        raise Refused(
            f"executors.{executor}: cannot load {source} ({error if known else 'malformed'}); "
            "check `kubeconfig` and `context`"
        ) from None
    pool = kubernetes.client.ApiClient(configuration).rest_client.pool_manager
    return Connection(configuration, pool, config.namespace or namespace, context)
