"""Everything that can be said of a sweep before it runs. `check` and submission share this."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

from sweepd.engine.runs import publish
from sweepd.engine.runs.tasks import TaskFactory
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.inputs import S3, InputScan, object_store
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.services.settings import choose
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.tables import validate
from sweepd.model.base.templates import placeholders
from sweepd.model.base.units import parse_unit, usual_direction
from sweepd.model.base.values import Params, as_text
from sweepd.model.metrics.rules import BUILT_IN_METRICS, Selector
from sweepd.model.run.submission import Definition, Options
from sweepd.model.sweep.axes import MOST_ITEMS, AxisFiles, resolve_axes
from sweepd.model.sweep.file import SweepFile, load_sweep, name_faults
from sweepd.model.sweep.search import Interval
from sweepd.plugin import Storage

SHAPES_TO_CHECK = 1000


def read_sweep(text: str, path: str) -> SweepFile:
    """The file's own faults, and those of the plugins that it names."""
    plugins = installed_plugins()
    file = load_sweep(text, path, [*plugins.executors.items, *plugins.broken])
    sweep = file.sweep
    for name, table in file.settings.items():
        # A table with placeholders can only be judged once they are filled.
        if name in plugins.executors.items and not any(placeholders(table)):
            validate(plugins.executors.items[name].settings, table, path, [name])
    for number, table in enumerate(sweep.triggers):
        trigger = choose(plugins.triggers, table, path, f"triggers[{number}]").type
        if trigger.needs_source and not sweep.source:
            file.refuse([f"triggers[{number}]: a {trigger.name} trigger needs [source]; add it"])
    tuner = sweep.tune.tuner if sweep.tune else None
    for key, catalog, wanted in (
        ("parser", plugins.parsers, sweep.parser),
        ("tune.tuner", plugins.tuners, tuner),
    ):
        try:
            if wanted is not None:
                catalog.get(wanted)
        except Refused as error:
            file.refuse([f"{key}: {error}"])
    file.refuse(_metric_faults(file))
    return file


def _metric_faults(file: SweepFile) -> Iterator[str]:
    sweep = file.sweep
    ranking = (
        Selector.parse(sweep.objective).name if sweep.objective else next(iter(sweep.metrics), "")
    )
    for name, rule in sweep.metrics.items():
        if not (rule.extracts or sweep.parser or name in BUILT_IN_METRICS):
            yield f"metrics.{name}: says nothing of where to find it; add `regex` or `json`"
        has_direction = rule.better or (rule.unit and usual_direction(parse_unit(rule.unit).base))
        if sweep.ranks and name == ranking and rule.extracts and not has_direction:
            yield f'metrics.{name}.better: is needed to rank; set it to "higher" or "lower"'


def define(file: SweepFile, folder: Path, options: Options, files: AxisFiles) -> Definition:
    sweep = file.sweep
    try:
        matrix = resolve_axes("matrix", sweep.matrix, files, sweep.allow_empty)
        candidates = resolve_axes("candidates", sweep.candidates, files, sweep.allow_empty)
    except Refused as error:
        raise Refused(f"{file.path}: {error}") from None
    definition = Definition(file, folder, options, matrix, candidates)
    parameters = [(axis.key, name) for axis in matrix + candidates for name in axis.names]
    parameters += [
        (f"tune.space.{name}", name) for name in (sweep.tune.space if sweep.tune else ())
    ]
    file.refuse(name_faults(file, parameters))
    space = definition.space
    each = sweep.tune.trials if sweep.tune else space.all_candidates.size * sweep.repetitions
    if (size := space.all_workloads.size * each) > MOST_ITEMS:
        limit = f"more than the limit of {MOST_ITEMS:,}"
        file.refuse([f"matrix: makes {size:,} items, {limit}; split the sweep"])
    file.refuse(_filter_faults(definition, [name for _, name in parameters]))
    return definition


