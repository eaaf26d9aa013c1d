"""Holding nodes under a TuneD profile, through OpenShift's Node Tuning Operator.

A batch takes a node by labelling it, and the label comes off last, once the node is back to its
own profile. So the label is a lock that other daemons respect too, and it is all that is needed
to find and undo the work after a crash.
"""

import re

from sweepd.plugin import Batch, Json, Refused
from sweepd_plugins.executors.kubernetes import Tuning, names
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, path_of
from sweepd_plugins.executors.kubernetes.pods import Pod, condition, explain
from sweepd_plugins.executors.kubernetes.podspec import own_labels

OPERATOR_NAMESPACE = "openshift-cluster-node-tuning-operator"
_TUNEDS = path_of("tuneds", OPERATOR_NAMESPACE, names.TUNED_API)
_PROFILES = path_of("profiles", OPERATOR_NAMESPACE, names.TUNED_API)
_NODES = path_of("nodes", None)
_UNTUNED = "default"
_BASE_PROFILE = "openshift-node"
_NAME = re.compile(r"[\w.-]+")
_SETTING = re.compile(r"[\w./*:@-]+")
_WITHOUT_EFFECT = {
    "bootloader": "needs a reboot",
    "script": "is not supported by the operator",
    "systemd": "is not supported by the operator",
}


def profile_text(tuning: Tuning) -> str | None:
    """Return the TuneD profile, if any. Parameters must not add lines or call TuneD functions."""
    base = _BASE_PROFILE if tuning.profile in (None, _UNTUNED) else str(tuning.profile)
    if not _NAME.fullmatch(base):
        raise Refused(f"kubernetes.tuning.profile: {base!r} is not the name of a profile")
    if tuning.profile == _UNTUNED and not tuning.settings:
        return None
    lines = ["[main]", "summary=Applied by sweepd while a batch runs", f"include={base}"]
    for plugin, settings in tuning.settings.items():
        if plugin == "main" or not _NAME.fullmatch(plugin):
            raise Refused(f"kubernetes.tuning.settings: {plugin!r} is not a TuneD plugin")
        if why := _WITHOUT_EFFECT.get(kind := settings.get("type", plugin)):
            raise Refused(
                f"kubernetes.tuning.settings.{plugin}: TuneD's {kind} plugin {why}, so items would "
                "run without it; prepare a pool of nodes for each value, and vary `node_selector`"
            )
        lines.append(f"[{plugin}]")
        for key, value in settings.items():
            if not _SETTING.fullmatch(key) or not value.isprintable() or "${" in value:
                raise Refused(
                    f"kubernetes.tuning.settings.{plugin}: {key!r} must be a setting's name, with "
                    "a value on one line and without `${`; put anything more in a named profile"
                )
            lines.append(f"{key}={value}")
    return "\n".join(lines) + "\n"


def held_nodes(api: Api, batch: Batch) -> list[str]:
    return [node["metadata"]["name"] for node in _held(api, batch)]


def _held(api: Api, batch: Batch) -> list[Json]:
    return list(api.items(_NODES, labelSelector=f"{names.TUNED_BY}={batch.name}"))


def _is_up(node: Json) -> bool:
    """Tell whether a node is ready.

    One that is down never changes profile, so is not waited for.
    """
    return condition(node, "Ready").get("status") == "True"


