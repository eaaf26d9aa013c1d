"""Runs a batch as one resource for each task: from a manifest, or where the image has no shell."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import asdict
from functools import cached_property

from sweepd.plugin import JobEnd, Json, Observation, Refused, Task, launcher
from sweepd_plugins.executors.kubernetes import Adaptor, manifests, names
from sweepd_plugins.executors.kubernetes.api import ApiRefusal, path_of, read_secrets
from sweepd_plugins.executors.kubernetes.logs import PodLogs
from sweepd_plugins.executors.kubernetes.manifests import ResourceStatus, adaptor_for, read_status
from sweepd_plugins.executors.kubernetes.pods import (
    Pod,
    StartWatch,
    clear_stranded,
    ending,
    is_full_quota,
    is_refused_pod,
    load_json,
    save_json,
    stop,
)
from sweepd_plugins.executors.kubernetes.site import Site
from sweepd_plugins.executors.kubernetes.tuning import held_nodes


def with_job_shortcut(status: ResourceStatus, job: Json, pods: Sequence[Pod]) -> ResourceStatus:
    """Judge a Job by its main containers, without waiting for sidecars or its controller."""
    spec = job["spec"]
    if status.succeeded or status.failure or not pods or "podFailurePolicy" in spec:
        return status
    ends = [ending(pod) for pod in pods if pod.over]
    successes = sum(end.outcome == "succeeded" for end in ends)
    if len(ends) - successes > spec["backoffLimit"]:
        return ResourceStatus(False, "Job failed", status.pods)
    done = len(ends) == len(pods) and successes >= spec.get("completions", 1)
    return ResourceStatus(done, "", status.pods)


def successes_needed(job: Json) -> int:
    """Return how many of a Job's pods must succeed, at the least, for it to complete."""
    completions: int = job["spec"].get("completions", 1)
    return min(completions, 1) if "successPolicy" in job["spec"] else completions


def verdict(status: ResourceStatus, pods: Sequence[Pod], needed: int = 0) -> JobEnd | None:
    """Judge a resource. `needed` pods must be seen to succeed: 0 if its operator deletes them."""
    if status.succeeded:
        return _false_success(pods, needed) or JobEnd("succeeded", exit_code=0)
    if not status.failure:
        return None
    if "DeadlineExceeded" in status.failure:
        return JobEnd("timed_out", status.failure)

    def remoteness(failed: tuple[Pod, JobEnd]) -> int:
        # When one pod is lost its peers exit with errors, and then the controller deletes more.
        pod, end = failed
        if end.outcome == "out_of_memory" or pod.disruption:
            return 0
        return 2 if pod.deleted_early or end.outcome == "lost" else 1

    # A controller can count a pod as failed as soon as its deletion begins.
    ends = [(pod, ending(pod)) for pod in pods if pod.over or pod.deleted_early]
    failures = [(pod, end) for pod, end in reversed(ends) if end.outcome != "succeeded"]
    if not failures:
        return JobEnd("failed", status.failure)
    _, cause = min(failures, key=remoteness)
    return JobEnd(cause.outcome, f"{status.failure}: {cause.reason}", cause.exit_code)


def _false_success(pods: Sequence[Pod], needed: int) -> JobEnd | None:
    """Find a failure that the controller took for success, such as exit 0 on a deletion's TERM."""
    ends = [ending(pod) for pod in pods if pod.over]
    for end in ends:
        # The kernel killed a child, and the parent carried on: the result is not to be trusted.
        if end.outcome == "out_of_memory" and end.exit_code == 0:
            return end
    outcomes = Counter(end.outcome for end in ends)
    cut_short = next((end for end in reversed(ends) if end.outcome == "infra_failed"), None)
    if outcomes["succeeded"] < needed:
        return cut_short or JobEnd("lost", "a pod vanished, and how it ended is not known")
    one_may_have_finished = outcomes["succeeded"] or outcomes["lost"] or len(ends) < len(pods)
    return None if one_may_have_finished else cut_short


