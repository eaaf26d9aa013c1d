"""A batch's large inputs and outputs, passed through an object store by presigned URL."""

import tempfile
from pathlib import Path

from sweepd.plugin import Batch, Input, NotFound, ObjectStore, Task
from sweepd_plugins.executors import launcher

_URL_SECONDS = 7 * 86400
"""The longest that S3 allows."""


class Staging:
    """`fetch` and `send` fit a `launcher.Transport`, and `retrieve` a `launcher.JobReader`."""

    def __init__(self, store: ObjectStore, batch: Batch, scratch: Path) -> None:
        self._store = store
        self._prefix = f"staging/{batch.name}"
        self._scratch = scratch
        self._urls: dict[str, str] = {}

    def fetch(self, task: Task, file: Input) -> launcher.Command:
        """A file is uploaded the first time that it is asked for."""
        uri = file.uri or self._store.uri(self._input_key(file))
        if uri not in self._urls:
            if not file.uri:
                self._upload(task, file)
            self._urls[uri] = self._store.presign("GET", uri, _URL_SECONDS)
        # An object that has been replaced since it was keyed must not pass for the old one.
        condition = f'If-Match: "{file.digest}"' if file.uri else ""
        return launcher.http_get(self._urls[uri], condition)

    def send(self, task: Task) -> launcher.Command:
        return launcher.http_put(self._store.presign("PUT", self._outputs_uri(task), _URL_SECONDS))

    def retrieve(self, task: Task, target: Path) -> bool:
        try:
            self._store.download(self._outputs_uri(task), target)
        except NotFound:
            return False
        return True

    def delete(self) -> None:
        root = f"{self._store.uri(self._prefix)}/"
        for found in list(self._store.objects(root)):
            self._store.delete(f"{self._prefix}/{found.uri.removeprefix(root)}")

    def _upload(self, task: Task, file: Input) -> None:
        if self._store.size(self._input_key(file)) != file.size:
            self._scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                launcher.copy_input(task, file, Path(folder, "input"))
                self._store.put(self._input_key(file), Path(folder, "input"))

    def _input_key(self, file: Input) -> str:
        return f"{self._prefix}/inputs/{file.digest}"

    def _outputs_uri(self, task: Task) -> str:
        return self._store.uri(f"{self._prefix}/outputs/{task.position}.tar")
