"""Says all that can be said of a sweep before it runs, for the check command and a submission."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sweepd.engine.runs import publish
from sweepd.engine.runs.folders import RunFolders
from sweepd.engine.runs.machines import check_remote_steps
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.inputs import S3, AxisReader, InputScan, object_store
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import Settings, choose
from sweepd.engine.submit.services import NO_DUET, check_services
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.tables import validate
from sweepd.model.base.templates import placeholders
from sweepd.model.base.units import parse_unit, usual_direction
from sweepd.model.base.values import as_text
from sweepd.model.metrics.measures import INSTRUCTIONS, gives_own_instructions
from sweepd.model.metrics.rules import BUILT_IN_METRICS, Selector
from sweepd.model.run.definition import Definition
from sweepd.model.run.faults import check_definition
from sweepd.model.run.options import Options
from sweepd.model.run.plan import plan_stages
from sweepd.model.run.sample import OTHER_WAYS
from sweepd.model.sweep.axes import Axis, AxisFiles, resolve_axes
from sweepd.model.sweep.file import SweepFile, load_sweep
from sweepd.model.sweep.keys import TRIGGER_TYPE, Suite, Sweep
from sweepd.plugin import ExecutorContext, Storage
from sweepd.plugin import Suite as HarnessSuite

SHAPES_TO_CHECK = 1000


def read_sweep(text: str, path: str) -> SweepFile:
    """The file's own faults, and those of the plugins that it names."""
    plugins = installed_plugins()
    file = load_sweep(text, path, [*plugins.executors.items, *plugins.broken])
    sweep = file.sweep
    for number, table in enumerate(sweep.triggers):
        trigger = choose(plugins.triggers, table, path, f"triggers[{number}]").type
        if trigger.needs_source and not sweep.source:
            file.refuse([f"triggers[{number}]: a {trigger.name} trigger needs [source]; add it"])
    if sum(table["type"] == TRIGGER_TYPE for table in sweep.triggers) > 1:
        file.refuse([f"triggers: a sweep has one status, so keep one {TRIGGER_TYPE} trigger"])
    for each in (file, *map(file.for_stage, sweep.stages)):
        _check_plugins(each)
    return with_suite_build(file)


def with_suite_build(file: SweepFile, project: Path | None = None) -> SweepFile:
    """Gives a suite its harness's build, unless the sweep has one of its own.

    With `project`, a folder with the project's files, it also finds a suite that has no `paths`.
    """
    if not (suite := file.sweep.suite):
        return file
    harness, steps = installed_plugins().harnesses.get(suite.harness), file.sweep.steps

    def default_build(suite: Suite) -> str:
        return harness.build(HarnessSuite(**suite.model_dump())) or ":"

    is_default = not steps.build or steps.build == default_build(suite)
    python = os.path.expanduser(suite.python)
    # A virtualenv that the user's own build names is in the checkout, and any other is shared.
    is_built = not is_default and os.path.normpath(python).partition("/")[0] in (steps.build or "")
    if "/" in python and not is_built and os.path.isabs(file.path):
        python = os.path.abspath(Path(file.path).parent / python)
    paths = suite.paths or (harness.find(project) if project else [])
    suite = suite.model_copy(update={"python": python, "paths": paths})
    if is_default:
        steps = steps.model_copy(update={"build": default_build(suite)})
    sweep = file.sweep.model_copy(update={"suite": suite, "steps": steps})
    return dataclasses.replace(file, sweep=sweep)


def _check_plugins(file: SweepFile) -> None:
    plugins, sweep = installed_plugins(), file.sweep
    for name, table in file.settings.items():
        # A table with placeholders can only be judged once they are filled.
        if name in plugins.executors.items and not any(placeholders(table)):
            validate(plugins.executors.items[name].settings, table, file.path, [*file.table, name])
    tuner = sweep.tune.tuner if sweep.tune else None
    for key, catalog, wanted in (
        ("suite.harness", plugins.harnesses, sweep.suite.harness if sweep.suite else None),
        ("parser", plugins.parsers, sweep.parser),
        ("profiler", plugins.profilers, sweep.profiler),
        ("tune.tuner", plugins.tuners, tuner),
    ):
        try:
            if wanted is not None:
                catalog.get(wanted)
        except Refused as error:
            file.refuse([f"{key}: {error}"])
    file.refuse([*_metric_faults(file), *_tuner_faults(file.sweep)])


def _tuner_faults(sweep: Sweep) -> Iterator[str]:
    if tune := sweep.tune:
        tuner, fix = installed_plugins().tuners.get(tune.tuner), "remove `tuner` to use the default"
        if tune.conditions and not tuner.takes_conditions:
            yield f"tune.tuner: {tuner.name!r} cannot search a space that has `when`; {fix}"
        if len(sweep.objectives) > 1 and not tuner.takes_several_objectives:
            yield f"tune.tuner: {tuner.name!r} cannot trade off several objectives; {fix}"


