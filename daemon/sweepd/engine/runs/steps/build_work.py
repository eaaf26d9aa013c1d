"""On a worker: what builds need of git and the disk."""

import contextlib
import os
from pathlib import Path

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.steps.batch import step_values, step_variables
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.inputs import InputScan
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.engine.services.source import Repository
from sweepd.model.base.errors import Refused
from sweepd.model.base.templates import placeholders, render
from sweepd.model.run.steps import Variant
from sweepd.model.run.submission import Definition
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.store import workspaces


def build_key(services: Services, definition: Definition, variant: Variant) -> str:
    """Equal for builds that would come out the same."""
    sweep, folder, script = definition.sweep, definition.folder, definition.sweep.steps.build or ""
    # The state folder is part of every path that is baked into a build.
    parts: list[object] = [services.state_dir, script, step_variables(definition, variant)]
    if sweep.source and variant.build:
        parts += [
            Repository(sweep.source, folder, services.state_dir).content_id(variant.build),
            ("SWEEPD_BUILD" in script or definition.is_sandboxed) and variant.build,
            "SWEEPD_SWEEP_DIR" in script and folder,
        ]
    else:
        parts += [folder, variant.build, _inputs(services, definition, variant)]
    return fingerprint(parts + ["sandbox", definition.file.name] * definition.is_sandboxed)


def inputs_of_build(definition: Definition, variant: Variant) -> list[str]:
    """Those that belong to single items are no part of it."""
    values = step_values(definition, variant)
    return [each for each in definition.sweep.inputs if {*placeholders(each)} <= {*values}]


def _inputs(services: Services, definition: Definition, variant: Variant) -> dict[str, str]:
    """Less any that it lacks."""
    scan, values = InputScan(services.blobs.storage, hashes=True), step_values(definition, variant)
    found = {}
    for template in inputs_of_build(definition, variant):
        with contextlib.suppress(Refused):
            listings = (scan.find(definition.folder, p) for p in render([template], values))
            found[template] = "".join(each.contents for each in listings)
    return found


def check_out(context: RunContext, variant: Variant, target: Path) -> None:
    if (source := context.sweep.source) and variant.build:
        repository = Repository(source, context.definition.folder, context.services.state_dir)
        repository.check_out(variant.build, target, is_trusted=not context.definition.is_sandboxed)


def begin(context: RunContext, variant: Variant, workspace: str) -> None:
    kept = KeptBuild(context.services.state_dir, workspace)
    kept.clear()
    check_out(context, variant, kept.checkout)


def begin_in_place(context: RunContext, variant: Variant) -> None:
    """For a build in the run's own folders, which is not kept."""
    remove_tree(built := context.folders.built(variant))
    built.mkdir(parents=True)
    check_out(context, variant, context.folders.workdir(variant))


def seal(context: RunContext, variant: Variant, workspace: str) -> int | None:
    """Its size. None if its inputs changed meanwhile, so that it is not what its key names."""
    services = context.services
    size = KeptBuild(services.state_dir, workspace).seal()
    key = workspaces.key_of(services.reader(), workspace)
    return (
        size
        if context.sweep.source or key == build_key(services, context.definition, variant)
        else None
    )


def copy(context: RunContext, variant: Variant, workspace: str) -> bool:
    """Give the run its own copy. False if the kept build is no longer as it was made."""
    services, folders = context.services, context.folders
    kept = KeptBuild(services.state_dir, workspace)
    is_shared = workspaces.has_other_users(services.reader(), workspace, context.id)
    if not kept.restore(may_remove=not is_shared):
        return False
    source, definition = context.sweep.source, context.definition
    kept.copy(folders.workdir(variant) if source else None, folders.built(variant))
    # Git would obey whatever hooks and settings a sandboxed build had left for it.
    if source and variant.build and not definition.is_sandboxed:
        repository = Repository(source, definition.folder, services.state_dir)
        repository.move_head(variant.build, folders.workdir(variant))
    return True


def is_gone(context: RunContext, variant: Variant) -> bool:
    sweep, folders = context.sweep, context.folders
    has_checkout = not sweep.source or os.path.isdir(folders.workdir(variant))
    return not has_checkout or bool(sweep.steps.build and not folders.built(variant).is_dir())
