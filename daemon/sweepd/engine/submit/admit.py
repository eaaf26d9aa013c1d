"""Submission: the slow part on the caller's thread, then one short step inside a pass."""

import contextlib
import dataclasses
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sweepd.engine.loop import Engine
from sweepd.engine.runs import caller_env
from sweepd.engine.runs.folders import run_folder
from sweepd.engine.runs.state import event_at
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.services import folder_copies
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import AxisReader
from sweepd.engine.services.socket_users import OWN_DAEMON
from sweepd.engine.services.source import Repository
from sweepd.engine.submit import builds, validate
from sweepd.model.base.errors import Refused
from sweepd.model.base.sending import host_env, whole_env
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.model.run.plan import plan_stages
from sweepd.model.run.progress import Progress, StageProgress
from sweepd.model.sweep.file import SweepFile
from sweepd.store import build_labels, cache, readings, runs
from sweepd.store.upkeep import retention

log = logging.getLogger(__name__)


class Draft(NamedTuple):
    """A submission whose builds have yet to be resolved."""

    file: SweepFile
    folder: Path
    options: Options
    backend: Backend


def prepare(
    services: Services,
    text: str,
    path: str,
    options: Options,
    folder: Path | None = None,
    *,
    is_trusted: bool = True,
) -> Definition:
    """Validate, and resolve builds and axes. Blocks, so never call it inside a pass."""
    begun = draft(services, text, path, options, folder)
    resolved = builds.resolve(begun.file, begun.folder, services.state_dir, begun.options)
    return with_caller_env(complete(services, begun, resolved, is_trusted=is_trusted), options.env)


def draft(services: Services, text: str, path: str, options: Options, folder: Path | None) -> Draft:
    """`folder` is where items start, if that does not follow from the path."""
    file = validate.read_sweep(text, path)
    folder = folder or _folder(services, file)
    chosen = {
        "seed": secrets.randbits(48) if options.seed is None else options.seed,
        "env": host_env(options.env or os.environ),
    }
    options = Options.model_validate(options.model_dump(include={*Options.model_fields}) | chosen)
    try:
        backend = services.backend(options.executor or file.sweep.executor)
    except Refused as error:
        raise Refused(f"{path}: executor: {error}") from None
    return Draft(file, folder, options, backend)


def complete(
    services: Services, begun: Draft, resolved: builds.Resolved, *, is_trusted: bool = True
) -> Definition:
    """Code that is not trusted is kept from the daemon's files, whatever its executor."""
    file, folder, _, backend = begun
    options = resolved.options
    is_sandboxed = backend.executor.is_sandboxed or not is_trusted
    sees_host = is_sandboxed and not backend.executor.is_sandboxed
    with _axis_folder(services, file, folder, options.build, not is_sandboxed) as axis_folder:
        files = AxisReader(axis_folder, folder, services.blobs.storage, is_confined=is_sandboxed)
        file = validate.with_suite_build(file, axis_folder)
        definition = validate.define(file, folder, options, files)
    definition = dataclasses.replace(
        resolved.added_to(definition), is_sandboxed=is_sandboxed, sees_host=sees_host
    )
    validate.check_stages(definition, services.backend, services.blobs.storage)
    definition = _with_copies_if_needed(services, definition)
    if definition.kind == "noise":
        definition = validate.with_ways_ruled_out(definition, backend)
    strategy_for(definition)
    jobs, slots = file.sweep.parallelism or 0, backend.executor.slots
    if definition.traits.is_one_off and slots and jobs > slots:
        fix = f"raise executors.{backend.name}.slots in the config for more"
        definition.notices.append(f"the executor runs {slots} items at once, not {jobs}; {fix}")
    return definition


def _with_copies_if_needed(services: Services, definition: Definition) -> Definition:
    """Builds that shared the sweep's folder would overwrite each other's files."""
    sweep = definition.sweep
    if sweep.source or not (sweep.steps.build or sweep.steps.setup):
        return definition
    if not definition.has_several_builds:
        return definition
    try:
        if definition.is_sandboxed:  # a copy would show it the files that the sandbox hides
            raise Refused("source: a sandboxed run with several builds needs it; add [source]")
        folder_copies.check_size(definition.folder, services.state_dir)
    except Refused as error:
        definition.file.refuse([str(error)])
    return dataclasses.replace(definition, works_in_copies=True)


