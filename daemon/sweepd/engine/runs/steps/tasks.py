"""A step's script as a task for an executor. Calls here block."""

import dataclasses
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries.results import encoded_results
from sweepd.engine.runs.checkouts import Checkouts
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.folders import BUILT_AS_INPUT, IN_AS_INPUT
from sweepd.engine.runs.machines import HOST, Machines, hosts_like, with_executor_keys
from sweepd.engine.runs.steps import builds
from sweepd.engine.runs.steps.builds import step_variables
from sweepd.engine.runs.tasks import JobTemplate, TaskFactory
from sweepd.engine.services.archives import as_inputs
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json, Params
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import Stage, index_of
from sweepd.model.run.sample import Method
from sweepd.model.sweep.cache_key import fingerprint
from sweepd.plugin import Limits, Shape, Task
from sweepd.plugin._executor import Checkout
from sweepd.store import files, items, runs, steps
from sweepd.store.database import Database, Row
from sweepd.store.steps import Step

_TEARDOWN_FILES = {
    "SWEEPD_RESULTS": "results.json",
    "SWEEPD_OUTPUTS": "outputs",
    "SWEEPD_SUCCEEDED": "succeeded",
}


def step_environment(definition: Definition, run: int, variant: Variant) -> dict[str, str]:
    return step_variables(definition, variant) | {
        "SWEEPD_RUN": str(run),
        "SWEEPD_BUILD": variant.build or "",
        "SWEEPD_SWEEP_DIR": str(definition.folder),
    }


class StepTasks(TaskFactory):
    """A step differs from other items in its variables and its folder, and is never measured."""

    def __init__(self, run: RunContext, stage: Stage, backend: Callable[[], Backend]) -> None:
        own, is_remote = stage.definition, backend().executor.remote
        own = with_executor_keys(own, run.definition) if is_remote else own
        super().__init__(own, backend, run.folders, run.sweep_folder)
        if is_remote:
            self.varies_in_shape = self.attempts_vary_in_shape = True
            self._shape_names, self.has_lanes = [*self._shape_names, HOST], False
            self._checkouts = Checkouts(run.definition, run.folders)
        self._run, self._kind = run, stage.step
        self.missing_outputs = ""
        """Why a teardown was not given all the items' outputs, if so."""

    def values(self, params: Params, build: str | None) -> dict[str, str]:
        return {HOST: "", **super().values(params, build)}

    def template_of(self, variant: Variant) -> JobTemplate | None:
        """None if the variant lacks a parameter that chooses the machine."""
        params: Params = dict(variant.values)
        is_known = self.values(params, variant.build).keys() >= {*self._shape_names}
        return self.template(params, variant.build) if is_known else None

    def _checked(
        self, shape: Shape, values: Mapping[str, str], settings: Json
    ) -> tuple[Shape, Limits, Machines | None]:
        shape = dataclasses.replace(
            shape,
            outputs=["**"],
            has_inputs=bool(self._run.sweep.source) or self._kind == "teardown",
            # A backend that empties a machine for a build would wait for the run's own services.
            exclusive=shape.exclusive and not getattr(self._run.sweep, "services", None),
            linger=self._kind == "setup",
            is_step=True,
            programs=builds.named_programs(self._run.definition) if self._kind == "build" else (),
        )
        return super()._checked(shape, values, settings)

    def _hosts_among(self, machines: Machines, values: Mapping[str, str]) -> list[str]:
        if self._kind == "build":
            return hosts_like(machines, values[HOST])
        return [values[HOST]] if values[HOST] else sorted(machines)

    def _has_build(self) -> bool:
        return bool(self._run.sweep.steps.build)

    def _make_template(
        self, variation: tuple[str, ...], method: Method, growth: float
    ) -> JobTemplate:
        if self.remote:
            return super()._make_template(variation, method, growth)
        sweep, backend = self.sweep, self._backend()
        shape = Shape(
            sweep=self.definition.file.name,
            folder=self.definition.folder,
            settings=backend.type.settings(),
            script=sweep.script,
            secrets=backend.known_among(sweep.secrets),
            timeout=sweep.timeout,
            grace=sweep.grace,
            log_limit=sweep.log_limit,
            host_env=self.definition.options.env,
            linger=self._kind == "setup",
            is_step=True,
        )
        return JobTemplate((), shape, Limits(max_jobs=1), {})

    def task(
        self,
        run: int,
        position: int,
        item: Row,
        params: Params,
        scan: InputScan,
        handed: Path | None,
        template: JobTemplate,
        host: str,
    ) -> Task:
        context, step = self._run, steps.of_row(item)
        env = step_environment(context.definition, run, step.variant)
        task = Task(
            position=position,
            index=step.id,
            attempt=step.attempts,
            argv=(),
            env=env,
            workdir=context.folders.root,
        )
        variant = step.variant.narrowed(context.sweep.steps.build_for)
        if self.remote:
            del env["SWEEPD_SWEEP_DIR"]
            self._send_checkout(task, step, template, host)
            built = Path(BUILT_AS_INPUT)
        elif self._kind == "build":
            task.workdir, built = builds.begin(context, step)
            env["SWEEPD_CACHE"] = str(context.folders.make_cache(step.variant))
        else:
            task.workdir, built = context.folders.workdir(variant), context.folders.built(variant)
            if self._kind == "setup":
                context.folders.note_setup(variant, f"{step.number}.{step.attempts}")
        if context.sweep.steps.build:
            env["SWEEPD_BUILT"] = str(built)
        if self._kind == "teardown":
            folder = context.folders.root / IN_AS_INPUT if self.remote else context.folders.root
            missing = write_teardown_files(context.services, run, folder)
            self.missing_outputs = self.missing_outputs or missing
            start = IN_AS_INPUT if self.remote else folder
            env |= {variable: f"{start}/{name}" for variable, name in _TEARDOWN_FILES.items()}
            if self.remote:
                task.inputs = [*task.inputs, *scan.find(task.workdir, IN_AS_INPUT).found]
        return task

    def _send_checkout(self, task: Task, step: Step, template: JobTemplate, host: str) -> None:
        context = self._run
        if self._kind == "build":
            assert step.artifact
            definition, making = context.definition, builds.making(context, step)
            # Untrusted code gets a cache of its own, or it could spoil another build.
            owner = making if definition.is_sandboxed else [definition.file.name, definition.folder]
            checkout = Checkout(step.artifact, context.label, making, fingerprint(owner)[:12])
            task.workdir = context.folders.root / "sources"
            builds.send_sources(context, step.variant, task.workdir / checkout.folder)
            task.inputs = as_inputs(task.workdir / checkout.folder, checkout.folder)
        elif context.sweep.source:
            variant = step.variant.narrowed(context.sweep.steps.build_for)
            checkout, task.inputs = self._checkout(variant, template, host)
        else:
            return
        task.checkouts = [checkout]


