"""Chooses the strategy that a run follows."""

import importlib
from collections.abc import Callable

from sweepd.analysis.kinds import Tools
from sweepd.engine.runs.profiling import profiler_for
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.metrics.profile import Summary
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Sample, Strategy


def _no_profile(sample: Sample) -> Summary:
    raise NotFound("the run has not started")


def strategy_for(
    definition: Definition, read_profile: Callable[[Sample], Summary] = _no_profile
) -> Strategy:
    """Make a run's strategy. This is quick and changes nothing, so submission calls it to check."""
    definition.file.refuse(list(definition.options.unused_by(definition.kind)))
    if not definition.traits.is_adaptive:
        return definition.grid()

    def find_profiler() -> tuple[str, str]:
        profiler = profiler_for(definition)
        return profiler.name, profiler.unit

    tools = Tools(
        find_tuner=lambda name: installed_plugins().tuners.get(name).suggest,
        find_profiler=find_profiler,
        read_profile=read_profile,
    )
    # Profiling wraps the comparison or the bisection that it follows.
    kind = "profile" if definition.profiles else definition.kind
    try:
        if definition.options.limit:
            raise Refused(f"{definition.kind} chooses its own items, so use --only, not --limit")
        # Most kinds need numpy, so each one's module is imported only when it is used.
        module = importlib.import_module(f"sweepd.analysis.kinds.{kind}")
        strategy: Strategy = module.strategy(definition, tools)
    except Refused as refusal:
        raise Refused(f"{definition.file.path}: {refusal}") from None
    return strategy
