"""Chooses a run's profiler, puts it around an item's command, and reads what it leaves."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json
from sweepd.model.metrics.per_iteration import joined, per_iteration
from sweepd.model.metrics.profile import Profile
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Method, counts_instructions
from sweepd.plugin import Profiler, Shape
from sweepd.plugin._driver.instrumented import ITERATIONS_FILE, LONG, SHORT
from sweepd.plugin._launcher import counting_command
from sweepd.plugin._profiler import FOLDER

DEFAULT_PROFILER = "perf"
COUNTING_SLOWDOWN = 100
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
    command = " ".join([*(sweep.command or ()), *sweep.shell, sweep.script or ""])
    if sweep.suite:
        command = sweep.suite.harness
    fitting = [each for each in catalog.items.values() if each.unit in definition.objectives]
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


def driver_tool(method: Method, profiler: Profiler | None) -> Json | None:
    """Describe the tool under which a suite's driver runs each benchmark, if there is one."""
    if profiler:
        return {"argv": profiler.wrap([]), "slowdown": profiler.slowdown, "counts": False}
    if counts_instructions(method):
        return {"argv": counting_command("any"), "slowdown": COUNTING_SLOWDOWN, "counts": True}
    return None


def read_profile(profiler: Profiler, files: Mapping[str, Path]) -> Profile:
    """Read an item's profile. That of a suite's benchmark is for one iteration."""
    if ITERATIONS_FILE not in files:
        return profiler.read(files)
    processes: dict[str, dict[str, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
    for name in files.keys() - {ITERATIONS_FILE}:
        execution, process, inner = name.split("/", 2)
        processes[execution][process][inner.removeprefix(f"{FOLDER}/")] = files[name]
    short, long = (joined(map(profiler.read, processes[each].values())) for each in (SHORT, LONG))
    few, many = map(int, files[ITERATIONS_FILE].read_text().split())
    return per_iteration(short, long, (few, many))
