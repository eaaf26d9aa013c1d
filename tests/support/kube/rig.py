"""Drives the Kubernetes executor without an engine."""

import contextlib
import threading
from dataclasses import replace

from sweepd.plugin import ExecutorContext, Pins
from sweepd.testing.executor_driver import Driver, MemoryStorage, eventually
from sweepd_plugins.executors.kubernetes import KubernetesSettings
from sweepd_plugins.executors.kubernetes.executor import KubernetesExecutor


def sh(text, **env):
    return {"argv": ["sh", "-c", text], "env": env}


def without_pilot(executor, image):
    """Nothing moves the cluster's own image, and a pilot for each batch would cost seconds."""
    pin = executor.pin
    executor.pin = lambda shape, *rest: (
        Pins({}) if shape.image in (image, None) else pin(shape, *rest)
    )
    return executor


def poll_all_until(launches, condition):
    eventually(lambda: [launch.poll() for launch in launches], lambda _: condition())


def finish_all(*launches):
    poll_all_until(launches, lambda: not any(launch.pending for launch in launches))
    return [launch.finish() for launch in launches]


def says(launch, state, text="", position=0):
    latest = launch.latest.get(position)
    return latest is not None and latest.state == state and text in latest.reason


class Rig(Driver):
    def __init__(self, kube, folder, storage=None, **config):
        self.woken = threading.Event()
        context = ExecutorContext(
            name="cluster",
            scratch=folder / "scratch",
            storage=storage or MemoryStorage(),
            wake=lambda name: self.woken.set(),
        )

        def make(context):
            return without_pilot(KubernetesExecutor(kube.config(**config), context), kube.image)

        super().__init__(make, context, folder, {"image": kube.image})

    def shape(self, kubernetes=None, **fields):
        return super().shape(settings=KubernetesSettings.model_validate(kubernetes or {}), **fields)

    def start(self, *jobs, width=None, **shape_fields):
        launch = self.prepare(*jobs, **shape_fields)
        launch.batch = replace(launch.batch, width=width or len(jobs))
        launch.submit()
        return launch

    def pin(self, **shape_fields):
        shape = self.shape(**shape_fields)
        return KubernetesExecutor.pin(self.executor, shape, "pinning", threading.Event())

    @contextlib.contextmanager
    def watching(self):
        stop = threading.Event()
        thread = threading.Thread(target=self.executor.watch, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(60)
        assert not thread.is_alive()
