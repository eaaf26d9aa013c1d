"""From what was found to what is stored: one value for each metric, with the sweep's settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sweepd.model.base.errors import ParseError, suggestion
from sweepd.model.base.units import parse_unit, usual_direction
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.picking import Pick
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector

MOST_METRICS = 100_000


def settle_parsed(found: Iterable[Metric], rules: Mapping[str, MetricRule]) -> list[Metric]:
    """A parser's metrics, each once, finite, with one primary and no built-in's name."""
    occurrences: dict[Selector, tuple[Metric, Pick]] = {}
    primary = None
    for metric in map(_checked, found):
        key = Selector(metric.name, metric.labels)
        if key not in occurrences:
            if len(occurrences) == MOST_METRICS:
                raise ParseError(f"there are over {MOST_METRICS:,} figures; run fewer benchmarks")
            occurrences[key] = metric, Pick(rules[key.name].pick if key.name in rules else "last")
        occurrences[key][1].add(metric.value, metric.unit)
        primary = primary or (key if metric.primary else None)
    settled = []
    for key, (metric, picked) in occurrences.items():
        try:
            value, unit = picked.result()
        except ParseError as error:
            # A spread of one sample is often NaN, which is no reason to lose the run.
            if key.name in rules or key == primary:
                raise ParseError(f"metric {key}: {error}") from None
        else:
            settled.append(replace(metric, value=value, unit=unit, primary=key == primary))
    return settled


def _checked(metric: Metric) -> Metric:
    """What a parser returns comes from anyone's code and any log, and goes into the store."""
    if not (
        isinstance(metric, Metric)
        and isinstance(metric.name, str)
        and metric.name
        and isinstance(metric.value, int | float)
        and isinstance(metric.unit, str)
        and metric.better in ("higher", "lower", None)
    ):
        raise ParseError(f"it returned {metric!r:.200}, which is not a well-formed Metric")
    name = printable(metric.name).replace("{", "(").replace("}", ")")
    unit = parse_unit(printable(metric.unit))
    return Metric(
        f"reported_{name}" if name in BUILT_IN_METRICS else name,
        unit.to_base(float(metric.value)),
        unit.base,
        metric.better,
        {printable(label): printable(value) for label, value in metric.labels.items()},
        bool(metric.primary),
        {printable(label): printable(value) for label, value in metric.printed.items()},
    )


def printable(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def apply_settings(metrics: Sequence[Metric], rules: Mapping[str, MetricRule]) -> list[Metric]:
    """Give each metric its rule's unit and direction, and hold it to the rule's bounds."""
    names = {metric.name for metric in metrics}
    for name in rules:
        if name in BUILT_IN_METRICS and name not in names:
            raise ParseError(f"metric {name}: this executor did not measure it")
        if name not in names:
            raise ParseError(f"metric {name}: there is no such metric; {suggestion(name, names)}")
    return [_with(rules[each.name], each) if each.name in rules else each for each in metrics]


def _with(rule: MetricRule, metric: Metric) -> Metric:
    key = Selector(metric.name, metric.labels)
    declared = parse_unit(rule.unit or metric.unit)
    if metric.unit != declared.base:
        # A bare number, such as the json parser gives, takes the unit that the sweep declares.
        if metric.unit != "count":
            raise ParseError(
                f"metric {key}: it is in {metric.unit}, not {rule.unit}; correct `unit`"
            )
        metric = replace(
            metric,
            value=declared.to_base(metric.value),
            unit=declared.base,
            better=usual_direction(declared.base) or metric.better,
        )
    if not math.isfinite(metric.value):
        raise ParseError(f"metric {key}: {metric.value} is not a finite number")
    for side, bound, sign in (("below its min", rule.min, -1), ("above its max", rule.max, 1)):
        if bound is None:
            continue
        limit = declared.to_base(bound)
        # 1100 us and 1.1 ms may differ in the last bit.
        if sign * (metric.value - limit) > 0 and not math.isclose(
            metric.value, limit, rel_tol=1e-15
        ):
            unit = "" if declared.base == "count" else f" {rule.unit or metric.unit}"
            value = metric.value / declared.scale
            raise ParseError(f"metric {key}: {value:.12g}{unit} is {side} of {bound:.12g}{unit}")
    return replace(metric, better=rule.better) if rule.better else metric
