"""A shell's own files, in its run's folder. Calls here block.

The client locks the file `lock` and then writes to it. The kernel drops that lock however the
client ends, and the file outlasts a restart of the daemon.
"""

import fcntl
import os
import time
from pathlib import Path

from sweepd import api
from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.own_code import shell_changes
from sweepd.engine.runs.shell import scripts
from sweepd.model.run.definition import Definition, ShellItem

# How long a shell that is ready waits for its client.
UNCLAIMED_SECONDS = 60


def runs_setup(definition: Definition) -> bool:
    """Never in the sweep's own folder, where it would overwrite the user's files."""
    return bool(definition.has_own_folders and definition.sweep.steps.setup)


class ShellFolder:
    def __init__(self, definition: Definition, item: ShellItem, run: int, root: Path) -> None:
        self._definition, self._item, self._run = definition, item, run
        self._folders, self._own = RunFolders(definition, root), root / "shell"
        self._lock = self._own / "lock"

    def _programs(self) -> dict[str, list[str]]:
        definition, item = self._definition, self._item
        programs = {"sweepd-item": scripts.item_lines(definition, item)}
        if definition.sweep.steps.setup and not runs_setup(definition):
            for kind in ("setup", "teardown"):
                if command := scripts.step_command(definition, item, self._run, kind):
                    programs[f"sweepd-{kind}"] = [*scripts.no_results("$TMPDIR"), command]
        return programs

    def make(self) -> None:
        if self._lock.exists():
            return
        for name in ("bin", "out", "tmp"):
            (self._own / name).mkdir(parents=True, exist_ok=True)
        for name, lines in self._programs().items():
            program = self._own / "bin" / name
            program.write_text("\n".join(["#!/bin/sh", *lines, ""]), encoding="utf-8")
            program.chmod(0o755)
        self._lock.touch()

    def is_left(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                facts = os.fstat(file.fileno())
                return bool(facts.st_size) or time.time() - facts.st_mtime > UNCLAIMED_SECONDS
        except BlockingIOError:
            return False
        except FileNotFoundError:
            return True

    def view(self, state_dir: Path) -> api.Shell:
        definition, item, own = self._definition, self._item, self._own
        variant = scripts.variant_of(definition, item).narrowed(definition.sweep.steps.build_for)
        env = {"PATH": os.defpath, **definition.options.env}
        env |= scripts.environment(definition, item, self._run)
        env |= {"SWEEPD_OUT": f"{own}/out", "TMPDIR": f"{own}/tmp"}
        env |= shell_changes(definition, state_dir, self._folders.workdir(variant), env)
        env["PATH"] += f":{own}/bin"
        if definition.sweep.steps.build:
            env["SWEEPD_BUILT"] = str(self._folders.built(variant))
        notes = scripts.differences(definition, item)
        if definition.sweep.steps.build and not definition.builds_in_place:
            notes.append(
                "paths that are baked into the build, as by CMake or a virtualenv, lead to the "
                "kept original; to edit, install or build again here, give --rebuild"
            )
        if by_hand := [f"`{name}`" for name in self._programs()][1:]:
            notes.append(
                f"setup has not been run here; if you need it, use {' and '.join(by_hand)}"
            )
        return {
            "folder": str(self._folders.workdir(variant)),
            "env": env,
            "lock": str(self._lock),
            "notes": notes,
        }
