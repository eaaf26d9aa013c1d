"""What a pod's state means for its item, in words that a person can act on."""

import re
import time

from sweepd.plugin import JobEnd
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod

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
    """containerd reports this as an exit, and CRI-O as a wait."""
    return bool(_NO_SUCH_PROGRAM.search(pod.exit_reason or pod.waiting))


def why_waiting(pod: Pod) -> str:
    return pod.unschedulable or pod.waiting or "waiting for a node to start the pod"


def ending(pod: Pod) -> JobEnd:
    """How a pod that is `over` ended."""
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
    """Tells when a waiting pod is never going to start."""

    def __init__(self) -> None:
        self._failing_since: dict[str, float] = {}

    def dead_end(self, pod: Pod) -> JobEnd | None:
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
