"""Finds, makes and copies builds. Calls here block.

A build is kept under a key that holds all that can change how it comes out. Each run works in its
own copy of it, but the paths that are baked into a build lead all runs to the original.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import shutil
import stat
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from sweepd.analysis.phrases import some
from sweepd.engine.runs.checkouts import pack_sources
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.machines import HOST, has_remote_steps, with_executor_keys, without_host
from sweepd.engine.runs.own_code import is_project_file, working_tree
from sweepd.engine.runs.reuse import Decision, Order
from sweepd.engine.runs.suites.driver import driver_digest
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.context import Services
from sweepd.engine.services.folder_copies import FolderCopy, copy_folder
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.inputs import InputScan
from sweepd.engine.services.kept_builds import KeptBuild, new_name
from sweepd.engine.services.source import Repository
from sweepd.engine.services.source.git import Git
from sweepd.engine.services.sweep_folder import FolderTooLarge, SweepFolder
from sweepd.engine.services.write_ledger import read_json, write_json
from sweepd.model.base.errors import Refused
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json, as_text
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import plan_stages, step_stage
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin._launcher import BUILD_ARCHIVE
from sweepd.store import kept_builds, steps
from sweepd.store.database import Database, Row
from sweepd.store.items import ItemStatus
from sweepd.store.steps import Step

# Installers write the same small launchers again and again, so those are known by content.
MAX_HASHED_BYTES = 1024

Programs = dict[str, str]
"""The version of each program, by the name under which a build finds it."""


def step_values(definition: Definition, variant: Variant) -> dict[str, str]:
    return {**definition.variables, **dict(variant.values), "build": variant.build or ""}


def step_variables(definition: Definition, variant: Variant) -> dict[str, str]:
    """A step gets the vars, its own parameters, and the `[env]` that needs no other parameter."""
    values, env = step_values(definition, variant), definition.sweep.env
    return {
        **definition.variables,
        **dict(without_host(variant).values),
        **{n: render(v, values) for n, v in env.items() if {*placeholders(v)} <= {*values}},
    }


def has_script(definition: Definition, variant: Variant) -> bool:
    """A stage that lacks the parameters of `build_for` gets a checkout with nothing built in it."""
    keys = definition.sweep.steps
    return bool(keys.build) and len(without_host(variant).values) == len(set(keys.build_for))


def programs(definition: Definition, variables: dict[str, str]) -> Programs:
    """Those on the build's `PATH`, and those that it names by absolute paths."""
    found: Programs = {}
    for name, path in _candidates(definition, variables):
        if name not in found and (version := _version(path)):
            found[name] = version
    return found


def _candidates(definition: Definition, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    search = (definition.options.env | variables).get("PATH", os.defpath)
    project = working_tree(definition) or definition.folder.resolve()
    for folder in dict.fromkeys(filter(os.path.isabs, search.split(":"))):
        if not is_project_file(Path(folder), project):
            with contextlib.suppress(OSError):
                yield from ((name, f"{folder}/{name}") for name in os.listdir(folder))
    for path in _absolute_paths(definition, variables):
        if not is_project_file(Path(path), project):
            yield path, path


def _absolute_paths(definition: Definition, variables: dict[str, str]) -> list[str]:
    text = " ".join([definition.sweep.steps.build or "", *variables.values()])
    return re.findall(r"(?<![\w}\"./])/[\w.+/-]+", text)


def named_programs(definition: Definition) -> list[str]:
    """Where the run's builds may find programs, besides on the `PATH` of a remote machine.

    Each is a file, or a folder that ends in a slash.
    """
    names, found = definition.sweep.steps.build_for, set[str]()
    rows = [
        dict.fromkeys(
            tuple((n, as_text(v)) for n, v in zip(axis.names, row, strict=True) if n in names)
            for row in zip(*axis.columns, strict=True)
        )
        for axis in (*definition.matrix, *definition.candidates)
        if axis.columns and {*axis.names} & {*names}
    ]
    for chosen in itertools.product(*rows):
        variables = step_variables(definition, Variant(None, tuple(itertools.chain(*chosen))))
        search = filter(os.path.isabs, variables.get("PATH", "").split(":"))
        found.update(_absolute_paths(definition, variables), (f"{each}/" for each in search))
    return sorted(found)


def _version(path: str) -> str | None:
    try:
        facts = os.stat(path)
        if not (stat.S_ISREG(facts.st_mode) and facts.st_mode & 0o111):
            return None
        if facts.st_size <= MAX_HASHED_BYTES:
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
    return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns}"


