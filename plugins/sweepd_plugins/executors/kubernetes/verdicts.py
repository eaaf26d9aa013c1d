"""Judges how an item's jobs have ended, by their status, their pods and their companions' pods."""

from collections import Counter
from collections.abc import Sequence

from sweepd.plugin import JobEnd, Json
from sweepd_plugins.executors.kubernetes.adaptors import ResourceStatus
from sweepd_plugins.executors.kubernetes.pods import Pod, ending

_REPLICATED_KINDS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
LINGER_SECONDS = 2
"""A server that has failed its client may take this long to exit, as when it dumps core."""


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


def are_ready(companions: Sequence[Json], pods: Sequence[Pod]) -> bool:
    """Tell whether these resources have all their pods, and each is ready or has succeeded."""
    replicated = (each for each in companions if each["kind"] in _REPLICATED_KINDS)
    wanted: int = sum(each["spec"].get("replicas", 1) for each in replicated)
    return len(pods) >= wanted and all(pod.is_ready or pod.phase == "Succeeded" for pod in pods)


def companion_failure(companions: Sequence[Pod], job_pods: Sequence[Pod]) -> JobEnd | None:
    """Find a companion's pod that has died, other than of being stopped after the jobs."""
    jobs_ended_at = max((pod.finished_at or 0 for pod in job_pods), default=0)
    for pod in companions:
        if (pod.over or pod.kill_at) and (pod.disruption or not pod.stopped):
            if (end := ending(pod)).outcome != "succeeded":
                return JobEnd(end.outcome, f"its companion {pod.name} ended: {end.reason}")
            continue
        # The kubelet restarts a Deployment's containers in place, so its pod never fails.
        for name, state in pod.containers.items():
            for code, time in state["failures"]:
                if not pod.stopped or (time and time <= jobs_ended_at + LINGER_SECONDS):
                    where = "" if name == pod.container else f" in container {name!r}"
                    reason = f"its companion {pod.name} ended: exit code {code}{where}"
                    return JobEnd("failed", reason)
    return None
