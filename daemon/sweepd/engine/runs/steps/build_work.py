"""On a worker: what builds need of git and the disk."""

import os
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from sweepd.analysis.phrases import some
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.steps.batch import step_variables
from sweepd.engine.runs.steps.build_key import build_key, has_sources, sources_digest
from sweepd.engine.runs.steps.toolchain import Programs, toolchain_of_run
from sweepd.engine.services.folder_copies import FolderCopy, copy_folder
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.engine.services.source import Repository
from sweepd.engine.services.sweep_folder import SweepFolder
from sweepd.model.base.errors import Refused
from sweepd.model.run.steps import Variant
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.store import kept_builds

Copying = Literal["copied", "changed", "overwritten"]
"""A kept build is `changed` by writes in it, and `overwritten` by writes in the sweep's folder."""


class Sealed(NamedTuple):
    size: int
    doubt: str
    """Why no other run may take this build, if so."""


def _toolchain(context: RunContext, variant: Variant) -> Programs:
    variables = step_variables(context.definition, variant)
    return toolchain_of_run(context.definition, variables, context.folders.root)


def key_in_run(context: RunContext, variant: Variant) -> str:
    """The build's key. If its sources cannot be told, that is one which no other run has."""
    sources = sources_digest(context.services, context.definition, variant, context.sweep_folder)
    return build_key(sources or fingerprint([context.label, variant]), _toolchain(context, variant))


def _check_out(context: RunContext, variant: Variant, target: Path) -> None:
    if (source := context.sweep.source) and variant.build:
        repository = Repository(source, context.definition.folder, context.services.state_dir)
        repository.check_out(variant.build, target, is_trusted=not context.definition.is_sandboxed)


def _folder_copy(context: RunContext, variant: Variant) -> FolderCopy:
    workdir = context.folders.workdir(variant)
    return FolderCopy(context.definition.folder, workdir, context.services.state_dir)


def make_workdir(context: RunContext, variant: Variant) -> None:
    """Give the run a checkout, or a copy of the sweep's folder, with nothing built in it."""
    if context.definition.works_in_copies:
        _folder_copy(context, variant).make()
    else:
        _check_out(context, variant, context.folders.workdir(variant))


def begin(context: RunContext, variant: Variant, workspace: str) -> None:
    definition, state_dir = context.definition, context.services.state_dir
    kept = KeptBuild(state_dir, workspace)
    kept.clear()
    if definition.sweep.source:
        _check_out(context, variant, kept.checkout)
    elif definition.works_in_copies:
        copy_folder(definition.folder, kept.checkout, state_dir)
        kept.note_start(kept.checkout)
    else:
        kept.note_start(definition.folder)


def begin_in_place(context: RunContext, variant: Variant) -> None:
    """For a build in the run's own folders, which is not kept."""
    remove_tree(built := context.folders.built(variant))
    built.mkdir(parents=True)
    make_workdir(context, variant)


def seal(context: RunContext, variant: Variant, workspace: str) -> Sealed:
    """Refuses if the build's toolchain was not that of the run's other builds."""
    services, definition = context.services, context.definition
    _toolchain(context, variant)
    kept = KeptBuild(services.state_dir, workspace)
    if not definition.sweep.source:
        kept.note_end(kept.checkout if definition.works_in_copies else definition.folder)
    size, folder = kept.seal(), SweepFolder(services.state_dir, definition, None)
    if not (sources := sources_digest(services, definition, variant, folder)):
        fix = "list what it reads in `inputs`, or commit that to [source]"
        return Sealed(size, f"{definition.folder} is too large to look for edits in; {fix}")
    if not has_sources(kept_builds.key_of(services.reader(), workspace), sources):
        return Sealed(size, "files that it may have read changed while it ran")
    return Sealed(size, "")


def copy(context: RunContext, variant: Variant, workspace: str, *, is_reused: bool) -> Copying:
    """Give the run its own copy, if the kept build is still as it was made."""
    services, folders, definition = context.services, context.folders, context.definition
    kept, workdir = KeptBuild(services.state_dir, workspace), folders.workdir(variant)
    if is_reused and not definition.has_own_folders and kept.is_overwritten(definition.folder):
        return "overwritten"
    is_shared = kept_builds.has_other_users(services.reader(), workspace, context.id)
    if not kept.restore(may_remove=not is_shared):
        return "changed"
    source = context.sweep.source
    min_free = services.settings.config.retention.min_free
    kept.copy(workdir if source else None, folders.built(variant), min_free)
    if definition.works_in_copies:
        # The key leaves out files that items may read, so those must come from the folder itself.
        make_workdir(context, variant)
        kept.repeat_writes(workdir)
    # Git would obey whatever hooks and settings a sandboxed build had left for it.
    if source and variant.build and not definition.is_sandboxed:
        Repository(source, definition.folder, services.state_dir).move_head(variant.build, workdir)
    folders.note_build(variant, workspace)
    return "copied"


def is_gone(context: RunContext, variant: Variant) -> bool:
    folders = context.folders
    if context.definition.has_own_folders and not os.path.isdir(folders.workdir(variant)):
        return True
    return bool(context.sweep.steps.build and not folders.built(variant).is_dir())


def write_back(context: RunContext, variants: list[Variant]) -> list[str]:
    """Bring what items and `teardown` wrote in the copies to the sweep's folder. Gives warnings."""
    renamed, faults = [], []
    rescued = context.services.state_dir / "unreturned" / context.label
    for variant in variants:
        parts = [f"run{context.id}", variant.build, *(f"{n}={v}" for n, v in variant.values)]
        suffix = quote("-".join(filter(None, parts)), safe="=")
        try:
            renamed += _folder_copy(context, variant).write_back(suffix)
        except OSError as error:
            rescued.mkdir(parents=True, exist_ok=True)
            workdir = context.folders.workdir(variant)
            workdir.rename(rescued / workdir.name)
            faults.append(f"{error.filename}: {error.strerror}")
    if faults:
        raise Refused(f"cannot bring the run's files back ({faults[0]}); they are in {rescued}")
    if not renamed:
        return []
    return [f"files of one name were written more than once, so look also at {some(renamed)}"]