def _metric_faults(file: SweepFile) -> Iterator[str]:
    sweep = file.sweep
    ranking = [Selector.parse(text).name for text in sweep.objectives] or list(sweep.metrics)[:1]
    for name, rule in sweep.metrics.items():
        is_reported = sweep.parser or sweep.suite or name in (*BUILT_IN_METRICS, INSTRUCTIONS)
        if not (rule.extracts or is_reported):
            yield f"metrics.{name}: says nothing of where to find it; add `regex` or `json`"
        has_direction = rule.better or (rule.unit and usual_direction(parse_unit(rule.unit).base))
        if sweep.ranks and name in ranking and rule.extracts and not has_direction:
            yield f'metrics.{name}.better: is needed to rank; set it to "higher" or "lower"'


def define(file: SweepFile, folder: Path, options: Options, files: AxisFiles) -> Definition:
    matrix, candidates = _axes(file, files)
    stage_axes = {
        name: [axis for axes in _axes(file.for_stage(name), files) for axis in axes]
        for name in file.sweep.stages
    }
    definition = Definition(file, folder, options, matrix, candidates, stage_axes=stage_axes)
    check_definition(definition)
    return definition


def _axes(file: SweepFile, files: AxisFiles) -> tuple[list[Axis], list[Axis]]:
    sweep = file.sweep
    try:
        matrix = resolve_axes("matrix", sweep.matrix, files, sweep.allow_empty)
        return matrix, resolve_axes("candidates", sweep.candidates, files, sweep.allow_empty)
    except Refused as error:
        makers = [
            *sweep.needs,
            *(step for step in ("setup", "build") if getattr(sweep.steps, step)),
        ]
        hint = ""
        if makers and re.search("matches nothing|cannot read", str(error)):
            hint = f'; if {makers[0]} makes the files, add `after = "{makers[0]}"`'
        file.refuse([f"{error}{hint}"])
        raise


def check_stages(
    definition: Definition, backend_named: Callable[[str], Backend], storage: Storage
) -> None:
    """Refuses what the stages' executors and the storage could not run."""
    is_sandboxed = backend_named(definition.executor).executor.is_sandboxed
    for stage in plan_stages(definition).values():
        own = stage.definition
        try:
            backend = backend_named(own.executor)
        except Refused as error:
            own.file.refuse([f"executor: {error}"])
        if backend.executor.is_sandboxed != is_sandboxed:
            fault = "a sandbox is for the whole run, since its stages share a folder"
            own.file.refuse([f"executor: {fault}; name it at the top level, and in no stage"])
        _check_stage(own, backend, storage)
    check_services(definition, backend_named)
    check_remote_steps(definition, backend_named)


def _check_stage(definition: Definition, backend: Backend, storage: Storage) -> None:
    sweep, file, build = definition.sweep, definition.file, definition.options.build
    tasks = TaskFactory(
        definition, lambda: backend, RunFolders(definition, definition.folder, definition.folder)
    )
    if sweep.suite and tasks.remote and not sweep.source:
        file.refuse([f"source: a suite needs it on the executor {backend.name!r}; add [source]"])
    if sweep.suite and definition.options.base and not tasks.pairs_share_jobs:
        fault = "both builds of a pair run in one job on one machine"
        file.refuse(
            [f"suite: {fault}; remove ${{{{ build }}}} from its image, resources and settings"]
        )
    size = definition.grid().size()
    axes = definition.matrix + definition.candidates
    if not size and not sweep.allow_empty and all(axis.size for axis in axes):
        file.refuse(["exclude: with `--only`, if given, it leaves no items; drop less"])
    is_known = not (definition.is_cut or definition.late_axes)
    if not definition.traits.is_adaptive and (sweep.min_successes or 0) > size and is_known:
        file.refuse([f"min_successes: is more than the {size} items; lower it"])
    # Where an unread axis may fill a placeholder, the run checks this once it has read it.
    is_unknown = definition.late_axes and tasks.varies_in_shape
    points = () if is_unknown else definition.sample_points()
    for params in itertools.islice(points, SHAPES_TO_CHECK if tasks.varies_in_shape else 1):
        tasks.template(params, build)
    try:
        if sweep.publish or any(pattern.startswith(S3) for pattern in sweep.inputs):
            object_store(storage, "publish:" if sweep.publish else "inputs: s3://")
        if sweep.publish and (definition.traits.is_adaptive or sweep.repetitions > 1):
            raise Refused("publish: repeated items would collide; use it with one repetition only")
        if not definition.late_axes:
            publish.refuse_collisions(publish.prefixes(definition, definition.sample_points()))
        if not (sweep.source or sweep.steps.build or sweep.steps.setup):
            _check_fixed_inputs(definition, backend, storage)
    except Refused as error:
        file.refuse([str(error)])


