"""What can be wrong with a sweep once its axes are known."""

import difflib
import re
from collections.abc import Iterator

from sweepd.model.base.errors import suggestion
from sweepd.model.base.templates import placeholders
from sweepd.model.run.definition import Definition
from sweepd.model.run.grid import Patterns
from sweepd.model.run.plan import plan_stages
from sweepd.model.sweep.axes import MAX_ITEMS, Axis
from sweepd.model.sweep.file import name_faults
from sweepd.model.sweep.search import Tune

# A round is sorted in memory, to bring together the items of each setup.
MAX_ITEMS_WITH_SETUP_FOR = 250_000
# After one of these, there is no telling which variables a script has, or expands.
_OPAQUE_SHELL = re.compile(r"(^|[;&|(\s])(source|\.|eval|set\s+\+\w+)\s|<<-?\s*['\"\\]")
_UNEXPANDED = re.compile(r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")|(?<!\S)#[^\n]*""", re.S)


def check_definition(definition: Definition) -> None:
    """Refuses the faults of every stage, and then those of the options."""
    file = definition.file
    if definition.traits.runs_only_main and not file.sweep.has_main:
        fix = 'give it one, with `needs = ["..."]` for the stages that come first'
        file.refuse([f"command: {definition.kind} measures the top-level command; {fix}"])
    stages = {name: stage.definition for name, stage in plan_stages(definition).items()}
    for own in stages.values():
        own.file.refuse([*stage_faults(own), *_clashes(own, stages)])
    file.refuse(option_faults(definition, list(stages.values())))


def _clashes(definition: Definition, stages: dict[str, Definition]) -> Iterator[str]:
    for axis in definition.late_axes:
        if earlier := stages.get(axis.after):
            taken = {name for each in earlier.matrix + earlier.candidates for name in each.names}
            for name in taken.intersection(axis.names):
                yield f"{axis.key}: stage {axis.after} has a parameter {name} too; rename one"


def stage_faults(definition: Definition) -> Iterator[str]:
    sweep, axes = definition.sweep, definition.matrix + definition.candidates
    parameters = [(axis.key, name) for axis in axes for name in axis.names]
    if tune := sweep.tune:
        parameters += [
            (f"tune.{'rungs' if n in tune.rungs else 'space'}.{n}", n) for n in tune.names
        ]
        yield from _unset_placeholder_faults(definition, tune)
        for number, rule in enumerate(sweep.exclude):
            for name in rule.keys() & tune.rungs:
                yield f"exclude[{number}].{name}: a rung cannot be skipped; change tune.rungs"
    names = [name for _, name in parameters]
    yield from _late_axis_faults(definition)
    if definition.is_duet:
        yield from _duet_faults(definition)
    if all(axis.names for axis in axes):  # a CSV that is read later has yet to name its columns
        yield from name_faults(definition.file, parameters)
        yield from _exclude_faults(definition, names)
        yield from _step_faults(definition, names)
    space = definition.space
    each = sweep.tune.trials if sweep.tune else space.all_candidates.size * sweep.repetitions
    most = MAX_ITEMS_WITH_SETUP_FOR if sweep.steps.setup_for else MAX_ITEMS
    if (size := space.all_workloads.size * each) > most:
        why = " with steps.setup_for" if sweep.steps.setup_for else ""
        yield f"matrix: makes {size:,} items, more than the limit of {most:,}{why}; split the sweep"


def _unset_placeholder_faults(definition: Definition, tune: Tune) -> Iterator[str]:
    """An empty word would make the command fail, and the tuner would blame the settings."""
    sweep = definition.sweep
    templates = {
        k: getattr(sweep, k) for k in ("command", "env", "image", "inputs", "locks", "publish")
    }
    templates |= {"resources": dict(sweep.resources), **definition.file.settings}
    for key, template in templates.items():
        for name in sorted(tune.conditions.keys() & placeholders(template)):
            yield (
                f"{key}: {name} has a `when`, so some trials have no ${{{{ {name} }}}}; read the "
                f"variable instead, as in script = './train ${{{name}:+--{name}=\"${name}\"}}'"
            )


def _duet_faults(definition: Definition) -> Iterator[str]:
    sweep, options = definition.sweep, definition.options
    if not definition.traits.has_answer:
        yield "duet: needs two builds; use it with compare or bisect"
    if options.mode == "time" and definition.space.all_candidates.size < 2:
        yield "duet: needs two commands; give another"
    if sweep.locks:
        yield "locks: keep items apart, and a duet runs two at once; drop the locks or the duet"
    rule = sweep.metrics.get("wall_time")
    if "wall_time" in definition.objectives or (rule and rule.gate and not options.metric):
        yield "duet: cannot judge wall_time, since its sides share a core; use --metric cpu_time"


