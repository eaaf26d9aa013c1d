"""Putting a sweep's settings into pod templates, both sweepd's own and a manifest's."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from sweepd.plugin import Batch, Json, Shape
from sweepd_plugins.executors.kubernetes import KubernetesSettings, names
from sweepd_plugins.executors.kubernetes.site import Site

WORK = "/sweepd/work"
GPU = "nvidia.com/gpu"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
EXTENDED_PARTS = {
    "nodeSelector": {},
    "affinity": {
        "nodeAffinity": {
            _REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [], "matchFields": []}]}
        },
        "podAntiAffinity": {_REQUIRED: [], _PREFERRED: []},
    },
}
"""The layout of the parts of a user's pod spec that sweepd adds to."""
_MOUNT_KEYS = ("mountPath", "readOnly", "subPath", "mountPropagation")
_NOT_TO_BE_MOVED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def literal(text: str) -> str:
    """Escape `$`, which Kubernetes expands in commands, arguments and variables."""
    return text.replace("$", "$$")


def variables(values: Mapping[str, str]) -> list[Json]:
    return [{"name": name, "value": literal(value)} for name, value in values.items()]


def merged(base: Any, over: Any) -> Any:
    """Merge tables, and lists of tables by `name`. Anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    if _is_tables(base) and _is_tables(over):
        result = list(base)
        for table in over:
            places = (at for at, old in enumerate(base) if _identity(old) == _identity(table))
            if (at := next(places, None)) is None:
                result.append(copy.deepcopy(table))
            else:
                result[at] = merged(base[at], table)
        return result
    return copy.deepcopy(over)


def _is_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _identity(table: Json) -> Any:
    return table.get("mountPath") or table.get("name") or table


def own_labels(batch: Batch) -> dict[str, str]:
    return {names.BATCH: batch.name, names.RUN: str(batch.run)}


def metadata(batch: Batch) -> Json:
    settings: KubernetesSettings = batch.shape.settings
    return {
        "labels": settings.labels | own_labels(batch),
        "annotations": settings.annotations | {"sweepd/sweep": batch.shape.sweep},
    }


def placement(settings: KubernetesSettings) -> Json:
    """Return the part of a pod spec that says where, and as whom, it runs."""
    spec = {
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "serviceAccountName": settings.service_account,
    }
    return {key: value for key, value in spec.items() if value}


def own_template(batch: Batch, command: Sequence[str], grace: float) -> Json:
    """Return a pod with one container, and a folder that it can write to whoever it runs as."""
    container = {
        "name": names.MAIN,
        "image": batch.pins.get("images", {}).get(batch.shape.image, batch.shape.image),
        "command": list(command),
        "volumeMounts": [{"name": "sweepd-work", "mountPath": WORK}],
    }
    return {
        # Injected sidecars may come first in the list.
        "metadata": {"annotations": {names.DEFAULT_CONTAINER: names.MAIN}},
        "spec": {
            "restartPolicy": "Never",
            # Each Service would add variables, which could shadow a parameter.
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": math.ceil(grace),
            "containers": [container],
            "volumes": [{"name": "sweepd-work", "emptyDir": {}}],
        },
    }


def customised(template: Json, site: Site, resource: str | None = None) -> Json:
    """Return the template with the sweep's settings. Its first container counts as the main one.

    Pods of one `resource` belong to one item, and so may share a node.
    """
    batch, shape, secrets = site.batch, site.batch.shape, site.secrets
    settings: KubernetesSettings = shape.settings
    container: Json = {
        "name": template["spec"]["containers"][0].get("name"),
        "imagePullPolicy": settings.image_pull_policy,
        "resources": _resources(shape),
        "env": [
            {"name": variable, "valueFrom": {"secretKeyRef": secrets[name].model_dump()}}
            for variable, name in shape.secrets.items()
        ],
        "volumeMounts": [
            {key: value for key, value in volume.items() if key in ("name", *_MOUNT_KEYS)}
            for volume in settings.volumes
            if "mountPath" in volume
        ],
    }
    spec = placement(settings)
    if architecture := batch.pins.get("architecture"):
        spec["nodeSelector"] = {"kubernetes.io/arch": architecture} | settings.node_selector
    spec["containers"] = [{key: value for key, value in container.items() if value}]
    if settings.volumes:
        spec["volumes"] = [
            {key: value for key, value in volume.items() if key not in _MOUNT_KEYS}
            for volume in settings.volumes
        ]
    result: Json = merged(template, {"metadata": metadata(batch), "spec": spec})
    result["metadata"]["annotations"] = _NOT_TO_BE_MOVED | result["metadata"]["annotations"]
    labels = result["metadata"]["labels"]
    if not shape.is_service:
        labels[names.ITEM] = "exclusive" if shape.exclusive else "shared"
    if resource:
        labels[names.RESOURCE] = resource
    result["spec"] = _kept_apart(merged(result["spec"], _pinned_pod(batch)), site, resource)
    return result


def side_containers(pod: Json) -> list[Json]:
    """Return the containers of `kubernetes.pod` that name an image of their own."""
    lists = (pod.get(key) for key in ("initContainers", "containers"))
    containers = (each for listed in lists if isinstance(listed, list) for each in listed)
    return [c for c in containers if isinstance(c, dict) and isinstance(c.get("image"), str)]


def _pinned_pod(batch: Batch) -> Json:
    """Return the sweep's `kubernetes.pod`, with the images of its sidecars as they were pinned."""
    pod: Json = copy.deepcopy(batch.shape.settings.pod)
    for holder in side_containers(pod):
        holder["image"] = batch.pins.get("images", {}).get(holder["image"], holder["image"])
    return pod


