"""Chooses a run's profiler, and puts it around an item's command."""

import dataclasses

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import Refused
from sweepd.model.run.definition import Definition
from sweepd.plugin import Profiler, Shape
from sweepd.plugin._profiler import FOLDER

DEFAULT_PROFILER = "perf"
MARK = "SWEEPD_PROFILER"
"""The variable that names the profiler, in a profiled item alone."""

# `Shape.shell` is needed for the profiler, so its default has to be spelt out.
_DEFAULT_SHELL = [
    "sh",
    "-c",
    'command -v bash >/dev/null && exec bash -euo pipefail "$0"\n'
    '(set -o pipefail) 2>/dev/null && exec sh -eu -o pipefail "$0"\n'
    'exec sh -eu "$0"',
]


def profiler_for(definition: Definition) -> Profiler:
    sweep, catalog = definition.sweep, installed_plugins().profilers
    if name := definition.options.profiler or sweep.profiler:
        try:
            return catalog.get(name)
        except Refused as refusal:
            raise Refused(f"profiler: {refusal}") from None
    # What is counted is best explained in the same unit.
    objective = definition.options.metric or sweep.objective
    command = " ".join([*(sweep.command or ()), *sweep.shell, sweep.script or ""])
    fitting = [each for each in catalog.items.values() if each.unit == objective]
    fitting += [each for each in catalog.items.values() if each.suits(command)]
    return fitting[0] if fitting else catalog.get(DEFAULT_PROFILER)


def profiled_shape(shape: Shape, profiler: Profiler) -> Shape:
    has_script = shape.script is not None
    return dataclasses.replace(
        shape,
        shell=profiler.wrap(shape.shell or _DEFAULT_SHELL) if has_script else shape.shell,
        outputs=[*shape.outputs, FOLDER],
        timeout=shape.timeout and shape.timeout * profiler.slowdown,
        idle_timeout=shape.idle_timeout and shape.idle_timeout * profiler.slowdown,
    )
