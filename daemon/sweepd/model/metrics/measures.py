"""What executors measure of an attempt. Some measures are metrics; the rest are only context."""

import dataclasses
from collections.abc import Mapping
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
    """Without the settings of metrics that this way of measuring does not give."""
    absent = {"wall_time", "cpu_time"} - measures.keys() if DUET_TIME in measures else set()
    if INSTRUCTIONS in rules.metrics and not gives_own_instructions(rules):
        absent |= {INSTRUCTIONS} - {key.partition(".")[0] for key in measures}
    if absent.isdisjoint(rules.metrics):
        return rules
    kept = {name: rule for name, rule in rules.metrics.items() if name not in absent}
    return dataclasses.replace(rules, metrics=kept)