def _resources(shape: Shape) -> Json:
    # Requests equal limits, so that what is measured does not depend on the neighbours.
    amounts = {
        "cpu": shape.cpu and f"{math.ceil(round(shape.cpu * 1000, 6))}m",
        "memory": shape.memory,
        GPU: shape.gpu,
    }
    wanted = {name: str(amount) for name, amount in amounts.items() if amount}
    return {"requests": wanted, "limits": wanted} if wanted else {}


def _kept_apart(spec: Json, site: Site, resource: str | None) -> Json:
    """Keep a pod off nodes tuned for another batch and, if it is exclusive, away from all items."""
    spec, batch = copy.deepcopy(spec), site.batch
    affinity = spec.setdefault("affinity", {})
    if batch.shape.settings.tuning:
        spec.setdefault("nodeSelector", {})[names.TUNED_BY] = batch.name
    elif site.can_be_tuned:  # GKE Autopilot refuses affinity to a label that it does not know
        _require(affinity, "matchExpressions", key=names.TUNED_BY, operator="DoesNotExist")
    if batch.host:  # the servers of two builds must be compared on one node
        _require(affinity, "matchFields", key="metadata.name", operator="In", values=[batch.host])
    for host in batch.avoid_hosts:
        _require(affinity, "matchFields", key="metadata.name", operator="NotIn", values=[host])
    apart: Json = {"topologyKey": "kubernetes.io/hostname"}
    if batch.shape.is_service:
        # A rule binds both ways, and would keep exclusive items waiting for their own service.
        apart["labelSelector"] = {"matchLabels": {names.ITEM: "exclusive"}}
        wish = {"weight": 100, "podAffinityTerm": apart}
        affinity.setdefault("podAntiAffinity", {}).setdefault(_PREFERRED, []).append(wish)
        return spec
    if batch.shape.exclusive:
        others: list[Json] = [{"key": names.ITEM, "operator": "Exists"}]
        if resource:
            others.append({"key": names.RESOURCE, "operator": "NotIn", "values": [resource]})
        apart |= {"labelSelector": {"matchExpressions": others}, "namespaceSelector": {}}
    else:
        # The exclusive pod's rule already keeps this one away. But without a rule of its own the
        # scheduler does not look at it again when that pod ends, only five minutes later.
        apart["labelSelector"] = {"matchLabels": {names.ITEM: "exclusive"}}
    affinity.setdefault("podAntiAffinity", {}).setdefault(_REQUIRED, []).append(apart)
    return spec


def _require(affinity: Json, kind: str, **rule: Any) -> None:
    """Add a rule about nodes to each of a pod's terms, since any one term admits a node."""
    nodes = affinity.setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    for term in nodes.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault(kind, []).append(rule)
