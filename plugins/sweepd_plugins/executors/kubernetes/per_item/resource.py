"""One task that is a resource of its own, from its creation to its result."""

from collections.abc import Sequence
from dataclasses import asdict

from sweepd.plugin import JobEnd, Json, Observation, Refused, Task, launcher
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.cluster.diagnosis import StartWatch, ending
from sweepd_plugins.executors.kubernetes.cluster.events import is_refused_pod
from sweepd_plugins.executors.kubernetes.cluster.pods import (
    Pod,
    clear_stranded,
    load_json,
    save_json,
    stop,
)
from sweepd_plugins.executors.kubernetes.per_item import adaptors, judging
from sweepd_plugins.executors.kubernetes.per_item.podlogs import PodLogs
from sweepd_plugins.executors.kubernetes.settings import Adaptor
from sweepd_plugins.executors.kubernetes.site import Site


class Resource:
    """Its end is written down before it is deleted, so that it can be reported again."""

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
        """`nodes`, if there are any, are the tuned ones, where its pods must run."""
        try:
            reading = adaptors.read(self._adaptor, resource) if resource else None
        except Refused as refusal:
            reading = None
            self.conclude(self.end or JobEnd("rejected", str(refusal)))
        self.logs.update(self._list_pods(reading.pods) if reading and reading.pods else ())
        pods = self.logs.pods
        all_read = self.logs.advance()
        if self.end is None:
            end = _off_tuned_nodes(pods, nodes) or self._judge(resource, reading, pods, cancelled)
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
        """In the foreground, so that it can be seen for as long as any pod of it can."""
        if resource and not resource["metadata"].get("deletionTimestamp"):
            self._site.api.delete(self._path, propagation="Foreground")

    def _list_pods(self, choice: adaptors.PodChoice) -> list[Pod]:
        return list_pods(self._site, choice.selector, choice.name_parts, self._adaptor.container)

    def _judge(
        self,
        resource: Json | None,
        reading: adaptors.Reading | None,
        pods: Sequence[Pod],
        cancelled: bool,
    ) -> JobEnd | None:
        deleted = JobEnd("lost", f"{self.name} was deleted by someone else")
        if resource is None or reading is None:
            if cancelled:
                return JobEnd("cancelled")
            return deleted if self._absences.missing(self.name) else None
        needed = 0
        if self._adaptor is adaptors.JOB:
            needed = judging.successes_needed(resource)
            reading = judging.with_job_shortcut(reading, resource, pods)
            for pod in pods:
                if pod.over and ending(pod).outcome != "succeeded":
                    stop(self._site.api, pod)  # or a sidecar would hold up the Job's next try
        end = judging.verdict(reading, pods, needed)
        if end is None and cancelled:
            return JobEnd("cancelled")
        if end is None and resource["metadata"].get("deletionTimestamp"):
            return deleted
        return self._overdue(pods) or end or self._dead_end(resource, pods)

    def _overdue(self, pods: Sequence[Pod]) -> JobEnd | None:
        shape = self._site.batch.shape
        # A second is added, since both times are rounded to one.
        if (
            shape.timeout
            and (judging.run_time(pods, self._site.api.now()) or 0) > shape.timeout + 1
        ):
            return JobEnd("timed_out", f"it ran past the timeout of {shape.timeout:g}s")
        if shape.idle_timeout and self.logs.silence > shape.idle_timeout:
            return JobEnd("timed_out", f"it printed nothing for {shape.idle_timeout:g}s")
        return None

    def _dead_end(self, resource: Json, pods: Sequence[Pod]) -> JobEnd | None:
        if not pods:
            warning = self._site.warnings.about(resource["metadata"]["uid"])
            return JobEnd("rejected", warning) if is_refused_pod(warning) else None
        waiting = (pod for pod in pods if not pod.started_at and not pod.over)
        return next(filter(None, map(self._starts.dead_end, waiting)), None)

    def _why_waiting(self, resource: Json, pods: Sequence[Pod]) -> str:
        if pods:
            return self._site.warnings.why_waiting(pods[-1])
        warning = self._site.warnings.about(resource["metadata"]["uid"])
        return warning or f"waiting for the {resource['kind']} controller to create its pods"

    def _result(self, end: JobEnd, pods: Sequence[Pod], secrets: Sequence[bytes]) -> Observation:
        counted = judging.counted(pods, end)
        result = Observation(
            position=self._position,
            state="ended",
            outcome=end.outcome,
            reason=end.reason,
            exit_code=end.exit_code,
            external_id=self.name,
            host=counted[0].node if counted else "",
            wall_time=judging.run_time(counted),
        )
        self.logs.attach_to(result, counted, secrets)
        return result


def list_pods(
    site: Site, selector: str, name_parts: Sequence[str] = (), container: str | None = None
) -> list[Pod]:
    """Those that are stranded are cleared away, or their resource could never be deleted."""
    pods = [
        Pod.read(pod, container).as_of(site.api.now())
        for pod in site.api.items(site.path("pods"), labelSelector=selector)
        if all(part in pod["metadata"]["name"] for part in name_parts)
    ]
    clear_stranded(site.api, pods)
    return pods


def _off_tuned_nodes(pods: Sequence[Pod], nodes: Sequence[str]) -> JobEnd | None:
    """Some kinds hold no pod spec that sweepd could steer."""
    for pod in pods:
        if nodes and pod.node and pod.node not in nodes:
            fix = "select the nodes of `kubernetes.node_selector` in the manifest too"
            return JobEnd("rejected", f"pod {pod.name} is on untuned node {pod.node}; {fix}")
    return None
