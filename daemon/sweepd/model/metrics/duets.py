"""What counts of a duet's measures, and when to doubt them."""

import math
from collections.abc import Iterable, Iterator

from sweepd.model.metrics.measures import DUET_TIME, Measures
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import BUILT_IN_METRICS

SEVERAL_CORES = 1.3
MOSTLY_BUSY = 0.7
# A command that watches the clock gets less CPU time in a duet, and yet ends about as soon.
LESS_CPU, AS_SOON = 0.85, (0.9, 1.25)
# It also shares the core to its end. The slower of two unlike builds runs on alone, and gets more.
SHARED_CORE = 0.58
# On a busy host the two times often agree roughly by chance, so they must agree closely.
AS_SOON_WHEN_BUSY = (0.98, 1.05)
# Below this, starting a process is most of what is measured.
BRIEF_SECONDS = 0.02
FEWEST_TICKS, BASH_TICK, COARSEST_TICK = 50, 0.001, 0.01


def duet_measures(measures: Measures, *, has_partner: bool) -> Measures:
    """A side that is tried again runs alone, so its CPU time cannot be set against the other's."""
    kept = dict(measures)
    kept[DUET_TIME] = kept.pop("wall_time", 0)
    if not has_partner:
        kept.pop("cpu_time", None)
    return kept


def duet_warnings(measures: Measures, metrics: Iterable[Metric]) -> Iterator[str]:
    if any(_is_clocked(metric) for metric in metrics):
        yield (
            "a duet distorts the times and rates that the command takes from a wall clock, and "
            "hides most of a change in them; judge cpu_time, or drop the duet"
        )
    if measures.get("cpu_time", math.inf) < FEWEST_TICKS * measures.get("cpu_tick", 0):
        tick = measures["cpu_tick"]
        yield (
            f"the host counts CPU time in steps of {tick * 1000:g} ms, which can hide a change in "
            f"so brief a command; make it run for {FEWEST_TICKS * tick:g} s or more"
            + ", or add bash to the host"
            * (tick > BASH_TICK)
        )
    yield from blind_spots(measures)


def _is_clocked(metric: Metric) -> bool:
    is_time = metric.unit == "seconds" or metric.unit.endswith("/s")
    return is_time and metric.name not in BUILT_IN_METRICS


def blind_spots(measures: Measures) -> Iterator[str]:
    """From the execution that the first pair's sides each have alone, on all cores."""
    wall, cpu = measures.get("solo.wall_time", 0), measures.get("solo.cpu_time", 0)
    if wall < BRIEF_SECONDS:
        return
    held_up = measures.get("solo.cpu_wait", 0) + measures.get("solo.steal", 0)
    if cpu + measures.get("solo.cpu_wait", 0) > SEVERAL_CORES * wall:
        yield "the command uses several cores, and a duet cannot see a loss of parallelism"
    elif "solo.cpu_wait" in measures and cpu + held_up < MOSTLY_BUSY * wall:
        yield "the command spends much of its time waiting, and a duet cannot see a longer wait"
    elif "cpu_tick" in measures and cpu + 2 * COARSEST_TICK < MOSTLY_BUSY * wall:
        yield (
            "the command is off the CPU for much of its time; unless that is because the host is "
            "busy, it waits, and a duet cannot see a longer wait"
        )
    has_less_cpu = cpu > BRIEF_SECONDS and measures.get("cpu_time", cpu) < LESS_CPU * cpu
    soonest, latest = AS_SOON_WHEN_BUSY if held_up > (1 - MOSTLY_BUSY) * wall else AS_SOON
    has_shared = measures.get("cpu_time", cpu) < SHARED_CORE * measures.get(DUET_TIME, 0)
    if has_less_cpu and has_shared and soonest < measures[DUET_TIME] / wall < latest:
        yield (
            "the command seems to run for a fixed time, so a duet cannot see it slow down; "
            "give it a fixed amount of work"
        )
