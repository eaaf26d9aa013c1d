"""The Kubernetes executor: tune the nodes, hand the batch to a driver, and undo it all."""

import shutil
import threading
import time
from collections.abc import Collection, Iterator, Sequence, Set

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    Limits,
    Observation,
    Outcome,
    Pins,
    Refused,
    Shape,
    TryLater,
    check_secret_names,
)
from sweepd_plugins.executors.kubernetes import checks, pilot
from sweepd_plugins.executors.kubernetes.cluster.api import Api
from sweepd_plugins.executors.kubernetes.cluster.connection import connect
from sweepd_plugins.executors.kubernetes.cluster.events import Warnings, is_full_quota
from sweepd_plugins.executors.kubernetes.cluster.secrets import read_secrets
from sweepd_plugins.executors.kubernetes.cluster.watch import PodWatch
from sweepd_plugins.executors.kubernetes.launching.indexed import IndexedJob
from sweepd_plugins.executors.kubernetes.per_item.resources import Resources
from sweepd_plugins.executors.kubernetes.settings import KubernetesConfig
from sweepd_plugins.executors.kubernetes.site import Doubt, Driver, Site
from sweepd_plugins.executors.kubernetes.tuning import NodeTuning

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
        return checks.limits_for(shape, self._context.name, self._context.storage)

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        return pilot.pin(self._api, shape, name, stop)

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
        if batch.shape.settings.tuning:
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
        """The launcher masks in the pod, so leave to read Secrets is optional."""
        keys = [self._config.secrets[name] for name in shape.secrets.values()]
        try:
            return read_secrets(self._api, self._api.namespace, keys) if keys else ()
        except Refused:
            return ()

    def watch(self, stop: threading.Event) -> None:
        self._watch.run(stop)

    def _launch(self, batch: Batch, handle: Handle) -> str:
        """Gives what the batch has to wait for first, if anything."""
        site, driver = self._open(batch, handle)
        tunes = batch.shape.settings.tuning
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
                    doubt=Doubt(folder / "creating"),
                )
                launches = batch.pins.get("shell", True) and not batch.shape.settings.manifest
                self._live[batch.name] = site, IndexedJob(site) if launches else Resources(site)
            return self._live[batch.name]


def _ended(position: int, outcome: Outcome, reason: str = "") -> Observation:
    return Observation(position=position, state="ended", outcome=outcome, reason=reason)
