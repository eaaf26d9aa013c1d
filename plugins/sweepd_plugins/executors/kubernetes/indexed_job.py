"""Runs a batch as one Indexed Job, whose pods get the launcher by ConfigMap and run it."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from sweepd.plugin import JobEnd, Json, Observation, Task, launcher
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes import pods as diagnosis
from sweepd_plugins.executors.kubernetes.logs import Follower
from sweepd_plugins.executors.kubernetes.payload import VOLUME, VOLUME_MOUNT, Payload
from sweepd_plugins.executors.kubernetes.pods import (
    Pod,
    StartWatch,
    clear_stranded,
    condition,
    discard,
    explain,
    is_refused_pod,
    lacks_program,
    stop,
)
from sweepd_plugins.executors.kubernetes.side_logs import SideLogs
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site


class _Frames:
    """A sink for a launcher's log. Each connection starts at the top; the reader skips repeats."""

    def __init__(self, reader: launcher.JobReader, site: Site) -> None:
        self._reader = reader
        self._site = site

    def resume(self) -> Json:
        self._reader.resume()
        return {}

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)
        # A job's last frame comes a second or two before its pod is seen to end, and a service says
        # in its log that it is ready.
        if self._reader.complete or self._site.batch.shape.is_service:
            self._site.wake()


class LaunchedJob:
    """One index of an Indexed Job: the pod that counts for it, and what its launcher has said."""

    def __init__(
        self, site: Site, number: int, retrieve: Callable[[Task, Path], bool] | None
    ) -> None:
        self._site = site
        self._pod_file = site.folder / f"{number}.pod"
        self.reader = launcher.JobReader(site.batch, number, site.folder / str(number), retrieve)
        self.follower = Follower(site.api, _Frames(self.reader, site), site.wake)
        self._side_logs = SideLogs(site, site.folder / f"{number}.side")
        self._positions = {task.position for task in site.batch.jobs[number]}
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
        self._side_logs.follow([pod], read_elsewhere=[pod])
        return pod

    def observe(self, pod: Pod, pending: Set[int], cancelled: bool) -> list[Observation]:
        if cancelled and not pod.over:
            stop(self._site.api, pod)
        drained = self.reader.complete or self.follower.advance(pod)
        end = None
        if pod.over and drained:
            end = JobEnd("cancelled") if cancelled else self._ending(pod)
        found = self.reader.observe(pending, end, external_id=pod.name, host=pod.node)
        ends = [each for each in found if each.state == "ended"]
        unsettled = (self._positions & pending) - {
            x.position for x in found if x.state != "running"
        }
        # The pod's last item gets the logs of the other containers, and so waits for them.
        if ends and not unsettled:
            if self._side_logs.finish():
                self._side_logs.append_to(ends[-1])
            else:
                found.remove(ends[-1])
        return found

    def close(self) -> None:
        self.follower.close()
        self._side_logs.close()

    def _ending(self, pod: Pod) -> JobEnd:
        # The exit code is the launcher's, and an item's own failure never shows in it.
        end = diagnosis.ending(pod)
        if diagnosis.lacks_program(pod):
            return no_shell(pod)
        if end.outcome == "succeeded" and self.follower.obstacle:
            return JobEnd("succeeded", f"its log could not be read: {self.follower.obstacle}")
        if end == diagnosis.plain_exit(pod) and pod.exit_code:
            return JobEnd("infra_failed", f"the launcher in pod {pod.name} died with {end.reason}")
        return replace(end, exit_code=None)


def no_shell(pod: Pod) -> JobEnd:
    # The pilot would have noticed, had it been able to run.
    return JobEnd("rejected", f"the image has no `sh`: {pod.exit_reason or pod.waiting}")


_ENDS_PER_POLL = 1000
_PULL_SECONDS = 1800
"""A pod's deadline runs while its image is pulled."""


