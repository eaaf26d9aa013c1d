"""Reads `[stages]`: what each stage inherits, what it needs, and whether that makes a graph."""

import graphlib
import re
from collections.abc import Collection, Iterator

from sweepd.model.base.errors import suggestion
from sweepd.model.base.values import Json
from sweepd.model.sweep.keys import MAIN, Stage, Sweep, Work
from sweepd.model.sweep.services import services_of

MAX_STAGES = 100
_REPLACED = ("cache", "executor", "image", "priority")
"""A stage takes these from the top level, unless it sets them."""
_MERGED = ("vars", "env", "secrets")
"""A stage adds its own entries to these."""
_FOR_STEPS = ("inputs", "retry", "grace", "log_limit")
_STEP_NAMES = ("build", "setup", "teardown")


def spell_out(data: Json, executor_types: Collection[str]) -> dict[str, dict[str, Json]]:
    """Writes into each stage of a parsed file what it inherits, and what its axes make it need.

    Takes the executors' own tables out of the stages, and returns those by stage. Anything that is
    malformed is left as it is, for validation to name.
    """
    stages = data.get("stages")
    if not isinstance(stages, dict):
        return {}
    tables = {name: table for name, table in stages.items() if isinstance(table, dict)}
    names = [*stages, MAIN]
    for table in tables.values():
        for key in data.keys() & _REPLACED:
            table.setdefault(key, data[key])
        for key in data.keys() & _MERGED:
            if isinstance(data[key], dict) and isinstance(table.get(key, {}), dict):
                table[key] = data[key] | table.get(key, {})
    for table in (data, *tables.values()):
        if isinstance(needs := table.get("needs", []), list):
            implied = (name for name in _afters(table) if name in names and name not in needs)
            if needs := [*needs, *dict.fromkeys(implied)]:
                table["needs"] = needs
    return {
        name: {kind: table.pop(kind) for kind in executor_types if kind in table}
        for name, table in tables.items()
    }


def _afters(table: Json) -> Iterator[object]:
    for axes in (table.get("matrix"), table.get("candidates")):
        for source in axes.values() if isinstance(axes, dict) else ():
            if isinstance(source, dict) and "after" in source:
                yield source["after"]


def as_sweep(sweep: Sweep, stage: Stage) -> Sweep:
    """The stage as a sweep of its own, with the source and the steps of the whole."""
    own = {key: getattr(stage, key) for key in Work.model_fields}
    steps = sweep.steps.model_copy(update=dict(stage.steps))
    services = services_of(sweep, stage)
    return Sweep.model_construct(**own, steps=steps, source=sweep.source, services=services)


def graph_faults(sweep: Sweep) -> Iterator[str]:
    if len(sweep.stages) > MAX_STAGES:
        yield f"stages: has more than the limit of {MAX_STAGES}; use parameters for some"
        return
    yield from _name_faults(sweep)
    graph = sweep.graph
    for name, needs in graph.items():
        key = "needs" if name == MAIN else f"stages.{name}.needs"
        for other in needs:
            if other not in graph:
                fix = suggestion(other, graph) if sweep.stages else f"add [stages.{other}]"
                yield f"{key}: there is no stage {other!r}; {fix}"
        if len(set(needs)) < len(needs):
            yield f"{key}: names a stage twice; remove one"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        circle = " needs ".join(reversed(error.args[1]))
        yield f"stages: form a circle, so none of them could start: {circle}; remove one need"
    if not sweep.has_main:
        yield from _idle_keys(sweep)


def _name_faults(sweep: Sweep) -> Iterator[str]:
    for name in sweep.stages:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            yield f"stages.{name}: use up to 64 ASCII letters, digits, _ and -, a letter first"
        elif name == MAIN:
            yield f"stages.{name}: is the name of the top-level command; choose another name"
        elif name in _STEP_NAMES and getattr(sweep.steps, name):
            yield f"stages.{name}: the name is taken by steps.{name}; choose another name"


def _idle_keys(sweep: Sweep) -> Iterator[str]:
    """With no top-level command, a key that no stage inherits would silently do nothing."""
    keys = Work.model_fields.keys() - {*_REPLACED, *_MERGED, *_FOR_STEPS} | {"race", "tune"}
    idle = sorted(keys & sweep.model_fields_set)
    idle += [f"steps.{key}" for key in ("before", "after", "build_for", "setup_for")]
    for key in idle:
        if not key.startswith("steps.") or getattr(sweep.steps, key.removeprefix("steps.")):
            yield f"{key}: is for the top-level command, and there is none; set it in a stage"
