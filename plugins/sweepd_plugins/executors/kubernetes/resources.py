"""Runs each task as resources of its own: from a manifest, or for an image with no shell.

A task's *jobs* are the resources that have an adaptor, and it ends when they do. The others, such
as a Service and its server, are its *companions*.
"""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from sweepd.plugin import JobEnd, Json, Observation, Refused, Task, launcher
from sweepd_plugins.executors.kubernetes import Adaptor, manifests, names, verdicts
from sweepd_plugins.executors.kubernetes.adaptors import (
    JOB_ADAPTOR,
    ResourceStatus,
    adaptors_for,
    read_status,
)
from sweepd_plugins.executors.kubernetes.api import ApiRefusal, path_of
from sweepd_plugins.executors.kubernetes.fetcher import Fetcher, with_absolute_folders
from sweepd_plugins.executors.kubernetes.logs import PodLogs
from sweepd_plugins.executors.kubernetes.pods import (
    Pod,
    StartWatch,
    clear_stranded,
    condition,
    ending,
    explain,
    is_full_quota,
    is_refused_pod,
    load_json,
    save_json,
    stop,
)
from sweepd_plugins.executors.kubernetes.side_logs import SideLogs
from sweepd_plugins.executors.kubernetes.site import NameTaken, Site
from sweepd_plugins.executors.kubernetes.tuning import held_nodes


class Kinds:
    """The kinds of resource that a batch's tasks have, and where the cluster keeps each."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._collections: dict[tuple[str, str], str] = {}

    @cached_property
    def templates(self) -> list[Json]:
        return manifests.templates_of(self._site.batch)

    @cached_property
    def adaptors(self) -> dict[str, Adaptor]:
        return adaptors_for(self.templates, self._site.batch.shape.settings.adaptor)

    @property
    def each(self) -> list[Json]:
        """Return each kind once, as its `apiVersion` and `kind`."""
        pairs = dict.fromkeys((each["apiVersion"], each["kind"]) for each in self.templates)
        return [{"apiVersion": version, "kind": kind} for version, kind in pairs]

    def jobs_among(self, resources: Sequence[Json]) -> list[Json]:
        return [each for each in resources if each["kind"] in self.adaptors]

    def collection(self, resource: Json) -> str:
        key = version, kind = resource["apiVersion"], resource["kind"]
        if key not in self._collections:
            served = self._site.api.get(path_of("", None, version).rstrip("/")) or {}
            for each in served.get("resources", ()):
                if each["namespaced"] and "/" not in each["name"]:
                    path = self._site.path(each["name"], version)
                    self._collections[version, each["kind"]] = path
        if key not in self._collections:
            raise _UnknownKind(
                f"kubernetes.manifest: the cluster has no namespaced kind {kind} in {version}; "
                "install its operator, fix `apiVersion` and `kind`, or create it beforehand"
            )
        return self._collections[key]

    def path(self, resource: Json) -> str:
        return f"{self.collection(resource)}/{resource['metadata']['name']}"

    def listed(self, kind: Json) -> list[Json]:
        """Return the batch's resources of a kind, less those that a controller has made."""
        try:
            found = list(
                self._site.api.items(self.collection(kind), labelSelector=self._site.selector)
            )
        except ApiRefusal as refusal:
            if refusal.status != 404:
                raise
            return []  # its CRD has been removed, and all resources with it
        # Lists of built-in kinds leave out each one's kind.
        return [each | kind for each in found if not _is_controlled(each)]


class _UnknownKind(Refused):
    pass


def _is_controlled(resource: Json) -> bool:
    return any(owner.get("controller") for owner in resource["metadata"].get("ownerReferences", ()))


def _title(resource: Json) -> str:
    return f"{resource['kind']} {resource['metadata']['name']}"


def _role(job: Json) -> str:
    return str(job["metadata"].get("annotations", {}).get(names.ROLE, ""))


