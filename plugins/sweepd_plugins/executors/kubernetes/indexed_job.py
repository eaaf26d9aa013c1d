"""Runs a batch as one Indexed Job, whose pods get the launcher by ConfigMap and run it."""

import base64
import contextlib
import math
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from sweepd.plugin import (
    Batch,
    Input,
    JobEnd,
    Json,
    ObjectStore,
    Observation,
    Refused,
    Storage,
    Task,
    TryLater,
    launcher,
)
from sweepd_plugins.executors.kubernetes import names, podspec
from sweepd_plugins.executors.kubernetes import pods as diagnosis
from sweepd_plugins.executors.kubernetes.logs import Follower
from sweepd_plugins.executors.kubernetes.pods import (
    Pod,
    StartWatch,
    clear_stranded,
    condition,
    discard,
    explain,
    is_refused_pod,
    lacks_program,
    stop,
)
from sweepd_plugins.executors.kubernetes.podspec import WORK
from sweepd_plugins.executors.kubernetes.site import JOB_API, JOB_TTL_SECONDS, Site
from sweepd_plugins.executors.staging import Staging

_INLINE_INPUT_BYTES = 512 * 1024
"""A batch with more than this sends its files through the bucket."""
_TABLE = "links-"
_TABLE_BYTES = 500_000
"""For what differs between URLs. The rest of a ConfigMap is room for what they share."""
_URL_OVERHEAD = 250
_SIGNATURE = re.compile(r"&X-Amz-Signature=\w+")
_SIGNER = re.compile(r"X-Amz-Credential=[^&]*")
"""The key and the day, so even lasting keys sign again long before a URL's week is over."""

# A table has lines `KEY SHARED URL`, and `SHARED QUERY` for a query that many URLs end with.
# It is read in one go, since it can be replaced at any moment.
_LOOK_UP = """sw_linked() {
sw_table=$(cat "%s/$2") && sw_link=$(printf '%%s\\n' "$sw_table" | grep "^$3 ") || return
sw_link=${sw_link#* } sw_how=$1
sw_query=$(printf '%%s\\n' "$sw_table" | grep "^${sw_link%%%% *} ") || return
shift 3
"$sw_how" "${sw_link#* }${sw_query#* }" "$@"
}"""


def holds_links(config_map: Mapping[str, str]) -> bool:
    return any(name.startswith(_TABLE) for name in config_map)


def links_prelude(mount: str) -> str:
    return _LOOK_UP % mount


class Links:
    """The presigned URLs of one batch. `fetch` and `send` need `links_prelude` in the transport.

    A URL dies with the keys that signed it, which for a role is within hours. So the launcher looks
    each one up when it needs it, in ConfigMaps that the kubelet keeps up to date.
    """

    def __init__(self, staging: Staging, batch: Batch) -> None:
        self._staging, self._batch = staging, batch
        self._signer: list[str] | None = None
        inputs = (file for task in batch.tasks for file in task.inputs if not file.uri)
        sizes = {file.digest: file.size for file in inputs}
        self.carries_files = sum(sizes.values()) > _INLINE_INPUT_BYTES

    def fetch(self, task: Task, file: Input) -> launcher.Command:
        # An object that has been replaced since it was keyed must not pass for the old one.
        condition = f'If-Match: "{file.digest}"' if file.uri else ""
        how, _, header = launcher.http_get("", condition)
        return ("sw_linked", how, *self._places["GET", self._staging.locate(task, file)], header)

    def send(self, task: Task) -> launcher.Command:
        how, _ = launcher.http_put("")
        return ("sw_linked", how, *self._places["PUT", self._staging.outputs_uri(task)])

    def tables(self) -> list[dict[str, str]]:
        """Return each table of URLs as the `binaryData` of a ConfigMap."""
        lines: dict[str, list[str]] = {}
        shared: dict[str, dict[str, str]] = {}
        for (method, uri), (table, key) in self._places.items():
            address, mark, query = self._staging.sign(method, uri).partition("?")
            if signature := _SIGNATURE.search(query):
                address += f"?{signature[0][1:]}"
                query = "&" + _SIGNATURE.sub("", query)
            else:
                address, query = address + mark + query, ""
            queries = shared.setdefault(table, {})
            name = queries.setdefault(query, f"q{len(queries)}")
            lines.setdefault(table, []).append(f"{key} {name} {address}\n")
        for table, queries in shared.items():
            lines[table] += [f"{name} {query}\n" for query, name in queries.items()]
        return [
            {table: base64.b64encode("".join(text).encode()).decode()}
            for table, text in lines.items()
        ]

    @contextlib.contextmanager
    def renewed(self) -> Iterator[list[dict[str, str]]]:
        """Give newly signed tables, or none if the signing keys are the same as last time."""
        probe = next(iter(self._places), None)
        signer = _SIGNER.findall(self._staging.sign(*probe)) if probe else []
        yield self.tables() if signer != self._signer else []
        self._signer = signer

    @cached_property
    def _places(self) -> dict[tuple[str, str], tuple[str, str]]:
        """Map each method and address to its table and key. This depends on the batch alone."""
        wanted = []
        for task in self._batch.tasks:
            files = (file for file in task.inputs if file.uri or self.carries_files)
            wanted += [("GET", self._staging.input_uri(file)) for file in files]
            if self._batch.shape.outputs:
                wanted.append(("PUT", self._staging.outputs_uri(task)))
        places, size = {}, 0
        for key, (method, uri) in enumerate(dict.fromkeys(wanted)):
            places[method, uri] = f"{_TABLE}{size // _TABLE_BYTES}", str(key)
            size += len(quote(uri)) + _URL_OVERHEAD
        return places


