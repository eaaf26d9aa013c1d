"""A batch as one Indexed Job, whose pods run the launcher."""

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from sweepd.plugin import JobEnd, Json, Observation, Refused, TryLater, launcher
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes.cluster.diagnosis import StartWatch, lacks_program
from sweepd_plugins.executors.kubernetes.cluster.events import is_refused_pod
from sweepd_plugins.executors.kubernetes.cluster.pods import (
    Pod,
    clear_stranded,
    condition,
    discard,
    explain,
)
from sweepd_plugins.executors.kubernetes.launching import links, payload
from sweepd_plugins.executors.kubernetes.launching.launched import LaunchedJob, no_shell
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site

_VOLUME = "sweepd-payload"
_ENDS_PER_POLL = 1000
_PULL_SECONDS = 1800
"""A pod's deadline runs while its image is pulled."""


class IndexedJob:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._batch = batch = site.batch
        self._jobs = site.path("jobs", JOB_API)
        self._path = f"{self._jobs}/{batch.name}"
        self._number_of = {task.position: at for at, job in enumerate(batch.jobs) for task in job}
        self._staging = payload.staging_for(batch, site.context.storage, site.folder)
        self._links = links.Links(self._staging, batch) if self._staging else None
        self._lock = threading.Lock()
        self._launched: dict[int, LaunchedJob] = {}
        self._counted: dict[int, str] = {}
        self._starts = StartWatch()
        self._absences = launcher.Absences(grace_seconds=1, polls=2)
        self._job: Json | None = None
        """As it stood just before its pods were last listed."""

    def launch(self, cancelled: Set[int]) -> None:
        site = self._site
        job = site.api.get(self._path)
        if job is None:
            content = payload.build(self._batch, self._links, site.folder)
            for at, data in enumerate(content.config_maps):
                config_map = {
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": {
                        "name": f"{self._batch.name}-{at}",
                        "labels": podspec.own_labels(self._batch),
                    },
                    "immutable": not links.holds_links(data),
                    "binaryData": data,
                }
                site.create(site.path("configmaps"), config_map)
            job = site.create(self._jobs, self._body(content))
        # Owned by the Job, they go with it if its time to live runs out.
        owner = {"apiVersion": JOB_API, "kind": "Job", "name": self._batch.name}
        change = {"metadata": {"ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}}
        volumes = job["spec"]["template"]["spec"]["volumes"]
        volume = next(each for each in volumes if each["name"] == _VOLUME)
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
            self._renew_links()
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
            elif end := self._starts.dead_end(chosen):
                end = no_shell(chosen) if lacks_program(chosen) else end
                if end.outcome == "rejected" and not _any_started(pods):
                    # All its pods are alike, so the rest would only fail in turn.
                    return [one for at in waiting for one in self._end(at, pending, end, pods)]
                found += self._end(number, pending, end, pods)
            else:
                found.append(self._queued(number, site.warnings.why_waiting(chosen), chosen))
        if listed:
            found += self._without_pods(podless, pending, cancelled, pods)
        self._tidy(pods, set(waiting), cancelled)
        return [observation for observation in found if observation.position in pending]

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        return self._open(self._number_of[position]).reader.log(position, offset)

    def remove(self) -> str:
        site = self._site
        for launched in list(self._launched.values()):
            launched.follower.close()
        site.api.delete(self._jobs, labelSelector=site.selector)
        site.api.delete(site.path("configmaps"), labelSelector=site.selector)
        # Their items are over, so there is no call to wait for the nodes to say so.
        site.api.delete(site.path("pods"), labelSelector=site.selector, gracePeriodSeconds=0)
        pods = site.api.items(site.path("pods"), labelSelector=site.selector)
        if site.api.get(self._path) or next(pods, None):
            return f"waiting for Job {self._batch.name} and its pods to be deleted"
        if self._staging:
            self._staging.delete()
        return ""

    def _renew_links(self) -> None:
        """Their ConfigMaps come first. Trouble here must not keep results from being read."""
        if not self._links or not self._job:
            return
        with contextlib.suppress(Refused, TryLater), self._links.renewed() as tables:
            for at, table in enumerate(tables):
                path = f"{self._site.path('configmaps')}/{self._batch.name}-{at}"
                self._site.api.patch(path, {"binaryData": table})

    def _body(self, content: payload.Payload) -> Json:
        batch, shape = self._batch, self._batch.shape
        template = podspec.own_template(batch, content.command, launcher.stop_time(shape))
        sources = [
            {"configMap": {"name": f"{batch.name}-{at}"}} for at in range(len(content.config_maps))
        ]
        # A projected volume costs the node a mount for each pod, and a plain one does not.
        volume = sources[0] if len(sources) == 1 else {"projected": {"sources": sources}}
        container = {
            "name": names.MAIN,
            "env": podspec.variables({"TMPDIR": podspec.WORK}),
            "volumeMounts": [{"name": _VOLUME, "mountPath": payload.MOUNT, "readOnly": True}],
        }
        spec: Json = {
            "containers": [container],
            "volumes": [{"name": _VOLUME, **volume}],
        }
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
                retrieve = self._staging.retrieve if self._staging else None
                self._launched[number] = LaunchedJob(self._site, number, retrieve)
            return self._launched[number]

    def _counted_uid(self, number: int) -> str | None:
        """Remembered, because a pod lingers for many polls after its job has been closed."""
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
                if job or pods or not self._site.doubt.remains:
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
                if is_twin or (number not in waiting and not is_ending):
                    discard(self._site.api, pod)
        with self._lock:
            for number in self._launched.keys() - waiting:
                self._launched.pop(number).follower.close()


def _any_started(pods: Mapping[int, list[Pod]]) -> bool:
    return any(pod.started_at for same in pods.values() for pod in same)


def _why_never(job: Json | None, number: int) -> str:
    """Why an index that has no pod will not get one."""
    if job is None or job["metadata"].get("deletionTimestamp"):
        return "its Job was deleted by someone else"
    for indexes in ("completedIndexes", "failedIndexes"):
        for span in filter(None, job.get("status", {}).get(indexes, "").split(",")):
            first, _, last = span.partition("-")
            if int(first) <= number <= int(last or first):
                return "its pod ended and was deleted before its log was read"
    failed = condition(job, "Failed")
    return f"its Job ended early: {explain(failed)}" if failed.get("status") == "True" else ""
