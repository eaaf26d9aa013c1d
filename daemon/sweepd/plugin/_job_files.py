"""What a `JobExecutor` must put within reach of a batch's jobs."""

import dataclasses
import hashlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from sweepd.model.base.errors import Refused
from sweepd.plugin import _launcher as launcher
from sweepd.plugin._launcher.frames import stream_tag
from sweepd.plugin._secrets import HostSecret
from sweepd.plugin._storage import ObjectStore, Storage
from sweepd.plugin._work import Batch, Input

_NO_LIMIT = 2**62


class JobFiles:
    """The script, inputs and secrets of one batch. Outputs come back in the jobs' streams."""

    def __init__(self, batch: Batch, storage: Storage, secrets: Mapping[str, HostSecret]) -> None:
        self._batch, self._storage, self._secrets = batch, storage, secrets
        # Tasks often share one list of thousands of inputs.
        readers = {id(task.inputs): task for task in batch.tasks}.values()
        self._inputs = {_name(file): (task, file) for task in readers for file in task.inputs}

    @property
    def input_sizes(self) -> Mapping[str, int]:
        """By a name that stands for the content, so that a copy can serve later batches too."""
        return {name: file.size for name, (_, file) in self._inputs.items()}

    @property
    def work_folders(self) -> str:
        """A pattern for the folders that its jobs make in $TMPDIR, and that a power cut leaves."""
        return f"sweepd-{stream_tag(self._batch.name)}-*"

    def copy_input(self, name: str, target: Path) -> None:
        """On the daemon's host. Raises `Refused` if it has changed since the run was planned."""
        task, file = self._inputs[name]
        if not file.uri:
            launcher.copy_input(task, file, target)
        elif isinstance(self._storage, ObjectStore):
            self._storage.download(file.uri, target, file.digest)
        else:
            raise Refused(f'inputs: {file.uri} needs [storage] with type = "s3" in the config')

    def script(self, inputs: str, *, in_image: bool = False) -> bytes:
        """A job runs `sh SCRIPT NUMBER`, and what that prints is its stream.

        It finds each input, by name, in the folder `inputs`. `in_image` says that it has the
        shape's image to itself, so that the container's count of OOM kills is its own.
        """
        batch = self._batch
        if not in_image:
            batch = dataclasses.replace(batch, shape=dataclasses.replace(batch.shape, image=None))
        transport = launcher.Transport(
            fetch=lambda _, file: launcher.copy_from(f"{inputs}/{_name(file)}"),
            inline_limit=_NO_LIMIT,
        )
        return launcher.script(batch, transport)

    def secret_exports(self) -> bytes:
        """sh that must run before the script, which holds no secret."""
        lines = []
        for variable, name in self._batch.shape.secrets.items():
            if name not in self._secrets:
                raise Refused(f"secrets.{variable}: the config no longer has the secret {name!r}")
            if b"\0" in (value := self._secrets[name].read()):
                raise Refused(f"secrets.{variable}: a variable cannot hold the NUL byte in it")
            lines.append(f"export {shlex.quote(f'{variable}={os.fsdecode(value)}')}\n")
        return os.fsencode("".join(lines))


def _name(file: Input) -> str:
    if not file.uri:
        return file.digest
    return hashlib.sha256(f"{file.uri}\n{file.digest}".encode()).hexdigest()
