"""`profile`, and the profiling that follows a comparison or a bisection that found a slowdown."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweepd.analysis.kinds import Tools, bisect, compare, points_to_measure
from sweepd.analysis.profiles.difference import (
    Difference,
    elapsed_change,
    explained_share,
    is_clear,
    measured_change,
)
from sweepd.analysis.results import point_key
from sweepd.analysis.rounds import TimeBudget, Wanted, shuffled_blocks, shuffler
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.base.values import Json, Params, label
from sweepd.model.metrics.profile import Summary
from sweepd.model.run.definition import Definition
from sweepd.model.run.sample import PROFILED, Conclusion, Profiled, Round, Sample, Strategy
from sweepd.model.sweep.suite import TIME

MIN_PAIRS, MAX_PROFILED_PAIRS, MAX_RUNS_OF_ONE_BUILD = 3, 100, 5
MAX_BENCHMARKS_PROFILED = 5
# `sweepd profile` first times its two builds with no profiler, for this share of its time.
_TIMING_SHARE = 0.25


class Subject(NamedTuple):
    """What is to be profiled."""

    params: Params
    builds: Sequence[str | None]
    """One build, or the base and the head."""
    metric: str | None = None
    """The metric that changed."""


def strategy(definition: Definition, tools: Tools) -> "ProfileStrategy":
    sweep, options, points = definition.sweep, definition.options, points_to_measure(definition)
    if sweep.command is None and sweep.script is None and not sweep.suite:
        raise Refused("command: a profiler needs one, or a `script`, to wrap; add it")
    max_time = sweep.compare.profile_time
    first: Strategy | None
    subjects_of: Callable[[Json], list[Subject]]
    if definition.kind == "compare":
        first = compare.strategy(definition, tools)
        limit = MAX_BENCHMARKS_PROFILED if sweep.suite else 1
        subjects_of = functools.partial(changed_points, limit=limit)
    elif definition.kind == "bisect":
        first = bisect.strategy(definition, tools)
        subjects_of = functools.partial(worse_commit, commits=definition.commits)
    elif options.base:
        whole = options.max_time or max_time / (1 - _TIMING_SHARE)
        timing = compare.strategy(definition, tools)
        first = dataclasses.replace(timing, max_time=whole * _TIMING_SHARE)
        max_time, subjects_of = whole * (1 - _TIMING_SHARE), most_changed
    elif points or sweep.suite:  # a suite's benchmarks are known only after its build
        first, max_time = None, options.max_time or max_time

        def subjects_of(answer: Json) -> list[Subject]:
            return [Subject(point, [options.build]) for point in points[:1]]
    else:
        raise Refused("matrix: has no points, so there is nothing to profile")
    profiler, unit = tools.find_profiler()
    profiling = Profiling(
        profiler=profiler,
        unit=unit,
        read=tools.read_profile,
        seed=definition.seed,
        max_time=max_time,
        point_count=len(points),
        is_suite=bool(sweep.suite),
    )
    return ProfileStrategy(
        first=first,
        subjects_of=subjects_of,
        profiling=profiling,
        is_the_answer=definition.kind == "profile",
    )


def profiled_at(samples: Iterable[Sample], params: Params) -> list[Sample]:
    point = point_key(params)
    return [each for each in samples if each.role in PROFILED and point_key(each.params) == point]


def whole_pairs(samples: Iterable[Sample], sides: int) -> list[list[Sample]]:
    """Return, for each build, one point's profiled items of the pairs in which none failed."""
    pairs: dict[int, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.phase == "succeeded":
            pairs[sample.repetition].append(sample)
    whole = [sorted(p, key=lambda s: s.role) for _, p in sorted(pairs.items()) if len(p) == sides]
    return [[pair[side] for pair in whole] for side in range(sides)]


@dataclass(kw_only=True)
class Profiling:
    """Profiles one subject until more pairs would add little, or the time is spent."""

    profiler: str
    unit: str
    read: Callable[[Sample], Summary]
    seed: int
    max_time: float
    point_count: int
    is_suite: bool = False

    def plan(
        self, number: int, subject: Subject, profiled: Sequence[Sample], measured: Sequence[Sample]
    ) -> Round | Json:
        sides = whole_pairs(profiled, len(subject.builds))
        begun, whole = len(profiled) // len(sides), len(sides[0])
        if not begun:
            return self._round(number, subject, range(1))  # one pair shows a missing tool
        failures = [sample.reason for sample in profiled if sample.phase != "succeeded"]
        if len(failures) == len(profiled) or len(failures) >= MIN_PAIRS > whole:
            return self._outline(subject) | {"error": failures[-1]}
        if whole < MIN_PAIRS:
            return self._round(number, subject, range(begun, begun + MIN_PAIRS - whole))
        try:
            difference = Difference([list(map(self.read, side)) for side in sides])
        except (SweepdError, OSError) as error:
            return self._outline(subject) | {"error": f"a profile cannot be read: {error}"}
        budget = TimeBudget(self.max_time)
        list(budget.watch(profiled))
        if len(sides) == 1:
            most = MAX_RUNS_OF_ONE_BUILD
        else:
            most = 0 if difference.is_sharp else min(MAX_PROFILED_PAIRS, 2 * begun)
        if (target := int(min(most, budget.capacity / len(sides)))) > begun:
            return self._round(number, subject, range(begun, target))
        notes = [*difference.notes(), *self._notes(subject, failures)]
        profile = self._outline(subject) | {
            "pairs": whole,
            "base_total": difference.base,
            "head_total": difference.head,
            "functions": [each | {"unit": self.unit} for each in difference.functions()],
            "notes": notes,
        }
        return profile | _beside_measurements(profile, subject, measured, is_suite=self.is_suite)

    def _round(self, number: int, subject: Subject, pairs: range) -> Round:
        sides = list(zip(subject.builds, PROFILED, strict=False))
        blocks = [[Wanted(subject.params, pair, *side) for side in sides] for pair in pairs]
        planned = shuffled_blocks(blocks, shuffler(self.seed, number), together=len(sides))
        return dataclasses.replace(planned, method=Profiled())

    def _outline(self, subject: Subject) -> Json:
        return {
            "profiler": self.profiler,
            "unit": self.unit,
            "builds": list(subject.builds),
            "params": subject.params,
            "pairs": 0,
            "functions": [],
            "notes": [],
            **dict.fromkeys(["base_total", "head_total", "measured", "explained", "error"]),
        }

    def _notes(self, subject: Subject, failures: Sequence[str]) -> Iterator[str]:
        if self.point_count > 1 and self.is_suite:
            yield f"This is {label(subject.params)}; --only 'benchmark=NAME' picks another."
        elif self.point_count > 1:
            yield (
                f"Of the sweep's {self.point_count} points, this is {label(subject.params)}; "
                "--only picks another."
            )
        if failures:
            yield f"Profiled items that failed are left out ({len(failures)}): {failures[-1]}"


def _beside_measurements(
    profile: Json, subject: Subject, samples: Sequence[Sample], *, is_suite: bool
) -> Json:
    point = point_key(subject.params)
    here = [sample for sample in samples if point_key(sample.params) == point]
    if is_suite:
        wall = measured_change(here, subject.builds, TIME)
    else:
        wall = elapsed_change(here, subject.builds)
    cpu = measured_change(here, subject.builds, "cpu_time")
    prefers_cpu = subject.metric == "cpu_time" or (is_clear(cpu) and not is_clear(wall))
    if not (time := (cpu or wall) if prefers_cpu else (wall or cpu)):
        return {}
    measured = time | {"cpu_change": cpu.get("change")}
    return {"measured": measured, "explained": explained_share(profile, time, cpu)}


@dataclass(kw_only=True)
class ProfileStrategy:
    first: Strategy | None
    """The strategy that runs first. It never sees a profiled item, so none changes its answer."""
    subjects_of: Callable[[Json], list[Subject]]
    """Chooses what to profile from the first strategy's answer."""
    profiling: Profiling
    is_the_answer: bool
    """If false, the profile is added to the first strategy's answer, and cannot fail the run."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        every = list(samples)
        profiled = [sample for sample in every if sample.role in PROFILED]
        measured = [sample for sample in every if sample.role not in PROFILED]
        found = Conclusion()
        if self.first:
            plan = self.first.next_round(profiled[0].round if profiled else number, measured)
            if isinstance(plan, Round):
                return plan
            found = plan
        if found.failure or not (subjects := self.subjects_of(found.answer)):
            failure = found.failure or "there is nothing to profile"
            return Conclusion(failure=failure) if self.is_the_answer else found
        profiling, profiles = self.profiling, []
        if subjects[1:]:  # then none has to say how to pick another
            profiling = dataclasses.replace(profiling, point_count=1)
        for subject in subjects:
            made = profiling.plan(number, subject, profiled_at(profiled, subject.params), measured)
            if isinstance(made, Round):
                return made
            profiles.append(made)
            if made["error"] and not any(each["pairs"] for each in profiles):
                break  # the tool is likely to be missing, and would fail on the rest too
        profile, *others = profiles
        if self.is_the_answer:
            failure = "nothing was profiled" if profile["error"] else ""
            # Of one build, every item is a profiled one.
            return Conclusion(profile, failure, uncounted=profiled if self.first else ())
        reason = found.reason
        if any(sample.reason for sample in profiled):
            reason += "; profiling met failures"
        answer = found.answer | {"profile": profile}
        if others:
            answer["other_profiles"] = others
        return dataclasses.replace(found, answer=answer, reason=reason, uncounted=profiled)


def most_changed(comparison: Json) -> list[Subject]:
    """Choose the point that got worse by most, or else the one that changed by most."""
    return _by_severity(comparison, comparison["comparisons"])[:1]


def changed_points(comparison: Json, limit: int) -> list[Subject]:
    """Choose what to profile after a comparison: nothing, unless the head is worse."""
    changed = [each for each in comparison["comparisons"] if each["verdict"] in ("worse", "better")]
    return _by_severity(comparison, changed)[:limit] if comparison["verdict"] == "worse" else []


def _by_severity(comparison: Json, entries: Iterable[Json]) -> list[Subject]:
    """Return each point once: the worse first, then the better, and of each the largest."""

    def severity(entry: Json) -> tuple[bool, bool, float]:
        size = float("inf") if entry["change"] is None else abs(entry["change"])
        return entry["verdict"] == "worse", entry["verdict"] == "better", size

    builds = [comparison["base"], comparison["head"]]
    subjects: dict[str, Subject] = {}
    for entry in sorted(entries, key=severity, reverse=True):
        params = entry["params"]
        subjects.setdefault(point_key(params), Subject(params, builds, entry["name"]))
    return list(subjects.values())


def worse_commit(bisection: Json, commits: Sequence[str]) -> list[Subject]:
    """Choose what to profile after a bisection: a slower culprit and its parent, or the ends."""
    if bisection["verdict"] != "worse":
        return []
    builds = [commits[0], commits[-1]]
    if bisection["change"] is not None:
        suspects = bisection["suspects"] or [bisection["culprit"]]
        builds = [commits[commits.index(suspects[0]) - 1], suspects[-1]]
    return [Subject(bisection["params"], builds, bisection["metric"])]