def toolchain_of_run(definition: Definition, variables: dict[str, str], root: Path) -> Programs:
    """The programs as the run first saw them. `root` is the run's folder.

    Refuses a run with several builds if one of those programs has been replaced since.
    """
    record = root / f"{fingerprint(variables.get('PATH'))}.programs"
    nothing: Programs = {}
    first, now = read_json(record, nothing), programs(definition, variables)
    replaced = sorted(name for name in first.keys() & now.keys() if first[name] != now[name])
    if replaced and definition.has_several_builds:
        raise Refused(
            f"{some(replaced)} changed during this run, so its builds would not come from one "
            "toolchain; run it again, or if `build` installs there, install to $SWEEPD_BUILT"
        )
    if now.keys() - first.keys():
        write_json(record, now | first)
    return {name: first.get(name, version) for name, version in now.items()}


_PATH_IN_SWEEP_DIR = re.compile(r"""SWEEPD_SWEEP_DIR\}?"?/"?([^\s"'$;&|<>()]+)""")


def build_key(sources: str, toolchain: Programs) -> str:
    """Equal for builds that would come out the same."""
    return fingerprint([sources, toolchain]) + sources


def has_sources(key: str, sources: str) -> bool:
    return key.endswith(sources)


def kept_name(services: Services, definition: Definition, variant: Variant) -> str:
    """The kept build that a run would take if it started now, or "" if it would make one."""
    folder = SweepFolder(services.state_dir, definition, None)
    if has_remote_steps(services, definition):
        return ""  # only a run asks what kind of machine it would be for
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
    if sweep.secrets:  # each executor has its own value for a secret's name
        parts += [sweep.secrets, definition.executor if sweep.steps.on == "executor" else ""]
    if sweep.suite:  # the build holds the list of its benchmarks
        parts += [driver_digest(sweep.suite), _python_packages(definition, sweep.suite.python)]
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


def _python_packages(definition: Definition, python: str) -> list[str]:
    """What is installed beside a suite's Python, which can decide which benchmarks there are."""
    found = shutil.which(python, path=definition.options.env.get("PATH", os.defpath))
    records = Path(found).parent.parent.glob("lib/python*/*-packages/*-info") if found else ()
    return sorted(record.name for record in records)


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


Placing = Literal["placed", "changed", "overwritten"]
"""A kept build is `changed` by writes in it, and `overwritten` by writes in the sweep's folder."""


def _toolchain(context: RunContext, variant: Variant) -> Programs:
    variables = step_variables(context.definition, variant)
    return toolchain_of_run(context.definition, variables, context.folders.root)


