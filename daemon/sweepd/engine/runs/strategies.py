"""Which strategy a run follows. Those that need numpy are imported only when they are used."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

from sweepd.analysis.objective import Goal
from sweepd.analysis.racing import RaceStrategy
from sweepd.analysis.tuning import TuneStrategy
from sweepd.engine.services.plugins import installed_plugins
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.values import Params
from sweepd.model.metrics.profile import Summary
from sweepd.model.run.definition import Definition
from sweepd.model.run.kinds import MAX_COMMANDS
from sweepd.model.run.late_grid import LateGrid
from sweepd.model.run.sample import Sample, Strategy
from sweepd.model.sweep.search import PAIRS_LIMIT, Race, Tune

# Every round reads all the samples so far, which a grid of millions could not afford.
MAX_POINTS = 10_000


def _no_profile(sample: Sample) -> Summary:
    raise NotFound("the run has not started")


def strategy_for(
    definition: Definition, read_profile: Callable[[Sample], Summary] = _no_profile
) -> Strategy:
    """Quick, and touches nothing. It is also called at submission, where it may refuse."""
    sweep = definition.sweep
    definition.file.refuse(list(_idle_options(definition)))
    if not definition.traits.is_adaptive:
        return LateGrid(definition) if definition.late_axes else definition.grid()
    try:
        if definition.options.limit:
            raise Refused(f"{definition.kind} chooses its own items, so use --only, not --limit")
        if definition.kind == "tune" and sweep.tune:
            return _tune(definition, sweep.tune)
        if definition.kind == "race" and sweep.race:
            return _race(definition, sweep.race)
        if definition.kind == "time":
            return _time(definition)
        if definition.kind == "noise":
            return _noise(definition)
        if definition.profiles:
            from sweepd.engine.runs.profiling.planning import with_profile

            first = _two_builds(definition) if definition.options.base else None
            return with_profile(definition, first, _points(definition), read_profile)
        return _two_builds(definition)
    except Refused as refusal:
        raise Refused(f"{definition.file.path}: {refusal}") from None


def _idle_options(definition: Definition) -> Iterator[str]:
    """An option that would be ignored is refused, since its user counts on it."""
    options, traits = definition.options, definition.traits
    if options.max_time and not traits.is_adaptive:
        yield "max_time: a plain run does all its items; add [race] or [tune], or use --limit"
    for name in ("max_pairs", "min_effect"):
        if getattr(options, name) is not None and not traits.has_answer:
            yield f"{name}: is for compare and bisect; leave it out"
    for name in ("tolerance", "undecided"):
        if getattr(options, name) is not None and definition.kind != "compare":
            yield f"{name}: is for compare; leave it out"
    for name in ("profile", "profiler"):
        if getattr(options, name) and not (traits.has_two_builds or definition.profiles):
            yield f"{name}: is for compare, bisect and profile; leave it out"
    for name in ("duet", "metric", "base") if definition.kind == "noise" else ():
        if getattr(options, name):
            yield f"{name}: noise tries one build in every way; leave it out"


def _few(points: Iterable[Params], kind: str) -> list[Params]:
    listed = list(itertools.islice(points, MAX_POINTS + 1))
    if len(listed) > MAX_POINTS:
        raise Refused(f"{kind} takes at most {MAX_POINTS:,} points; narrow the axes, or use --only")
    return listed


def _race(definition: Definition, race: Race) -> Strategy:
    space = definition.space
    _few(space.points(), "race")
    fields = [
        (workload, [space.all_candidates[number] for number in numbers])
        for workload in space.workloads()
        if (numbers := space.candidate_numbers(workload))
    ]
    most = max((len(candidates) for _, candidates in fields), default=0)
    if race.max_runs and race.max_runs < most:
        raise Refused(f"race.max_runs: cannot run each of {most} candidates once; raise it")
    return RaceStrategy(
        fields=fields,
        workload_names=space.all_workloads.names,
        build=definition.options.build,
        goal=Goal.of(definition.sweep),
        seed=definition.seed,
        max_runs=race.max_runs,
        max_time=definition.options.max_time or race.max_time,
        repetitions=definition.sweep.repetitions,
    )


def _tune(definition: Definition, tune: Tune) -> Strategy:
    sweep, space = definition.sweep, definition.space
    try:
        tuner = installed_plugins().tuners.get(tune.tuner)
    except Refused as refusal:
        raise Refused(f"tune.tuner: {refusal}") from None
    workloads = _few(space.workloads(), "tune")
    # Trials proposed together know less of each other, so workloads fill the slots first.
    width = -(-(sweep.parallelism or 1) // max(1, len(workloads) * sweep.repetitions))
    return TuneStrategy(
        workloads=workloads,
        workload_names=space.all_workloads.names,
        build=definition.options.build,
        goal=Goal.of(sweep),
        tune=tune,
        max_time=definition.options.max_time or tune.max_time,
        suggest=tuner.suggest,
        repetitions=sweep.repetitions,
        width=width,
        allows=space.allows,
    )


def _points(definition: Definition) -> list[Params]:
    sweep, kind = definition.sweep, definition.kind
    points = _few(definition.space.points(), kind)
    if sweep.tune:
        if not (baseline := sweep.tune.baseline_point()):
            raise Refused(f"tune.baseline: {kind} needs settings to run; add them")
        points = [point | baseline for point in points]
    return points


def _noise(definition: Definition) -> Strategy:
    from sweepd.analysis.timing.noise import NoiseStrategy

    sweep, options = definition.sweep, definition.options
    return NoiseStrategy(
        points=_points(definition),
        build=options.build,
        goal=dataclasses.replace(Goal.of(sweep), every_min_effect=options.min_effect),
        seed=definition.seed,
        ruled_out=definition.ruled_out,
        max_time=options.max_time,
        compare_pairs=options.max_pairs or sweep.compare.max_pairs,
        compare_time=sweep.compare.max_time,
    )


def _time(definition: Definition) -> Strategy:
    from sweepd.analysis.timing.order import TimeStrategy

    sweep, options, points = definition.sweep, definition.options, _points(definition)
    if definition.matrix or not 0 < len(points) <= MAX_COMMANDS:
        raise Refused(f"time takes 1 to {MAX_COMMANDS} candidates, and no [matrix]; use `run`")
    if sweep.repetitions > PAIRS_LIMIT:
        raise Refused(f"repetitions: time takes at most {PAIRS_LIMIT:,} runs; ask for fewer")
    goal = dataclasses.replace(
        Goal.of(sweep),
        objective=options.metric or sweep.objective,
        every_min_effect=options.min_effect,
        default="cpu_time" if definition.is_duet else "wall_time",
    )
    return TimeStrategy(
        points=points,
        build=options.build,
        goal=goal,
        seed=definition.seed,
        method=definition.method,
        runs=None if sweep.race else sweep.repetitions,
        max_time=options.max_time or (sweep.race.max_time if sweep.race else None),
    )


def _two_builds(definition: Definition) -> Strategy:
    from sweepd.analysis.bisection import BisectStrategy
    from sweepd.analysis.comparison import CompareStrategy

    sweep, options, kind = definition.sweep, definition.options, definition.kind
    if options.base is None or options.build is None:
        raise Refused(f"{kind} needs two builds; give `base` and `build`")
    goal = dataclasses.replace(Goal.of(sweep), objective=options.metric or sweep.objective)
    goal = dataclasses.replace(goal, every_min_effect=options.min_effect)
    if definition.is_duet:
        goal = dataclasses.replace(goal, default="cpu_time")
    if kind == "compare":  # a bisection looks for a change of any size, in either direction
        tolerance = sweep.compare.tolerance if options.tolerance is None else options.tolerance
        goal = dataclasses.replace(goal, tolerance=tolerance)
    goal.check_can_judge()
    ends = CompareStrategy(
        points=_points(definition),
        base=options.base,
        head=options.build,
        goal=goal,
        seed=definition.seed,
        max_pairs=options.max_pairs or sweep.compare.max_pairs,
        max_time=options.max_time or sweep.compare.max_time,
        min_pairs=sweep.repetitions,
        allows_failures=sweep.min_successes is not None or sweep.min_success_ratio is not None,
        passes_undecided=(options.undecided or sweep.compare.undecided) == "pass",
        is_bisection=kind == "bisect",
        method=definition.method,
        gates=kind == "compare" and not options.metric,
    )
    if not definition.traits.searches_commits:
        return ends
    return BisectStrategy(
        ends=ends, commits=definition.commits, max_runs=sweep.compare.max_bisect_runs
    )
