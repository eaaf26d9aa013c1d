"""On a worker: what a sandboxed run is shown of the daemon's own files."""

import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import sweepd
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.folders import run_folder
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.engine.services.secrets import private_paths
from sweepd.model.base.errors import Refused
from sweepd.plugin import Batch
from sweepd.store import steps

_MARK = "confined"
"""A file in the folder of each run that has started code in a sandbox."""


def has_confined_runs(state_dir: Path) -> bool:
    return any(run_folder(state_dir, "").glob(f"*/{_MARK}"))


def confined(context: RunContext, backend: Backend, batch: Batch) -> Batch:
    """Refuses a run that was admitted to a sandbox which the config has since taken away."""
    definition, executor = context.definition, backend.executor
    if not (executor.is_sandboxed or definition.is_sandboxed):
        return batch
    sees_host = not executor.is_sandboxed
    if sees_host and not definition.sees_host:
        raise Refused(
            f"this run needs a sandbox, and executor {definition.executor!r} has none "
            "any more; set `sandbox = true` on it again"
        )
    if sees_host and executor.remote:
        _refuse_private_inputs(context, batch)
        return batch
    if sees_host and backend.type.name != "local":
        raise Refused(
            f"executor {backend.name!r} cannot hide the daemon's files from a branch's code; "
            "choose another, or set `trust_branches = true` on the trigger"
        )
    watched, folder = context.services.settings.sweeps_dir, definition.folder
    starts_there = watched and folder and watched.resolve().is_relative_to(folder.resolve())
    if starts_there and not context.sweep.source:
        raise Refused(
            f"its items would start in {folder}, where they could leave the sandbox by writing "
            "to sweeps_dir; give the sweep a [source], or run it from another folder"
        )
    context.folders.root.mkdir(parents=True, exist_ok=True)
    (context.folders.root / _MARK).touch()
    visible, hidden = [*_own_folders(context)], [*private_paths(context.services.settings)]
    writable = [*_task_folders(context, batch)]
    if context.sweep.suite:
        visible.append(Path(sys.base_prefix))  # the driver's Python
    if sees_host:
        writable += _toolchains_in_state(context.services.state_dir)
        visible += _obeyed_by_daemon(context)
        # Through the sockets there, the user's systemd would start any command outside.
        hidden.append(Path(f"/run/user/{os.geteuid()}"))
    elif "SWEEPD_SWEEP_DIR" in context.sweep.steps.model_dump_json():
        visible.append(folder)
    shape = dataclasses.replace(
        batch.shape,
        visible=[str(path) for path in visible],
        hidden=[str(path) for path in hidden],
        sees_host=sees_host,
        writable=[str(path) for path in writable],
    )
    return dataclasses.replace(batch, shape=shape)


def _task_folders(context: RunContext, batch: Batch) -> Iterator[Path]:
    """What tasks may write besides the folders that every executor grants them.

    The builds of a suite's pair share a task, and must find their folders alike.
    """
    if not (batch.shape.is_step or context.sweep.suite):
        return
    for task in {task.env.get("SWEEPD_BUILT"): task for task in batch.tasks}.values():
        if "SWEEPD_CACHE" in task.env:
            yield Path(task.env["SWEEPD_CACHE"])
            if not batch.shape.is_step:
                yield from (task.workdir, Path(task.env["SWEEPD_BUILT"]))


def _own_folders(context: RunContext) -> Iterator[Path]:
    services = context.services
    yield context.folders.root
    for name in {step.artifact for step in steps.of_run(services.reader(), context.id)}:
        if name:
            kept = KeptBuild(services.state_dir, name)
            yield from (kept.checkout, kept.built)


def _obeyed_by_daemon(context: RunContext) -> Iterator[Path]:
    """Code that could change one of these would get the daemon to run it outside the sandbox."""
    settings, home = context.services.settings, Path(os.path.expanduser("~"))
    yield settings.sweeps_dir or context.definition.folder
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(sweepd.__file__).parent)
    yield from (home / ".gitconfig", home / ".config/git")


def _toolchains_in_state(state_dir: Path) -> list[Path]:
    """A service's home is its state folder, so `~/.cargo` and its like may be in there."""
    is_home = Path(os.path.expanduser("~")).resolve() == state_dir.resolve()
    return list(state_dir.glob(".*")) if is_home else []


def _refuse_private_inputs(context: RunContext, batch: Batch) -> None:
    """The daemon reads a remote item's inputs itself, and the branch decides where links lead."""
    own = [path.resolve() for path in _own_folders(context)]
    private = [path.resolve() for path in private_paths(context.services.settings)]
    private.append(Path("/proc"))
    # Tasks that have the same inputs share one list.
    for task in {(task.workdir, id(task.inputs)): task for task in batch.tasks}.values():
        for name in (each.name for each in task.inputs if not each.uri):
            real = (task.workdir / name).resolve()
            if any(map(real.is_relative_to, private)) and not any(map(real.is_relative_to, own)):
                raise Refused(f"inputs: {name} is a link to one of the daemon's own files")
