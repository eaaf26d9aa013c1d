"""What managed and hardened clusters ask of a pod, and what they do to one."""

import re
import tomllib
from pathlib import Path

from sweepd.testing.executor_driver import log_of
from sweepd_plugins.executors.kubernetes.api import path_of
from tests.support.kube.doomed_node import NODES
from tests.support.kube.rig import sh

MANUAL = Path(__file__).parents[4] / "docs/kubernetes.md"


def test_the_manuals_recipe_passes_pod_security_restricted(kube, rig):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.api.patch(f"{path_of('namespaces', None)}/{kube.name}", {"metadata": {"labels": labels}})
    recipe = re.search(r"# restricted.toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    settings = tomllib.loads(recipe)["kubernetes"]
    assert not rig.pin(kubernetes=settings).unpinned
    assert log_of(rig.run([sh("id -u")], kubernetes=settings)[0]) == b"1000\n"


def test_autoscalers_are_held_off_and_a_cluster_without_tuning_sees_no_node_affinity(
    kube, proxy, rig
):
    proxy.rewrite = lambda path: path.replace("tuned.openshift.io", "absent.example")
    annotations = {"karpenter.sh/do-not-disrupt": "false"}
    rig.start([sh("true")], kubernetes={"annotations": annotations})
    template = kube.list("jobs", "batch/v1")[0]["spec"]["template"]
    assert "nodeAffinity" not in template["spec"]["affinity"]
    annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
    assert annotations.items() <= template["metadata"]["annotations"].items()


def test_the_pilot_enters_a_tainted_gpu_pool(own_cluster, kube, rig):
    node = f"{NODES}/{next(kube.api.items(NODES))['metadata']['name']}"
    kube.api.patch(node, {"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}})
    try:
        assert not rig.pin(gpu=1).unpinned
    finally:
        kube.api.patch(node, {"spec": {"taints": None}})
