"""What can be told about a sweep without asking the cluster."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from sweepd.plugin import Limits, ObjectStore, Refused, Shape, Storage, launcher
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes.per_item import bodies, manifests
from sweepd_plugins.executors.kubernetes.per_item.adaptors import adaptor_for
from sweepd_plugins.executors.kubernetes.settings import KubernetesSettings
from sweepd_plugins.executors.kubernetes.tuning import profile_text

_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD}", re.ASCII)
_LABEL_VALUE = re.compile(rf"({_WORD})?", re.ASCII)
_MANIFESTS_IN_A_BATCH = 50
"""Each costs a listing of pods in every poll."""
_JOBS_WITH_INLINE_INPUTS = 100
"""Every pod mounts the inputs of its whole batch."""


def limits_for(shape: Shape, executor: str, storage: Storage) -> Limits:
    settings: KubernetesSettings = shape.settings
    _check_settings(settings)
    if shape.image is not None and not re.fullmatch(r"\S+", shape.image):
        raise Refused(f"image: {shape.image!r} is not the name of an image")
    locks = []
    if settings.tuning:
        profile_text(settings.tuning)
        if not settings.node_selector:
            raise Refused("kubernetes.tuning: add `kubernetes.node_selector`, to say which nodes")
        selector = names.selector(dict(sorted(settings.node_selector.items())))
        locks.append(f"tuning {selector} on {executor}")
    beside = [holder["image"] for holder in podspec.side_containers(settings.pod)]
    pin_key = json.dumps([shape.image, settings.image_pull_policy, settings.manifest, *beside])
    if settings.manifest:
        fingerprint, steerable = _check_manifest(shape)
        return Limits(
            max_jobs=_MANIFESTS_IN_A_BATCH,
            max_tasks_per_job=1,
            isolates=steerable,
            locks=locks,
            # Results from before each pod had its own figures must not be reused.
            fingerprint=f"{fingerprint} by pod",
            pin_key=pin_key,
            needs_command=False,
        )
    if not shape.image:
        raise Refused(f'image: executor {executor!r} needs one; add `image = "NAME:TAG"`')
    if settings.adaptor:
        raise Refused("kubernetes.adaptor: describes a manifest; add `manifest`, or remove it")
    inline_inputs = shape.has_inputs and not isinstance(storage, ObjectStore)
    return Limits(
        max_jobs=_JOBS_WITH_INLINE_INPUTS if inline_inputs else 1000,
        max_bytes=2**20,
        throttles=True,
        isolates=True,
        locks=locks,
        pin_key=pin_key,
        offers=launcher.OFFERS,
    )


def _check_settings(settings: KubernetesSettings) -> None:
    if settings.image_pull_policy not in (None, *_PULL_POLICIES):
        raise Refused(f"kubernetes.image_pull_policy: use one of: {', '.join(_PULL_POLICIES)}")
    _check_labels("labels", settings.labels)
    _check_labels("node_selector", settings.node_selector)
    _check_labels("annotations", dict.fromkeys(settings.annotations, ""))
    for at, volume in enumerate(settings.volumes):
        if not isinstance(volume.get("name"), str):
            raise Refused(f"kubernetes.volumes[{at}]: needs a `name`")
    pod = settings.pod
    if pod.get("restartPolicy", "Never") != "Never":
        raise Refused("kubernetes.pod.restartPolicy: must be `Never`; use [retry] for more tries")
    _check_layout(pod, podspec.EXTENDED_PARTS | {"tolerations": []}, "kubernetes.pod")
    containers = pod.get("containers", [])
    if not isinstance(containers, list) or not all(
        isinstance(each, dict) and "name" in each for each in containers
    ):
        raise Refused(
            "kubernetes.pod.containers: must be a list of tables that each have a `name`; "
            f"the item's own is {names.MAIN!r}"
        )
    for container in containers:
        _check_layout(container, {"resources": {"limits": {}}}, "kubernetes.pod.containers")
        taken = sorted(container.keys() & {"image", "command", "args"})
        if container["name"] == names.MAIN and taken:
            raise Refused(
                f"kubernetes.pod.containers: {names.MAIN!r} gets its `{taken[0]}` from the "
                "sweep's `image` and `command`; remove it here"
            )


def _check_layout(part: Any, layout: Any, key: str) -> None:
    """The cluster judges the rest, but sweepd has to add to these parts first."""
    if not isinstance(part, type(layout)):
        raise Refused(f"{key}: must be a {'table' if isinstance(layout, dict) else 'list'}")
    if isinstance(layout, dict):
        for name in layout.keys() & part.keys():
            _check_layout(part[name], layout[name], f"{key}.{name}")
    elif layout:
        for at, each in enumerate(part):
            _check_layout(each, layout[0], f"{key}[{at}]")


def _check_labels(key: str, labels: Mapping[str, str]) -> None:
    for name, value in labels.items():
        if name.startswith(names.PREFIX):
            raise Refused(f"kubernetes.{key}: {name!r} is sweepd's own; choose another name")
        if not _LABEL_KEY.fullmatch(name) or not _LABEL_VALUE.fullmatch(value):
            raise Refused(
                f"kubernetes.{key}: {name!r} = {value!r} is not allowed; use at most 63 letters, "
                "digits and `-_.`, with a letter or digit at each end"
            )


def _check_manifest(shape: Shape) -> tuple[str, bool]:
    """Gives its hash, and whether it holds pod templates for the sweep's settings to go in."""
    settings: KubernetesSettings = shape.settings
    text = manifests.read_text(shape)
    template = manifests.parse(text, str(settings.manifest))
    adaptor_for(template, settings.adaptor)
    bodies.refuse_launcher_features(shape, "with `kubernetes.manifest`; do it in the manifest")
    pods = manifests.pod_templates(template)
    for pod in pods:
        layout = {"metadata": {}, "spec": podspec.EXTENDED_PARTS}
        _check_layout(pod, layout, f"kubernetes.manifest: {settings.manifest}: template")
    steerable = bool(pods)
    for_pods = {
        "secrets": shape.secrets,
        "resources": shape.cpu or shape.memory or shape.gpu,
        "kubernetes.node_selector": settings.node_selector and not settings.tuning,
        "kubernetes.tolerations": settings.tolerations,
        "kubernetes.volumes": settings.volumes,
    }
    for key, is_used in for_pods.items():
        if is_used and not steerable:
            raise Refused(
                f"{key}: {settings.manifest} holds no pod template to put it in; "
                f"set it in the {template['kind']}'s own fields"
            )
    return hashlib.sha256(text.encode()).hexdigest(), steerable
