"""On a worker: what steps need of git, the disk and the local executor."""

import os
from collections.abc import Mapping

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.run_batches import NewBatch, batch_name, prepare_batch
from sweepd.engine.runs.teardown_files import write_teardown_files
from sweepd.engine.services.source import Repository
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json
from sweepd.model.run.progress import step_at
from sweepd.plugin import Batch, Handle, Shape, Task


def check_out(context: RunContext, build: str | None) -> None:
    if (source := context.sweep.source) and build:
        repository = Repository(source, context.definition.folder, context.services.state_dir)
        repository.check_out(build, context.tasks.workdir(build))


def lost_builds(
    context: RunContext,
    builds: Mapping[int, str | None],
    setups: Mapping[int, tuple[str, Batch, Handle]],
) -> dict[int, str]:
    """Those of the builds that items can no longer rely on, with the reason."""
    lost = {}
    for number, (executor, batch, handle) in setups.items():
        if context.services.backend(executor).executor.has_lost_processes(batch, handle):
            lost[number] = "the processes that setup started have died"
    for number, name in builds.items():
        if context.sweep.source and not os.path.isdir(context.tasks.workdir(name)):
            lost[number] = "a checkout was removed"
    return lost


def prepare_step(
    context: RunContext, executor: str, index: int, build: str | None, attempt: int, ending: Json
) -> tuple[NewBatch, str]:
    """The step's batch, and why teardown lacks some outputs, if it does."""
    sweep, definition, step = context.sweep, context.definition, step_at(index)[1]
    backend = context.services.backend(executor)
    values = {**definition.variables, "build": build or ""}
    env = {
        **definition.variables,
        # A step belongs to no item, so it lacks the variables that are made from parameters.
        **{n: render(v, values) for n, v in sweep.env.items() if {*placeholders(v)} <= {*values}},
        "SWEEPD_RUN": str(context.id),
        "SWEEPD_BUILD": build or "",
        "SWEEPD_SWEEP_DIR": str(definition.folder),
    }
    missing_outputs = ""
    if step == "teardown":
        folder = context.folder
        missing_outputs = write_teardown_files(context.services, context.id, folder, ending)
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
    workdir = context.tasks.workdir(build)
    task = Task(position=0, index=index, attempt=attempt, argv=(), env=env, workdir=workdir)
    batch = Batch(name=batch_name(context.id), run=context.id, shape=shape, jobs=[[task]], width=1)
    return prepare_batch(context, batch, Allocation(executor, width=1), {}), missing_outputs
