"""A stand-in for the Node Tuning Operator. It changes no kernel: it writes the profile that is
in force to a ConfigMap, where a pod can see what it would have run under."""

import configparser
import threading

import pytest

from sweepd_plugins.executors.kubernetes.api import path_of
from sweepd_plugins.executors.kubernetes.tuning import OPERATOR_NAMESPACE
from tests.support.kube.controller import Controller

API_VERSION = "tuned.openshift.io/v1"
TUNEDS = path_of("tuneds", OPERATOR_NAMESPACE, API_VERSION)
PROFILES = path_of("profiles", OPERATOR_NAMESPACE, API_VERSION)
NODES = path_of("nodes", None)
STOCK = "openshift-node"


class NodeTuningOperator(Controller):
    known_profiles = (STOCK, "latency")

    def __init__(self, kube):
        self._kube, self._api = kube, kube.api
        self._paused, self._at_work = False, threading.Lock()
        self.applied = []
        """The text of each profile that has been in force, in order. The stock one's is empty."""
        cluster = kube.cluster
        if not all(cluster.define(API_VERSION, kind) for kind in ("Tuned", "Profile")):
            pytest.skip("the cluster has a real Node Tuning Operator")
        cluster.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR_NAMESPACE}}
        )
        kube.grant("rbac-tuning.yaml")
        self.node = next(self._api.items(NODES))["metadata"]["name"]
        self.selector = {"kubernetes.io/hostname": self._labels()["kubernetes.io/hostname"]}
        profile = {"apiVersion": API_VERSION, "kind": "Profile", "metadata": {"name": self.node}}
        cluster.create(profile, OPERATOR_NAMESPACE)
        kube.create("ConfigMap", "kernel", data={"profile": ""})
        self.reconcile()

    @property
    def is_restored(self):
        status = self._api.get(f"{PROFILES}/{self.node}")["status"]
        leftovers = list(self._api.items(TUNEDS)) or "sweepd/tuned-by" in self._labels()
        return status["tunedProfile"] == STOCK and not leftovers

    def pause(self):
        """Returns once a pass that is under way has ended, or that could still apply a profile."""
        with self._at_work:
            self._paused = True

    def resume(self):
        self._paused = False

    def reconcile(self):
        with self._at_work:
            if not self._paused:
                self._apply()

    def _apply(self):
        name, text = STOCK, ""
        labels = self._labels()
        for tuned in self._api.items(TUNEDS):
            (recommendation,) = tuned["spec"]["recommend"]
            if all(labels.get(each["label"]) == each["value"] for each in recommendation["match"]):
                name = recommendation["profile"]
                (text,) = (
                    each["data"] for each in tuned["spec"]["profile"] if each["name"] == name
                )
        if self.applied[-1:] != [text]:
            self._api.patch(f"{self._kube.path('configmaps')}/kernel", {"data": {"profile": text}})
            self.applied.append(text)
        parsed = configparser.ConfigParser(interpolation=None)
        parsed.read_string(text)
        found = parsed.get("main", "include", fallback=STOCK) in self.known_profiles
        conditions = [
            {"type": "Applied", "status": str(found)},
            {"type": "Degraded", "status": str(not found), "message": "Cannot find profile"},
        ]
        self._api.patch(
            f"{PROFILES}/{self.node}",
            {
                "spec": {"config": {"tunedProfile": name}},
                "status": {"tunedProfile": name, "conditions": conditions},
            },
        )

    def _labels(self):
        return self._api.get(f"{NODES}/{self.node}")["metadata"]["labels"]