class NodeTuning:
    """One batch's hold on its nodes. Each call does what it can, and returns what it waits for."""

    def __init__(self, api: Api, batch: Batch, namespace: str) -> None:
        self._api = api
        self._batch = batch
        self._namespace = namespace
        self._profile = profile_text(batch.shape.settings.tuning)
        # No other batch uses the name, so a node that reports it cannot be reporting old news.
        self._name = names.resource_name(batch.name, "tuning")

    def apply(self) -> str:
        if self._profile and self._api.get(_PROFILES, limit=1) is None:
            raise Refused("kubernetes.tuning: this cluster has no Node Tuning Operator")
        selector = names.selector(self._batch.shape.settings.node_selector)
        matching = list(self._api.items(_NODES, labelSelector=selector))
        for node in matching:
            holder = node["metadata"].get("labels", {}).get(names.TUNED_BY)
            if holder == self._batch.name and not _is_up(node):
                self._let_go(node)  # or it could come back untuned, and be given items
        nodes = [node["metadata"] for node in matching if _is_up(node)]
        if not nodes:
            return f"no node to tune is ready and has the labels {selector}"
        # All take nodes in the same order, so no two can each hold what the other waits for.
        nodes.sort(key=lambda node: node["name"])
        node_names = [node["name"] for node in nodes]
        waiting = next(filter(None, map(self._take, nodes)), "") or self._other_items(node_names)
        if waiting or not self._profile:
            return waiting
        if self._api.get(f"{_TUNEDS}/{self._name}") is None:
            self._api.create(_TUNEDS, self._tuned())
        return next(filter(None, map(self._unapplied, node_names)), "")

    def restore(self) -> str:
        if self._profile:
            self._api.delete(f"{_TUNEDS}/{self._name}")
        waiting = ""
        for node in _held(self._api, self._batch):
            name = node["metadata"]["name"]
            if self._profile and _is_up(node) and self._still_tuned(name):
                waiting = f"waiting for node {name} to go back to its own profile"
            else:
                self._let_go(node)
        return waiting

    def _let_go(self, node: Json) -> None:
        change = {"metadata": {"labels": {names.TUNED_BY: None}}}
        self._api.patch(f"{_NODES}/{node['metadata']['name']}", change)

    def _take(self, node: Json) -> str:
        holder = node.get("labels", {}).get(names.TUNED_BY)
        if holder not in (None, self._batch.name):
            return f"node {node['name']} is tuned for batch {holder}"
        if holder is None:
            # With the version, the patch fails if anyone has changed the node since it was read.
            change = {
                "resourceVersion": node["resourceVersion"],
                "labels": {names.TUNED_BY: self._batch.name},
            }
            try:
                self._api.patch(f"{_NODES}/{node['name']}", {"metadata": change})
            except ApiRefusal as refusal:
                if refusal.status != 409:
                    raise
                return f"waiting for node {node['name']}"
        return ""

    def _other_items(self, nodes: list[str]) -> str:
        # They began on an untuned node, and must end on one.
        others = self._api.items(
            path_of("pods", self._namespace),
            labelSelector=f"{names.ITEM},{names.BATCH}!={self._batch.name}",
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
        )
        for pod in map(Pod.read, others):
            if pod.node in nodes and not pod.as_of(self._api.now()).over:
                return f"waiting for pod {pod.name} to end before tuning node {pod.node}"
        return ""

    def _tuned(self) -> Json:
        match = {"label": names.TUNED_BY, "value": self._batch.name}
        return {
            "apiVersion": names.TUNED_API,
            "kind": "Tuned",
            "metadata": {"name": self._name, "labels": own_labels(self._batch)},
            "spec": {
                "profile": [{"name": self._name, "data": self._profile}],
                "recommend": [{"profile": self._name, "priority": 0, "match": [match]}],
            },
        }

    def _unapplied(self, node: str) -> str:
        profile = self._api.get(f"{_PROFILES}/{node}") or {}
        if _active(profile) == self._name and _is_current(profile):
            degraded = condition(profile, "Degraded")
            if degraded.get("status") == "True":
                raise Refused(
                    f"kubernetes.tuning: node {node} could not apply it: {explain(degraded)}"
                )
            if condition(profile, "Applied").get("status") == "True":
                return ""
        return f"waiting for node {node} to apply the tuning profile"

    def _still_tuned(self, node: str) -> bool:
        profile = self._api.get(f"{_PROFILES}/{node}") or {}
        wanted = profile.get("spec", {}).get("config", {}).get("tunedProfile")
        return self._name in (wanted, _active(profile)) or not _is_current(profile)


def _active(profile: Json) -> str | None:
    active: str | None = profile.get("status", {}).get("tunedProfile")
    return active


def _is_current(profile: Json) -> bool:
    # Older operators do not say which generation they report on.
    observed = profile.get("status", {}).get("observedGeneration")
    return observed is None or observed == profile["metadata"]["generation"]
