"""Gathers each job's inputs into one tree and uploads it, since CAS cannot merge trees."""

import hashlib
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from sweepd.plugin import Input, Json, ObjectStore, Refused, Storage, Task, TryLater, launcher
from sweepd_plugins.executors.swarming.rules import INPUTS_FOLDER
from sweepd_plugins.executors.swarming.services.cas import Cas


def path_in_tree(file: Input) -> str:
    """Named by content, so that items of a job can have different files at one path."""
    name = hashlib.sha256(f"{file.uri} {file.digest}".encode()).hexdigest()
    return f"{INPUTS_FOLDER}/{name[:32]}"


class InputTrees:
    """For one `submit`. Each file is read once, and each distinct tree uploaded once."""

    def __init__(self, cas: Cas, storage: Storage, folder: Path) -> None:
        self._cas, self._storage, self._folder = cas, storage, folder
        self._locks: dict[object, threading.Lock] = {}
        self._roots: dict[frozenset[str], Json] = {}

    def root(self, job: Sequence[Task]) -> Json:
        # Found missing only when the outputs are due, it would have wasted the work.
        self._cas.require_program()
        files = {path_in_tree(file): (task, file) for task in job for file in task.inputs}
        if not files:
            return self._cas.empty_tree()
        key = frozenset(files)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._roots:
                try:
                    self._roots[key] = self._upload(files)
                except OSError as error:
                    raise TryLater(f"cannot gather inputs in {self._folder}: {error}") from None
            return self._roots[key]

    def _upload(self, files: dict[str, tuple[Task, Input]]) -> Json:
        (self._folder / INPUTS_FOLDER).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as tree:
            Path(tree, INPUTS_FOLDER).mkdir()
            for path, (task, file) in files.items():
                copy = self._folder / path
                with self._locks.setdefault(path, threading.Lock()):
                    if not copy.exists():
                        self._copy(task, file, copy.with_suffix(".partial"))
                        copy.with_suffix(".partial").rename(copy)
                Path(tree, path).hardlink_to(copy)
            return self._cas.archive(Path(tree))

    def _copy(self, task: Task, file: Input, target: Path) -> None:
        if not file.uri:
            launcher.copy_input(task, file, target)
        elif isinstance(self._storage, ObjectStore):
            self._storage.download(file.uri, target, file.digest)
        else:
            raise Refused(f'inputs: {file.uri} needs `type = "s3"` under [storage]')