def with_ways_ruled_out(definition: Definition, backend: Backend) -> Definition:
    """`noise` tries every way of measuring that the sweep and the executor allow."""
    sweep, found = definition.sweep, {}
    if sweep.locks:
        found["duet"] = "the sweep has locks, which keep its items apart"
    if sweep.services:
        found["duet"] = NO_DUET
    if gives_own_instructions(sweep.parsing):
        found[INSTRUCTIONS] = "with a parser or a rule of that name, nothing is counted"
    tasks = TaskFactory(
        definition, lambda: backend, RunFolders(definition, definition.folder, definition.folder)
    )
    is_unknown = definition.late_axes and tasks.varies_in_shape
    for params in () if is_unknown else itertools.islice(definition.sample_points(), 1):
        for way, method in OTHER_WAYS.items():
            try:
                tasks.template(params, definition.options.build, method)
            except Refused as error:
                reason = str(error).removeprefix(f"{definition.file.path}: ")
                found.setdefault(way, reason.removeprefix(f"{way}: ").partition(";")[0])
    return dataclasses.replace(definition, ruled_out=found)


def _check_fixed_inputs(definition: Definition, backend: Backend, storage: Storage) -> None:
    """An input that every item needs fails here, once. Others fail their own items."""
    fixed = [p for p in definition.sweep.inputs if not (any(placeholders(p)) or p.startswith(S3))]
    narrowed = definition.sweep.model_copy(update={"inputs": fixed})
    narrow = dataclasses.replace(
        definition, file=dataclasses.replace(definition.file, sweep=narrowed)
    )
    tasks = TaskFactory(
        narrow, lambda: backend, RunFolders(definition, definition.folder, definition.folder)
    )
    tasks.inputs({}, definition.folder, InputScan(storage, hashes=False))


def doubts(definition: Definition) -> Iterator[str]:
    """Warnings of what would silently be run, though it was probably not meant to be."""
    stages = plan_stages(definition).values()
    if partial := [stage.name for stage in stages if stage.is_partial]:
        yield (
            f"with --only or --limit, {', '.join(partial)} may get just a part of the earlier "
            "stages' outputs, so those results are neither published nor added to the history"
        )
    for stage in stages:
        yield from _doubts_of_stage(stage.definition)


def _doubts_of_stage(definition: Definition) -> Iterator[str]:
    axes = definition.matrix + definition.candidates
    yield from definition.doubtful_rows(axes)
    for number, rule in enumerate(definition.sweep.exclude):
        for axis, (name, value) in itertools.product(axes, rule.items()):
            if name in axis.names and not axis.after and not axis.has(name, text := as_text(value)):
                yield f"exclude[{number}] drops nothing: {axis.key} has no value {text!r}"


class _OfflineFiles(AxisReader):
    """One stand-in value replaces what only the network, or a checkout, could list."""

    def __init__(self, folder: Path, storage: Storage, *, has_source: bool) -> None:
        super().__init__(folder, folder, storage)
        self._has_source = has_source

    def glob(self, pattern: str) -> list[str]:
        return ["name"] if self._has_source or pattern.startswith(S3) else super().glob(pattern)

    def read(self, path: str) -> str:
        if self._has_source and not os.path.exists(self._folder / path):
            raise _OnlyInCheckout
        return super().read(path)


class _OnlyInCheckout(Exception):
    pass


def check_sweep(settings: Settings, text: str, path: Path) -> Definition | None:
    """Raises `Refused`. Gives None if its axes are in a checkout, so only its keys were checked."""
    file = read_sweep(text, str(path))
    folder = path.absolute().parent
    for each in (file, *map(file.for_stage, file.sweep.stages)):
        if (name := each.sweep.executor) not in settings.executors:
            fix = suggestion(name, settings.executors)
            each.refuse([f"executor: the config has no executor {name!r}; {fix}"])
    storage = settings.storage.type.create(settings.storage.config, settings.state_dir)
    file.refuse(_request_faults(settings, file, storage))
    files = _OfflineFiles(folder, storage, has_source=file.sweep.source is not None)
    try:
        build = "build" if file.sweep.source else None
        definition = define(file, folder, Options(build=build), files)
    except _OnlyInCheckout:
        return None
    check_stages(definition, lambda name: _backend(settings, name, storage), storage)
    return definition


def _backend(settings: Settings, name: str, storage: Storage) -> Backend:
    scratch = settings.state_dir / "work" / name
    context = ExecutorContext(name=name, scratch=scratch, storage=storage)
    return Backend(settings.executors[name], context)


def _request_faults(settings: Settings, file: SweepFile, storage: Storage) -> Iterator[str]:
    for number, table in enumerate(file.sweep.triggers):
        if table["type"] != TRIGGER_TYPE:
            continue
        key, forge, name = f"triggers[{number}]", table["forge"], table.get("fork_executor")
        if forge not in settings.forges:
            fix = suggestion(forge, settings.forges) if settings.forges else f"add [forges.{forge}]"
            yield f"{key}.forge: the config has no forge {forge!r}; {fix}"
        if name is not None and name not in settings.executors:
            fix = suggestion(name, settings.executors)
            yield f"{key}.fork_executor: the config has no executor {name!r}; {fix}"
        elif name is not None and not _backend(settings, name, storage).executor.is_sandboxed:
            yield f"{key}.fork_executor: {name!r} is no sandbox; set `sandbox = true` on it"
