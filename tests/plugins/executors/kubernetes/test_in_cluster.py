import sys
from pathlib import Path

from sweepd.testing.executor_driver import log_of

REPOSITORY = Path(__file__).resolve().parents[4]
PROGRAM = """
from sweepd_plugins.executors.kubernetes.api import Api, path_of
from sweepd_plugins.executors.kubernetes.api import connect
from sweepd_plugins.executors.kubernetes import KubernetesConfig

api = Api(lambda: connect(KubernetesConfig(), "cluster"))
print(*(pod["metadata"]["name"] for pod in api.items(path_of("pods", api.namespace))))
"""


def test_with_no_kubeconfig_a_pod_uses_its_service_account_and_namespace(own_cluster, rig):
    folders = sorted({"/usr", sys.base_prefix, sys.prefix, str(REPOSITORY)})
    volumes = [
        {"name": f"host{at}", "hostPath": {"path": path}, "mountPath": path, "readOnly": True}
        for at, path in enumerate(folders)
    ]
    [result] = rig.run(
        [{"argv": [sys.executable, "-c", PROGRAM]}],
        kubernetes={"service_account": "sweepd", "volumes": volumes},
    )
    assert log_of(result).decode() == f"{result.external_id}\n"
