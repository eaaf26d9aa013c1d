"""Whether a resource has ended, and how, from its own status and its pods'."""

from collections import Counter
from collections.abc import Sequence

from sweepd.plugin import JobEnd, Json
from sweepd_plugins.executors.kubernetes.cluster.diagnosis import ending
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod
from sweepd_plugins.executors.kubernetes.per_item.adaptors import Reading


def with_job_shortcut(reading: Reading, job: Json, pods: Sequence[Pod]) -> Reading:
    """A Job waits for sidecars, and for its controller. The main containers tell sooner."""
    spec = job["spec"]
    if reading.succeeded or reading.failure or not pods or "podFailurePolicy" in spec:
        return reading
    ends = [ending(pod) for pod in pods if pod.over]
    successes = sum(end.outcome == "succeeded" for end in ends)
    if len(ends) - successes > spec["backoffLimit"]:
        return Reading(False, "Job failed", reading.pods)
    done = len(ends) == len(pods) and successes >= spec.get("completions", 1)
    return Reading(done, "", reading.pods)


def successes_needed(job: Json) -> int:
    """How many of a Job's pods must succeed, at the least, for it to complete."""
    completions: int = job["spec"].get("completions", 1)
    return min(completions, 1) if "successPolicy" in job["spec"] else completions


def verdict(reading: Reading, pods: Sequence[Pod], needed: int = 0) -> JobEnd | None:
    """`needed` pods must be seen to succeed. Some operators delete theirs, so it can be none."""
    if reading.succeeded:
        return _doubt(pods, needed) or JobEnd("succeeded", exit_code=0)
    if not reading.failure:
        return None
    if "DeadlineExceeded" in reading.failure:
        return JobEnd("timed_out", reading.failure)

    def remoteness(failed: tuple[Pod, JobEnd]) -> int:
        """When one pod is lost its peers exit with errors, and then the controller deletes more."""
        pod, end = failed
        if end.outcome == "out_of_memory" or pod.disruption:
            return 0
        return 2 if pod.deleted_early or end.outcome == "lost" else 1

    # A controller can count a pod as failed as soon as its deletion begins.
    ends = [(pod, ending(pod)) for pod in pods if pod.over or pod.deleted_early]
    failures = [(pod, end) for pod, end in reversed(ends) if end.outcome != "succeeded"]
    if not failures:
        return JobEnd("failed", reading.failure)
    _, cause = min(failures, key=remoteness)
    return JobEnd(cause.outcome, f"{reading.failure}: {cause.reason}", cause.exit_code)


def _doubt(pods: Sequence[Pod], needed: int) -> JobEnd | None:
    """A controller takes any exit 0 for success, even one that answers a deletion's TERM."""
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


def counted(pods: Sequence[Pod], end: JobEnd) -> list[Pod]:
    """The pods whose work is the result: of a success, not those that failed and were replaced."""
    started = [pod for pod in pods if pod.started_at]
    if end.outcome != "succeeded":
        return started
    return [pod for pod in started if pod.exit_code == 0 and not was_cut_short(pod)] or [
        pod for pod in started if not pod.exit_code
    ]


def was_cut_short(pod: Pod) -> bool:
    return ending(pod).outcome == "infra_failed"


def run_time(pods: Sequence[Pod], now: float | None = None) -> float | None:
    """In whole seconds, which is all that Kubernetes records. Without `now`, only once known."""
    starts = [pod.started_at for pod in pods if pod.started_at]
    finishes = [pod.finished_at or (None if pod.over else now) for pod in pods if pod.started_at]
    known = [finish for finish in finishes if finish]
    if not known or (now is None and len(known) < len(finishes)):
        return None
    return max(known) - min(starts)
