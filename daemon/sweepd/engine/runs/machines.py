"""The rules for steps that run where the items do, under `steps.on = "executor"`.

Before its first step, a run pins its executor's machines. It then makes a build for each kind of
machine, and a setup on each host. Such a step's variant names its host among its values, apart
from the build for the first kind, which is also the one that the daemon reads files from.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping

from sweepd.engine.services.backends import Backend
from sweepd.engine.services.context import Services
from sweepd.model.base.templates import placeholders
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.plan import plan_stages
from sweepd.model.sweep.keys import Resources, Steps

HOST = "SWEEPD_HOST"

Machines = Mapping[str, str]
"""The kind of each machine, by its host's name. Where the backend chooses, that name is ""."""


def has_remote_steps(services: Services, definition: Definition) -> bool:
    backend = services.backends.get(definition.executor)
    return bool(definition.sweep.steps.on == "executor" and backend and backend.executor.remote)


def on_host(variant: Variant, host: str) -> Variant:
    return Variant(variant.build, (*variant.values, (HOST, host))) if host else variant


def without_host(variant: Variant) -> Variant:
    return variant.narrowed(name for name, _ in variant.values if name != HOST)


def hosts_like(machines: Machines, host: str) -> list[str]:
    """The hosts of the same kind as this one, or as the first if none is given."""
    kind = machines[host or min(machines)]
    return sorted(name for name in machines if machines[name] == kind)


def built_for(variant: Variant, machines: Machines, host: str) -> Variant:
    """The variant of the build that this host uses."""
    first = hosts_like(machines, host)[0]
    return variant if first == min(machines) else on_host(variant, first)


def _names_for_steps(definition: Definition) -> set[str]:
    steps = definition.sweep.steps
    names = steps.build_for if steps.build else [*steps.build_for, *steps.setup_for]
    return {*names, *definition.variables, "build"}


def with_executor_keys(step: Definition, whole: Definition) -> Definition:
    """Gives a step's definition the keys that choose the items' machines."""
    sweep = whole.sweep
    keys = {name: getattr(sweep, name) for name in ("image", "vars", "queue_timeout")}
    keys["steps"], keys["script"] = Steps(on="executor"), step.sweep.script or ":"
    if _names_for_steps(whole) >= {*placeholders(dict(sweep.resources))}:
        keys["resources"] = sweep.resources
    else:  # what one item needs says nothing of a step
        keys["resources"] = Resources()
    file = dataclasses.replace(
        step.file, sweep=step.sweep.model_copy(update=keys), settings=whole.file.settings
    )
    options = step.options.model_copy(update={"set": whole.options.set})
    return dataclasses.replace(step, file=file, options=options)


def check_remote_steps(whole: Definition, backend_named: Callable[[str], Backend]) -> None:
    """Refuses what would not work with `steps.on = "executor"`, on whichever remote executor."""
    backend = backend_named(whole.executor)
    is_remote = whole.sweep.steps.on == "executor" and backend.executor.remote
    if is_remote:
        whole.file.refuse(_faults(whole, backend))
    for own in (stage.definition for stage in plan_stages(whole).values()):
        if own.sweep.steps.on != "executor" or not backend_named(own.executor).executor.remote:
            continue
        if not is_remote or _placement(own, backend) != _placement(whole, backend):
            own.file.refuse(
                [
                    'executor: with steps.on = "executor", the build and the setup are for the top '
                    "level's machines; give this stage the same executor, image and settings"
                ]
            )
        if any(axis.after == "setup" for axis in own.late_axes):
            own.file.refuse(
                ['steps.on: an axis cannot be read after a setup on the executor; use "build"']
            )


def _placement(definition: Definition, backend: Backend) -> list[object]:
    settings = definition.file.settings.get(backend.type.name, {})
    return [definition.executor, definition.sweep.image, settings]


def _faults(definition: Definition, backend: Backend) -> Iterator[str]:
    sweep, steps = definition.sweep, definition.sweep.steps
    if steps.build and not sweep.source:
        yield "steps.on: a build on the executor starts in a checkout; add [source]"
    if sweep.source and not sweep.source.send:
        yield "source.send: steps on the executor work in the checkout; remove this key"
    unknown = {*placeholders(_placement(definition, backend))} - _names_for_steps(definition)
    for name in sorted(unknown):
        key = "build_for" if steps.build else "setup_for"
        yield f"steps.on: {name} chooses the machine, so steps depend on it; add it to steps.{key}"
    for kind in ("build", "setup", "teardown"):
        if "SWEEPD_SWEEP_DIR" in (getattr(steps, kind) or ""):
            yield (
                f"steps.{kind}: $SWEEPD_SWEEP_DIR is on the daemon's host, where this step does "
                "not run; commit the file to [source], or drop steps.on"
            )