@dataclass
class Present:
    """What the cluster has of one task, as one poll found it."""

    resources: list[Json] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    """Those that come from a pod template. An operator may make others."""

    @property
    def companions(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.is_companion]


class TaskResources:
    """One task's resources. Its end is saved before they are deleted, to be reported again."""

    def __init__(self, site: Site, kinds: Kinds, fetcher: Fetcher, task: Task) -> None:
        self._site, self._kinds, self._fetcher, self._task = site, kinds, fetcher, task
        self.name = names.resource_name(site.batch.name, task.position)
        self._folder = site.folder / str(task.position)
        self.logs = PodLogs(site, self._folder)
        self._side_logs = SideLogs(site, self._folder / "side")
        self._starts = StartWatch()
        self._absences = launcher.Absences(grace_seconds=1, polls=2)
        self._succeeded_at: float | None = None
        self.created = load_json(self._folder / "created")
        """None until all of them have been created. It then holds the uids of `companions`, and
        `is_stopping` once those are being stopped."""
        saved = load_json(self._folder / "end")
        self.end = JobEnd(**saved) if saved else None

    @cached_property
    def bodies(self) -> list[Json]:
        kinds, task = self._kinds, with_absolute_folders(self._task)
        bodies = manifests.bodies_for(self._site, kinds.templates, kinds.adaptors, task)
        if task.inputs:
            self._fetcher.add_to(manifests.pod_templates(bodies), task)
        return bodies

    def create(self, present: Present) -> None:
        """Create what is missing: the companions at once, and the jobs when those are ready."""
        kinds, resources = self._kinds, present.resources
        for body in self.bodies:
            is_first_job = body["kind"] in kinds.adaptors and not kinds.jobs_among(resources)
            if is_first_job and not verdicts.are_ready(resources, present.companions):
                return
            if _title(body) not in map(_title, resources):
                resources.append(self._site.create(kinds.collection(body), body))
        # Owned by a job, the companions go with it if the daemon never comes back.
        job = kinds.jobs_among(resources)[0]
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {key: job["metadata"][key] for key in ("name", "uid")}
        for each in resources:
            if each["kind"] not in kinds.adaptors:
                self._site.api.patch(kinds.path(each), {"metadata": {"ownerReferences": [owner]}})
        self._save_created({"companions": [pod.uid for pod in present.companions]})

    def _save_created(self, created: Json) -> None:
        save_json(self._folder / "created", created)
        self.created = created

    def conclude(self, end: JobEnd) -> None:
        save_json(self._folder / "end", asdict(end))
        self.end = end

    def observe(
        self, present: Present, cancelled: bool, nodes: Sequence[str], obstacle: str
    ) -> Observation | None:
        """Report on the task.

        `nodes` are the tuned ones, if any, where its pods must run. `obstacle` is what keeps one of
        its resources from being created.
        """
        if self.created and self.created.get("is_stopping"):
            # Controllers replace the pods that are stopped, and the new ones never served the item.
            served = self.created["companions"]
            own = [pod for pod in present.pods if not pod.is_companion or pod.uid in served]
            present = replace(present, pods=own)
        try:
            jobs = [
                (job, read_status(self._kinds.adaptors[job["kind"]], job))
                for job in self._kinds.jobs_among(present.resources)
            ]
        except Refused as refusal:
            jobs = []
            self.conclude(self.end or JobEnd("rejected", str(refusal)))
        chosen = [pod for job, status in jobs for pod in self._pods_of(job, status)]
        self.logs.update(chosen)
        pods = self.logs.pods
        if all(status.pods for _, status in jobs):
            self._side_logs.follow([*present.pods, *chosen], read_elsewhere=pods)
        all_read = self.logs.advance()
        if self.end is None:
            end = _off_tuned_nodes(pods, nodes) or self._judge(present, jobs, pods, cancelled)
            if end:
                self.conclude(end)
        if self.end and self._side_logs.finish():
            if all_read:
                return self._result(self.end, pods, present)
            if not all(pod.over for pod in pods) and self.logs.attached():
                self.delete(present)
        seen = Observation(position=self._task.position, state="running", external_id=self.name)
        if started := [pod for pod in pods if pod.started_at]:
            return replace(seen, host=started[0].node)
        if self.end or not (obstacle or present.resources):
            return None
        return replace(seen, state="queued", reason=obstacle or self._why_waiting(present, pods))

    def delete(self, present: Present) -> None:
        """Delete in the foreground, so that each resource stays visible as long as its pods."""
        for resource in present.resources:
            if not resource["metadata"].get("deletionTimestamp"):
                self._site.api.delete(self._kinds.path(resource), propagation="Foreground")

    def close(self) -> None:
        self.logs.close()
        self._side_logs.close()

    def _pods_of(self, job: Json, status: ResourceStatus) -> list[Pod]:
        if not (choice := status.pods):
            return []
        container, role = self._kinds.adaptors[job["kind"]].container, _role(job)
        return [
            replace(pod, job=role, role="-".join(filter(None, [role, pod.role])))
            for pod in list_pods(self._site, choice.selector, choice.name_parts, container)
            # The pods of an earlier item's job of the same name may not have gone yet.
            if pod.resource in ("", self.name) and not pod.is_companion
        ]

    def _judge(
        self,
        present: Present,
        jobs: Sequence[tuple[Json, ResourceStatus]],
        pods: Sequence[Pod],
        cancelled: bool,
    ) -> JobEnd | None:
        deleted = JobEnd("lost", f"{self.name} was deleted by someone else")
        is_whole = len(jobs) == len(self._kinds.jobs_among(self._kinds.templates))
        ends = [self._verdict(job, status, pods) for job, status in jobs]
        end = next((each for each in ends if each and each.outcome != "succeeded"), None)
        if is_whole and all(ends):
            end = end or ends[0]
        if end and end.outcome == "succeeded" and not self._stop_companions(present.companions):
            end = None
        if end is None and cancelled:
            return JobEnd("cancelled")
        if self.created is not None and not is_whole:
            return deleted if self._absences.missing(self.name) else None
        if end is None and any(job["metadata"].get("deletionTimestamp") for job, _ in jobs):
            return deleted
        return (
            self._overdue(pods)
            or verdicts.companion_failure(present.companions, pods)
            or self._companion_loss(present.companions)
            or end
            or self._start_failure(present, pods)
        )

    def _stop_companions(self, companions: Sequence[Pod]) -> bool:
        """Stop the companions of jobs that have succeeded, and tell whether all have ended.

        A client may exit with 0 as its server dies, and a busy node may report that death at any
        later time. Only a pod's final status shows for sure that it outlived the jobs.
        """
        if not (self.created and self.created.get("companions")):
            return True
        self._succeeded_at = self._succeeded_at or time.monotonic()
        # A second is added, since the times of the containers' ends are rounded to one.
        if time.monotonic() < self._succeeded_at + verdicts.LINGER_SECONDS + 1:
            return False
        if not self.created.get("is_stopping"):
            if self._companion_loss(companions):
                return False
            self._save_created(self.created | {"is_stopping": True})
        for pod in companions:
            stop(self._site.api, pod)
        return all(not pod.alive or pod.is_winding_up for pod in companions)

    def _companion_loss(self, companions: Sequence[Pod]) -> JobEnd | None:
        created = self.created or {}
        missing = set(created.get("companions", ())) - {pod.uid for pod in companions}
        if missing and not created.get("is_stopping"):  # a StatefulSet deletes its stopped pods
            return JobEnd("infra_failed", "a pod of its companions was deleted by someone else")
        return None

    def _verdict(self, job: Json, status: ResourceStatus, pods: Sequence[Pod]) -> JobEnd | None:
        pods = [pod for pod in pods if pod.job == _role(job)]
        if self._kinds.adaptors[job["kind"]] is not JOB_ADAPTOR:
            return verdicts.verdict(status, pods)
        for pod in pods:
            if pod.over and ending(pod).outcome != "succeeded":
                stop(self._site.api, pod)  # or a sidecar would hold up the Job's next try
        status = verdicts.with_job_shortcut(status, job, pods)
        return verdicts.verdict(status, pods, verdicts.successes_needed(job))

    def _overdue(self, pods: Sequence[Pod]) -> JobEnd | None:
        shape, run_time = self._site.batch.shape, verdicts.run_time(pods, self._site.api.now())
        # A second is added, since both times are rounded to one.
        if shape.timeout and (run_time or 0) > shape.timeout + 1:
            return JobEnd("timed_out", f"it ran past the timeout of {shape.timeout:g}s")
        if shape.idle_timeout and self.logs.silence > shape.idle_timeout:
            return JobEnd("timed_out", f"it printed nothing for {shape.idle_timeout:g}s")
        return None

    def _start_failure(self, present: Present, pods: Sequence[Pod]) -> JobEnd | None:
        if is_refused_pod(warning := self._warning(present, pods)):
            return JobEnd("rejected", warning)
        waiting = (x for x in (*pods, *present.companions) if not x.started_at and not x.over)
        return next(filter(None, map(self._starts.start_failure, waiting)), None)

    def _warning(self, present: Present, pods: Sequence[Pod]) -> str:
        """Return a controller's complaint about a resource that still lacks its pods."""
        lacking = present.resources
        if jobs := self._kinds.jobs_among(lacking):
            lacking = [job for job in jobs if all(pod.job != _role(job) for pod in pods)]
        complaints = (
            explain(condition(each, "ReplicaFailure"))
            or self._site.warnings.about(each["metadata"]["uid"])
            for each in lacking
        )
        return next(filter(None, complaints), "")

    def _why_waiting(self, present: Present, pods: Sequence[Pod]) -> str:
        if pods:
            return self._site.why_waiting(pods[-1])
        jobs = self._kinds.jobs_among(present.resources)
        # A passing complaint about a Service would hide the pod that is waited for.
        for pod in () if jobs else present.companions:
            if not pod.is_ready and not pod.over:
                why = self._site.warnings.why_unready(pod)
                return f"its companion {pod.name} is not ready: {why}"
        if warning := self._warning(present, pods):
            return warning
        if jobs:
            return f"waiting for the {jobs[0]['kind']} controller to create its pods"
        return "waiting for the pods of its companions to be created"

    def _result(self, end: JobEnd, pods: Sequence[Pod], present: Present) -> Observation:
        position = self._task.position
        for pod in (*pods, *present.companions):
            if end.outcome == "failed" and pod.containers.get(names.FETCHER, {}).get("exit_code"):
                printed = self._side_logs.text_of(pod, names.FETCHER)
                self.conclude(end := self._fetcher.failure(position, printed))
        counted = verdicts.counted_pods(pods, end)
        result = Observation(
            position=position,
            state="ended",
            outcome=end.outcome,
            reason=end.reason,
            exit_code=end.exit_code,
            external_id=self.name,
            host=counted[0].node if counted else "",
            wall_time=verdicts.run_time(counted),
        )
        self.logs.attach_to(result, counted, self._site.secret_values)
        self._side_logs.append_to(result)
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
    """The driver for a batch whose tasks each have resources of their own."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._batch = site.batch
        self._kinds = Kinds(site)
        self._fetcher = Fetcher(site)
        self._has_files = any(task.inputs for task in site.batch.tasks)
        self._lock = threading.Lock()
        self._opened: dict[int, TaskResources] = {}
        self._tuned_nodes: set[str] = set()

    def launch(self, cancelled: Set[int]) -> None:
        # What is wrong with the whole batch shows here, and in the poll's listing, before anything
        # is created.
        _ = self._site.secret_values
        self.poll({task.position for task in self._batch.tasks}, cancelled)

    def poll(self, pending: Set[int], cancelled: Set[int]) -> Sequence[Observation]:
        site, listed = self._site, self._list()
        if self._batch.shape.settings.tuning:
            self._tuned_nodes.update(held_nodes(site.api, self._batch))
        found: list[Observation | None] = []
        busy = 0
        for number, job in enumerate(self._batch.jobs):
            for task in job:
                present = listed[names.resource_name(self._batch.name, task.position)]
                if task.position not in pending:
                    self._retire(task.position, present)
                    continue
                is_cancelled, opened = number in cancelled, self._open(task.position)
                is_at_rest = not present.resources and not is_cancelled
                if is_at_rest and (busy >= self._batch.width or _awaits_turn(opened, listed)):
                    continue
                observation = self._advance(opened, present, is_cancelled)
                busy += observation is None or observation.state != "ended"
                found.append(observation)
        if self._has_files:
            self._fetcher.payload.renew_links()
        return list(filter(None, found))

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        return self._open(position).logs.so_far(offset, self._site.secret_values)

    def remove(self) -> str:
        for opened in list(self._opened.values()):
            opened.close()
        site, kinds = self._site, self._kinds
        left: list[Json] = []
        for kind in kinds.each:
            with contextlib.suppress(_UnknownKind):
                collection = kinds.collection(kind)
                site.api.delete(collection, propagation="Foreground", labelSelector=site.selector)
                left += kinds.listed(kind)
        site.api.delete(site.path("pods"), labelSelector=site.selector, gracePeriodSeconds=1)
        for job in kinds.jobs_among(left):  # an operator's pods may lack the batch's label
            with contextlib.suppress(Refused):
                if choice := read_status(kinds.adaptors[job["kind"]], job).pods:
                    list_pods(site, choice.selector, choice.name_parts)
        titles = [*map(_title, left), *(f"Pod {x.name}" for x in list_pods(site, site.selector))]
        if titles:
            return f"waiting for {titles[0]} to be deleted"
        if self._has_files:
            self._fetcher.payload.remove()
        return ""

    def _advance(
        self, opened: TaskResources, present: Present, cancelled: bool
    ) -> Observation | None:
        obstacle = ""
        if opened.created is None and not opened.end:
            if cancelled and self._site.unconfirmed.may_take_effect:
                return None
            if not cancelled:
                try:
                    opened.create(present)
                except Refused as refusal:
                    if isinstance(refusal, NameTaken) or is_full_quota(str(refusal)):
                        obstacle = str(refusal)
                    else:
                        opened.conclude(JobEnd("rejected", str(refusal)))
        return opened.observe(present, cancelled, sorted(self._tuned_nodes), obstacle)

    def _retire(self, position: int, present: Present) -> None:
        """Delete the resources of a task whose result is recorded."""
        if present.resources:
            self._open(position).delete(present)
        with self._lock:
            if opened := self._opened.pop(position, None):
                opened.close()

    def _open(self, position: int) -> TaskResources:
        with self._lock:
            if position not in self._opened:
                task = self._batch.tasks[position]
                self._opened[position] = TaskResources(self._site, self._kinds, self._fetcher, task)
            return self._opened[position]

    def _list(self) -> defaultdict[str, Present]:
        """Return what the cluster has of each task, by the task's `resource_name`."""
        found: defaultdict[str, Present] = defaultdict(Present)
        for kind in self._kinds.each:
            for resource in self._kinds.listed(kind):
                metadata = resource["metadata"]
                task = metadata["labels"].get(names.RESOURCE, metadata["name"])
                found[task].resources.append(resource)
        for pod in list_pods(self._site, self._site.selector):
            found[pod.resource].pods.append(pod)
        return found


def _awaits_turn(opened: TaskResources, listed: Mapping[str, Present]) -> bool:
    """Tell whether another task of the batch has a name that this one needs."""
    if opened.created is not None or opened.end:
        return False
    taken = {_title(each) for present in listed.values() for each in present.resources}
    try:
        return not taken.isdisjoint(map(_title, opened.bodies))
    except Refused:
        return False  # it is reported when they are to be created