def counted_pods(pods: Sequence[Pod], end: JobEnd) -> list[Pod]:
    """Return the pods whose work is the result. A success leaves out those that were replaced."""
    started = [pod for pod in pods if pod.started_at]
    if end.outcome != "succeeded":
        return started
    return [pod for pod in started if pod.exit_code == 0 and not was_cut_short(pod)] or [
        pod for pod in started if not pod.exit_code
    ]


def was_cut_short(pod: Pod) -> bool:
    return ending(pod).outcome == "infra_failed"


def run_time(pods: Sequence[Pod], now: float | None = None) -> float | None:
    """Return the pods' run time in whole seconds. Without `now`, it is None until they end."""
    starts = [pod.started_at for pod in pods if pod.started_at]
    finishes = [pod.finished_at or (None if pod.over else now) for pod in pods if pod.started_at]
    known = [finish for finish in finishes if finish]
    if not known or (now is None and len(known) < len(finishes)):
        return None
    return max(known) - min(starts)


class Resource:
    """One task's resource. Its end is saved before it is deleted, to be reported again."""

    def __init__(self, site: Site, collection: str, adaptor: Adaptor, task: Task) -> None:
        self._site = site
        self._adaptor = adaptor
        self._position = task.position
        self.name = names.resource_name(site.batch.name, task.position)
        self._path = f"{collection}/{self.name}"
        self._folder = site.folder / str(task.position)
        self.logs = PodLogs(site, self._folder)
        self._starts = StartWatch()
        self._absences = launcher.Absences(grace_seconds=1, polls=2)
        saved = load_json(self._folder / "end")
        self.end = JobEnd(**saved) if saved else None

    @property
    def was_created(self) -> bool:
        return (self._folder / "created").exists()

    def note_created(self) -> None:
        save_json(self._folder / "created", {})

    def conclude(self, end: JobEnd) -> None:
        save_json(self._folder / "end", asdict(end))
        self.end = end

    def observe(
        self, resource: Json | None, cancelled: bool, nodes: Sequence[str], secrets: Sequence[bytes]
    ) -> Observation | None:
        """Report on the resource. `nodes` are the tuned ones, if any, where its pods must run."""
        try:
            status = manifests.read_status(self._adaptor, resource) if resource else None
        except Refused as refusal:
            status = None
            self.conclude(self.end or JobEnd("rejected", str(refusal)))
        self.logs.update(self._list_pods(status.pods) if status and status.pods else ())
        pods = self.logs.pods
        all_read = self.logs.advance()
        if self.end is None:
            end = _off_tuned_nodes(pods, nodes) or self._judge(resource, status, pods, cancelled)
            if end:
                self.conclude(end)
        if self.end and all_read:
            return self._result(self.end, pods, secrets)
        if self.end and not all(pod.over for pod in pods) and self.logs.attached():
            self.delete(resource)
        if started := [pod for pod in pods if pod.started_at]:
            return Observation(
                position=self._position,
                state="running",
                external_id=self.name,
                host=started[0].node,
            )
        if self.end or resource is None:
            return None
        return self.queued(self._why_waiting(resource, pods))

    def queued(self, reason: str) -> Observation:
        return Observation(
            position=self._position, state="queued", reason=reason, external_id=self.name
        )

    def delete(self, resource: Json | None) -> None:
        """Delete in the foreground, so that the resource stays visible as long as its pods."""
        if resource and not resource["metadata"].get("deletionTimestamp"):
            self._site.api.delete(self._path, propagation="Foreground")

    def _list_pods(self, choice: manifests.PodChoice) -> list[Pod]:
        return list_pods(self._site, choice.selector, choice.name_parts, self._adaptor.container)

    def _judge(
        self,
        resource: Json | None,
        status: manifests.ResourceStatus | None,
        pods: Sequence[Pod],
        cancelled: bool,
    ) -> JobEnd | None:
        deleted = JobEnd("lost", f"{self.name} was deleted by someone else")
        if resource is None or status is None:
            if cancelled:
                return JobEnd("cancelled")
            return deleted if self._absences.missing(self.name) else None
        needed = 0
        if self._adaptor is manifests.JOB_ADAPTOR:
            needed = successes_needed(resource)
            status = with_job_shortcut(status, resource, pods)
            for pod in pods:
                if pod.over and ending(pod).outcome != "succeeded":
                    stop(self._site.api, pod)  # or a sidecar would hold up the Job's next try
        end = verdict(status, pods, needed)
        if end is None and cancelled:
            return JobEnd("cancelled")
        if end is None and resource["metadata"].get("deletionTimestamp"):
            return deleted
        return self._overdue(pods) or end or self._start_failure(resource, pods)

    def _overdue(self, pods: Sequence[Pod]) -> JobEnd | None:
        shape = self._site.batch.shape
        # A second is added, since both times are rounded to one.
        if shape.timeout and (run_time(pods, self._site.api.now()) or 0) > shape.timeout + 1:
            return JobEnd("timed_out", f"it ran past the timeout of {shape.timeout:g}s")
        if shape.idle_timeout and self.logs.silence > shape.idle_timeout:
            return JobEnd("timed_out", f"it printed nothing for {shape.idle_timeout:g}s")
        return None

    def _start_failure(self, resource: Json, pods: Sequence[Pod]) -> JobEnd | None:
        if not pods:
            warning = self._site.warnings.about(resource["metadata"]["uid"])
            return JobEnd("rejected", warning) if is_refused_pod(warning) else None
        waiting = (pod for pod in pods if not pod.started_at and not pod.over)
        return next(filter(None, map(self._starts.start_failure, waiting)), None)

    def _why_waiting(self, resource: Json, pods: Sequence[Pod]) -> str:
        if pods:
            return self._site.warnings.why_waiting(pods[-1])
        warning = self._site.warnings.about(resource["metadata"]["uid"])
        return warning or f"waiting for the {resource['kind']} controller to create its pods"

    def _result(self, end: JobEnd, pods: Sequence[Pod], secrets: Sequence[bytes]) -> Observation:
        counted = counted_pods(pods, end)
        result = Observation(
            position=self._position,
            state="ended",
            outcome=end.outcome,
            reason=end.reason,
            exit_code=end.exit_code,
            external_id=self.name,
            host=counted[0].node if counted else "",
            wall_time=run_time(counted),
        )
        self.logs.attach_to(result, counted, secrets)
        return result


