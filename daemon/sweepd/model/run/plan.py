"""Turns a run's definition into its graph of stages.

A stage is a sweep of its own: one command, the parameters to run it over, and an executor. The
top-level command is the stage `main`, each table of `[stages]` is another, and so are the steps
`build`, `setup` and `teardown`. The engine schedules, retries and records the items of all alike.
"""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from sweepd.model.base.templates import placeholders
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Options
from sweepd.model.sweep.keys import MAIN, Retry, Steps, Sweep
from sweepd.model.sweep.services import server_parameters

StepKind: TypeAlias = Literal["build", "setup", "teardown"]
STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind)
BUILD, SETUP, TEARDOWN = STEP_STAGES = ("steps.build", "steps.setup", "steps.teardown")
"""The names of the steps' stages. No stage of a user's can have a dot in its name."""

IDS_PER_STAGE = 10**8
"""An item's id is unique in its run. It is the item's index plus a multiple of this number, which
is 0 for `main`. Steps are numbered from 1 as the run asks for them, and have that number's
negative as their id."""
MAIN_IDS = range(IDS_PER_STAGE)
ALL_IDS = range(1000 * IDS_PER_STAGE)
"""The ids of every item but the steps and the servers."""
SERVICE_IDS = range(ALL_IDS.stop, 2**62)

# The options that say how `main` is measured. A stage that it needs only has to run.
_SHARED_OPTIONS = {"executor", "fresh", "rebuild", "seed", "env", "limit", "set", "only", "build"}


def index_of(item_id: int) -> int:
    """An item's index within its stage, which is what users see."""
    return item_id % IDS_PER_STAGE


def ids_around(item_id: int) -> range:
    """All the ids that belong to the same stage as this one."""
    first = item_id - index_of(item_id)
    return range(first, first + IDS_PER_STAGE)


@dataclass(frozen=True)
class Stage:
    name: str
    definition: Definition
    """The stage as if it were the whole sweep."""
    first_id: int = 0
    needs: tuple[str, ...] = ()
    """The stages whose outputs its items get."""
    step: StepKind | Literal["service"] | None = None
    """Set for a step or a service. Its items are made when another stage asks for them."""
    is_partial: bool = False
    """`--only` or `--limit` may leave its items with just a part of what they would be handed.

    Their parameters do not show that, so their results must not stand in for those of a whole run.
    """
    feeds: frozenset[str] = frozenset()
    """The services that it shares with a later stage, which may count on what it leaves there."""
    is_fed_by: frozenset[str] = frozenset()
    """The services that it shares with an earlier stage."""

    @property
    def ids(self) -> range:
        return ids_around(self.first_id)


def plan_stages(definition: Definition) -> dict[str, Stage]:
    """The stages that a run has, apart from its steps. Each comes after those that it needs."""
    sweep = definition.sweep
    graph = sweep.graph
    if definition.shell:  # it takes what its item needs from the run that had the item
        graph = {definition.shell.stage: []}
    elif definition.traits.runs_only_main:
        graph = {name: graph[name] for name in [*ancestors(graph, MAIN), MAIN]}
    numbers = {name: number for number, name in enumerate([MAIN, *sweep.stages])}
    stages: dict[str, Stage] = {}
    for name in graphlib.TopologicalSorter(graph).static_order():
        own = definition if name == MAIN else _stage_definition(definition, name)
        needs = tuple(earlier for earlier in stages if earlier in graph[name])
        is_partial = any(_gets_only_part(own, stages[earlier]) for earlier in needs)
        if is_partial:
            unpublished = own.sweep.model_copy(update={"publish": None})
            own = dataclasses.replace(own, file=dataclasses.replace(own.file, sweep=unpublished))
        first_id = numbers[name] * IDS_PER_STAGE
        stages[name] = Stage(name, own, first_id, needs, is_partial=is_partial)
    if sweep.services:
        return {name: _with_feeding(stage, stages, graph) for name, stage in stages.items()}
    return stages


def _with_feeding(stage: Stage, stages: Mapping[str, Stage], graph: dict[str, list[str]]) -> Stage:
    """What one stage leaves in a server for another is in no key, and ends with that server.

    So the cache has neither stage's results, and a retry runs the earlier one again.
    """
    own = stage.definition

    def shared_with(names: Iterable[str]) -> frozenset[str]:
        theirs = (service for name in names for service in stages[name].definition.sweep.services)
        return frozenset(theirs).intersection(own.sweep.services)

    feeds = shared_with(name for name in stages if stage.name in ancestors(graph, name))
    is_fed_by = shared_with(ancestors(graph, stage.name))
    if not (feeds or is_fed_by):
        return stage
    file = dataclasses.replace(own.file, sweep=own.sweep.model_copy(update={"cache": None}))
    own = dataclasses.replace(own, file=file, retry_of=None if feeds else own.retry_of)
    return dataclasses.replace(stage, definition=own, feeds=feeds, is_fed_by=is_fed_by)


def _gets_only_part(own: Definition, earlier: Stage) -> bool:
    """Whether the run's options may drop some of the earlier items that one item needs."""
    theirs = earlier.definition
    if earlier.is_partial or not own.is_cut:
        return earlier.is_partial
    if not all(axis.names for axis in theirs.matrix + theirs.candidates):
        return True  # the columns of a CSV are not known until it has been written
    unshared = _parameter_names(theirs) - _parameter_names(own)
    if own.options.limit and (unshared or theirs.sweep.repetitions > 1):
        return True
    return not unshared.isdisjoint(own.options.only)


def _parameter_names(definition: Definition) -> set[str]:
    return {name for axis in definition.matrix + definition.candidates for name in axis.names}