MOUNT = "/sweepd/payload"
CONFIG_MAP_BYTES = 1_000_000
_MAX_CONFIG_MAPS = 16
_NEEDS_S3 = 'set `type = "s3"` in the config\'s [storage]'


@dataclass(frozen=True)
class Payload:
    config_maps: list[dict[str, str]]
    """The `binaryData` of each. They are mounted together at `MOUNT`."""
    command: list[str]


def staging_for(batch: Batch, storage: Storage, scratch: Path) -> Staging | None:
    needed = batch.shape.has_inputs or batch.shape.outputs
    return Staging(storage, batch, scratch) if needed and isinstance(storage, ObjectStore) else None


def build_payload(batch: Batch, links: Links | None, scratch: Path) -> Payload:
    inputs = [(task, file) for task in batch.tasks for file in task.inputs]
    files = {file.digest: (task, file) for task, file in inputs if not file.uri}
    inline = not links or not links.carries_files
    if not links:
        _refuse_what_needs_s3([file for _, file in inputs])

    def fetch(task: Task, file: Input) -> launcher.Command:
        if links and (file.uri or not inline):
            return links.fetch(task, file)
        return launcher.copy_from(f"{MOUNT}/{file.digest}")

    transport = launcher.Transport(
        fetch=fetch,
        send=links.send if links else None,
        prelude=links_prelude(MOUNT) if links else "",
    )
    script = launcher.script(batch, transport)
    starts = range(0, len(script), CONFIG_MAP_BYTES)
    content = {f"run-{at:09}.sh": script[at : at + CONFIG_MAP_BYTES] for at in starts}
    command = ["sh", f"{MOUNT}/{next(iter(content))}"]
    if len(content) > 1:
        join = f'cat {MOUNT}/run-*.sh >{WORK}/run.sh && exec sh {WORK}/run.sh "$0"'
        command = ["sh", "-c", join]
    if inline:
        content |= {digest: _read(*reader, scratch) for digest, reader in files.items()}
    config_maps = [*(links.tables() if links else ()), *_packed(content)]
    if len(config_maps) > _MAX_CONFIG_MAPS:
        raise _too_much()
    return Payload(config_maps, [*command, "$(JOB_COMPLETION_INDEX)"])


def _refuse_what_needs_s3(inputs: list[Input]) -> None:
    for file in inputs:
        if file.uri or file.size > CONFIG_MAP_BYTES:
            what = file.uri or f"{file.name} ({file.size:,} bytes)"
            raise Refused(f"inputs: {what} cannot travel in a ConfigMap; {_NEEDS_S3}")
    sizes = {file.digest: file.size for file in inputs}
    if sum(sizes.values()) > _MAX_CONFIG_MAPS * CONFIG_MAP_BYTES:
        raise _too_much()


def _too_much() -> Refused:
    return Refused(
        f"a batch's commands and inputs do not fit in {_MAX_CONFIG_MAPS} ConfigMaps; lower "
        f"`items_per_job`, or pass large data as `inputs` and {_NEEDS_S3}"
    )


def _read(task: Task, file: Input, scratch: Path) -> bytes:
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        copy = Path(folder, "input")
        launcher.copy_input(task, file, copy)
        return copy.read_bytes()


