"""Each build of a run: its checkout, its `setup`, and the `teardown` that is then owed."""

import shutil
from pathlib import Path

from sweepd.engine.loop import Engine
from sweepd.engine.runs import batch_builder
from sweepd.engine.runs.state import Claim, LiveBatch, LiveRun
from sweepd.engine.runs.teardown_files import write_teardown_files
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.source import Repository
from sweepd.model.base.templates import placeholders, render
from sweepd.model.run.progress import Build, step_at, step_index
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Batch, Handle, Shape, Task


def run_folder(engine: Engine, run: LiveRun) -> Path:
    return engine.services.state_dir / "work" / ".runs" / run.label


def workdir(engine: Engine, run: LiveRun, build: str | None) -> Path:
    if not run.sweep.source:
        return run.definition.folder
    return run_folder(engine, run) / fingerprint(build)[:12]


def is_set_up(run: LiveRun, name: str | None) -> bool:
    """Asking is what starts it. A build whose setup failed counts, and its items then fail."""
    for build in run.progress.builds:
        if build.name == name:
            return build.stage not in ("checkout", "setup")
    needs_nothing = not (run.sweep.source or run.sweep.steps.setup)
    run.progress.builds.append(Build(name=name, stage="ready" if needs_nothing else "checkout"))
    return needs_nothing


def set_up(engine: Engine, run: LiveRun) -> None:
    """One build at a time, so that two setups never compete."""
    for number, build in enumerate(run.progress.builds):
        if build.stage == "checkout":
            if not run.progress.ending:
                _check_out(engine, run, number, build)
            return
        if build.stage == "setup":
            return


def _check_out(engine: Engine, run: LiveRun, number: int, build: Build) -> None:
    def work() -> None:
        if (source := run.sweep.source) and build.name:
            repository = Repository(source, run.definition.folder, engine.services.state_dir)
            repository.check_out(build.name, workdir(engine, run, build.name))

    def done(_: None) -> None:
        run.checked_out.add(number)

    if number not in run.checked_out:
        engine.workers.start(("build", run.id), work, done, run.fail)
    elif run.sweep.steps.setup:
        _start_step(engine, run, number, "setup")
    else:
        build.stage = "ready"
        engine.wake()


def tear_down(engine: Engine, run: LiveRun) -> bool:
    """True once nothing is owed for any build."""
    if engine.workers.is_busy(("build", run.id)):
        return False
    for number, build in enumerate(run.progress.builds):
        if build.stage == "ready" and run.sweep.steps.teardown and not run.progress.is_forced:
            _start_step(engine, run, number, "teardown")
        elif build.stage in ("checkout", "ready"):
            build.stage = "done"
            engine.wake()
        if build.stage != "done":
            return False
    return True


def remove_run_folder(engine: Engine, run: LiveRun) -> None:
    shutil.rmtree(run_folder(engine, run), ignore_errors=True)


def step_ended(run: LiveRun, index: int, failure: str) -> None:
    number, step = step_at(index)
    build = run.progress.builds[number]
    build.stage = "ready" if step == "setup" else "done"
    if not failure or (step == "setup" and run.progress.ending):
        return
    which = f" for build {build.name}" if len(run.progress.builds) > 1 else ""
    reason = f"{step} failed{which}: {failure}"
    if step == "setup":
        build.setup_failure = reason
    if step == "teardown" or run.definition.kind != "bisect":
        run.fail(reason)


def is_still_needed(run: LiveRun, batch: LiveBatch) -> bool:
    """A server that `setup` started lives until its batch is released."""
    number, step = step_at(batch.batch.tasks[0].index)
    return step == "setup" and run.progress.builds[number].stage != "done"


def _host_backend(engine: Engine, run: LiveRun) -> Backend:
    own = engine.services.backends.get(run.definition.executor)
    return own if own and own.type.name == "local" else engine.services.backend("local")


def _start_step(engine: Engine, run: LiveRun, number: int, step: str) -> None:
    backend, key = _host_backend(engine, run), ("build", run.id)
    if run.forming or not engine.workers.is_free(key):
        return
    claims = (claim for other in engine.runs.values() for claim in other.active_claims())
    if any(claim.exclusive and claim.executor == backend.name for claim in claims):
        return
    build, ending = run.progress.builds[number], run.progress.ending
    batch = _step_batch(engine, run, backend, number, step)
    claim = run.forming = Claim(backend.name, width=1)
    outcome = ending.model_dump() if ending else {}

    def work() -> Handle:
        if step == "teardown":
            write_teardown_files(engine, run, run_folder(engine, run), outcome)
        return backend.call(lambda executor: executor.prepare(batch))

    def done(handle: Handle) -> None:
        run.forming = None
        if step == "teardown" or not run.progress.ending:
            build.stage = "setup" if step == "setup" else "teardown"
            batch_builder.add_batch(engine, run, batch, claim, {}, handle)

    engine.workers.start(
        key, work, done, lambda why: step_ended(run, step_index(number, step), why)
    )


def _step_batch(engine: Engine, run: LiveRun, backend: Backend, number: int, step: str) -> Batch:
    sweep, definition, build = run.sweep, run.definition, run.progress.builds[number].name
    values = {**definition.variables, "build": build or ""}
    env = {
        **definition.variables,
        # A step belongs to no item, so it lacks the variables that are made from parameters.
        **{n: render(v, values) for n, v in sweep.env.items() if {*placeholders(v)} <= {*values}},
        "SWEEPD_RUN": str(run.id),
        "SWEEPD_BUILD": build or "",
        "SWEEPD_SWEEP_DIR": str(definition.folder),
    }
    if step == "teardown":
        folder = run_folder(engine, run)
        env |= {"SWEEPD_RESULTS": f"{folder}/results.json", "SWEEPD_OUTPUTS": f"{folder}/outputs"}
    known_secrets = getattr(backend.choice.config, "secrets", {})
    shape = Shape(
        sweep=definition.file.name,
        folder=definition.folder,
        settings=backend.type.settings(),
        script=getattr(sweep.steps, step),
        secrets={name: key for name, key in sweep.secrets.items() if key in known_secrets},
        timeout=sweep.steps.timeout,
        grace=sweep.grace,
        log_limit=sweep.log_limit,
        host_env=definition.options.env,
        linger=step == "setup",
    )
    folder = workdir(engine, run, build)
    index = step_index(number, step)
    task = Task(position=0, index=index, attempt=0, argv=(), env=env, workdir=folder)
    return Batch(
        name=batch_builder.batch_name(run), run=run.id, shape=shape, jobs=[[task]], width=1
    )
