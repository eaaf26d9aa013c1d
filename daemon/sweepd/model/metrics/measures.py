"""What executors measure of an attempt. Some measures are metrics; the rest are only context."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypeAlias

from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import BUILT_IN_METRICS, ParsingRules

Measures: TypeAlias = Mapping[str, float]

INSTRUCTIONS = "instructions"
"""Measured as `instructions.COUNTER`. It is not among `BUILT_IN_METRICS`, whose names are
reserved, because a parser or a sweep may give a metric of this name."""
DUET_TIME = "duet_time"
"""The wall time of one side of a duet, which is half the other side's doing."""
HOST_MEASURES = ("cpu_wait", "steal")


def built_in_metrics(measures: Measures) -> list[Metric]:
    metrics = [
        Metric(name, measures[name], unit, "lower")
        for name, unit in BUILT_IN_METRICS.items()
        if name in measures
    ]
    for key, value in measures.items():
        name, _, counter = key.partition(".")
        if name == INSTRUCTIONS:
            # The label keeps two counters' figures out of one series or comparison.
            metrics.append(Metric(name, value, "count", "lower", {"counter": counter}))
    return metrics


def gives_own_instructions(rules: ParsingRules) -> bool:
    rule = rules.metrics.get(INSTRUCTIONS)
    return bool(rules.parser or (rule and rule.extracts))


def rules_for(rules: ParsingRules, measures: Measures) -> ParsingRules:
    """Return the rules without the settings of metrics that this way of measuring does not give."""
    absent = {"wall_time", "cpu_time"} - measures.keys() if DUET_TIME in measures else set()
    if INSTRUCTIONS in rules.metrics and not gives_own_instructions(rules):
        absent |= {INSTRUCTIONS} - {key.partition(".")[0] for key in measures}
    if absent.isdisjoint(rules.metrics):
        return rules
    kept = {name: rule for name, rule in rules.metrics.items() if name not in absent}
    return dataclasses.replace(rules, metrics=kept)


SEVERAL_CORES = 1.3
MOSTLY_BUSY = 0.7
# A command that watches the clock gets less CPU time in a duet, and yet ends about as soon.
LESS_CPU, AS_SOON = 0.75, (0.8, 1.3)
# On a busy host it loses little more in a duet. But there the wall time of a fixed amount of work
# varies widely, and by more than its CPU time does.
STEADY, FAIRLY_STEADY, MIN_RUNS_TO_BE_STEADY = 1.05, 1.25, 6
# Below this, starting a process is most of what is measured.
BRIEF_SECONDS = 0.02
MIN_TICKS, COARSEST_TICK = 50, 0.01


def duet_measures(measures: Measures, *, has_partner: bool) -> Measures:
    """Return a duet side's measures. One that was retried ran alone, so it loses its CPU time."""
    kept = dict(measures)
    kept[DUET_TIME] = kept.pop("wall_time", 0)
    if not has_partner:
        kept.pop("cpu_time", None)
    return kept


def is_printed_time(metric: Metric) -> bool:
    """Whether it is a time or a rate from the command's own clock, which a duet distorts."""
    is_time = metric.unit == "seconds" or metric.unit.endswith("/s")
    return is_time and metric.name not in BUILT_IN_METRICS


def is_coarse(measures: Measures) -> bool:
    """Whether the host counts CPU time in steps that could hide a change in this command."""
    return measures.get("cpu_time", math.inf) < MIN_TICKS * measures.get("cpu_tick", 0)


def only_computes(measures: Measures) -> bool:
    """False if a duet's side, when it ran alone in the first pair, waited or used several cores."""
    wall, cpu = measures.get("solo.wall_time", 0), measures.get("solo.cpu_time", 0)
    if wall < BRIEF_SECONDS:
        return True
    if cpu + measures.get("solo.cpu_wait", 0) > SEVERAL_CORES * wall:
        return False
    if "solo.cpu_wait" in measures:
        held_up = measures["solo.cpu_wait"] + measures.get("solo.steal", 0)
        return cpu + held_up >= MOSTLY_BUSY * wall
    return "cpu_tick" not in measures or cpu + 2 * COARSEST_TICK >= MOSTLY_BUSY * wall


def runs_for_fixed_time(in_turn: Sequence[Measures], duets: Sequence[Measures]) -> bool:
    """Whether one build is busy throughout, and yet takes no longer when it shares its core."""
    in_turn = [each for each in in_turn if {"wall_time", "cpu_time"} <= each.keys()]
    duets = [each for each in duets if {DUET_TIME, "cpu_time"} <= each.keys()]
    if len(in_turn) < 2 or len(duets) < 2:
        return False
    alone, shared = [each["wall_time"] for each in in_turn], [each[DUET_TIME] for each in duets]
    wall, cpu = median(alone), median(each["cpu_time"] for each in in_turn)
    if cpu < BRIEF_SECONDS or not AS_SOON[0] * wall < median(shared) < AS_SOON[1] * wall:
        return False
    if median(each["cpu_time"] for each in duets) < LESS_CPU * cpu:
        return True
    held_up = median(each.get("cpu_wait", 0) + each.get("steal", 0) for each in in_turn)
    times = alone + shared
    if len(times) < MIN_RUNS_TO_BE_STEADY or cpu + held_up < MOSTLY_BUSY * wall:
        return False
    cpu_times, wall_range = [each["cpu_time"] for each in in_turn + duets], max(times) / min(times)
    is_steadier = wall_range * min(cpu_times) < max(cpu_times)
    return wall_range < (FAIRLY_STEADY if is_steadier else STEADY)
