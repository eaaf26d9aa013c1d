"""What is known of each batch's pods: kept current by one watch, and checked by listing."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from sweepd.plugin import Json, TryLater
from sweepd_plugins.executors.kubernetes import names
from sweepd_plugins.executors.kubernetes.cluster.api import Api, Stream, path_of
from sweepd_plugins.executors.kubernetes.cluster.pods import Pod

WATCH_SECONDS = 60
"""The server ends a watch after this long, so a longer silence means a dead connection."""
_WAITING = (False, False, True)
_LISTING_SHARE = 1 / 30
"""Of the time, at most, goes to listing a batch while the watch is up."""


@dataclass
class _Known:
    pods: dict[str, Pod] = field(default_factory=dict)
    listing_due: float = 0.0


class PodWatch:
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
        """Those of a batch that has been listed, with the last state of any that are gone."""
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
                except TryLater:
                    version = None
                stop.wait(0.1 if version else 1)
        finally:
            finished.set()

    def _follow(self, version: str | None, stop: threading.Event) -> str | None:
        """Watch until the server ends it. Gives the version to go on from, unless that expired."""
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
        """Keep the newer state. True if it is news that cannot wait for the next poll."""
        with self._lock:
            known = self._batches.get(batch)
            if known is None:
                return True
            earlier = known.pods.get(pod.uid)
            if earlier and earlier.version > pod.version:
                return False
            pod = pod.after(earlier)
            known.pods[pod.uid] = replace(pod, gone=True) if earlier and earlier.gone else pod
            return _stage(pod) != (_stage(earlier) if earlier else _WAITING)


def _stage(pod: Pod) -> tuple[bool, bool, bool]:
    return bool(pod.started_at), pod.over, pod.alive


def _events(stream: Stream) -> Iterator[Json]:
    held = b""
    for chunk in stream:
        *lines, held = (held + chunk).split(b"\n")
        yield from map(json.loads, lines)
