"""The Kubernetes executor: tune the nodes, hand the batch to a driver, and undo it all."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence, Set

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
from sweepd_plugins.executors.kubernetes.api import Api
from sweepd_plugins.executors.kubernetes.connection import connect
from sweepd_plugins.executors.kubernetes.events import Warnings, is_full_quota
from sweepd_plugins.executors.kubernetes.indexed import IndexedJob
from sweepd_plugins.executors.kubernetes.pods import Pod
from sweepd_plugins.executors.kubernetes.resources import Resources
from sweepd_plugins.executors.kubernetes.secrets import read_secrets
from sweepd_plugins.executors.kubernetes.settings import KubernetesConfig
from sweepd_plugins.executors.kubernetes.site import Doubt, Driver, Site
from sweepd_plugins.executors.kubernetes.tuning import NodeTuning
from sweepd_plugins.executors.kubernetes.watch import PodWatch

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
        with _never_refused():
            return self._open(batch, handle)[1].poll(pending, cancelled), handle

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        return self._open(batch, handle)[1].log(position, offset)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        self._context.wake(batch.name)
        return handle | {"cancelled": sorted({*handle["cancelled"], *jobs})}

    def release(self, batch: Batch, handle: Handle) -> None:
        site, driver = self._open(batch, handle)
        # What sweepd may not delete it mostly could not create, and that must not block for ever.
        guard = _never_refused if handle["launched"] else lambda: contextlib.suppress(Refused)
        deadline = time.monotonic() + _RELEASE_WAIT_SECONDS
        steps: list[Callable[[], str]] = [lambda: _remove(site, driver)]
        if batch.shape.settings.tuning:
            steps.append(NodeTuning(self._api, batch, site.namespace).restore)
        for step in steps:
            with guard():
                while waiting := step():
                    if time.monotonic() > deadline:
                        raise TryLater(waiting)
                    time.sleep(0.25)
        self._watch.forget(batch.name)
        with self._lock:
            self._live.pop(batch.name, None)
        shutil.rmtree(site.folder, ignore_errors=True)

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        """The launcher masks logs in the pod, so leave to read Secrets is optional."""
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


def _remove(site: Site, driver: Driver) -> str:
    removed = driver.remove()
    api, pods = site.api, site.path("pods")
    api.delete(pods, labelSelector=site.selector, gracePeriodSeconds=1)
    left = [Pod.read(pod).as_of(api.now()) for pod in api.items(pods, labelSelector=site.selector)]
    if removed and all(pod.gone for pod in left):
        return ""
    return "waiting for Kubernetes to delete the batch's jobs and pods"


@contextlib.contextmanager
def _never_refused() -> Iterator[None]:
    """Being forbidden to look says nothing about the work, which may well be running."""
    try:
        yield
    except Refused as refusal:
        raise TryLater(str(refusal)) from None
