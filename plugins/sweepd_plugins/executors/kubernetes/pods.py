"""Reads the state of pods, says what it means for their items, and keeps it current by a watch."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from sweepd.plugin import JobEnd, Json, TryLater
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, Stream, path_of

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
    """Return the reason and message of a condition, a container's state or an event."""
    return ": ".join(filter(None, [status.get("reason"), status.get("message", "").strip()]))


@dataclass(frozen=True, kw_only=True)
class Pod:
    """The parts of a pod's state that matter to its item."""

    name: str
    namespace: str
    uid: str
    version: int = field(compare=False)
    created: str
    index: int | None
    role: str = ""
    """Its place in its resource, such as `worker-1`. Unlike its name, every item has the same."""
    resource: str = ""
    """Its `names.RESOURCE` label."""
    job: str = ""
    """The role of the job that it belongs to, if its item has several."""
    is_companion: bool = False
    node: str
    phase: str
    is_ready: bool = False
    containers: dict[str, Json] = field(default_factory=dict)
    """Those that have started, each with its `restarts`, `running` and latest `exit_code`.

    Its `failures` hold the exit code and the time of those of its last two ends that failed.
    """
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
            resource=labels.get(names.RESOURCE, ""),
            is_companion=names.COMPANION in labels,
            node=spec.get("nodeName", ""),
            is_ready=condition(pod, "Ready").get("status") == "True",
            containers=dict(_started_containers([*inits, *statuses])),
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
        """Tell whether the pod holds, or waits for, a place on a node."""
        return not self.gone and self.phase not in ("Succeeded", "Failed")

    @property
    def over(self) -> bool:
        """Tell whether the main container has finished, whatever its sidecars do."""
        return self.exit_code is not None or not self.alive

    @property
    def is_winding_up(self) -> bool:
        """Tell whether all its containers have ended, so that its node is about to end it."""
        return self.phase == "Running" and not any(x["running"] for x in self.containers.values())

    def after(self, earlier: "Pod | None") -> Self:
        # Having seen the end or the deletion come first is surer than their times.
        if earlier and self.kill_at and (earlier.kill_at or earlier.exit_code is not None):
            return replace(self, deleted_early=earlier.deleted_early)
        return self

    def as_of(self, now: float) -> Self:
        # A dead node never confirms that its pods are gone.
        if self.kill_at and not self.gone and now > self.kill_at + _UNCONFIRMED_SECONDS:
            return replace(self, gone=True, stranded=True)
        return self


