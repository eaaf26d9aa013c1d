"""Getting the launcher and a batch's inputs to its pods: by ConfigMap, or through S3."""

import base64
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sweepd.plugin import Batch, Input, ObjectStore, Refused, Storage, Task, launcher
from sweepd_plugins.executors.kubernetes.launching.links import Links, prelude
from sweepd_plugins.executors.kubernetes.podspec import WORK
from sweepd_plugins.executors.staging import Staging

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


def build(batch: Batch, links: Links | None, scratch: Path) -> Payload:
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
        fetch=fetch, send=links.send if links else None, prelude=prelude(MOUNT) if links else ""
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
