"""A batch as one resource for each task: from a manifest, or where the image has no shell."""

import contextlib
import threading
from collections.abc import Iterator, Sequence, Set
from functools import cached_property

from sweepd.plugin import JobEnd, Json, Observation, Refused
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.cluster.api import ApiRefusal, path_of
from sweepd_plugins.executors.kubernetes.cluster.events import is_full_quota
from sweepd_plugins.executors.kubernetes.cluster.secrets import read_secrets
from sweepd_plugins.executors.kubernetes.per_item import bodies
from sweepd_plugins.executors.kubernetes.per_item.adaptors import adaptor_for, read
from sweepd_plugins.executors.kubernetes.per_item.resource import Resource, list_pods
from sweepd_plugins.executors.kubernetes.settings import Adaptor
from sweepd_plugins.executors.kubernetes.site import Site
from sweepd_plugins.executors.kubernetes.tuning import held_nodes


class Resources:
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
            list_pods(site, site.selector)  # also those whose logs the adaptor does not read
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
                if choice := read(self._adaptor, each).pods:
                    list_pods(site, choice.selector, choice.name_parts)
        left = [*listed, *(pod.name for pod in list_pods(site, site.selector))]
        return f"waiting for {left[0]} to be deleted" if left else ""

    def _advance(self, position: int, present: Json | None, cancelled: bool) -> Observation | None:
        resource = self._open(position)
        if not present and not resource.was_created and not resource.end:
            if cancelled and self._site.doubt.remains:
                return None
            if not cancelled:
                try:
                    task = self._batch.tasks[position]
                    body = bodies.body_for(self._site, self._template, self._adaptor, task)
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
        return bodies.template_of(self._batch)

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
