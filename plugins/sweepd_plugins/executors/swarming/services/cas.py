"""Trees of files in CAS, moved by LUCI's `cas` program, which knows how to get access."""

import hashlib
import json
import re
import shutil
import tempfile
from pathlib import Path

from sweepd.plugin import Json, NotFound, Refused, TryLater
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.services import host_commands
from sweepd_plugins.executors.swarming.services.messages import CasReference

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
        """A bot uploads outputs only for a task that has an input root, if only this one."""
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
        """Raises `NotFound` if CAS no longer has all of it."""
        self._run("download", tree.cas_instance, "-digest", str(tree.digest), "-dir", str(into))

    def _reference(self, digest: str) -> Json:
        sha256, size = digest.split("/")
        return {"casInstance": self._instance, "digest": {"hash": sha256, "sizeBytes": size}}

    def _run(self, verb: str, instance: str, *arguments: str) -> None:
        with tempfile.NamedTemporaryFile() as dump:
            command = [*self._config.command, verb, *self._config.flags, *arguments]
            command += ["-cas-instance", instance, "-dump-json", dump.name]
            done = host_commands.run("cas.command", command, _TIMEOUT_SECONDS)
            failure = _failure_class(Path(dump.name))
        if done.returncode:
            said = host_commands.complaint(done)
            kinds = {"digest_invalid": NotFound, "arguments_invalid": Refused}
            raise kinds.get(failure, TryLater)(f"`cas {verb}` failed ({failure}): {said}")


def _failure_class(dump: Path) -> str:
    try:
        return str(json.loads(dump.read_bytes())["result"])
    except (OSError, ValueError, LookupError, TypeError):
        return "no reason recorded"