def with_caller_env(definition: Definition, offered: Mapping[str, str]) -> Definition:
    if not definition.traits.is_one_off or definition.is_sandboxed:
        return definition
    return dataclasses.replace(definition, caller_env=whole_env(offered))


def _folder(services: Services, file: SweepFile) -> Path:
    if not Path(file.path).is_absolute():
        scratch = services.state_dir / "work" / ".sweeps" / file.name
        scratch.mkdir(parents=True, exist_ok=True)
        return scratch
    folder = Path(file.path).parent
    if not os.access(folder, os.R_OK | os.X_OK):
        way = [*reversed(folder.parents), folder]
        closed = next((each for each in way if not os.access(each, os.X_OK)), folder)
        fix = f"open it to the daemon's user, or {OWN_DAEMON}"
        file.refuse([f"the daemon cannot enter {closed}; {fix}"])
    return folder


@contextlib.contextmanager
def _axis_folder(
    services: Services, file: SweepFile, folder: Path, build: str | None, is_trusted: bool
) -> Iterator[Path]:
    """With `[source]`, axes name files of the build, and a suite is found among them."""
    sweep = file.sweep
    tables = (sweep, *sweep.stages.values())
    sources = [source for each in tables for source in (each.matrix | each.candidates).values()]
    reads_files = any(isinstance(s, dict) and not {"range", "after"} & s.keys() for s in sources)
    if sweep.source and build and (reads_files or (sweep.suite and not sweep.suite.paths)):
        with tempfile.TemporaryDirectory(dir=services.blobs.scratch) as scratch:
            Repository(sweep.source, folder, services.state_dir).check_out(
                build, Path(scratch, "at"), is_trusted=is_trusted
            )
            yield Path(scratch, "at")
    else:
        yield folder


def admit(
    engine: Engine,
    definition: Definition,
    origin: str,
    idempotency_key: str | None = None,
    submitted_by: str | None = None,
) -> int:
    """Inside a pass: store the run, and return its id. A repeated key gives the first run's."""
    db = engine.db
    if idempotency_key and (earlier := runs.with_idempotency_key(db, idempotency_key)):
        return earlier
    warnings = [*definition.notices, *list(validate.doubts(definition))[:5]]
    stages, now = plan_stages(definition), engine.services.clock.time()
    progress = Progress(warnings=warnings)
    progress.stages = [
        StageProgress(
            name=stage.name,
            build=definition.options.build,
            needs=list(stage.needs),
            executor=stage.definition.executor,
            first_id=stage.first_id,
            round_start=stage.first_id,
        )
        for stage in stages.values()
    ]
    shown = stages[progress.shown_by_default.name].definition
    progress.ranks, progress.is_batch = shown.sweep.ranks and not shown.shell, shown.is_batch
    progress.submitted_by = submitted_by
    progress.only = definition.options.only
    if definition.retry_of:
        before = runs.progress(db, definition.retry_of)
        progress.pins, progress.build_labels = before.pins, before.build_labels
    else:
        build_labels.save(db, definition.labels)
        options = definition.options
        progress.build_labels = build_labels.of(db, [options.base, options.build])
        for build, label in progress.build_labels.items():
            label["name"] = definition.typed_names.get(build, label["name"])
    run = runs.insert(
        db,
        event_at(now, "queued"),
        now,
        sweep=definition.file.name,
        kind=definition.kind,
        build=definition.options.build,
        executor=definition.executor,
        origin=origin,
        live=True,
        idempotency_key=idempotency_key,
        progress=progress.model_dump_json(),
    )
    runs.save_definition(db, run, definition)
    if definition.traits.is_one_off:
        folder = run_folder(engine.services.state_dir, runs.label(runs.get(db, run)))
        caller_env.keep(folder, definition.caller_env)
    if definition.retry_of:
        retention.note_loans(db, run, [definition.retry_of])
        cache.copy_pins(db, definition.retry_of, run)
        if not definition.is_edited:
            readings.copy_for_retry(db, definition.retry_of, run)
    log.info("run %d of %s submitted (%s)", run, definition.file.name, origin)
    engine.wake()
    return run
