"""The cluster that tests and benchmarks use: their own, or the one in $SWEEPD_TEST_KUBECONFIG.

On another cluster, $SWEEPD_TEST_IMAGE names a busybox image. Its kubeconfig must be an
administrator's: tests create namespaces and CRDs, and label nodes.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from sweepd_plugins.executors.kubernetes import KubernetesConfig
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, connect, path_of
from sweepd_plugins.executors.kubernetes.pods import condition
from tests.support.daemon import wait_for
from tests.support.kube_cluster import control
from tests.support.kube_cluster.images import IMAGE

CRDS = path_of("customresourcedefinitions", None, "apiextensions.k8s.io/v1")


class Cluster:
    def __init__(self, kubeconfig, image, folder=None):
        self.image = image
        self.folder = folder
        """None for a cluster that is not ours to restart or to reach into."""
        self.connection = connect(KubernetesConfig(kubeconfig=str(kubeconfig)), "test")
        self.api = Api(lambda: self.connection)

    def create(self, resource, namespace=None):
        """Create it unless it exists. Gives None if it did."""
        metadata, plural = resource["metadata"], f"{resource['kind'].lower()}s"
        path = path_of(plural, metadata.get("namespace", namespace), resource["apiVersion"])
        try:
            return self.api.create(path, resource)
        except ApiRefusal as refusal:
            if refusal.status != 409:
                raise
            return None

    def define(self, api_version, kind):
        """A CRD that takes any content. False if the cluster has the real one."""
        group, version = api_version.split("/")
        name = f"{kind.lower()}s.{group}"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        self.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": name, "labels": {"sweepd-test": "true"}},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                    "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
                },
            }
        )
        wait_for(
            lambda: condition(self.api.get(f"{CRDS}/{name}"), "Established").get("status") == "True"
        )
        return "sweepd-test" in self.api.get(f"{CRDS}/{name}")["metadata"].get("labels", {})

    def restart_apiserver(self, pause=0):
        control.restart_apiserver(self.folder, pause)

    def frozen_kubelet(self):
        return control.frozen_kubelet(self.folder)

    def expose(self, port):
        """The address at which pods reach the host's 127.0.0.1:port."""
        return control.expose(self.folder, port)


@contextlib.contextmanager
def running_cluster():
    if kubeconfig := os.environ.get("SWEEPD_TEST_KUBECONFIG"):
        folder = Path(kubeconfig).parent
        # One that `python -m tests.support.kube_cluster up` started is as good as our own.
        is_ours = (folder / "state/control").exists()
        image = os.environ.get("SWEEPD_TEST_IMAGE", IMAGE if is_ours else "busybox:1.37")
        yield Cluster(kubeconfig, image, folder if is_ours else None)
        return
    folder = Path(tempfile.mkdtemp(prefix="sweepd-kube-"))
    kubeconfig = control.up(folder, {})  # a failure leaves the logs that its message names
    try:
        yield Cluster(kubeconfig, IMAGE, folder)
    finally:
        control.down(folder)
        shutil.rmtree(folder)