def write_teardown_files(services: Services, run: int, folder: Path) -> str:
    """Writes what a teardown is shown. It must run, so what cannot be had is left out and said.

    Returns why outputs are missing, if any are.
    """
    db, missing = services.reader(), ""
    for name in ("outputs", "succeeded"):
        remove_tree(folder / name)
        (folder / name).mkdir(parents=True)
    progress = runs.progress(db, run)
    ending, ids = progress.ending, progress.ids_of(progress.shown_by_default.name)
    record = {**runs.view(runs.get(db, run)), **(ending.model_dump() if ending else {})}
    shown: Json = {"run": record, "errors": []}
    figures: Iterator[bytes] = iter([b"{}"])
    try:
        figures = encoded_results(db, run, MAX_POINTS)
    except SweepdError as error:
        shown["errors"].append(str(error))
    try:
        shown["not_succeeded"] = _write_outputs(services, run, ids, folder)
    except (SweepdError, OSError) as error:
        shown["errors"].append(str(error))
        missing = f"teardown did not get every output: {error}"
    with (folder / "results.json").open("wb") as file:
        file.writelines(figures)
        file.seek(-1, os.SEEK_CUR)  # the object goes on
        if file.tell() > 1:
            file.write(b", ")
        file.write(json.dumps(shown)[1:-1].encode() + b', "outputs": ')
        file.writelines(items.outputs_json(db, run, ids))
        file.write(b"}\n")
    return missing


def _write_outputs(services: Services, run: int, ids: range, folder: Path) -> list[int]:
    """Returns the items that left files, but did not succeed."""
    doubtful: dict[int, None] = {}
    for item_id, phase, file in files.outputs_of_run(services.reader(), run, ids=ids):
        index = index_of(item_id)
        path = Path(str(index), file.name.removeprefix(files.OUTPUTS))
        target, twin = folder / "outputs" / path, folder / "succeeded" / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            copy.writelines(services.blobs.read(file))
        target.chmod(0o755 if file.executable else 0o644)
        if phase != "succeeded":
            doubtful[index] = None
            continue
        twin.parent.mkdir(parents=True, exist_ok=True)
        try:
            twin.hardlink_to(target)
        except OSError:
            shutil.copy(target, twin)
    return list(doubtful)


def doubtful_outputs(db: Database, run: int, teardown: str) -> Iterator[str]:
    """A warning, if it may have taken files that were cut off for whole ones."""
    if "SWEEPD_OUTPUTS" in teardown and "SWEEPD_SUCCEEDED" not in teardown:
        ids = runs.stage_ids(db, run, None)
        found = (
            files.outputs_of_run(db, run, phase=phase, ids=ids) for phase in ("failed", "cancelled")
        )
        if count := sum(1 for each in found for _ in each):
            yield (
                f"{count} of the files in teardown's $SWEEPD_OUTPUTS may be cut off, as their "
                "items did not succeed; $SWEEPD_SUCCEEDED has only the others"
            )