def _packed(content: Mapping[str, bytes]) -> Iterator[dict[str, str]]:
    data: dict[str, str] = {}
    size = 0
    for name, value in content.items():
        if data and size + len(name) + len(value) > CONFIG_MAP_BYTES:
            yield data
            data, size = {}, 0
        data[name] = base64.b64encode(value).decode()
        size += len(name) + len(value)
    yield data


class _Frames:
    """A sink for a launcher's log. Each connection starts at the top; the reader skips repeats."""

    def __init__(self, reader: launcher.JobReader) -> None:
        self._reader = reader

    def resume(self) -> Json:
        self._reader.resume()
        return {}

    def feed(self, chunk: bytes) -> None:
        self._reader.feed(chunk)


class LaunchedJob:
    """One index of an Indexed Job: the pod that counts for it, and what its launcher has said."""

    def __init__(
        self, site: Site, number: int, retrieve: Callable[[Task, Path], bool] | None
    ) -> None:
        self._site = site
        self._pod_file = site.folder / f"{number}.pod"
        self.reader = launcher.JobReader(site.batch, number, site.folder / str(number), retrieve)
        self.follower = Follower(site.api, _Frames(self.reader), site.wake)
        self.pod = Pod.load(self._pod_file)
        """An index can start twice. The first pod that is seen to run is the only one read."""

    def choose(self, pods: Sequence[Pod]) -> Pod | None:
        if self.pod:
            same = (pod for pod in pods if pod.uid == self.pod.uid)
            pod = next((pod.after(self.pod) for pod in same), None) or replace(self.pod, gone=True)
        elif pods:
            pod = min(pods, key=lambda pod: (not pod.started_at, pod.created, pod.name))
        else:
            return None
        if (pod.started_at or pod.over) and pod != self.pod:
            pod.save(self._pod_file)
            self.pod = pod
        return pod

    def observe(self, pod: Pod, pending: Set[int], cancelled: bool) -> list[Observation]:
        if cancelled and not pod.over:
            stop(self._site.api, pod)
        drained = self.reader.complete or self.follower.advance(pod)
        end = None
        if pod.over and drained:
            end = JobEnd("cancelled") if cancelled else self._ending(pod)
        return self.reader.observe(pending, end, external_id=pod.name, host=pod.node)

    def _ending(self, pod: Pod) -> JobEnd:
        # The exit code is the launcher's, and an item's own failure never shows in it.
        end = diagnosis.ending(pod)
        if diagnosis.lacks_program(pod):
            return no_shell(pod)
        if end.outcome == "succeeded" and self.follower.obstacle:
            return JobEnd("succeeded", f"its log could not be read: {self.follower.obstacle}")
        if end == diagnosis.plain_exit(pod) and pod.exit_code:
            return JobEnd("infra_failed", f"the launcher in pod {pod.name} died with {end.reason}")
        return replace(end, exit_code=None)


def no_shell(pod: Pod) -> JobEnd:
    # The pilot would have noticed, had it been able to run.
    return JobEnd("rejected", f"the image has no `sh`: {pod.exit_reason or pod.waiting}")


_VOLUME = "sweepd-payload"
_ENDS_PER_POLL = 1000
_PULL_SECONDS = 1800
"""A pod's deadline runs while its image is pulled."""


