"""Small stand-ins for job operators: real pods, with the names, labels and status of the real."""

import pytest

from sweepd_plugins.executors.kubernetes.manifests import pod_templates
from tests.support.kube.controller import Controller

API_VERSIONS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "MPIJob": "kubeflow.org/v2beta1",
    "PyTorchJob": "kubeflow.org/v1",
    "TFJob": "kubeflow.org/v1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "Benchmark": "ripsaw.cloudbulldozer.io/v1alpha1",
    "Trial": "example.com/v1",
}
_SUCCESS = {"JobSet": "Completed", "TrainJob": "Complete"}
_HELPERS = ("worker", "dataset-initializer")
"""Roles whose end the operator does not wait for."""


def _bare(image, command):
    return {"spec": {"containers": [{"name": "node", "image": image, "command": command}]}}


def _plan(resource):
    """Yields the role, name, labels and template of each pod."""
    kind, name, spec = resource["kind"], resource["metadata"]["name"], resource["spec"]
    if kind in ("JobSet", "TrainJob"):
        if kind == "JobSet":
            roles = {job["name"]: pod_templates(job)[0] for job in spec["replicatedJobs"]}
        else:
            image, command = spec["trainer"]["image"], spec["trainer"]["command"]
            roles = {"node": _bare(image, command), _HELPERS[1]: _bare(image, ["echo", "noise"])}
        for role, template in roles.items():
            labels = {"jobset-name": name, "replicatedjob-name": role}
            yield role, f"{name}-{role}-0", _prefixed("jobset.sigs.k8s.io", labels), template
    elif kind == "Benchmark":
        workload = spec["workload"]
        template = _bare(workload["args"]["image"], workload["args"]["command"])
        yield "client", f"{workload['name']}-client-{_short_id(resource)}", {}, template
    elif kind == "Trial":
        yield "trial", f"{name}-run", {"example.com/trial": name}, spec["template"]
    else:
        (replicas,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
        for role, replica in replicas.items():
            role = role.lower()
            labels = {"job-name": name, "job-role" if kind == "MPIJob" else "replica-type": role}
            labels = _prefixed("training.kubeflow.org", labels)
            yield role, f"{name}-{role}-0", labels, replica["template"]


def _prefixed(prefix, labels):
    return {f"{prefix}/{key}": value for key, value in labels.items()}


def _short_id(resource):
    return resource["metadata"]["uid"][:8]


def _status(resource, phases):
    kind = resource["kind"]
    failed, succeeded = "Failed" in phases, phases == {"Succeeded"}
    if kind in ("Benchmark", "Trial"):
        state = "Failed" if failed else "Complete" if succeeded else "Running"
        return {"state": state, "suuid": _short_id(resource), "message": "it broke" * failed}
    return {
        "conditions": [
            {"type": "Failed", "status": str(failed), "reason": "Broke", "message": "it broke"},
            {"type": _SUCCESS.get(kind, "Succeeded"), "status": str(succeeded), "reason": "Done"},
        ]
    }


class Operators(Controller):
    def __init__(self, kube, kinds):
        self._kube, self._kinds = kube, kinds
        for kind in kinds:
            if not kube.cluster.define(API_VERSIONS[kind], kind):
                pytest.skip(f"the cluster has a real {kind} operator")

    def resources(self):
        for kind in self._kinds:
            yield from self._kube.list(f"{kind.lower()}s", API_VERSIONS[kind])

    def reconcile(self):
        pods = {pod["metadata"]["name"]: pod for pod in self._kube.list("pods")}
        for resource in self.resources():
            if "deletionTimestamp" in resource["metadata"]:
                continue
            phases = set()
            for role, name, labels, template in _plan(resource):
                if "status" not in resource:
                    self._start(resource, name, labels, template)
                if role not in _HELPERS:
                    phases.add(pods[name]["status"]["phase"] if name in pods else "Pending")
            if (status := _status(resource, phases)) != resource.get("status"):
                path = self._kube.path(f"{resource['kind'].lower()}s", resource["apiVersion"])
                self._kube.api.patch(f"{path}/{resource['metadata']['name']}", {"status": status})

    def _start(self, resource, name, labels, template):
        owner = {key: resource[key] for key in ("apiVersion", "kind")}
        owner |= {key: resource["metadata"][key] for key in ("name", "uid")}
        metadata = {
            "name": name,
            "labels": template.get("metadata", {}).get("labels", {}) | labels,
            "ownerReferences": [owner | {"blockOwnerDeletion": True}],
        }
        spec = template["spec"] | {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self._kube.cluster.create(pod, self._kube.name)