def _started_containers(statuses: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    for each in statuses:
        running = "running" in each["state"]
        states = each.get("lastState", {}), each["state"]
        ends = [state["terminated"] for state in states if state.get("terminated")]
        if running or ends:
            failures = [
                [x["exitCode"], seconds(x.get("finishedAt"))] for x in ends if x["exitCode"]
            ]
            state = {"restarts": each.get("restartCount", 0), "running": running}
            state |= {"exit_code": ends[-1]["exitCode"] if ends else None, "failures": failures}
            yield each["name"], state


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
    """Delete the pods of dead nodes. Kubernetes waits until the node itself is deleted."""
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


START_PATIENCE_SECONDS = 120.0
"""The kubelet retries a failing pull or start by itself. After this long the attempt is charged."""

# Only what is true on every node rejects work. One node's own trouble can also say "not found".
_NO_SUCH_IMAGE = re.compile(
    r"^(InvalidImageName|ErrImageNeverPull)|^(ErrImagePull|ImagePullBackOff).*("
    r"failed to resolve (reference|image).*: not found|manifest for \S+ not found"
    r"|(manifest|name) unknown|repository (\S+ )?(does not exist|not found)"
    r"|access denied|unauthorized|forbidden|no match for platform)",
    re.IGNORECASE | re.DOTALL,
)
_BAD_SPEC = re.compile(
    r'^CreateContainerConfigError.*((secret|configmap) "[^"]+" not found|find key|runAs)'
)
_NO_TROUBLE = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff")
_KILLED = 137
_OWN_STORAGE_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral")
_NO_SUCH_PROGRAM = re.compile(
    r"^(StartError|ContainerCannotRun|CreateContainerError).*(exec: |executable file)"
)


def lacks_program(pod: Pod) -> bool:
    """Tell whether the program is missing. containerd reports an exit, and CRI-O a wait."""
    return bool(_NO_SUCH_PROGRAM.search(pod.exit_reason or pod.waiting))


def why_waiting(pod: Pod) -> str:
    return pod.unschedulable or pod.waiting or "waiting for a node to start the pod"


def ending(pod: Pod) -> JobEnd:
    """Return how a pod that is `over` ended."""
    code = pod.exit_code
    trouble = "" if pod.stopped else pod.trouble
    if trouble.startswith("DeadlineExceeded"):
        return JobEnd("timed_out" if pod.started_at else "expired", trouble, code)
    if _OWN_STORAGE_LIMIT.search(trouble):
        return JobEnd("failed", f"{trouble} Write less, or raise the limit", code)
    # Exit 0 proves nothing here: many programs answer TERM with it.
    if pod.deleted_early or pod.disruption:
        cause = f"evicted ({pod.disruption})" if pod.disruption else "deleted by someone else"
        return JobEnd("infra_failed", f"pod {pod.name} was {cause}")
    if trouble:
        return JobEnd("infra_failed", f"pod {pod.name} failed on {pod.node}: {trouble}")
    if pod.exit_reason.startswith("OOMKilled"):
        return JobEnd("out_of_memory", "OOMKilled: raise `resources.memory`", code)
    # Under cgroup v2 the kernel kills the whole container, and containerd can miss the reason.
    if code == _KILLED and pod.has_memory_limit and not pod.stopped:
        reason = "it was killed, most likely at its memory limit: raise `resources.memory`"
        return JobEnd("out_of_memory", reason, code)
    if code and pod.exit_reason.startswith("Unknown"):
        return JobEnd("infra_failed", f"node {pod.node} restarted while pod {pod.name} ran")
    if lacks_program(pod):
        return JobEnd("failed", pod.exit_reason or pod.waiting, 127)
    if code is None and pod.failed_init:
        return JobEnd("failed", f"init container {pod.failed_init!r} failed")
    if code is None:
        return JobEnd("lost", f"pod {pod.name} vanished, and how it ended is not known")
    if not pod.started_at:
        return JobEnd("infra_failed", pod.exit_reason)
    return plain_exit(pod)


def plain_exit(pod: Pod) -> JobEnd:
    code = pod.exit_code
    return JobEnd("failed", f"exit code {code}", code) if code else JobEnd("succeeded", "", 0)


class StartWatch:
    """A timer that tells when a waiting pod is never going to start."""

    def __init__(self) -> None:
        self._failing_since: dict[str, float] = {}

    def start_failure(self, pod: Pod) -> JobEnd | None:
        if lacks_program(pod):
            return ending(pod)
        if _BAD_SPEC.search(pod.waiting):
            return JobEnd("rejected", pod.waiting)
        if not pod.waiting or pod.waiting.startswith(_NO_TROUBLE):
            return None
        if _NO_SUCH_IMAGE.search(pod.waiting):
            fix = "check `image`, `image_pull_policy` and the pull secrets"
            return JobEnd("rejected", f"{pod.waiting}; {fix}")
        since = self._failing_since.setdefault(pod.uid, time.monotonic())
        if time.monotonic() - since >= START_PATIENCE_SECONDS:
            return JobEnd("infra_failed", pod.waiting)
        return None


_FRESH_SECONDS = 3.0
_MAX_FRESH_SECONDS = 30.0
_EVENTS_LISTING_SHARE = 1 / 200
"""The server has no cache or index for events, so listing them gets this share of the time."""
_USUAL_START_SECONDS = 5.0
_FULL_QUOTA = re.compile(r"exceeded quota|status unknown for quota")
_REFUSED_POD = re.compile(r"^FailedCreate.*(is forbidden|is invalid|denied the request)", re.DOTALL)


def is_full_quota(message: str) -> bool:
    """Tell whether a refusal is for a full quota, which passes as other work ends."""
    return bool(_FULL_QUOTA.search(message))


def is_refused_pod(warning: str) -> bool:
    """Tell whether a controller is trying to create a pod that the cluster will never admit."""
    is_new_namespace = 'serviceaccount "default" not found' in warning
    return bool(_REFUSED_POD.search(warning)) and not (is_full_quota(warning) or is_new_namespace)


class Warnings:
    """A namespace's warning events. One listing answers for all objects, for a while."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._path = path_of("events", namespace)
        self._latest: dict[str, str] = {}
        self._stale_at = 0.0

    def about(self, uid: str) -> str:
        if (began := time.monotonic()) >= self._stale_at:
            events = list(self._api.items(self._path, fieldSelector="type=Warning"))
            self._latest = {
                event["involvedObject"].get("uid"): explain(event)
                for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")
            }
            pause = min((time.monotonic() - began) / _EVENTS_LISTING_SHARE, _MAX_FRESH_SECONDS)
            self._stale_at = time.monotonic() + max(pause, _FRESH_SECONDS)
        return self._latest.get(uid, "")

    def why_waiting(self, pod: Pod) -> str:
        # A pod whose volume cannot be mounted says only `ContainerCreating`.
        slow = self._api.now() - (seconds(pod.created) or 0) > _USUAL_START_SECONDS
        if slow and pod.waiting in ("ContainerCreating", "PodInitializing"):
            warning = self.about(pod.uid)
            if warning and not warning.startswith("FailedScheduling"):
                return warning
        return why_waiting(pod)

    def why_unready(self, pod: Pod) -> str:
        if not pod.started_at:
            return self.why_waiting(pod)
        return self.about(pod.uid) or "its readiness probe has yet to succeed"


WATCH_SECONDS = 60
"""The server ends a watch after this long, so a longer silence means a dead connection."""
_WAITING = (False, False)
_LISTING_SHARE = 1 / 30
"""Of the time, at most, goes to listing a batch while the watch is up."""


@dataclass
class _Known:
    pods: dict[str, Pod] = field(default_factory=dict)
    listing_due: float = 0.0


class PodWatch:
    """What is known of each batch's pods, kept current by one watch and checked by listing."""

    def __init__(self, api: Api, wake: Callable[[str | None], None], interval: float) -> None:
        self._api = api
        self._wake = wake
        self._interval = interval
        self._lock = threading.Lock()
        self._batches: dict[str, _Known] = {}
        self._streams: dict[threading.Event, Stream] = {}
        """By their stop events: one watch may begin before the last has quite ended."""

    def listing_is_due(self, batch: str) -> bool:
        known = self._batches.get(batch)
        return not known or not self._streams or time.monotonic() >= known.listing_due

    def list(self, batch: str, namespace: str) -> None:
        began = time.monotonic()
        with self._lock:
            known = self._batches.setdefault(batch, _Known())
        listed, version = set(), 0
        selector = f"{names.BATCH}={batch}"
        for page in self._api.pages(path_of("pods", namespace), labelSelector=selector):
            version = int(page["metadata"]["resourceVersion"])
            for pod in map(Pod.read, page["items"]):
                listed.add(pod.uid)
                self._note(batch, pod)
        with self._lock:
            for uid, pod in known.pods.items():
                if uid not in listed and pod.version <= version:
                    known.pods[uid] = replace(pod, gone=True)
        now = time.monotonic()
        pause = min((now - began) / _LISTING_SHARE, 10 * self._interval)
        known.listing_due = now + max(self._interval, pause)

    def pods(self, batch: str) -> tuple[Pod, ...]:
        """Return the pods of a listed batch, with the last state of any that are gone."""
        now = self._api.now()
        with self._lock:
            return tuple(pod.as_of(now) for pod in self._batches[batch].pods.values())

    def forget(self, batch: str) -> None:
        with self._lock:
            self._batches.pop(batch, None)

    def run(self, stop: threading.Event) -> None:
        finished = threading.Event()

        def interrupt_on_stop() -> None:
            while not finished.wait(0.2):
                if stop.is_set() and (stream := self._streams.get(stop)):
                    stream.interrupt()

        threading.Thread(target=interrupt_on_stop, name="kubernetes-watch", daemon=True).start()
        version = None
        try:
            while not stop.is_set():
                try:
                    version = self._follow(version, stop)
                except (TryLater, ApiRefusal):  # polls list the pods meanwhile, and report errors
                    version = None
                stop.wait(0.1 if version else 1)
        finally:
            finished.set()

    def _follow(self, version: str | None, stop: threading.Event) -> str | None:
        """Watch until the server hangs up. Return the version to go on from, unless it expired."""
        path = path_of("pods", self._api.namespace)
        missed_something = version is None
        if version is None:
            page = self._api.get(path, labelSelector=names.BATCH, limit=1)
            version = page["metadata"]["resourceVersion"] if page else ""
        self._streams[stop] = stream = self._api.stream(
            path,
            silence=WATCH_SECONDS * 1.25,
            watch="true",
            labelSelector=names.BATCH,
            resourceVersion=version,
            allowWatchBookmarks="true",
            timeoutSeconds=WATCH_SECONDS,
        )
        try:
            if missed_something:
                with self._lock:
                    for known in self._batches.values():
                        known.listing_due = 0.0
                self._wake(None)
            for event in _events(stream):
                if event["type"] == "ERROR":
                    return None
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    batch = metadata.get("labels", {}).get(names.BATCH, "")
                    pod = replace(Pod.read(event["object"]), gone=event["type"] == "DELETED")
                    if self._note(batch, pod):
                        self._wake(batch)
            return version
        finally:
            del self._streams[stop]

    def _note(self, batch: str, pod: Pod) -> bool:
        """Keep a pod's newer state, and tell whether that news cannot wait for the next poll."""
        with self._lock:
            known = self._batches.get(batch)
            if known is None:
                return True
            earlier = known.pods.get(pod.uid)
            if earlier and earlier.version > pod.version:
                return False
            pod = pod.after(earlier)
            known.pods[pod.uid] = replace(pod, gone=True) if earlier and earlier.gone else pod
            return _progress(pod) != (_progress(earlier) if earlier else _WAITING)


def _progress(pod: Pod) -> tuple[bool, bool]:
    return bool(pod.started_at), pod.over


def _events(stream: Stream) -> Iterator[Json]:
    held = b""
    for chunk in stream:
        *lines, held = (held + chunk).split(b"\n")
        yield from map(json.loads, lines)