def list_pods(
    site: Site, selector: str, name_parts: Sequence[str] = (), container: str | None = None
) -> list[Pod]:
    """List pods, and clear away stranded ones, or their resource could never be deleted."""
    pods = [
        Pod.read(pod, container).as_of(site.api.now())
        for pod in site.api.items(site.path("pods"), labelSelector=selector)
        if all(part in pod["metadata"]["name"] for part in name_parts)
    ]
    clear_stranded(site.api, pods)
    return pods


def _off_tuned_nodes(pods: Sequence[Pod], nodes: Sequence[str]) -> JobEnd | None:
    # Some kinds hold no pod spec that sweepd could steer.
    for pod in pods:
        if nodes and pod.node and pod.node not in nodes:
            fix = "select the nodes of `kubernetes.node_selector` in the manifest too"
            return JobEnd("rejected", f"pod {pod.name} is on untuned node {pod.node}; {fix}")
    return None


class Resources:
    """The driver for a batch whose tasks are each a resource of their own."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._batch = site.batch
        self._lock = threading.Lock()
        self._resources: dict[int, Resource] = {}
        self._tuned_nodes: set[str] = set()

    def launch(self, cancelled: Set[int]) -> None:
        # What is wrong with the whole batch shows here, before anything is created.
        _ = self._secrets, self._collection
        self.poll({task.position for task in self._batch.tasks}, cancelled)

    def poll(self, pending: Set[int], cancelled: Set[int]) -> Sequence[Observation]:
        site = self._site
        listed = self._list()
        if self._batch.shape.settings.tuning:
            self._tuned_nodes.update(held_nodes(site.api, self._batch))
        if any("deletionTimestamp" in each["metadata"] for each in listed.values()):
            list_pods(site, site.selector)  # also those whose logs the adaptor does not read_status
        found: list[Observation | None] = []
        busy = 0
        for number, job in enumerate(self._batch.jobs):
            for task in job:
                present = listed.get(names.resource_name(self._batch.name, task.position))
                if task.position not in pending:
                    if present:
                        self._open(task.position).delete(present)
                    with self._lock:
                        self._resources.pop(task.position, None)
                    continue
                if not present and busy >= self._batch.width and number not in cancelled:
                    continue
                observation = self._advance(task.position, present, number in cancelled)
                busy += observation is None or observation.state != "ended"
                found.append(observation)
        return list(filter(None, found))

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        return self._open(position).logs.so_far(offset, self._secrets)

    def remove(self) -> str:
        for resource in list(self._resources.values()):
            resource.logs.close()
        site = self._site
        try:
            collection = self._collection
        except _UnknownKind:
            return ""
        site.api.delete(collection, propagation="Foreground", labelSelector=site.selector)
        site.api.delete(site.path("pods"), labelSelector=site.selector, gracePeriodSeconds=1)
        listed = self._list()
        for each in listed.values():  # an operator's pods may lack the batch's label
            with contextlib.suppress(Refused):
                if choice := read_status(self._adaptor, each).pods:
                    list_pods(site, choice.selector, choice.name_parts)
        left = [*listed, *(pod.name for pod in list_pods(site, site.selector))]
        return f"waiting for {left[0]} to be deleted" if left else ""

    def _advance(self, position: int, present: Json | None, cancelled: bool) -> Observation | None:
        resource = self._open(position)
        if not present and not resource.was_created and not resource.end:
            if cancelled and self._site.unconfirmed.may_take_effect:
                return None
            if not cancelled:
                try:
                    task = self._batch.tasks[position]
                    body = manifests.body_for(self._site, self._template, self._adaptor, task)
                    present = self._site.create(self._collection, body)
                except Refused as refusal:
                    if is_full_quota(str(refusal)):
                        return resource.queued(str(refusal))
                    resource.conclude(JobEnd("rejected", str(refusal)))
        if present and not resource.was_created:
            resource.note_created()
        return resource.observe(present, cancelled, sorted(self._tuned_nodes), self._secrets)

    def _open(self, position: int) -> Resource:
        collection, task = self._collection, self._batch.tasks[position]
        with self._lock:
            if position not in self._resources:
                self._resources[position] = Resource(self._site, collection, self._adaptor, task)
            return self._resources[position]

    def _list(self) -> dict[str, Json]:
        listed = self._site.api.items(self._collection, labelSelector=self._site.selector)
        kind = {"kind": self._template["kind"]}  # which lists of built-in kinds leave out
        try:
            return {resource["metadata"]["name"]: resource | kind for resource in listed}
        except ApiRefusal as refusal:
            if refusal.status != 404:
                raise
            return {}  # its CRD has been removed, and all resources with it

    @cached_property
    def _template(self) -> Json:
        return manifests.template_of(self._batch)

    @cached_property
    def _adaptor(self) -> Adaptor:
        return adaptor_for(self._template, self._batch.shape.settings.adaptor)

    @cached_property
    def _secrets(self) -> list[bytes]:
        site = self._site
        keys = [site.secrets[name] for name in self._batch.shape.secrets.values()]
        return read_secrets(site.api, site.namespace, keys)

    @cached_property
    def _collection(self) -> str:
        version, kind = self._template["apiVersion"], self._template["kind"]
        served = self._site.api.get(path_of("", None, version).rstrip("/")) or {}
        for each in served.get("resources", ()):
            if each["kind"] == kind and each["namespaced"] and "/" not in each["name"]:
                return self._site.path(each["name"], version)
        raise _UnknownKind(
            f"kubernetes.manifest: the cluster has no namespaced kind {kind} in {version}; "
            "install its operator, or fix `apiVersion` and `kind`"
        )


class _UnknownKind(Refused):
    pass