class IndexedJob:
    """The driver for a batch whose pods run the launcher."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._batch = batch = site.batch
        self._jobs = site.path("jobs", JOB_API)
        self._path = f"{self._jobs}/{batch.name}"
        self._number_of = {task.position: at for at, job in enumerate(batch.jobs) for task in job}
        self._payload = Payload(site, batch)
        self._lock = threading.Lock()
        self._launched: dict[int, LaunchedJob] = {}
        self._counted: dict[int, str] = {}
        self._starts = StartWatch()
        self._absences = launcher.Absences(grace_seconds=1, polls=2)
        self._job: Json | None = None
        """As it stood just before its pods were last listed."""

    def launch(self, cancelled: Set[int]) -> None:
        site = self._site
        job = site.api.get(self._path) or site.create(self._jobs, self._body())
        # Owned by the Job, they go with it if its time to live runs out.
        owner = {"apiVersion": JOB_API, "kind": "Job", "name": self._batch.name}
        change = {"metadata": {"ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}}
        volumes = job["spec"]["template"]["spec"]["volumes"]
        volume = next(each for each in volumes if each["name"] == VOLUME)
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            site.api.patch(f"{site.path('configmaps')}/{source['configMap']['name']}", change)

    def poll(self, pending: Set[int], cancelled: Set[int]) -> Sequence[Observation]:
        site = self._site
        waiting = sorted({self._number_of[position] for position in pending})
        stopping = not cancelled.isdisjoint(waiting)
        listed = stopping or site.watch.listing_is_due(self._batch.name)
        if listed:
            self._job = site.api.get(self._path)
            if self._job and stopping and cancelled >= set(waiting):
                # No more pods are made, and those that run stay until their logs are read.
                site.api.delete(self._path, propagation="Orphan")
            site.watch.list(self._batch.name, site.namespace)
            if self._job:
                self._payload.renew_links()
        pods: dict[int, list[Pod]] = defaultdict(list)
        for pod in site.watch.pods(self._batch.name):
            if pod.index is not None and pod.index < len(self._batch.jobs):
                pods[pod.index].append(pod)

        found: list[Observation] = []
        podless = []
        for number in waiting:
            if len(found) >= _ENDS_PER_POLL + self._batch.width:
                site.wake()
                break
            known = number in pods or (listed and self._is_remembered(number))
            chosen = self._open(number).choose(pods.get(number, ())) if known else None
            if chosen is None:
                podless.append(number)
            elif chosen.started_at or chosen.over or number in cancelled:
                found += self._open(number).observe(chosen, pending, number in cancelled)
            elif end := self._starts.start_failure(chosen):
                end = no_shell(chosen) if lacks_program(chosen) else end
                if end.outcome == "rejected" and not _any_started(pods):
                    # All its pods are alike, so the rest would only fail in turn.
                    return [one for at in waiting for one in self._end(at, pending, end, pods)]
                found += self._end(number, pending, end, pods)
            else:
                found.append(self._queued(number, site.why_waiting(chosen), chosen))
        if listed:
            found += self._without_pods(podless, pending, cancelled, pods)
        self._tidy(pods, set(waiting), cancelled)
        return [observation for observation in found if observation.position in pending]

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        return self._open(self._number_of[position]).reader.log(position, offset)

    def remove(self) -> str:
        site = self._site
        for launched in list(self._launched.values()):
            launched.close()
        site.api.delete(self._jobs, labelSelector=site.selector)
        # Their items are over, so there is no call to wait for the nodes to say so.
        site.api.delete(site.path("pods"), labelSelector=site.selector, gracePeriodSeconds=0)
        pods = site.api.items(site.path("pods"), labelSelector=site.selector)
        if site.api.get(self._path) or next(pods, None):
            return f"waiting for Job {self._batch.name} and its pods to be deleted"
        self._payload.remove()
        return ""

    def _body(self) -> Json:
        batch, shape = self._batch, self._batch.shape
        command, volume = self._payload.create()
        command.append("$(JOB_COMPLETION_INDEX)")
        template = podspec.own_template(batch, command, launcher.stop_time(shape))
        env = podspec.variables({"TMPDIR": podspec.WORK})
        if shape.is_service:  # a pod's name leads nowhere without a Service
            address = {"fieldRef": {"fieldPath": "status.podIP"}}
            env.append({"name": "SWEEPD_ADDRESS", "valueFrom": address})
        container = {"name": names.MAIN, "env": env, "volumeMounts": [VOLUME_MOUNT]}
        spec: Json = {"containers": [container], "volumes": [volume]}
        if deadline := launcher.job_deadline(shape, max(map(len, batch.jobs))):
            spec["activeDeadlineSeconds"] = min(math.ceil(deadline) + _PULL_SECONDS, 2**31 - 1)
        template = podspec.merged(template, {"spec": spec})
        return {
            "apiVersion": JOB_API,
            "kind": "Job",
            "metadata": {"name": batch.name, **podspec.metadata(batch)},
            "spec": {
                "completionMode": "Indexed",
                "completions": len(batch.jobs),
                "parallelism": min(batch.width, len(batch.jobs)),
                # Retries are the engine's. A limit for each index keeps the others going.
                "backoffLimitPerIndex": 0,
                "podReplacementPolicy": "Failed",
                "ttlSecondsAfterFinished": JOB_TTL_SECONDS,
                "template": podspec.customised(template, self._site),
            },
        }

    def _is_remembered(self, number: int) -> bool:
        return (self._site.folder / f"{number}.pod").exists()

    def _open(self, number: int) -> LaunchedJob:
        with self._lock:
            if number not in self._launched:
                staging = self._payload.staging
                retrieve = staging.retrieve if staging else None
                self._launched[number] = LaunchedJob(self._site, number, retrieve)
            return self._launched[number]

    def _counted_uid(self, number: int) -> str | None:
        # Remembered, because a pod lingers for many polls after its job has been closed.
        if number not in self._counted and (pod := self._open(number).pod):
            self._counted[number] = pod.uid
        return self._counted.get(number)

    def _queued(self, number: int, reason: str, pod: Pod | None = None) -> Observation:
        return Observation(
            position=self._batch.jobs[number][0].position,
            state="queued",
            reason=reason,
            external_id=pod.name if pod else self._batch.name,
        )

    def _end(
        self, number: int, pending: Set[int], end: JobEnd, pods: Mapping[int, list[Pod]]
    ) -> list[Observation]:
        name = pods[number][0].name if number in pods else self._batch.name
        self._site.wake()  # the next poll frees its place
        return self._open(number).reader.observe(pending, end, external_id=name)

    def _without_pods(
        self,
        numbers: Sequence[int],
        pending: Set[int],
        cancelled: Set[int],
        pods: Mapping[int, list[Pod]],
    ) -> Iterator[Observation]:
        job = self._job
        room = self._batch.width - sum(pod.alive for same in pods.values() for pod in same)
        for number in numbers:
            end = None
            if number in cancelled:
                if job or pods or not self._site.unconfirmed.may_take_effect:
                    end = JobEnd("cancelled")
            elif loss := _why_never(job, number):
                if self._absences.missing(number):
                    end = JobEnd("lost", loss)
            elif job:
                warning = self._site.warnings.about(job["metadata"]["uid"]) if room > 0 else ""
                if is_refused_pod(warning) and not pods:
                    end = JobEnd("rejected", warning)
                elif room > 0:
                    room -= 1
                    idle = "its Job is suspended" if job["spec"].get("suspend") else warning
                    yield self._queued(number, idle or "waiting for its pod to be created")
            if end:
                yield from self._end(number, pending, end, pods)

    def _tidy(self, pods: Mapping[int, list[Pod]], waiting: Set[int], cancelled: Set[int]) -> None:
        """Remove twins, and pods that outlive their recorded results: stuck, or with a sidecar."""
        for number, same in pods.items():
            clear_stranded(self._site.api, same)
            for pod in (pod for pod in same if pod.alive):
                counted = self._counted_uid(number)
                is_twin = counted not in (None, pod.uid)
                is_ending = counted is not None and not pod.over and number not in cancelled
                is_ending |= pod.is_winding_up
                if is_twin or (number not in waiting and not is_ending):
                    discard(self._site.api, pod)
        with self._lock:
            for number in self._launched.keys() - waiting:
                self._launched.pop(number).close()


def _any_started(pods: Mapping[int, list[Pod]]) -> bool:
    return any(pod.started_at for same in pods.values() for pod in same)


def _why_never(job: Json | None, number: int) -> str:
    """Return why an index that has no pod will not get one."""
    if job is None or job["metadata"].get("deletionTimestamp"):
        return "its Job was deleted by someone else"
    for indexes in ("completedIndexes", "failedIndexes"):
        for span in filter(None, job.get("status", {}).get(indexes, "").split(",")):
            first, _, last = span.partition("-")
            if int(first) <= number <= int(last or first):
                return "its pod ended and was deleted before its log was read"
    failed = condition(job, "Failed")
    return f"its Job ended early: {explain(failed)}" if failed.get("status") == "True" else ""
