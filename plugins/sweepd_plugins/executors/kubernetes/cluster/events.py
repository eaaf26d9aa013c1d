"""Reasons that Kubernetes gives nowhere but in events."""

import re
import time

from sweepd_plugins.executors.kubernetes.cluster.api import Api, path_of
from sweepd_plugins.executors.kubernetes.cluster.diagnosis import why_waiting
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod, explain, seconds

_FRESH_SECONDS = 3.0
_MAX_FRESH_SECONDS = 30.0
_EVENTS_PER_SECOND = 20
"""The server has no cache or index for events, so a long list is asked for less often."""
_USUAL_START_SECONDS = 5.0
_FULL_QUOTA = re.compile(r"exceeded quota|status unknown for quota")
_REFUSED_POD = re.compile(r"^FailedCreate.*(is forbidden|is invalid|denied the request)", re.DOTALL)


def is_full_quota(message: str) -> bool:
    """Unlike other refusals, this one passes as other work ends."""
    return bool(_FULL_QUOTA.search(message))


def is_refused_pod(warning: str) -> bool:
    """A controller is trying to create a pod that the cluster will never admit."""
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
        if time.monotonic() >= self._stale_at:
            events = list(self._api.items(self._path, fieldSelector="type=Warning"))
            self._latest = {
                event["involvedObject"].get("uid"): explain(event)
                for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")
            }
            pause = min(len(events) / _EVENTS_PER_SECOND, _MAX_FRESH_SECONDS)
            self._stale_at = time.monotonic() + max(pause, _FRESH_SECONDS)
        return self._latest.get(uid, "")

    def why_waiting(self, pod: Pod) -> str:
        """A pod whose volume cannot be mounted says only `ContainerCreating`."""
        slow = self._api.now() - (seconds(pod.created) or 0) > _USUAL_START_SECONDS
        if slow and pod.waiting in ("ContainerCreating", "PodInitializing"):
            warning = self.about(pod.uid)
            if warning and not warning.startswith("FailedScheduling"):
                return warning
        return why_waiting(pod)
