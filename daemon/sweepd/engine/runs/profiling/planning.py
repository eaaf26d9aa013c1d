"""Builds the strategy of a run that profiles."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from sweepd.analysis.comparison import CompareStrategy
from sweepd.analysis.profiles.strategy import (
    ProfileStrategy,
    Profiling,
    Reader,
    Subject,
    most_changed,
    what_got_worse,
)
from sweepd.engine.runs.profiling.wrapping import profiler_for
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import Strategy

# `sweepd profile` first times its two builds with no profiler, for this share of its time.
_TIMING_SHARE = 0.25


def with_profile(
    definition: Definition, first: Strategy | None, points: Sequence[Params], read: Reader
) -> Strategy:
    """`first` compares or bisects the builds. One build has none."""
    sweep, options = definition.sweep, definition.options
    if sweep.command is None and sweep.script is None:
        raise Refused("command: a profiler needs one, or a `script`, to wrap; add it")
    if not (first or points):
        raise Refused("matrix: has no points, so there is nothing to profile")
    max_time, is_the_answer = sweep.compare.profile_time, definition.kind == "profile"
    subject_of: Callable[[Json], Subject | None]
    if not is_the_answer:
        subject_of = functools.partial(what_got_worse, commits=definition.commits)
    elif isinstance(first, CompareStrategy):
        whole = options.max_time or max_time / (1 - _TIMING_SHARE)
        first = dataclasses.replace(first, max_time=whole * _TIMING_SHARE)
        max_time, subject_of = whole * (1 - _TIMING_SHARE), most_changed
    else:
        max_time = options.max_time or max_time

        def subject_of(answer: Json) -> Subject:
            return Subject(points[0], [options.build])

    profiler = profiler_for(definition)
    profiling = Profiling(
        profiler=profiler.name,
        unit=profiler.unit,
        read=read,
        seed=definition.seed,
        max_time=max_time,
        point_count=len(points),
    )
    return ProfileStrategy(
        first=first, subject_of=subject_of, profiling=profiling, is_the_answer=is_the_answer
    )
