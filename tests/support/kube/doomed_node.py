"""A second node that can die. It has no kubelet: this says that its pods run, and then no more.

All that follows is the real control plane's work, which evicts the pods and waits in vain for the
node to confirm that.
"""

from datetime import UTC, datetime

from sweepd_plugins.executors.kubernetes.api import path_of
from tests.support.daemon import wait_for

NODES = path_of("nodes", None)
_OWN = {"key": "sweepd-test/doomed", "effect": "NoSchedule"}


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class DoomedNode:
    name = "zombie"

    def __init__(self, kube):
        self._kube, self._api, self._path = kube, kube.api, f"{NODES}/{self.name}"
        self._pool = {"sweepd-test/pool": kube.name}
        self._healthy = f"{NODES}/{next(self._api.items(NODES))['metadata']['name']}"
        self.settings = {
            "node_selector": self._pool,
            "tolerations": [_OWN | {"operator": "Exists"}],
            "pod": {"terminationGracePeriodSeconds": 1},
        }
        """For a sweep's `[kubernetes]`. The pool has only this node, until `add_healthy_node`."""

    def __enter__(self):
        labels = self._pool | {"kubernetes.io/hostname": self.name}
        room = {"cpu": "8", "memory": "8Gi", "pods": "10"}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": [_OWN]},
            "status": {"capacity": room, "allocatable": room},
        }
        self._api.create(NODES, node)
        self._report("True")
        return self

    def __exit__(self, *error):
        self._api.delete(self._path)
        self._api.patch(self._healthy, {"metadata": {"labels": dict.fromkeys(self._pool)}})

    def add_healthy_node(self):
        self._api.patch(self._healthy, {"metadata": {"labels": self._pool}})

    def start_pods(self, count):
        def placed():
            pods = self._kube.list("pods", fieldSelector=f"spec.nodeName={self.name}")
            return len(pods) == count and pods

        for pod in wait_for(placed):
            main = {"name": "main", "image": "", "imageID": "", "ready": True, "restartCount": 0}
            main["state"] = {"running": {"startedAt": _now()}}
            self._api.patch(
                f"{self._kube.path('pods')}/{pod['metadata']['name']}/status",
                {"status": {"phase": "Running", "containerStatuses": [main]}},
            )

    def die(self):
        """The taint stands for the one that would evict its pods after six minutes of silence."""
        self._report("Unknown")
        self._api.patch(self._path, {"spec": {"taints": [{"key": "dead", "effect": "NoExecute"}]}})

    def _report(self, ready):
        condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": _now()}
        self._api.patch(f"{self._path}/status", {"status": {"conditions": [condition]}})
