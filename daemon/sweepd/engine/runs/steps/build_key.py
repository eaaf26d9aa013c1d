"""The key of a kept build: all that can change how it comes out. Calls here block."""

import contextlib
import functools
import re
from pathlib import Path

from sweepd.engine.runs.steps.batch import step_values, step_variables
from sweepd.engine.runs.steps.toolchain import Programs, programs
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import InputScan
from sweepd.engine.services.source import Repository
from sweepd.engine.services.source.git import Git
from sweepd.engine.services.sweep_folder import FolderTooLarge, SweepFolder
from sweepd.model.base.errors import Refused
from sweepd.model.base.templates import placeholders, render
from sweepd.model.run.definition import Definition
from sweepd.model.run.steps import Variant
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.store import kept_builds

_PATH_IN_SWEEP_DIR = re.compile(r"""SWEEPD_SWEEP_DIR\}?"?/"?([^\s"'$;&|<>()]+)""")


def build_key(sources: str, toolchain: Programs) -> str:
    """Equal for builds that would come out the same."""
    return fingerprint([sources, toolchain]) + sources


def has_sources(key: str, sources: str) -> bool:
    return key.endswith(sources)


def kept_name(services: Services, definition: Definition, variant: Variant) -> str:
    """The kept build that a run would take if it started now, or "" if it would make one."""
    folder = SweepFolder(services.state_dir, definition, None)
    if not (sources := sources_digest(services, definition, variant, folder)):
        return ""
    key = build_key(sources, programs(definition, step_variables(definition, variant)))
    found = kept_builds.find(services.reader(), key)
    return found["name"] if found else ""


def sources_digest(
    services: Services, definition: Definition, variant: Variant, folder: SweepFolder
) -> str | None:
    """The digest of what the build is made from. None if its files are too many to tell."""
    sweep, script = definition.sweep, definition.sweep.steps.build or ""
    # The state folder is part of every path that is baked into a build.
    parts: list[object] = [services.state_dir, script, step_variables(definition, variant)]
    if definition.is_sandboxed:
        parts += ["sandbox", definition.file.name, variant.build, definition.sees_host]
    if sweep.source and variant.build:
        repository = Repository(sweep.source, definition.folder, services.state_dir)
        tree = repository.content_id(variant.build)
        mentions = script + _mentions_in_tree(repository.mirror.path, tree)
        parts.append(tree)
        if "SWEEPD_BUILD" in mentions or _names_the_build(definition):
            parts.append(variant.build)
        if "SWEEPD_SWEEP_DIR" not in mentions:
            return fingerprint(parts)
    else:
        parts += [variant.build, definition.works_in_copies]
    named = _named_files(services, definition, variant)
    try:
        parts.append(folder.digest())
    except FolderTooLarge:
        if not named:
            return None
    return fingerprint([*parts, definition.folder, named])


def _names_the_build(definition: Definition) -> bool:
    """If items find what was built by the commit's id, as in an image's tag, each needs its own."""
    sweep = definition.sweep
    templates = [sweep.image, sweep.command, sweep.env, sweep.inputs, definition.file.settings]
    return "build" in placeholders(templates)


@functools.lru_cache(maxsize=1024)
def _mentions_in_tree(mirror: Path, tree: str) -> str:
    """A Makefile or a script can read these variables as well as the text of `build` can."""
    names = ("-e", "SWEEPD_BUILD", "-e", "SWEEPD_SWEEP_DIR")
    found = Git(mirror).ask("grep", "-hoIF", *names, tree, "--", ":!*.toml", ":!*.md") or ""
    return " ".join(set(found.split()))


def _named_files(services: Services, definition: Definition, variant: Variant) -> dict[str, str]:
    """The content of the files that the sweep names for the build, even if git ignores them."""
    values, script = step_values(definition, variant), definition.sweep.steps.build or ""
    # Inputs that name another parameter belong to single items.
    shared = [each for each in definition.sweep.inputs if {*placeholders(each)} <= {*values}]
    patterns = render(shared, values)
    if definition.sweep.source:
        patterns = [path for path in _PATH_IN_SWEEP_DIR.findall(script) if path.startswith("../")]
    scan, found = InputScan(services.blobs.storage, hashes=True), {}
    for pattern in patterns:
        with contextlib.suppress(Refused):
            found[pattern] = scan.find(definition.folder, pattern).contents
    return found
