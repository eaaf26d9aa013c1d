"""Learning what an image's tag stands for, and whether it has a shell, by running it once.

Only the cluster knows its registries, mirrors and pull secrets, so only a pod can tell.
"""

import contextlib
import threading
import time
from dataclasses import dataclass

from sweepd.plugin import Json, Pins, Refused, Shape, TryLater
from sweepd_plugins.executors.kubernetes import manifests, names, podspec
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, path_of
from sweepd_plugins.executors.kubernetes.pods import (
    Pod,
    StartWatch,
    Warnings,
    is_refused_pod,
    lacks_program,
)
from sweepd_plugins.executors.kubernetes.site import JOB_API

UNPLACED_SECONDS = 20.0
"""After this long without a node the run goes on unpinned, and its items show the reason."""
_PATIENCE_SECONDS = 900
"""For a large image, or for a node that an autoscaler has promised."""
_SCALE_UP_EVENTS = ("TriggeredScaleUp", "Nominated")
_FAILED_PULLS = ("ErrImagePull", "ImagePullBackOff")
_PULLER = "pull"
"""The container that asks the registry. `main` takes the node's copy, in case that fails."""
_ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv7l": "arm",
    "ppc64le": "ppc64le",
    "riscv64": "riscv64",
    "s390x": "s390x",
}
"""From what `uname -m` prints."""
_RESOURCES = {
    "requests": {"cpu": "100m", "memory": "64Mi"},
    "limits": {"cpu": "500m", "memory": "64Mi"},
}
_NOT_FOR_A_PILOT = ("initContainers", "volumes", "resourceClaims", "activeDeadlineSeconds")


@dataclass(frozen=True)
class _ImageInfo:
    pinned: str = ""
    has_shell: bool = True
    obstacle: str = ""
    why_stale: str = ""
    """Why the pin may be older than the tag."""
    architecture: str = ""
    """Of the pilot's node, as the label `kubernetes.io/arch` has it."""


def pin(api: Api, shape: Shape, name: str, stop: threading.Event) -> Pins:
    settings = shape.settings
    values: Json = {"images": {}}
    obstacles = []
    containers = settings.pod.get("containers", ())
    main: Json = next((c for c in containers if c["name"] == names.MAIN), {})
    images = {shape.image: main.get("imagePullPolicy", settings.image_pull_policy)}
    if settings.manifest:
        values["manifest"] = manifests.read_text(shape)
        templates = manifests.parse(values["manifest"], settings.manifest)
        images = {}
        for holder in manifests.image_holders(templates):
            image = holder["image"]
            if shape.image and "".join(image.split()) == "${{image}}":
                image = shape.image
            images[image] = settings.image_pull_policy or holder.get("imagePullPolicy")
        if not images:
            obstacles.append("the manifest names no image")
    for holder in podspec.side_containers(settings.pod):
        images.setdefault(holder["image"], holder.get("imagePullPolicy"))
    for at, (image, policy) in enumerate(images.items()):
        assert image, "check() refuses a sweep with neither image nor manifest"
        needs_shell = image == shape.image and not settings.manifest
        if "${{" in image:
            obstacles.append(f"give {image} as the sweep's `image`, and use `${{{{ image }}}}`")
        elif needs_shell or "@sha256:" not in image:
            pilot = _Pilot(api, shape, names.resource_name(name, f"pilot{at}"))
            info = pilot.inspect(image, policy, stop)
            if info.why_stale:
                obstacles.append(f"{image}: {info.why_stale}")
            if "@sha256:" in image or info.pinned:
                values["images"][image] = image if "@sha256:" in image else info.pinned
            else:
                obstacles.append(f"{image}: {info.obstacle}")
            if needs_shell:
                values["shell"] = info.has_shell
            # One digest can stand for the images of several architectures, and a build for one.
            if shape.has_remote_steps and info.architecture:
                values["architecture"] = info.architecture
    return Pins(values, "; ".join(obstacles))


def _seen_in(pod: Pod, failed_pull: str) -> _ImageInfo:
    pinned, why_stale = pod.image.rpartition("://")[2], ""
    # A bare id names an image that was loaded onto the nodes, and that no registry has.
    if failed_pull and "@sha256:" in pinned:
        fix = 'set `kubernetes.image_pull_policy = "IfNotPresent"` to trust it'
        why_stale = f"a node's copy may be out of date ({failed_pull}); {fix}"
    obstacle = pod.trouble or "the node did not report its digest"
    architecture = _ARCHITECTURES.get(pod.exit_reason.rpartition(" ")[2], "")
    return _ImageInfo(pinned, not lacks_program(pod), obstacle, why_stale, architecture)