def option_faults(definition: Definition, stages: list[Definition]) -> Iterator[str]:
    """`--set` and `--only` hold for each stage that has the name, and some stage must have it."""
    axes = [axis for stage in stages for axis in stage.matrix + stage.candidates]
    if not all(axis.names for axis in axes):
        return
    axes_of: dict[str, list[Axis]] = {}
    for axis in axes:
        for name in axis.names:
            axes_of.setdefault(name, []).append(axis)
    variables = [name for stage in (definition, *stages) for name in stage.sweep.vars]
    tuned = definition.sweep.tune.names if definition.sweep.tune else ()
    narrow = "the tuner chooses its values, so narrow it under [tune]"
    for name in definition.options.set.keys() - variables:
        fix = f"use --only {name}=..." if name in axes_of else suggestion(name, variables)
        yield f"--set {name}: [vars] has no such name; {narrow if name in tuned else fix}"
    for name, texts in definition.options.only.items():
        if name in tuned and name not in axes_of:
            yield f"--only {name}: {narrow}"
            continue
        if name not in axes_of:
            yield f"--only {name}: there is no such parameter; {suggestion(name, axes_of)}"
            continue
        if definition.takes_patterns(name):
            yield from _pattern_faults(axes_of[name][0], texts)
            continue
        for text in texts:
            if not any(axis.after or axis.has(name, text) for axis in axes_of[name]):
                yield f"--only {name}={text}: {axes_of[name][0].key} has no such value"


def _pattern_faults(axis: Axis, patterns: list[str]) -> Iterator[str]:
    if axis.after:
        return
    names = dict.fromkeys(map(str, axis.columns[0]))
    for text in patterns:
        if text not in names and not any(map(Patterns([text]).__contains__, names)):
            close = difflib.get_close_matches(text, names, 1)
            fix = f"did you mean {close[0]!r}?" if close else "`*` stands for any text"
            yield f"--only {axis.names[0]}={text}: matches none of the benchmarks; {fix}"


def _exclude_faults(definition: Definition, names: list[str]) -> Iterator[str]:
    sweep = definition.sweep
    for number, rule in enumerate(sweep.exclude):
        if not rule:
            yield f"exclude[{number}]: is empty, so it would drop everything; give it keys"
        for name in rule.keys() - {*names}:
            yield f"exclude[{number}].{name}: is not a parameter; {suggestion(name, names)}"


def _late_axis_faults(definition: Definition) -> Iterator[str]:
    steps = definition.sweep.steps
    for axis in definition.late_axes:
        if axis.after in definition.sweep.needs:
            for name in {*steps.build_for, *steps.setup_for}.intersection(axis.names):
                yield f"{axis.key}: steps are run for {name}, so it cannot be read after a stage"
            continue
        if axis.after not in ("build", "setup"):
            names = ", ".join(f'"{name}"' for name in definition.sweep.needs)
            fix = f'it must be "build" or "setup", or a stage{f" such as {names}" if names else ""}'
            yield f"{axis.key}.after: there is no stage {axis.after!r}; {fix}"
        elif not getattr(steps, axis.after):
            yield f"{axis.key}.after: there is no steps.{axis.after}; add it, or remove `after`"
        for key in ["build_for", "setup_for"] if axis.after == "setup" else ["build_for"]:
            for name in set(axis.names) & set(getattr(steps, key)):
                yield f"steps.{key}: {name} is not known until that step has ended; remove it"
        if axis.after == "setup" and steps.setup_for and definition.traits.is_adaptive:
            yield (
                f"{axis.key}.after: {definition.kind} needs all its values at once, but with "
                'steps.setup_for each setup has its own; make the files in `build`, after = "build"'
            )


def _step_faults(definition: Definition, parameters: list[str]) -> Iterator[str]:
    sweep, steps = definition.sweep, definition.sweep.steps
    for key in ("build_for", "setup_for"):
        for name in sorted({*getattr(steps, key)} - {*parameters}):
            yield f"steps.{key}: {name!r} is not a parameter; {suggestion(name, parameters)}"
    needs = {name: {name} for name in parameters}
    needs |= {name: {*placeholders(text)} & {*parameters} for name, text in sweep.env.items()}
    for step, key in (("build", "build_for"), ("setup", "setup_for"), ("teardown", "setup_for")):
        given = {*steps.build_for, *getattr(steps, key)}
        for name in _unset_variables(getattr(steps, step) or ""):
            if lacking := sorted(needs.get(name, set()) - given):
                yield (
                    f"steps.{step}: uses ${name}, but is not run for each value of {lacking[0]}; "
                    f'add `{key} = ["{lacking[0]}"]` to [steps]'
                )


def _unset_variables(script: str) -> list[str]:
    """Those that it surely expands, with no default, and never gives a value."""
    if _OPAQUE_SHELL.search(script):
        return []
    code = _UNEXPANDED.sub(lambda found: re.sub(r"\\.", "", found[1] or ""), script)
    used = dict.fromkeys(
        plain or braced for plain, braced in re.findall(r"\$(?:(\w+)|\{(\w+)\b(?!:?[-=+]))", code)
    )
    setting = r"(?<![\w$-]){0}\+?=|\b(for|read|getopts|local|declare|mapfile|-v)\b[^\n;$]*\b{0}\b"
    return [name for name in used if not re.search(setting.format(name), code)]
