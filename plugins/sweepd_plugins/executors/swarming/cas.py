"""Moves trees of files through CAS with LUCI's `cas` program, which knows how to get access."""

import hashlib
import json
import re
import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from sweepd.plugin import (
    Input,
    Json,
    NotFound,
    ObjectStore,
    Refused,
    Storage,
    Task,
    TryLater,
    launcher,
)
from sweepd_plugins.executors.swarming import SwarmingConfig, auth
from sweepd_plugins.executors.swarming.api import CasReference
from sweepd_plugins.executors.swarming.rules import INPUTS_FOLDER

_TIMEOUT_SECONDS = 1800
_EMPTY_TREE = f"{hashlib.sha256().hexdigest()}/0"


class Cas:
    def __init__(self, config: SwarmingConfig) -> None:
        self._config, self._instance = config.cas, config.cas_instance or ""

    def require_instance(self) -> None:
        if not self._instance:
            raise Refused(
                "inputs and outputs travel through CAS on Swarming; add "
                '`cas.instance = "projects/P/instances/default_instance"` to the executor\'s config'
            )

    def require_program(self) -> None:
        if not shutil.which(self._config.command[0]):
            raise Refused(
                f"inputs and outputs need LUCI's `cas`, and {self._config.command[0]} is not "
                "found; install it (CIPD package infra/tools/luci/cas), or set `cas.command`"
            )

    def empty_tree(self) -> Json:
        # A bot uploads outputs only for a task that has an input root, if only this one.
        return self._reference(_EMPTY_TREE)

    def archive(self, tree: Path) -> Json:
        """Upload a folder, and give the `casInputRoot` for it."""
        with tempfile.NamedTemporaryFile("r") as dump:
            paths = f"{tree.absolute()}:."
            self._run("archive", self._instance, "-paths", paths, "-dump-digest", dump.name)
            digest = Path(dump.name).read_text().strip()
        if not re.fullmatch(r"[0-9a-f]{64}/\d+", digest):
            raise TryLater(f"`cas archive` gave no digest, but {digest[:100]!r}")
        return self._reference(digest)

    def download(self, tree: CasReference, into: Path) -> None:
        """Download a tree. Raise `NotFound` if CAS no longer has all of it."""
        self._run("download", tree.cas_instance, "-digest", str(tree.digest), "-dir", str(into))

    def _reference(self, digest: str) -> Json:
        sha256, size = digest.split("/")
        return {"casInstance": self._instance, "digest": {"hash": sha256, "sizeBytes": size}}

    def _run(self, verb: str, instance: str, *arguments: str) -> None:
        with tempfile.NamedTemporaryFile() as dump:
            command = [*self._config.command, verb, *self._config.flags, *arguments]
            command += ["-cas-instance", instance, "-dump-json", dump.name]
            done = auth.run_program("cas.command", command, _TIMEOUT_SECONDS)
            failure = _failure_class(Path(dump.name))
        if done.returncode:
            said = auth.error_text(done)
            kinds = {"digest_invalid": NotFound, "arguments_invalid": Refused}
            raise kinds.get(failure, TryLater)(f"`cas {verb}` failed ({failure}): {said}")


def _failure_class(dump: Path) -> str:
    try:
        return str(json.loads(dump.read_bytes())["result"])
    except (OSError, ValueError, LookupError, TypeError):
        return "no reason recorded"


def path_in_tree(file: Input) -> str:
    # Named by content, so that items of a job can have different files at one path.
    name = hashlib.sha256(f"{file.uri} {file.digest}".encode()).hexdigest()
    return f"{INPUTS_FOLDER}/{name[:32]}"


class InputTrees:
    """The input trees of one `submit`. Each file is read once, and each tree uploaded once."""

    def __init__(self, cas: Cas, storage: Storage, folder: Path) -> None:
        self._cas, self._storage, self._folder = cas, storage, folder
        self._locks: dict[object, threading.Lock] = {}
        self._roots: dict[frozenset[str], Json] = {}

    def root(self, job: Sequence[Task]) -> Json:
        """Upload a job's inputs as one tree, since CAS cannot merge trees."""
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