class IndexedJob:
    """The driver for a batch whose pods run the launcher."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._batch = batch = site.batch
        self._jobs = site.path("jobs", JOB_API)
        self._path = f"{self._jobs}/{batch.name}"
        self._number_of = {task.position: at for at, job in enumerate(batch.jobs) for task in job}
        self._staging = staging_for(batch, site.context.storage, site.folder)
        self._links = Links(self._staging, batch) if self._staging else None
        self._lock = threading.Lock()
        self._launched: dict[int, LaunchedJob] = {}
        self._counted: dict[int, str] = {}
        self._starts = StartWatch()
        self._absences = launcher.Absences(grace_seconds=1, polls=2)
        self._job: Json | None = None
        """As it stood just before its pods were last listed."""

    def launch(self, cancelled: Set[int]) -> None:
        site = self._site
        job = site.api.get(self._path)
        if job is None:
            content = build_payload(self._batch, self._links, site.folder)
            for at, data in enumerate(content.config_maps):
                config_map = {
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": {
                        "name": f"{self._batch.name}-{at}",
                        "labels": podspec.own_labels(self._batch),
                    },
                    "immutable": not holds_links(data),
                    "binaryData": data,
                }
                site.create(site.path("configmaps"), config_map)
            job = site.create(self._jobs, self._body(content))
        # Owned by the Job, they go with it if its time to live runs out.
        owner = {"apiVersion": JOB_API, "kind": "Job", "name": self._batch.name}
        change = {"metadata": {"ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}}
        volumes = job["spec"]["template"]["spec"]["volumes"]
        volume = next(each for each in volumes if each["name"] == _VOLUME)
        for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
            site.api.patch(f"{site.path('configmaps')}/{source['configMap']['name']}", change)

    def poll(self, pending: Set[int], cancelled: Set[int]) -> Sequence[Observation]:
        site = self._site
        waiting = sorted({self._number_of[position] for position in pending})
        stopping = not cancelled.isdisjoint(waiting)
        listed = stopping or site.watch.listing_is_due(self._batch.name)
        if listed:
            self._job = site.api.get(self._path)
            if self._job and stopping and cancelled >= set(waiting):
                # No more pods are made, and those that run stay until their logs are read.
                site.api.delete(self._path, propagation="Orphan")
            site.watch.list(self._batch.name, site.namespace)
            self._renew_links()
        pods: dict[int, list[Pod]] = defaultdict(list)
        for pod in site.watch.pods(self._batch.name):
            if pod.index is not None and pod.index < len(self._batch.jobs):
                pods[pod.index].append(pod)

        found: list[Observation] = []
        podless = []
        for number in waiting:
            if len(found) >= _ENDS_PER_POLL + self._batch.width:
                site.wake()
                break
            known = number in pods or (listed and self._is_remembered(number))
            chosen = self._open(number).choose(pods.get(number, ())) if known else None
            if chosen is None:
                podless.append(number)
            elif chosen.started_at or chosen.over or number in cancelled:
                found += self._open(number).observe(chosen, pending, number in cancelled)
            elif end := self._starts.start_failure(chosen):
                end = no_shell(chosen) if lacks_program(chosen) else end
                if end.outcome == "rejected" and not _any_started(pods):
                    # All its pods are alike, so the rest would only fail in turn.
                    return [one for at in waiting for one in self._end(at, pending, end, pods)]
                found += self._end(number, pending, end, pods)
            else:
                found.append(self._queued(number, site.warnings.why_waiting(chosen), chosen))
        if listed:
            found += self._without_pods(podless, pending, cancelled, pods)
        self._tidy(pods, set(waiting), cancelled)
        return [observation for observation in found if observation.position in pending]

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        return self._open(self._number_of[position]).reader.log(position, offset)

    def remove(self) -> str:
        site = self._site
        for launched in list(self._launched.values()):
            launched.follower.close()
        site.api.delete(self._jobs, labelSelector=site.selector)
        site.api.delete(site.path("configmaps"), labelSelector=site.selector)
        # Their items are over, so there is no call to wait for the nodes to say so.
        site.api.delete(site.path("pods"), labelSelector=site.selector, gracePeriodSeconds=0)
        pods = site.api.items(site.path("pods"), labelSelector=site.selector)
        if site.api.get(self._path) or next(pods, None):
            return f"waiting for Job {self._batch.name} and its pods to be deleted"
        if self._staging:
            self._staging.delete()
        return ""

    def _renew_links(self) -> None:
        """Sign the batch's URLs again, in its first ConfigMaps.

        A failure must not hold up results.
        """
        if not self._links or not self._job:
            return
        with contextlib.suppress(Refused, TryLater), self._links.renewed() as tables:
            for at, table in enumerate(tables):
                path = f"{self._site.path('configmaps')}/{self._batch.name}-{at}"
                self._site.api.patch(path, {"binaryData": table})

    def _body(self, content: Payload) -> Json:
        batch, shape = self._batch, self._batch.shape
        template = podspec.own_template(batch, content.command, launcher.stop_time(shape))
        sources = [
            {"configMap": {"name": f"{batch.name}-{at}"}} for at in range(len(content.config_maps))
        ]
        # A projected volume costs the node a mount for each pod, and a plain one does not.
        volume = sources[0] if len(sources) == 1 else {"projected": {"sources": sources}}
        container = {
            "name": names.MAIN,
            "env": podspec.variables({"TMPDIR": podspec.WORK}),
            "volumeMounts": [{"name": _VOLUME, "mountPath": MOUNT, "readOnly": True}],
        }
        spec: Json = {
            "containers": [container],
            "volumes": [{"name": _VOLUME, **volume}],
        }
        if deadline := launcher.job_deadline(shape, max(map(len, batch.jobs))):
            spec["activeDeadlineSeconds"] = min(math.ceil(deadline) + _PULL_SECONDS, 2**31 - 1)
        template = podspec.merged(template, {"spec": spec})
        return {
            "apiVersion": JOB_API,
            "kind": "Job",
            "metadata": {"name": batch.name, **podspec.metadata(batch)},
            "spec": {
                "completionMode": "Indexed",
                "completions": len(batch.jobs),
                "parallelism": min(batch.width, len(batch.jobs)),
                # Retries are the engine's. A limit for each index keeps the others going.
                "backoffLimitPerIndex": 0,
                "podReplacementPolicy": "Failed",
                "ttlSecondsAfterFinished": JOB_TTL_SECONDS,
                "template": podspec.customised(template, self._site),
            },
        }

    def _is_remembered(self, number: int) -> bool:
        return (self._site.folder / f"{number}.pod").exists()

    def _open(self, number: int) -> LaunchedJob:
        with self._lock:
            if number not in self._launched:
                retrieve = self._staging.retrieve if self._staging else None
                self._launched[number] = LaunchedJob(self._site, number, retrieve)
            return self._launched[number]

    def _counted_uid(self, number: int) -> str | None:
        # Remembered, because a pod lingers for many polls after its job has been closed.
        if number not in self._counted and (pod := self._open(number).pod):
            self._counted[number] = pod.uid
        return self._counted.get(number)

    def _queued(self, number: int, reason: str, pod: Pod | None = None) -> Observation:
        return Observation(
            position=self._batch.jobs[number][0].position,
            state="queued",
            reason=reason,
            external_id=pod.name if pod else self._batch.name,
        )

    def _end(
        self, number: int, pending: Set[int], end: JobEnd, pods: Mapping[int, list[Pod]]
    ) -> list[Observation]:
        name = pods[number][0].name if number in pods else self._batch.name
        self._site.wake()  # the next poll frees its place
        return self._open(number).reader.observe(pending, end, external_id=name)

    def _without_pods(
        self,
        numbers: Sequence[int],
        pending: Set[int],
        cancelled: Set[int],
        pods: Mapping[int, list[Pod]],
    ) -> Iterator[Observation]:
        job = self._job
        room = self._batch.width - sum(pod.alive for same in pods.values() for pod in same)
        for number in numbers:
            end = None
            if number in cancelled:
                if job or pods or not self._site.unconfirmed.may_take_effect:
                    end = JobEnd("cancelled")
            elif loss := _why_never(job, number):
                if self._absences.missing(number):
                    end = JobEnd("lost", loss)
            elif job:
                warning = self._site.warnings.about(job["metadata"]["uid"]) if room > 0 else ""
                if is_refused_pod(warning) and not pods:
                    end = JobEnd("rejected", warning)
                elif room > 0:
                    room -= 1
                    idle = "its Job is suspended" if job["spec"].get("suspend") else warning
                    yield self._queued(number, idle or "waiting for its pod to be created")
            if end:
                yield from self._end(number, pending, end, pods)

    def _tidy(self, pods: Mapping[int, list[Pod]], waiting: Set[int], cancelled: Set[int]) -> None:
        """Remove twins, and pods that outlive their recorded results: stuck, or with a sidecar."""
        for number, same in pods.items():
            clear_stranded(self._site.api, same)
            for pod in (pod for pod in same if pod.alive):
                counted = self._counted_uid(number)
                is_twin = counted not in (None, pod.uid)
                is_ending = counted is not None and not pod.over and number not in cancelled
                if is_twin or (number not in waiting and not is_ending):
                    discard(self._site.api, pod)
        with self._lock:
            for number in self._launched.keys() - waiting:
                self._launched.pop(number).follower.close()


def _any_started(pods: Mapping[int, list[Pod]]) -> bool:
    return any(pod.started_at for same in pods.values() for pod in same)


def _why_never(job: Json | None, number: int) -> str:
    """Return why an index that has no pod will not get one."""
    if job is None or job["metadata"].get("deletionTimestamp"):
        return "its Job was deleted by someone else"
    for indexes in ("completedIndexes", "failedIndexes"):
        for span in filter(None, job.get("status", {}).get(indexes, "").split(",")):
            first, _, last = span.partition("-")
            if int(first) <= number <= int(last or first):
                return "its pod ended and was deleted before its log was read"
    failed = condition(job, "Failed")
    return f"its Job ended early: {explain(failed)}" if failed.get("status") == "True" else ""
