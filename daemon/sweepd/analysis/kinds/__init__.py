"""The kinds of run that choose their own items, with one module for each.

Each module has a function `strategy(definition, tools)`, which makes the kind's strategy or
refuses the definition. The strategy's conclusion holds the JSON of the answer. The types that read
that JSON are in `analysis.answers`, so that the command line can print an answer without the time
that it takes to import numpy and pydantic.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Params
from sweepd.model.metrics.profile import Summary
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.study import Study

# Every round reads all the samples so far, which a grid of millions could not afford.
MAX_POINTS = 10_000


class Tools(NamedTuple):
    """What a strategy may need from the plugins and the store."""

    find_tuner: Callable[[str], Callable[[Study], Params]]
    """Takes a tuner's name, and returns its function that proposes a trial."""
    find_profiler: Callable[[], tuple[str, str]]
    """Returns the name and the unit of the run's profiler."""
    read_profile: Callable[[Sample], Summary]


def limited_points(points: Iterable[Params], kind: str) -> list[Params]:
    """List the points, or refuse them if they are too many for a strategy."""
    listed = list(itertools.islice(points, MAX_POINTS + 1))
    if len(listed) > MAX_POINTS:
        raise Refused(f"{kind} takes at most {MAX_POINTS:,} points; narrow the axes, or use --only")
    return listed


def points_to_measure(definition: Definition) -> list[Params]:
    """List the sweep's points, with any tuned parameters at their baseline."""
    sweep, kind = definition.sweep, definition.kind
    points = limited_points(definition.space.points(), kind)
    if sweep.tune:
        if not (baseline := sweep.tune.baseline_point()):
            raise Refused(f"tune.baseline: {kind} needs settings to run; add them")
        points = [point | baseline | sweep.tune.ladder[-1] for point in points]
    return points
