"""A step's script as a task for an executor on the daemon's host. Calls here block."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from sweepd.analysis.results import MAX_POINTS
from sweepd.engine.queries.results import encoded_results
from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.steps import builds
from sweepd.engine.runs.steps.builds import step_variables
from sweepd.engine.runs.tasks import JobTemplate, TaskFactory
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.context import Services
from sweepd.engine.services.folders import remove_tree
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json, Params
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import Stage, index_of
from sweepd.model.run.sample import Method
from sweepd.plugin import Limits, Profiler, Shape, Task
from sweepd.store import files, items, runs, steps
from sweepd.store.database import Database, Row


def step_environment(definition: Definition, run: int, variant: Variant) -> dict[str, str]:
    return step_variables(definition, variant) | {
        "SWEEPD_RUN": str(run),
        "SWEEPD_BUILD": variant.build or "",
        "SWEEPD_SWEEP_DIR": str(definition.folder),
    }


class StepTasks(TaskFactory):
    """A step differs from other items in its variables and its folder, and is never measured."""

    def __init__(self, run: RunContext, stage: Stage, backend: Callable[[], Backend]) -> None:
        super().__init__(stage.definition, backend, run.folders, run.sweep_folder)
        self._run, self._kind = run, stage.step
        self.missing_outputs = ""
        """Why a teardown was not given all the items' outputs, if so."""

    def _make_template(
        self, variation: tuple[str, ...], method: Method, growth: float
    ) -> JobTemplate:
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
        profiler: Profiler | None,
    ) -> Task:
        context, step = self._run, steps.of_row(item)
        env = step_environment(context.definition, run, step.variant)
        if self._kind == "build":
            workdir, built = builds.begin(context, step)
            env["SWEEPD_CACHE"] = str(context.folders.make_cache(step.variant))
        else:
            variant = step.variant.narrowed(context.sweep.steps.build_for)
            workdir, built = context.folders.workdir(variant), context.folders.built(variant)
        if context.sweep.steps.build:
            env["SWEEPD_BUILT"] = str(built)
        if self._kind == "teardown":
            folder = context.folders.root
            missing = write_teardown_files(context.services, run, folder)
            self.missing_outputs = self.missing_outputs or missing
            env["SWEEPD_RESULTS"] = f"{folder}/results.json"
            env |= {
                "SWEEPD_OUTPUTS": f"{folder}/outputs",
                "SWEEPD_SUCCEEDED": f"{folder}/succeeded",
            }
        return Task(
            position=position,
            index=step.id,
            attempt=step.attempts,
            argv=(),
            env=env,
            workdir=workdir,
        )


def write_teardown_files(services: Services, run: int, folder: Path) -> str:
    """Writes what a teardown is shown. It must run, so what cannot be had is left out and said.

    Returns why outputs are missing, if any are.
    """
    db, missing = services.reader(), ""
    for name in ("outputs", "succeeded"):
        remove_tree(folder / name)
        (folder / name).mkdir(parents=True)
    ending, ids = runs.progress(db, run).ending, runs.stage_ids(db, run, None)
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
