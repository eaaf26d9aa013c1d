"""On a worker: what a sandboxed run is shown of the daemon's own files."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.runs.context import RunContext
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.engine.services.source import Repository
from sweepd.model.base.errors import Refused
from sweepd.plugin import Batch
from sweepd.store import steps


def confined(context: RunContext, backend: Backend, batch: Batch) -> Batch:
    """Refuses a run that was admitted to a sandbox which the config has since taken away."""
    if not backend.executor.is_sandboxed:
        if context.definition.is_sandboxed:
            raise Refused(
                f"this run needs a sandbox, and executor {context.definition.executor!r} has none "
                "any more; set `sandbox = true` on it again"
            )
        return batch
    services, config = context.services, context.services.settings.file
    watched, folder = services.settings.sweeps_dir, context.definition.folder
    starts_there = watched and folder and watched.resolve().is_relative_to(folder.resolve())
    if starts_there and not context.sweep.source:
        raise Refused(
            f"its items would start in {folder}, where they could leave the sandbox by writing "
            "to sweeps_dir; give the sweep a [source], or run it from another folder"
        )
    private = [services.state_dir, config.path, *map(config.resolve, _files_in(config.data))]
    shape = dataclasses.replace(
        batch.shape,
        visible=[str(path) for path in _visible(context)],
        hidden=[str(path) for path in private if path],
    )
    return dataclasses.replace(batch, shape=shape)


def _visible(context: RunContext) -> Iterator[Path]:
    services, sweep, folder = context.services, context.sweep, context.definition.folder
    yield context.folders.root
    for name in {step.workspace for step in steps.of_run(services.reader(), context.id)}:
        if name:
            kept = KeptBuild(services.state_dir, name)
            yield from (kept.checkout, kept.built)
    if sweep.source:
        yield from Repository(sweep.source, folder, services.state_dir).mirror.object_folders()
    if "SWEEPD_SWEEP_DIR" in sweep.steps.model_dump_json():
        yield folder


def _files_in(config: object) -> Iterator[str]:
    """Tokens and secrets, whichever plugin's table names them."""
    for key, value in config.items() if isinstance(config, dict) else ():
        if isinstance(value, str) and (key == "file" or key.endswith("_file")):
            yield value
        yield from _files_in(value)
