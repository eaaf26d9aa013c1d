"""A batch's large inputs and outputs, passed through an object store."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweepd.plugin import Batch, Input, NotFound, ObjectStore, Task, launcher

_URL_SECONDS = 7 * 86400
"""The longest that S3 allows."""


class Staging:
    """One batch's files in the object store. `retrieve` fits a `launcher.JobReader`."""

    def __init__(self, store: ObjectStore, batch: Batch, scratch: Path) -> None:
        self._store = store
        self.prefix = f"staging/{batch.name}"
        self._scratch = scratch
        self._uploaded: set[str] = set()

    def locate(self, task: Task, file: Input) -> str:
        """Return an input's `s3://` address, uploading a file when it is first asked for."""
        if not file.uri and file.digest not in self._uploaded:
            self._upload(task, file)
            self._uploaded.add(file.digest)
        return self.input_uri(file)

    def input_uri(self, file: Input) -> str:
        return file.uri or self._store.uri(self._input_key(file))

    def outputs_uri(self, task: Task) -> str:
        return self._store.uri(f"{self.prefix}/outputs/{task.position}.tar")

    def sign(self, method: str, uri: str) -> str:
        return self._store.presign(method, uri, _URL_SECONDS)

    def retrieve(self, task: Task, target: Path) -> bool:
        try:
            self._store.download(self.outputs_uri(task), target)
        except NotFound:
            return False
        return True

    def delete(self) -> None:
        root = f"{self._store.uri(self.prefix)}/"
        keys = [f"{self.prefix}/{x.uri.removeprefix(root)}" for x in self._store.objects(root)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._store.delete, keys))

    def _upload(self, task: Task, file: Input) -> None:
        if self._store.size(self._input_key(file)) != file.size:
            self._scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                launcher.copy_input(task, file, Path(folder, "input"))
                self._store.put(self._input_key(file), Path(folder, "input"))

    def _input_key(self, file: Input) -> str:
        return f"{self.prefix}/inputs/{file.digest}"