def ancestors(graph: dict[str, list[str]], name: str) -> list[str]:
    """Every stage that this one needs, directly or not."""
    found = list(graph[name])
    for each in found:
        found += [earlier for earlier in graph[each] if earlier not in found]
    return found


def _stage_definition(definition: Definition, name: str) -> Definition:
    file, axes = definition.file.for_stage(name), definition.stage_axes[name]
    steps, names = file.sweep.steps, {each for axis in axes for each in axis.names}
    # A stage can only be given a build or a setup if its parameters say which one.
    if not names >= set(steps.build_for):
        steps = Steps(before=steps.before, after=steps.after)
    elif steps.setup_for:
        steps = steps.model_copy(update={"setup": None, "teardown": None, "setup_for": []})
    env, known = file.sweep.env, {*names, *file.sweep.vars, "build"}
    if all(axis.names for axis in axes):
        # Of the top level's variables, it inherits those that its own parameters can fill.
        top = definition.sweep.env
        env = {n: v for n, v in env.items() if top.get(n) != v or known >= {*placeholders(v)}}
    sweep = file.sweep.model_copy(update={"steps": steps, "env": env})
    options = definition.options.model_dump(include=_SHARED_OPTIONS)
    options["set"] = {name: text for name, text in options["set"].items() if name in sweep.vars}
    return dataclasses.replace(
        definition,
        file=dataclasses.replace(file, sweep=sweep),
        options=Options.model_construct(**options),
        matrix=[axis for axis in axes if axis.key.startswith("matrix.")],
        candidates=[axis for axis in axes if axis.key.startswith("candidates.")],
    )


def step_stage(definition: Definition, kind: StepKind, executor: str, *, is_remote: bool) -> Stage:
    """The stage that runs a step's script. A remote build has its host to itself."""
    sweep, name = definition.sweep, f"steps.{kind}"
    script = Sweep.model_construct(
        script=getattr(sweep.steps, kind),
        executor=executor,
        parallelism=1,
        exclusive=is_remote and kind == "build" and not sweep.steps.build_while_measuring,
        timeout=sweep.steps.timeout,
        # A step that fails would fail again, so only one that was cut short is retried.
        retry=Retry(infra_failed=sweep.retry.infra_failed, lost=sweep.retry.lost),
        **{key: getattr(sweep, key) for key in ("secrets", "grace", "log_limit", "priority")},
    )
    own = dataclasses.replace(
        definition,
        file=dataclasses.replace(definition.file, sweep=script, settings={}),
        options=Options.model_construct(env=definition.options.env),
        matrix=[],
        candidates=[],
        retry_of=None,
        shell=None,
    )
    return Stage(name, own, step=kind)


def service_ids(names: Iterable[str]) -> dict[str, range]:
    """The ids that the servers of each service can have, given all their names in order."""
    return {
        name: ids_around(SERVICE_IDS.start + at * IDS_PER_STAGE) for at, name in enumerate(names)
    }


def plan_services(definition: Definition, planned: Mapping[str, Stage]) -> dict[str, Stage]:
    """A stage for each service that one of the planned stages uses. Its items are its servers."""
    stages = {}
    for name, ids in service_ids(() if definition.shell else definition.sweep.services).items():
        if users := [
            stage for stage in planned.values() if name in stage.definition.sweep.services
        ]:
            needs = [
                earlier.name
                for earlier in planned.values()
                if all(_hands_all_alike(earlier, user, name) for user in users)
            ]
            user = definition if MAIN in planned else users[0].definition
            own = _service_definition(user, name, needs)
            stages[name] = Stage(name, own, ids.start, tuple(needs), step="service")
    return stages


def _hands_all_alike(earlier: Stage, user: Stage, service: str) -> bool:
    """Whether all of the user's items on one server get the same files from the earlier stage.

    Only then can the server have them too: they exist when it starts, and are in each item's key.
    """
    own, theirs = user.definition, earlier.definition
    sources = (own.sweep.matrix | own.sweep.candidates).values()
    globbed = [each.get("after") for each in sources if isinstance(each, dict) and "glob" in each]
    if earlier.name not in user.needs or earlier.name in globbed:
        return False
    names = _parameter_names(theirs)
    if all(axis.names for axis in own.matrix + own.candidates):
        names &= _parameter_names(own) | set(own.sweep.tune.names if own.sweep.tune else ())
    are_known = all(axis.names for axis in theirs.matrix + theirs.candidates)
    return are_known and names <= set(server_parameters(own.sweep, service))


def _service_definition(user: Definition, name: str, needs: list[str]) -> Definition:
    """A service has what its items have, as far as its own parameters can fill that."""
    sweep, service = user.sweep, user.sweep.services[name]
    known = {*server_parameters(sweep, name), *sweep.vars, "build"}
    inherited = ("executor", "vars", "secrets", "source", "grace", "queue_timeout", "priority")
    own = Sweep.model_construct(
        command=service.command,
        script=service.script,
        image=service.image or sweep.image,
        resources=service.resources,
        env={n: text for n, text in sweep.env.items() if known >= {*placeholders(text)}}
        | service.env,
        inputs=[pattern for pattern in sweep.inputs if known >= {*placeholders(pattern)}],
        steps=sweep.steps.model_copy(update={"before": None, "after": None}),
        # A server that is started again is a new item, so that each start keeps its own log.
        retry=Retry(infra_failed=0, lost=0),
        services={name: service},
        needs=needs,
        **{key: getattr(sweep, key) for key in inherited},
    )
    options = user.options.model_dump(include={"executor", "env", "set", "build"})
    return dataclasses.replace(
        user,
        file=dataclasses.replace(user.file, sweep=own, stage=f"services.{name}"),
        options=Options.model_construct(**options),
        matrix=[],
        candidates=[],
        retry_of=None,
    )