class KeptBuilds:
    """Looks for a build among the kept ones, as `CachedResults` looks for an item in the cache."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._definition = context, context.definition

    def decide(self, order: Order) -> Decision:
        decision = Decision([], [])
        for item in order.planned:
            variant = Variant.of(item.build, item.params, item.params)
            key, status = None, ItemStatus("ready")
            if not has_script(self._definition, variant):
                status = ItemStatus("succeeded")  # the migration leaves a bare checkout waiting
            elif not self._definition.builds_in_place:
                key = self._key(variant, order.pins)
                status = ItemStatus("ready", artifact=new_name(key))
                if kept := self._usable(self._context.services.reader(), key, item.role):
                    maker = kept["maker_run"], kept["maker_idx"], kept["maker_attempt"]
                    status = ItemStatus("succeeded", "", None, True, None, None, *maker)
                    status = status._replace(artifact=kept["name"])
            decision.keys.append(bytes.fromhex(key) if key else None)
            decision.statuses.append(status)
        return decision

    def _key(self, variant: Variant, pins: Mapping[str, Json]) -> str:
        """If the build's sources cannot be told, its key is one that no other run has."""
        context = self._context
        sources = sources_digest(context.services, self._definition, variant, context.sweep_folder)
        sources = sources or fingerprint([context.label, variant])
        if has_remote_steps(context.services, self._definition):
            return build_key(sources, {"/": self._kind_of_machine(variant, pins)})
        return build_key(sources, _toolchain(context, variant))

    def _kind_of_machine(self, variant: Variant, pins: Mapping[str, Json]) -> str:
        context, executor = self._context, self._definition.executor
        own = step_stage(self._definition, "build", executor, is_remote=True).definition
        own = with_executor_keys(own, self._definition)
        tasks = TaskFactory(own, lambda: context.services.backend(executor), context.folders)
        tasks.pins = pins
        values = dict(variant.values)
        machines = tasks.template(dict(values), variant.build).machines
        assert machines, "they are pinned before any step is asked for"
        return machines[values.get(HOST) or min(machines)]

    def _usable(self, db: Database, key: str, role: str) -> Row | None:
        if role == steps.PRIVATE or not (kept := kept_builds.find(db, key)):
            return None
        # A retry goes on with the build that its first run made afresh.
        is_own = kept["maker_run"] in (self._context.id, self._definition.retry_of)
        return kept if is_own or not self._definition.options.rebuild else None

    def duplicates(self, db: Database, rows: list[Row], in_flight: Container[bytes]) -> set[int]:
        def is_duplicate(row: Row) -> bool:
            may_share = row["role"] != steps.PRIVATE and not self._definition.options.rebuild
            is_kept = self._usable(db, row["key"].hex(), row["role"]) is not None
            return is_kept or (may_share and row["key"] in in_flight)

        return {row["idx"] for row in rows if row["key"] and is_duplicate(row)}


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


def begin(context: RunContext, build: Step) -> tuple[Path, Path]:
    """Makes a build's folders afresh. Returns where it starts, and its `$SWEEPD_BUILT`."""
    definition, state_dir, variant = context.definition, context.services.state_dir, build.variant
    if not build.artifact:  # it is made in the run's own folders, and is not kept
        remove_tree(built := context.folders.built(variant))
        built.mkdir(parents=True)
        make_workdir(context, variant)
        return context.folders.workdir(variant), built
    kept = KeptBuild(state_dir, build.artifact)
    kept.clear()
    workdir = kept.checkout if definition.has_own_folders else definition.folder
    if definition.sweep.source:
        _check_out(context, variant, workdir)
    else:
        if definition.works_in_copies:
            copy_folder(definition.folder, workdir, state_dir)
        kept.note_start(workdir)
    return workdir, kept.built


def send_sources(context: RunContext, variant: Variant, target: Path) -> None:
    """Makes the archives in which a build on the executor starts, unless an earlier attempt has."""
    if not target.exists():
        remove_tree(fresh := target.with_suffix(".fresh"))
        _check_out(context, variant, fresh / "src")
        pack_sources(fresh, target)


def making(context: RunContext, build: Step) -> str:
    """Names a build's latest attempt. One that was given up may have left its files on a host."""
    return f"{context.label}.{build.number}.{build.attempts}"


