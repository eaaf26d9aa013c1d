"""The little of a pod that matters, and stopping one."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from sweepd.plugin import Json
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.cluster.api import Api, ApiRefusal, path_of

_INDEX = "batch.kubernetes.io/job-completion-index"
_ROLE_LABELS = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "jobset.sigs.k8s.io/job-index",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/replica-index",
)
_CONFIRMING_SECONDS = 60
"""The kubelet deletes a pod again once it has stopped it, which moves the time of deletion."""
_UNCONFIRMED_SECONDS = 60
"""How long past its grace period a deleted pod may stay before its node is taken for dead."""


def seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def condition(resource: Json, kind: str) -> Json:
    conditions = resource.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == kind), {})


def explain(status: Json) -> str:
    """The reason and message of a condition, a container's state or an event."""
    return ": ".join(filter(None, [status.get("reason"), status.get("message", "").strip()]))


@dataclass(frozen=True, kw_only=True)
class Pod:
    name: str
    namespace: str
    uid: str
    version: int = field(compare=False)
    created: str
    index: int | None
    role: str = ""
    """Its place in its resource, such as `worker-1`. Unlike its name, every item has the same."""
    node: str
    phase: str
    trouble: str
    """The pod's own reason and message, as for an eviction by the kubelet."""
    disruption: str
    unschedulable: str
    waiting: str
    """Why the main container, or one that comes before it, has not started."""
    failed_init: str
    kill_at: float | None
    """Set once it is being deleted."""
    deleted_early: bool
    """The deletion came, or may have come, before the main container's end."""
    stopped: bool
    """`stop` has been called on it."""
    gone: bool = False
    stranded: bool = False
    """It counts as gone, but is still there: its node has never confirmed its deletion."""

    container: str
    """The main one, which the rest is about."""
    restarts: int
    has_memory_limit: bool = False
    image: str
    started_at: float | None
    finished_at: float | None
    exit_code: int | None
    exit_reason: str

    @classmethod
    def read(cls, pod: Json, container: str | None = None) -> Self:
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        annotations = metadata.get("annotations", {})
        present = [each["name"] for each in spec["containers"]]
        wanted = container or annotations.get(names.DEFAULT_CONTAINER)
        container = wanted if wanted in present else present[0]
        resources = spec["containers"][present.index(container)].get("resources", {})
        statuses = status.get("containerStatuses", ())
        main: Json = next((each for each in statuses if each["name"] == container), {})
        inits = status.get("initContainerStatuses", [])
        state = main.get("state", {})
        ended = state.get("terminated", {})
        if ended.get("reason") == "ContainerStatusUnknown":  # its exit code is made up
            ended = {}
        waits = [each["state"].get("waiting", {}) for each in (*inits, {"state": state})]
        failed = [each for each in inits if each["state"].get("terminated", {}).get("exitCode")]
        scheduled = condition(pod, "PodScheduled")
        disruption = condition(pod, "DisruptionTarget")
        kill_at = seconds(metadata.get("deletionTimestamp"))
        grace = metadata.get("deletionGracePeriodSeconds", 0)
        finished_at = seconds(ended.get("finishedAt"))
        labels = metadata.get("labels", {})
        role = [*map(labels.get, _ROLE_LABELS), annotations.get(_INDEX)]
        return cls(
            name=metadata["name"],
            namespace=metadata["namespace"],
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            created=metadata["creationTimestamp"],
            index=int(annotations[_INDEX]) if _INDEX in annotations else None,
            role="-".join(filter(None, role)),
            node=spec.get("nodeName", ""),
            phase=status.get("phase", "Pending"),
            trouble=explain(status),
            disruption=explain(disruption) if disruption.get("status") == "True" else "",
            unschedulable=explain(scheduled) if scheduled.get("status") == "False" else "",
            waiting=next(filter(None, map(explain, waits)), ""),
            failed_init=failed[0]["name"] if failed else "",
            kill_at=kill_at,
            deleted_early=kill_at is not None
            and (finished_at or kill_at) > kill_at - grace - _CONFIRMING_SECONDS,
            stopped=spec.get("activeDeadlineSeconds") == 1,
            container=container,
            restarts=main.get("restartCount", 0),
            has_memory_limit="memory" in resources.get("limits", {}),
            image=main.get("imageID", ""),
            # A container that could not start is said to have done so in 1970.
            started_at=seconds((ended or state.get("running", {})).get("startedAt")) or None,
            finished_at=finished_at,
            exit_code=ended.get("exitCode"),
            exit_reason=explain(ended),
        )

    @classmethod
    def load(cls, file: Path) -> Self | None:
        saved = load_json(file)
        return cls(**saved) if saved else None

    def save(self, file: Path) -> None:
        save_json(file, asdict(self))

    @property
    def path(self) -> str:
        return f"{path_of('pods', self.namespace)}/{self.name}"

    @property
    def alive(self) -> bool:
        """It holds, or waits for, a place on a node."""
        return not self.gone and self.phase not in ("Succeeded", "Failed")

    @property
    def over(self) -> bool:
        """The main container will do no more, whatever its sidecars do."""
        return self.exit_code is not None or not self.alive

    def after(self, earlier: "Pod | None") -> Self:
        """Having seen the end or the deletion come first is surer than their times."""
        if earlier and self.kill_at and (earlier.kill_at or earlier.exit_code is not None):
            return replace(self, deleted_early=earlier.deleted_early)
        return self

    def as_of(self, now: float) -> Self:
        """A dead node never confirms that its pods are gone."""
        if self.kill_at and not self.gone and now > self.kill_at + _UNCONFIRMED_SECONDS:
            return replace(self, gone=True, stranded=True)
        return self


def load_json(file: Path) -> Json | None:
    try:
        content: Json = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return content


def save_json(file: Path, content: Json) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(file)


def stop(api: Api, pod: Pod) -> None:
    """End a pod and keep its log: a passed deadline kills as a deletion does, but leaves it."""
    if pod.stopped or pod.kill_at or not pod.alive:
        return
    if pod.started_at:
        api.patch(pod.path, {"spec": {"activeDeadlineSeconds": 1}})
    else:
        api.delete(pod.path)


def discard(api: Api, pod: Pod) -> None:
    """Free the place of a pod from which nothing more is wanted."""
    if pod.alive and not pod.kill_at:
        api.delete(pod.path, gracePeriodSeconds=1)


def clear_stranded(api: Api, pods: Iterable[Pod]) -> None:
    """Kubernetes does this only once a dead node is deleted. Until then their owners wait."""
    for pod in pods:
        if pod.stranded:
            if pod.phase not in ("Succeeded", "Failed"):
                _mark_failed(api, pod)
            api.delete(pod.path, gracePeriodSeconds=0)


def _mark_failed(api: Api, pod: Pod) -> None:
    try:
        api.patch(f"{pod.path}/status", {"status": {"phase": "Failed"}})
    except ApiRefusal:
        # A role may lack that right. Then the Job never counts the pod, and starts a twin.
        api.patch(pod.path, {"metadata": {"finalizers": None}})