class _Pilot:
    """A Job that runs an image once. A Job cleans itself up even if the daemon never returns."""

    def __init__(self, api: Api, shape: Shape, name: str) -> None:
        self._api = api
        self._shape = shape
        self._name = name
        self._namespace = api.namespace

    def inspect(self, image: str, policy: str | None, stop: threading.Event) -> _ImageInfo:
        """Pull an image and inspect it. Kubernetes itself expects only `latest` to move."""
        policies = {names.MAIN: policy}
        if not policy and "@sha256:" not in image:
            policies = {_PULLER: "Always", names.MAIN: "IfNotPresent"}
        jobs = path_of("jobs", self._namespace, JOB_API)
        try:
            job = self._api.get(f"{jobs}/{self._name}") or self._api.create(
                jobs, self._body(image, policies)
            )
        except ApiRefusal as refusal:
            if refusal.status == 409:
                raise TryLater(str(refusal)) from None
            return _ImageInfo(obstacle=str(refusal))
        try:
            return self._await(job["metadata"]["uid"], stop)
        finally:
            with contextlib.suppress(Refused):
                self._api.delete(f"{jobs}/{self._name}")

    def _await(self, uid: str, stop: threading.Event) -> _ImageInfo:
        api, began = self._api, time.monotonic()
        starts, warnings = StartWatch(), Warnings(api, self._namespace)
        pods = path_of("pods", self._namespace)
        selector = f"batch.kubernetes.io/controller-uid={uid}"
        while not stop.is_set():
            waited = time.monotonic() - began
            listed = next(api.items(pods, labelSelector=selector), None)
            pod = Pod.read(listed, _PULLER) if listed else None
            failed_pull = ""
            if (
                listed
                and pod
                and pod.container == _PULLER
                and pod.waiting.startswith(_FAILED_PULLS)
            ):
                failed_pull, pod = pod.waiting, Pod.read(listed)
            # The digest shows as soon as it has started, and the architecture when it has ended.
            has_told = pod and (pod.over or (pod.started_at and not self._shape.has_remote_steps))
            if pod and (has_told or lacks_program(pod)):
                return _seen_in(pod, failed_pull)
            if pod and (end := starts.start_failure(pod)):
                return _ImageInfo(obstacle=end.reason)
            if pod is None:
                obstacle = warnings.about(uid)
            else:
                obstacle = warnings.why_waiting(pod) if pod.node else pod.unschedulable
            patience = min(self._shape.queue_timeout or _PATIENCE_SECONDS, _PATIENCE_SECONDS)
            if pod and pod.node:
                patience = _PATIENCE_SECONDS
            elif waited > UNPLACED_SECONDS and not (pod and self._awaits_new_node(pod)):
                patience = UNPLACED_SECONDS
            if is_refused_pod(obstacle) or (waited > patience and (obstacle or waited > 60)):
                return _ImageInfo(obstacle=obstacle or "no pod was started to look at it")
            stop.wait(min(0.1 + waited / 20, 3))
        raise TryLater("stopped before the image was pinned")

    def _awaits_new_node(self, pod: Pod) -> bool:
        events = self._api.items(
            path_of("events", self._namespace), fieldSelector=f"involvedObject.uid={pod.uid}"
        )
        return any(event.get("reason") in _SCALE_UP_EVENTS for event in events)

    def _device_tolerations(self, mains: list[Json]) -> list[Json]:
        """Return the tolerations that pods with devices get. Asking for one would mean queueing."""
        asked = [name for main in mains for name in main.get("resources", {}).get("limits", ())]
        asked += [podspec.GPU] if self._shape.gpu else []
        devices = sorted({name for name in asked if "/" in name})
        return [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in devices]

    def _body(self, image: str, policies: dict[str, str | None]) -> Json:
        name, settings = self._name, self._shape.settings
        spec = podspec.placement(settings) | settings.pod
        mains = [each for each in spec.get("containers", ()) if each.get("name") == names.MAIN]
        container = {
            "image": image,
            "command": ["sh", "-c", "uname -m >/dev/termination-log; exit 0"],
            "resources": _RESOURCES,
            "securityContext": mains[0].get("securityContext") if mains else None,
        }
        spec = {key: value for key, value in spec.items() if key not in _NOT_FOR_A_PILOT} | {
            "containers": [
                container | {"name": each, "imagePullPolicy": policy}
                for each, policy in policies.items()
            ],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "tolerations": [*spec.get("tolerations", ()), *self._device_tolerations(mains)],
        }
        metadata = {
            "labels": settings.labels | {names.PILOT: name},
            "annotations": settings.annotations | {names.DEFAULT_CONTAINER: names.MAIN},
        }
        return {
            "apiVersion": JOB_API,
            "kind": "Job",
            "metadata": {"name": name, **metadata},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": 2 * _PATIENCE_SECONDS,
                "ttlSecondsAfterFinished": 600,
                "template": {"metadata": metadata, "spec": spec},
            },
        }
