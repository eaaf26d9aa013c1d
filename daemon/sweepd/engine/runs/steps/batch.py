"""On a worker: a step's script, as a batch for the local executor."""

from pathlib import Path

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.live_batch import Allocation
from sweepd.engine.runs.run_batches import NewBatch, batch_name, prepare_batch
from sweepd.engine.runs.steps.teardown_files import write_teardown_files
from sweepd.engine.services.folder_copies import FolderCopy
from sweepd.engine.services.kept_builds import KeptBuild
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.steps import Step, Variant
from sweepd.plugin import Batch, Shape, Task


def step_values(definition: Definition, variant: Variant) -> dict[str, str]:
    return {**definition.variables, **dict(variant.values), "build": variant.build or ""}


def step_variables(definition: Definition, variant: Variant) -> dict[str, str]:
    """Vars, its own parameters, and those of `[env]` that need no other parameter."""
    values, env = step_values(definition, variant), definition.sweep.env
    return {
        **definition.variables,
        **dict(variant.values),
        **{n: render(v, values) for n, v in env.items() if {*placeholders(v)} <= {*values}},
    }


def step_environment(definition: Definition, run: int, variant: Variant) -> dict[str, str]:
    return step_variables(definition, variant) | {
        "SWEEPD_RUN": str(run),
        "SWEEPD_BUILD": variant.build or "",
        "SWEEPD_SWEEP_DIR": str(definition.folder),
    }


def prepare_step(
    context: RunContext, executor: str, step: Step, ending: Json
) -> tuple[NewBatch, str]:
    """The step's batch, and why teardown lacks some outputs, if it does."""
    sweep, definition = context.sweep, context.definition
    backend, (workdir, built) = context.services.backend(executor), _folders(context, step)
    env = step_environment(definition, context.id, step.variant)
    if sweep.steps.build:
        env["SWEEPD_BUILT"] = str(built)
    missing_outputs = ""
    if step.kind == "teardown":
        if definition.works_in_copies:
            FolderCopy(definition.folder, workdir, context.services.state_dir).note_ready()
        folder = context.folders.root
        missing_outputs = write_teardown_files(context.services, context.id, folder, ending)
        env |= {"SWEEPD_RESULTS": f"{folder}/results.json", "SWEEPD_OUTPUTS": f"{folder}/outputs"}
        env["SWEEPD_SUCCEEDED"] = f"{folder}/succeeded"
    shape = Shape(
        sweep=definition.file.name,
        folder=definition.folder,
        settings=backend.type.settings(),
        script=getattr(sweep.steps, step.kind),
        secrets=backend.known_among(sweep.secrets),
        timeout=sweep.steps.timeout,
        grace=sweep.grace,
        log_limit=sweep.log_limit,
        host_env=definition.options.env,
        linger=step.kind == "setup",
    )
    task = Task(position=0, index=step.idx, attempt=step.attempt, argv=(), env=env, workdir=workdir)
    batch = Batch(name=batch_name(context.id), run=context.id, shape=shape, jobs=[[task]], width=1)
    return prepare_batch(context, batch, Allocation(executor, width=1), {}), missing_outputs


def _folders(context: RunContext, step: Step) -> tuple[Path, Path]:
    """Where it starts, and its `$SWEEPD_BUILT`."""
    if step.workspace:
        kept = KeptBuild(context.services.state_dir, step.workspace)
        definition = context.definition
        return kept.checkout if definition.has_own_folders else definition.folder, kept.built
    variant = step.variant.narrowed(context.sweep.steps.build_for)
    return context.folders.workdir(variant), context.folders.built(variant)
