"""Gets a batch's launcher and inputs to its pods, by ConfigMaps and presigned URLs."""

import base64
import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from sweepd.plugin import Batch, Input, Json, ObjectStore, Refused, Task, TryLater, launcher
from sweepd_plugins.executors.kubernetes import podspec
from sweepd_plugins.executors.kubernetes.podspec import WORK
from sweepd_plugins.executors.kubernetes.site import Site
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
VOLUME = "sweepd-payload"
VOLUME_MOUNT = {"name": VOLUME, "mountPath": MOUNT, "readOnly": True}
CONFIG_MAP_BYTES = 1_000_000
_MAX_CONFIG_MAPS = 16
_NEEDS_S3 = 'set `type = "s3"` in the config\'s [storage]'


class Payload:
    """The ConfigMaps and staged objects from which a batch's pods run the launcher."""

    def __init__(self, site: Site, batch: Batch) -> None:
        self._site, self._batch = site, batch
        self._config_maps = site.path("configmaps")
        storage, has_files = site.context.storage, batch.shape.has_inputs or batch.shape.outputs
        self.staging: Staging | None = None
        if has_files and isinstance(storage, ObjectStore):
            self.staging = Staging(storage, batch, site.folder)
        self._links = Links(self.staging, batch) if self.staging else None

    def create(self) -> tuple[list[str], Json]:
        """Create the ConfigMaps. Return the command, which takes a job's number, and its volume."""
        contents, command = _contents(self._batch, self._links, self._site.folder)
        sources = []
        for at, data in enumerate(contents):
            name = f"{self._batch.name}-{at}"
            config_map = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": name, "labels": podspec.own_labels(self._batch)},
                "immutable": not holds_links(data),
                "binaryData": data,
            }
            self._site.create(self._config_maps, config_map)
            sources.append({"configMap": {"name": name}})
        # A projected volume costs the node a mount for each pod, and a plain one does not.
        volume = sources[0] if len(sources) == 1 else {"projected": {"sources": sources}}
        return command, {"name": VOLUME, **volume}

    def renew_links(self) -> None:
        """Sign the batch's URLs again. A failure to do so must not hold up results."""
        if not self._links:
            return
        with contextlib.suppress(Refused, TryLater), self._links.renewed() as tables:
            for at, table in enumerate(tables):
                path = f"{self._config_maps}/{self._batch.name}-{at}"
                self._site.api.patch(path, {"binaryData": table})

    def remove(self) -> None:
        self._site.api.delete(self._config_maps, labelSelector=self._site.selector)
        if self.staging:
            self.staging.delete()


def _contents(
    batch: Batch, links: Links | None, scratch: Path
) -> tuple[list[dict[str, str]], list[str]]:
    """Return the `binaryData` of each ConfigMap, and the command that runs the launcher."""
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
    return config_maps, command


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
