"""One index of an Indexed Job: the pod that counts for it, and what its launcher has said."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from pathlib import Path

from sweepd.plugin import JobEnd, Json, Observation, Task, launcher
from sweepd_plugins.executors.kubernetes.cluster import diagnosis
from sweepd_plugins.executors.kubernetes.cluster.following import Follower
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod, stop
from sweepd_plugins.executors.kubernetes.site import Site


class _Frames:
    """Each connection starts at the top of the log, and the reader skips what it has seen."""

    def __init__(self, reader: launcher.JobReader) -> None:
        self._reader = reader

    def resume(self) -> Json:
        self._reader.resume()
        return {}

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)


class LaunchedJob:
    def __init__(
        self, site: Site, number: int, retrieve: Callable[[Task, Path], bool] | None
    ) -> None:
        self._site = site
        self._pod_file = site.folder / f"{number}.pod"
        self.reader = launcher.JobReader(site.batch, number, site.folder / str(number), retrieve)
        self.follower = Follower(site.api, _Frames(self.reader), site.wake)
        self.pod = Pod.load(self._pod_file)
        """An index can start twice. The first pod that is seen to run is the only one read."""

    def choose(self, pods: Sequence[Pod]) -> Pod | None:
        if self.pod:
            same = (pod for pod in pods if pod.uid == self.pod.uid)
            pod = next((pod.after(self.pod) for pod in same), None) or replace(self.pod, gone=True)
        elif pods:
            pod = min(pods, key=lambda pod: (not pod.started_at, pod.created, pod.name))
        else:
            return None
        if (pod.started_at or pod.over) and pod != self.pod:
            pod.save(self._pod_file)
            self.pod = pod
        return pod

    def observe(self, pod: Pod, pending: Set[int], cancelled: bool) -> list[Observation]:
        if cancelled and not pod.over:
            stop(self._site.api, pod)
        drained = self.reader.complete or self.follower.advance(pod)
        end = None
        if pod.over and drained:
            end = JobEnd("cancelled") if cancelled else self._ending(pod)
        return self.reader.observe(pending, end, external_id=pod.name, host=pod.node)

    def _ending(self, pod: Pod) -> JobEnd:
        """The exit code is the launcher's, and an item's own failure never shows in it."""
        end = diagnosis.ending(pod)
        if diagnosis.lacks_program(pod):
            return no_shell(pod)
        if end.outcome == "succeeded" and self.follower.obstacle:
            return JobEnd("succeeded", f"its log could not be read: {self.follower.obstacle}")
        if end == diagnosis.plain_exit(pod) and pod.exit_code:
            return JobEnd("infra_failed", f"the launcher in pod {pod.name} died with {end.reason}")
        return replace(end, exit_code=None)


def no_shell(pod: Pod) -> JobEnd:
    """The pilot would have noticed, had it been able to run."""
    return JobEnd("rejected", f"the image has no `sh`: {pod.exit_reason or pod.waiting}")
