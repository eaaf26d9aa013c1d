"""Telling metrics apart, and finding the one that ranks."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from sweepd.model.errors import Refused, suggestion
from sweepd.model.metric import Metric
from sweepd.model.metric_rules import Selector

MetricKey: TypeAlias = str | tuple[str, tuple[tuple[str, str], ...]]


def metric_key(metric: Metric) -> MetricKey:
    return (metric.name, tuple(sorted(metric.labels.items()))) if metric.labels else metric.name


def metric_title(metric: Metric) -> str:
    """The metric as `objective` would name it."""
    return str(Selector(metric.name, metric.labels)) if metric.labels else metric.name


def objective_matches(
    metrics: Collection[Metric], objective: str | None, declared: Sequence[str]
) -> list[Metric]:
    """Those of `metrics` that the objective, or its default, can mean."""
    if objective is not None:
        selector = Selector.parse(objective)
        return [metric for metric in metrics if selector.matches(metric)]
    if declared:
        return [metric for metric in metrics if metric.name in declared]
    primary = [metric for metric in metrics if metric.primary]
    return primary or [metric for metric in metrics if metric.name == "wall_time"]


def the_objective(
    metrics: Collection[Metric], objective: str | None, declared: Sequence[str]
) -> Metric:
    """The one metric that is meant, or a refusal that says how to name it."""
    matches = objective_matches(metrics, objective, declared)
    if not matches:
        raise not_measured("objective", objective or next(iter(declared), "wall_time"), metrics)
    if len(matches) > 1:
        raise Refused(
            f"objective: several metrics could rank ({_some(map(metric_title, matches))}); "
            f"name one, as in objective = '{metric_title(matches[0])}'"
        )
    return matches[0]


def with_direction(metric: Metric) -> Metric:
    if metric.better is None:
        raise Refused(
            f"metrics.{metric.name}.better: is needed to judge {metric_title(metric)}; "
            'set it to "higher" or "lower"'
        )
    return metric


def not_measured(key: str, name: str, metrics: Iterable[Metric]) -> Refused:
    return Refused(
        f"{key}: no item measured {name!r}; {suggestion(name, map(metric_title, metrics))}"
    )


def cost(metric: Metric, value: float) -> float:
    """A value of this metric, signed so that lower is better."""
    return -value if metric.better == "higher" else value


def _some(names: Iterable[str], most: int = 5) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (", ..." if len(every) > most else "")
