"""Telling metrics apart, and finding the one that ranks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sweepd.model.errors import Refused, suggestion
from sweepd.model.metric import Metric
from sweepd.model.metric_rules import MetricRule, Selector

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


@dataclass(frozen=True)
class Goal:
    """What a sweep says about which metrics matter, and by how much."""

    objective: str | None = None
    rules: Mapping[str, MetricRule] = field(default_factory=dict)

    def ranked(self, metrics: Collection[Metric]) -> Metric:
        return with_direction(the_objective(metrics, self.objective, list(self.rules)))

    def judged(self, metrics: Collection[Metric], *, gates: bool = True) -> list[Metric]:
        """The objective, under every label that it leaves open, and the gated metrics."""
        names = {name for name, rule in self.rules.items() if rule.gate}
        if self.objective is not None:
            selector = Selector.parse(self.objective)
            return [m for m in metrics if selector.matches(m) or (gates and m.name in names)]
        if len(self.rules) < 2:
            names |= {each.name for each in objective_matches(metrics, None, list(self.rules))}
        return [metric for metric in metrics if metric.name in names]

    def check_can_judge(self) -> None:
        gated = any(rule.gate for rule in self.rules.values())
        if self.objective is None and len(self.rules) > 1 and not gated:
            raise Refused(
                f"objective: several metrics could be judged ({_some(self.rules)}); "
                "name one as `objective`, or set `gate = true` on those that matter"
            )

    def min_effect(self, metric: Metric) -> float:
        return (self.rules.get(metric.name) or MetricRule()).min_effect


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