def _filter_faults(definition: Definition, names: list[str]) -> Iterator[str]:
    sweep, options = definition.sweep, definition.options
    axis_of = {
        name: axis for axis in definition.matrix + definition.candidates for name in axis.names
    }
    for name in options.set.keys() - sweep.vars.keys():
        mend = f"use --only {name}=..." if name in names else suggestion(name, sweep.vars)
        yield f"--set {name}: [vars] has no such name; {mend}"
    for name, texts in options.only.items():
        if name not in axis_of:
            yield f"--only {name}: there is no such parameter; {suggestion(name, axis_of)}"
        else:
            missing = (text for text in texts if not axis_of[name].has(name, text))
            yield from (
                f"--only {name}={text}: {axis_of[name].key} has no such value" for text in missing
            )
    for number, rule in enumerate(sweep.exclude):
        if not rule:
            yield f"exclude[{number}]: is empty, so it would drop everything; give it keys"
        for name in rule.keys() - {*names}:
            yield f"exclude[{number}].{name}: is not a parameter; {suggestion(name, names)}"


def check_against(definition: Definition, backend: Backend, storage: Storage) -> None:
    """Refuse what this executor and storage could not run."""
    sweep, file, build = definition.sweep, definition.file, definition.options.build
    tasks = TaskFactory(definition, lambda: backend, lambda _: definition.folder)
    size = definition.grid().size()
    axes = definition.matrix + definition.candidates
    if not size and not sweep.allow_empty and all(axis.size for axis in axes):
        file.refuse(["exclude: with `--only`, if given, it leaves no items; drop less"])
    if definition.kind == "grid" and (sweep.min_successes or 0) > size and not definition.is_cut:
        file.refuse([f"min_successes: is more than the {size} items; lower it"])
    for params in itertools.islice(
        _points(definition), SHAPES_TO_CHECK if tasks.varies_in_shape else 1
    ):
        tasks.template(params, build)
    try:
        if sweep.publish or any(pattern.startswith(S3) for pattern in sweep.inputs):
            object_store(storage, "publish:" if sweep.publish else "inputs: s3://")
        if sweep.publish:
            _check_destinations(definition, tasks, sweep.publish)
        if not (sweep.source or sweep.steps.setup):
            _check_fixed_inputs(definition, backend, storage)
    except Refused as error:
        file.refuse([str(error)])


def _points(definition: Definition) -> Iterator[Params]:
    tune = definition.sweep.tune
    space = tune.space.items() if tune else ()
    first = {name: each.min if isinstance(each, Interval) else each[0] for name, each in space}
    return (point | first for point in definition.space.points())


def _check_destinations(definition: Definition, tasks: TaskFactory, template: str) -> None:
    if definition.kind != "grid" or definition.sweep.repetitions > 1:
        raise Refused("publish: repeated items would collide; use it with one repetition only")
    build = definition.options.build
    publish.refuse_collisions(
        publish.prefix_of(template, tasks.values(point, build)) for point in _points(definition)
    )


def _check_fixed_inputs(definition: Definition, backend: Backend, storage: Storage) -> None:
    """An input that every item needs fails here, once. Others fail their own items."""
    fixed = [p for p in definition.sweep.inputs if not (any(placeholders(p)) or p.startswith(S3))]
    narrowed = definition.sweep.model_copy(update={"inputs": fixed})
    narrow = dataclasses.replace(
        definition, file=dataclasses.replace(definition.file, sweep=narrowed)
    )
    tasks = TaskFactory(narrow, lambda: backend, lambda _: definition.folder)
    tasks.inputs({}, None, InputScan(storage, hashes=False))


def unmatched_excludes(definition: Definition) -> Iterator[str]:
    """Warnings: a typing slip here would silently run what was meant to be dropped."""
    axes = definition.matrix + definition.candidates
    for number, rule in enumerate(definition.sweep.exclude):
        for axis, (name, value) in itertools.product(axes, rule.items()):
            if name in axis.names and not axis.has(name, text := as_text(value)):
                yield f"exclude[{number}] drops nothing: {axis.key} has no value {text!r}"
