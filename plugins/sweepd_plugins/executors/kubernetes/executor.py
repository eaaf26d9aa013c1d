"""The Kubernetes executor checks a sweep, tunes nodes, runs batches by drivers and cleans up."""

import hashlib
import json
import re
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Limits,
    ObjectStore,
    Observation,
    Outcome,
    Pins,
    Refused,
    Shape,
    Storage,
    TryLater,
    launcher,
)
from sweepd.plugin._internal import check_secret_names
from sweepd_plugins.executors.kubernetes import (
    KubernetesConfig,
    KubernetesSettings,
    manifests,
    names,
    pilot,
    podspec,
)
from sweepd_plugins.executors.kubernetes.adaptors import adaptors_for
from sweepd_plugins.executors.kubernetes.api import Api, connect, read_secrets
from sweepd_plugins.executors.kubernetes.indexed_job import IndexedJob
from sweepd_plugins.executors.kubernetes.pods import PodWatch, Warnings, is_full_quota
from sweepd_plugins.executors.kubernetes.resources import Resources
from sweepd_plugins.executors.kubernetes.site import Driver, Site, UnconfirmedCreate
from sweepd_plugins.executors.kubernetes.tuning import NodeTuning, profile_text

_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = re.compile(rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_WORD}", re.ASCII)
_LABEL_VALUE = re.compile(rf"({_WORD})?", re.ASCII)
_MANIFESTS_IN_A_BATCH = 50
"""Each costs a listing of pods in every poll."""
_JOBS_WITH_INLINE_INPUTS = 100
"""Every pod mounts the inputs of its whole batch."""


def _as_run(shape: Shape) -> Shape:
    """Return the shape less the settings that are for items alone, if it is a step or a service."""
    if not shape.is_step:
        return shape
    for_items = {"manifest": None, "adaptor": None, "tuning": None}
    return replace(shape, settings=shape.settings.model_copy(update=for_items))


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
    if shape.has_remote_steps:  # each choice of nodes then has an architecture of its own
        pin_key += json.dumps([podspec.placement(settings), settings.pod])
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
            offers=["service_apart"],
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
        offers=[*launcher.OFFERS, "service_apart"],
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
    # The cluster judges the rest, but sweepd has to add to these parts first.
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
    """Check a manifest. Return its hash, and whether its jobs have pod templates for settings."""
    settings: KubernetesSettings = shape.settings
    text = manifests.read_text(shape)
    templates = manifests.parse(text, str(settings.manifest))
    jobs = adaptors_for(templates, settings.adaptor)
    manifests.refuse_launcher_features(shape, "with `kubernetes.manifest`; do it in the manifest")
    pods = manifests.pod_templates(templates)
    for pod in pods:
        layout = {"metadata": {}, "spec": podspec.EXTENDED_PARTS}
        _check_layout(pod, layout, f"kubernetes.manifest: {settings.manifest}: template")
    bare = [x["kind"] for x in templates if x["kind"] in jobs and not manifests.pod_templates(x)]
    for_pods = {
        "secrets": shape.secrets,
        "resources": shape.cpu or shape.memory or shape.gpu,
        "kubernetes.node_selector": settings.node_selector and not settings.tuning,
        "kubernetes.tolerations": settings.tolerations,
        "kubernetes.volumes": settings.volumes,
    }
    for key, is_used in for_pods.items():
        if is_used and bare:
            raise Refused(
                f"{key}: {settings.manifest} holds no pod template to put it in; "
                f"set it in the {bare[0]}'s own fields"
            )
    return hashlib.sha256(text.encode()).hexdigest(), not bare


HANDLE_VERSION = 1
_RELEASE_WAIT_SECONDS = 10
"""Deleting and untuning mostly take a moment, which is not worth the engine's back-off."""