def seal(context: RunContext, step_id: int, outputs: Path | None) -> tuple[int, str]:
    """Notes how a finished build's files stand. Returns their size, and why it cannot be kept.

    Refuses if the build's toolchain was not that of the run's other builds.
    """
    services, definition = context.services, context.definition
    build = steps.get(services.reader(), context.id, step_id)
    if not build.artifact:
        return 0, ""
    kept = KeptBuild(services.state_dir, build.artifact)
    if not has_remote_steps(services, definition):
        if definition.has_several_builds:
            _toolchain(context, build.variant)
    elif outputs and (outputs / BUILD_ARCHIVE).is_file():
        kept.take_archive(outputs / BUILD_ARCHIVE, making(context, build))
    else:
        raise Refused("the executor did not hand the build's files back")
    if not definition.sweep.source:
        kept.note_end(kept.checkout if definition.works_in_copies else definition.folder)
    size, folder = kept.seal(), SweepFolder(services.state_dir, definition, None)
    if not (sources := sources_digest(services, definition, build.variant, folder)):
        fix = "list what it reads in `inputs`, or commit that to [source]"
        return size, f"{definition.folder} is too large to look for edits in; {fix}"
    if not has_sources(kept_builds.key_of(services.reader(), build.artifact), sources):
        return size, "files that it may have read changed while it ran"
    return size, ""


def put_in_place(context: RunContext, build: Step) -> Placing:
    """Gives the run its own checkout, or its own copy of a kept build that is as it was made."""
    services, folders, definition = context.services, context.folders, context.definition
    variant, workspace = build.variant, build.artifact
    if not workspace:
        if not build.result:
            make_workdir(context, variant)
        return "placed"
    kept, workdir = KeptBuild(services.state_dir, workspace), folders.workdir(variant)
    is_in_folder = not definition.has_own_folders
    if build.is_reused and is_in_folder and kept.is_overwritten(definition.folder):
        return "overwritten"
    is_shared = kept_builds.has_other_users(services.reader(), workspace, context.id)
    if not kept.restore(may_remove=not is_shared):
        return "changed"
    source = context.sweep.source
    min_free = services.settings.config.retention.min_free
    if kept.making and _runs_nothing_here(context):
        kept.link(workdir, folders.built(variant))
    else:
        kept.copy(workdir if source else None, folders.built(variant), min_free)
    if definition.works_in_copies:
        # The key leaves out files that items may read, so those must come from the folder itself.
        make_workdir(context, variant)
        kept.repeat_writes(workdir)
    if definition.has_several_builds and (edited := context.sweep_folder.edited()):
        raise Refused(
            f"{some(edited)} changed during this run, so its builds might not come from the same "
            "files; run it again"
        )
    # Git would obey whatever hooks and settings a sandboxed build had left for it.
    if source and variant.build and not definition.is_sandboxed and not kept.making:
        Repository(source, definition.folder, services.state_dir).move_head(variant.build, workdir)
    folders.note_build(variant, workspace)
    return "placed"


def _runs_nothing_here(context: RunContext) -> bool:
    names = {stage.definition.executor for stage in plan_stages(context.definition).values()}
    return all(context.services.backend(name).executor.remote for name in names)


def is_gone(context: RunContext, variant: Variant) -> bool:
    folders = context.folders
    if context.definition.has_own_folders and not os.path.isdir(folders.workdir(variant)):
        return True
    return has_script(context.definition, variant) and (not folders.built(variant).is_dir())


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


def shared_writes(context: RunContext, build: Step) -> list[str]:
    """The files that were written in a kept build while this run and another were using it."""
    if not build.artifact or build.held_since is None:
        return []
    kept, db = KeptBuild(context.services.state_dir, build.artifact), context.services.reader()
    names = []
    if kept_builds.other_user_since(db, build.artifact, context.id, build.held_since):
        changed, added = kept.writes()
        names = [name.partition("/")[2] or name for name in changed + added]
    # A run that finds writes moves to another build, and then no longer shows as a user.
    if names:
        kept.note_spoilt(names)
    return names or kept.spoilt_by()
