"""Submission: the slow part on the caller's thread, then one short step inside a pass."""

import contextlib
import dataclasses
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.runs.state import event_now
from sweepd.engine.runs.strategies import strategy_for
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import AxisReader
from sweepd.engine.services.source import Repository
from sweepd.engine.submit import validate
from sweepd.model.base.errors import Conflict, Refused
from sweepd.model.base.host_env import host_env
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.kinds import TRAITS
from sweepd.model.run.progress import Progress
from sweepd.model.run.submission import Definition, Options
from sweepd.model.sweep.file import SweepFile
from sweepd.store import cache, runs

log = logging.getLogger(__name__)


def prepare(services: Services, text: str, path: str, options: Options) -> Definition:
    """Validate, and resolve builds and axes. Blocks, so never call it inside a pass."""
    file = validate.read_sweep(text, path)
    folder = _folder(services, file)
    chosen = {
        "seed": secrets.randbits(48) if options.seed is None else options.seed,
        "env": host_env(options.env or os.environ),
    }
    options = Options.model_validate(options.model_dump(include={*Options.model_fields}) | chosen)
    if (
        options.mode != "run"
        and TRAITS[options.mode].has_two_builds
        and not (options.base and options.build)
    ):
        raise Refused(f"{options.mode} needs two builds; give `base` and `build`")
    try:
        backend = services.backend(options.executor or file.sweep.executor)
    except Refused as error:
        raise Refused(f"{path}: executor: {error}") from None
    options, commits = _resolve_builds(services, file, folder, options)
    with _axis_folder(services, file, folder, options.build) as axis_folder:
        files = AxisReader(axis_folder, folder, services.blobs.storage)
        definition = validate.define(file, folder, options, files)
    definition = dataclasses.replace(definition, commits=commits)
    validate.check_against(definition, backend, services.blobs.storage)
    strategy_for(definition)
    return definition


def _folder(services: Services, file: SweepFile) -> Path:
    if not Path(file.path).is_absolute():
        scratch = services.state_dir / "work" / ".sweeps" / file.name
        scratch.mkdir(parents=True, exist_ok=True)
        return scratch
    folder = Path(file.path).parent
    if not os.access(folder, os.R_OK | os.X_OK):
        file.refuse([f"the daemon cannot enter {folder}; give its user access, or move the sweep"])
    return folder


def _resolve_builds(
    services: Services, file: SweepFile, folder: Path, options: Options
) -> tuple[Options, list[str]]:
    if not file.sweep.source:
        if options.mode == "bisect":
            file.refuse(["source: bisect needs it, to know the commits; add [source]"])
        if options.merge_base:
            file.refuse(["source: --merge-base needs it; add [source]"])
        return options, []
    repository = Repository(file.sweep.source, folder, services.state_dir)
    try:
        repository.fetch(options.build, options.base, file.sweep.history.reference)
        head = repository.resolve(options.build)
        base = repository.resolve(options.base) if options.base else None
        if base and options.merge_base:
            base = repository.merge_base(base, head)
        commits = []
        if base and options.mode == "bisect":
            commits = [base, *repository.every_commit(head, since=base)]
            if len(commits) == 1 or repository.find(f"{commits[1]}^") != base:
                if base == head or repository.merge_base(base, head) != base:
                    raise Refused(f"{options.base} does not come before {options.build}; swap them")
                raise Refused(
                    f"{options.base} is on a merged branch; name a commit of the main line"
                )
    except Refused as error:
        raise Refused(f"{file.path}: {error}") from None
    return options.model_copy(update={"build": head, "base": base}), commits


@contextlib.contextmanager
def _axis_folder(
    services: Services, file: SweepFile, folder: Path, build: str | None
) -> Iterator[Path]:
    """With `[source]`, axes name files of the build."""
    sweep = file.sweep
    sources = [*sweep.matrix.values(), *sweep.candidates.values()]
    if sweep.source and build and any(isinstance(s, dict) and "range" not in s for s in sources):
        with tempfile.TemporaryDirectory(dir=services.blobs.scratch) as scratch:
            Repository(sweep.source, folder, services.state_dir).check_out(
                build, Path(scratch, "at")
            )
            yield Path(scratch, "at")
    else:
        yield folder


def admit(
    engine: Engine, definition: Definition, origin: str, idempotency_key: str | None = None
) -> int:
    """Inside a pass: store the run, and return its id. A repeated key gives the first run's."""
    db = engine.db
    if idempotency_key and (earlier := runs.with_idempotency_key(db, idempotency_key)):
        return earlier
    progress = Progress(
        ranks=definition.sweep.ranks, warnings=list(validate.unmatched_excludes(definition))[:5]
    )
    if definition.retry_of:
        progress.pins = Progress.model_validate_json(
            runs.get(db, definition.retry_of)["progress"]
        ).pins
    run = runs.insert(
        db,
        event_now("queued"),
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
    if definition.retry_of:
        cache.copy_pins(db, definition.retry_of, run)
    log.info("run %d of %s submitted (%s)", run, definition.file.name, origin)
    engine.wake()
    return run


def prepare_retry(services: Services, run: int) -> Definition:
    definition = runs.definition(services.reader(), run)
    if runs.get(services.reader(), run)["phase"] not in FINAL_PHASES:
        raise Conflict(f"run {run} is still under way; wait for it, or cancel it")
    services.backend(definition.executor)
    return dataclasses.replace(definition, retry_of=run)
