"""What the two ways of running a batch share: where it runs, and creating things there once."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from sweepd.plugin import Batch, ExecutorContext, Json, Observation, Refused, TryLater
from sweepd_plugins.executors.kubernetes import SecretKey, names
from sweepd_plugins.executors.kubernetes import api as calls
from sweepd_plugins.executors.kubernetes.api import Api, ApiRefusal, path_of, read_secrets
from sweepd_plugins.executors.kubernetes.pods import Pod, PodWatch, Warnings

JOB_API = "batch/v1"
JOB_TTL_SECONDS = 7 * 86400
"""A backstop for a daemon that never comes back."""


class Driver(Protocol):
    def launch(self, cancelled: Set[int]) -> None:
        """Create the work, or adopt it."""

    def poll(self, pending: Set[int], cancelled: Set[int]) -> Sequence[Observation]:
        """Report on the `pending` positions. `cancelled` holds the numbers of jobs."""

    def log(self, position: int, offset: int) -> Iterator[bytes]: ...

    def remove(self) -> str:
        """Delete what was created, and return what is still to go, if anything."""


class NameTaken(Refused):
    """Another item has a resource of this name, and will delete it when it has ended."""


class UnconfirmedCreate:
    """A mark on disk for a create call that got no answer, and so may yet take effect."""

    def __init__(self, mark: Path) -> None:
        self._mark = mark
        self._since = time.monotonic() if mark.exists() else None

    @property
    def may_take_effect(self) -> bool:
        return self._since is not None and time.monotonic() < self._since + calls.CALL_SECONDS

    @contextlib.contextmanager
    def during(self) -> Iterator[None]:
        self._mark.parent.mkdir(parents=True, exist_ok=True)
        self._mark.touch()
        try:
            yield
        except Refused:
            self._clear()
            raise
        except BaseException:
            self._since = time.monotonic()
            raise
        self._clear()

    def _clear(self) -> None:
        if not self.may_take_effect:
            self._mark.unlink(missing_ok=True)


@dataclass(frozen=True, kw_only=True)
class Site:
    batch: Batch
    api: Api
    namespace: str
    context: ExecutorContext
    secrets: Mapping[str, SecretKey]
    watch: PodWatch
    warnings: Warnings
    folder: Path
    unconfirmed: UnconfirmedCreate

    @property
    def selector(self) -> str:
        return f"{names.BATCH}={self.batch.name}"

    @cached_property
    def can_be_tuned(self) -> bool:
        """Tell whether the cluster has the Node Tuning Operator, which anyone may ask."""
        return self.api.get(f"/apis/{names.TUNED_API}") is not None

    @cached_property
    def secret_values(self) -> list[bytes]:
        """Return the sweep's secrets, to mask them in logs that do not pass the launcher."""
        keys = [self.secrets[name] for name in self.batch.shape.secrets.values()]
        return read_secrets(self.api, self.namespace, keys)

    def path(self, plural: str, api_version: str = "v1") -> str:
        return path_of(plural, self.namespace, api_version)

    def wake(self) -> None:
        self.context.wake(self.batch.name)

    def why_waiting(self, pod: Pod) -> str:
        why = self.warnings.why_waiting(pod)
        if pod.unschedulable and (avoided := ", ".join(self.batch.avoid_hosts)):
            return f"`apart = true` needs a node besides {avoided}; add one, or remove it: {why}"
        return why

    def create(self, path: str, body: Json) -> Json:
        # The name is fixed, so an earlier call's object is found and taken over.
        name = body["metadata"]["name"]
        # Looking first matters: a full quota is reported even for a name that exists.
        found = self.api.get(f"{path}/{name}")
        if found is None:
            try:
                with self.unconfirmed.during():
                    return self.api.create(path, body)
            except ApiRefusal as refusal:
                if refusal.status != 409:
                    raise
                # With no such object, the conflict was over the count in a quota.
                if (found := self.api.get(f"{path}/{name}")) is None:
                    raise TryLater(str(refusal)) from None
        labels, what = found["metadata"].get("labels", {}), f"{body['kind']} {name}"
        if labels.get(names.RESOURCE) not in (None, body["metadata"]["labels"].get(names.RESOURCE)):
            raise NameTaken(f"waiting for {what}, which an item of run {labels.get(names.RUN)} has")
        if labels.get(names.BATCH) != self.batch.name:
            raise Refused(f"{what} exists, and is not this batch's; delete it, or rename one")
        return found