class KubernetesExecutor(Executor):
    def __init__(self, config: KubernetesConfig, context: ExecutorContext) -> None:
        self._config = config
        self._context = context
        self.poll_interval = config.poll_interval
        self._api = Api(lambda: connect(config, context.name))
        self._watch = PodWatch(self._api, context.wake, config.poll_interval)
        self._lock = threading.Lock()
        self._live: dict[str, tuple[Site, Driver]] = {}

    def check(self, shape: Shape) -> Limits:
        check_secret_names(shape.secrets, self._config.secrets, self._context.name)
        return limits_for(_as_run(shape), self._context.name, self._context.storage)

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        return pilot.pin(self._api, _as_run(shape), name, stop)

    def prepare(self, batch: Batch) -> Handle:
        return {
            "version": HANDLE_VERSION,
            "namespace": self._api.namespace,
            "context": self._api.context,
            "launched": False,
            "cancelled": [],
        }

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        waiting = self._launch(batch, handle)
        return handle | {"launched": not waiting}

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        cancelled = set(handle["cancelled"])
        jobs = {
            number: positions
            for number, job in enumerate(batch.jobs)
            if (positions := [task.position for task in job if task.position in pending])
        }
        if not handle["launched"] and not cancelled >= jobs.keys():
            try:
                waiting = self._launch(batch, handle)
            except Refused as refusal:
                return [_ended(at, "rejected", str(refusal)) for at in sorted(pending)], handle
            if waiting:
                next_up = [at[0] for number, at in jobs.items() if number not in cancelled]
                found = [
                    Observation(position=at, state="queued", reason=waiting)
                    for at in next_up[: batch.width]
                ]
                stopped = [at for number in cancelled for at in jobs.get(number, ())]
                return found + [_ended(at, "cancelled") for at in stopped], handle
            handle = handle | {"launched": True}
        try:
            return self._open(batch, handle)[1].poll(pending, cancelled), handle
        except Refused as refusal:
            if handle["launched"]:
                raise TryLater(str(refusal)) from None  # the work may well be running
            return [_ended(at, "cancelled") for at in sorted(pending)], handle

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        return self._open(batch, handle)[1].log(position, offset)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        self._context.wake(batch.name)
        return handle | {"cancelled": sorted({*handle["cancelled"], *jobs})}

    def release(self, batch: Batch, handle: Handle) -> None:
        site, driver = self._open(batch, handle)
        deadline = time.monotonic() + _RELEASE_WAIT_SECONDS
        steps = [driver.remove]
        if site.batch.shape.settings.tuning:
            steps.append(NodeTuning(self._api, batch, site.namespace).restore)
        for step in steps:
            try:
                while waiting := step():
                    if time.monotonic() > deadline:
                        raise TryLater(waiting)
                    time.sleep(0.25)
            except Refused as refusal:
                # A batch that was itself refused, for want of the same rights, has nothing to undo.
                if handle["launched"]:
                    raise TryLater(str(refusal)) from None
        self._watch.forget(batch.name)
        with self._lock:
            self._live.pop(batch.name, None)
        shutil.rmtree(site.folder, ignore_errors=True)

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        # The launcher masks in the pod, so leave to read Secrets is optional.
        keys = [self._config.secrets[name] for name in shape.secrets.values()]
        try:
            return read_secrets(self._api, self._api.namespace, keys) if keys else ()
        except Refused:
            return ()

    def watch(self, stop: threading.Event) -> None:
        self._watch.run(stop)

    def _launch(self, batch: Batch, handle: Handle) -> str:
        """Launch the batch, or return what it has to wait for first."""
        site, driver = self._open(batch, handle)
        tunes = site.batch.shape.settings.tuning
        if tunes and (waiting := NodeTuning(self._api, batch, site.namespace).apply()):
            return waiting
        try:
            driver.launch(set(handle["cancelled"]))
        except Refused as refusal:
            if not is_full_quota(str(refusal)):
                raise
            return str(refusal)
        return ""

    def _open(self, batch: Batch, handle: Handle) -> tuple[Site, Driver]:
        # In another cluster the work would look lost, and be started there while it still runs.
        if (context := handle.get("context")) and context != self._api.context:
            raise TryLater(
                f"its jobs are in the context {context!r}, but the kubeconfig now uses another; "
                f'set `executors.{self._context.name}.context = "{context}"`, and restart sweepd'
            )
        with self._lock:
            if batch.name not in self._live:
                batch = replace(batch, shape=_as_run(batch.shape))
                folder = self._context.scratch / batch.name
                site = Site(
                    batch=batch,
                    api=self._api,
                    namespace=handle["namespace"],
                    context=self._context,
                    secrets=self._config.secrets,
                    watch=self._watch,
                    warnings=Warnings(self._api, handle["namespace"]),
                    folder=folder,
                    unconfirmed=UnconfirmedCreate(folder / "creating"),
                )
                launches = batch.pins.get("shell", True) and not batch.shape.settings.manifest
                self._live[batch.name] = site, IndexedJob(site) if launches else Resources(site)
            return self._live[batch.name]


def _ended(position: int, outcome: Outcome, reason: str = "") -> Observation:
    return Observation(position=position, state="ended", outcome=outcome, reason=reason)
