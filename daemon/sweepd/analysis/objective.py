"""Tells metrics apart, and finds those that rank candidates or judge a build."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from sweepd.analysis.phrases import some
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.metrics.measures import INSTRUCTIONS
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import BUILT_IN_METRICS, MetricRule, Selector
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.keys import Sweep
from sweepd.model.sweep.suite import TIME

MetricKey: TypeAlias = str | tuple[str, tuple[tuple[str, str], ...]]


def metric_key(metric: Metric) -> MetricKey:
    return (metric.name, tuple(sorted(metric.labels.items()))) if metric.labels else metric.name


def metric_title(metric: Metric) -> str:
    """Return the metric's name as `objective` would name it."""
    return str(Selector(metric.name, metric.labels)) if metric.labels else metric.name


@dataclass(frozen=True)
class Goal:
    """What a sweep says about which metrics matter, and by how much."""

    objective: str | None = None
    declared: Sequence[str] = ()
    """The names under `[metrics]`."""
    rules: Mapping[str, MetricRule] = field(default_factory=dict)
    every_min_effect: float | None = None
    """If set, this replaces each metric's own `min_effect`."""
    tolerance: float | None = None
    default: str = "wall_time"
    """What is judged when the sweep and its parser name nothing."""
    is_suite: bool = False
    default_min_effect: float = MetricRule().min_effect
    """The `min_effect` of a metric that has no settings of its own."""
    others: Sequence[str] = ()
    """The further objectives, if the sweep lists several."""

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        goal = cls(None, list(sweep.metrics), sweep.metrics, is_suite=sweep.suite is not None)
        return goal.aimed_at(sweep.objectives)

    def aimed_at(self, objectives: Sequence[str]) -> Self:
        return replace(self, objective=next(iter(objectives), None), others=objectives[1:])

    @classmethod
    def of_run(cls, definition: Definition) -> Self:
        """Return the sweep's goal as the run's options and its way of measuring change it."""
        sweep, options = definition.sweep, definition.options
        return replace(
            cls.of(sweep).aimed_at(definition.objectives),
            every_min_effect=options.min_effect,
            default="cpu_time" if definition.is_duet else "wall_time",
        )

    @property
    def _own(self) -> list[str]:
        """The metrics that the sweep's own rules read."""
        return [n for n in self.declared if n not in self.rules or self.rules[n].extracts]

    @property
    def _singled_out(self) -> list[str]:
        """The metrics that have settings, other than gates and those that are only bounded."""

        def is_only_bounded(rule: MetricRule) -> bool:
            stated = rule.model_dump(exclude_defaults=True).keys()
            return bool(stated & {"min", "max"}) and stated <= {"min", "max", "unit"}

        return [
            name
            for name, rule in self.rules.items()
            if not (rule.extracts or rule.gate or is_only_bounded(rule))
        ]

    @property
    def _gated(self) -> set[str]:
        return {name for name, rule in self.rules.items() if rule.gate}

    @property
    def judges_benchmarks(self) -> bool:
        """Whether each benchmark of a suite is judged by what it was written to measure."""
        return self.is_suite and self.objective in (None, TIME) and not self.others

    def matches(self, metrics: Collection[Metric]) -> list[Metric]:
        """Return those of `metrics` that the objective, or its default, can mean."""
        if self.objective is not None:
            return list(filter(Selector.parse(self.objective).matches, metrics))
        if names := self._own or self._singled_out:
            return [metric for metric in metrics if metric.name in names]
        primary = [metric for metric in metrics if metric.primary]
        return primary or [metric for metric in metrics if metric.name == self.default]

    def pick(self, candidates: Sequence[Collection[Metric]]) -> list[Metric | None]:
        """Pick the metric that ranks each candidate, or raise a refusal that says how to name one.

        Labels may differ between candidates, as when they hold the command. Names may not.
        """
        matches = [self.matches(metrics) for metrics in candidates]
        kinds = list({(m.name, m.unit): m for each in matches for m in each}.values())
        if not kinds:
            wanted = self.objective or next(iter(self._own or self._singled_out), self.default)
            raise not_measured("objective", wanted, itertools.chain(*candidates))
        if len(rivals := max([*matches, kinds], key=len)) > 1:
            titles = list(map(metric_title, rivals))
            raise Refused(
                f"objective: several metrics could rank ({some(titles, 5)}); "
                f"name one, as in objective = '{titles[0]}'"
            )
        return [each[0] if each else None for each in matches]

    def judged(self, metrics: Collection[Metric], *, gates: bool = True) -> list[Metric]:
        """Return the objective, under every label that it leaves open, and the gated metrics.

        With no objective, a rule can add to what is judged, but takes nothing away from it.
        """
        names, own = self._gated, self._own
        if self.judges_benchmarks and all(metric.name != TIME for metric in metrics):
            # Such a benchmark is there for another figure: its peak memory, or a tracked value.
            figures = [m for m in metrics if m.better and m.name not in BUILT_IN_METRICS]
            return figures or [metric for metric in metrics if metric.name == "max_rss"]
        if self.objective is not None:
            selectors = [Selector.parse(text) for text in (self.objective, *self.others)]
            return [
                metric
                for metric in metrics
                if any(each.matches(metric) for each in selectors)
                or (gates and metric.name in names)
            ]
        primary = {metric.name for metric in metrics if metric.primary}
        ungated = [name for name in own if name not in names]
        optional = {*self._singled_out, *(ungated if len(ungated) == 1 else ())}
        if not primary and len(own) < 2:
            names |= set(own) or {self.default}
        # A figure with no direction cannot get worse, so it is left out unless it was asked for.
        (optional if self.declared else names).update(primary)
        return [m for m in metrics if m.name in names or (m.name in optional and m.better)]

    def check_has_each(self, metrics: Collection[Metric]) -> None:
        """Refuse metrics that lack one of several objectives, or the rest alone could pass."""
        for text in (self.objective, *self.others) if self.others and metrics else ():
            if text and not any(map(Selector.parse(text).matches, metrics)):
                raise not_measured("objective", text, metrics)

    def check_can_judge(self) -> None:
        if self.objective is not None:
            Selector.parse(self.objective)
        elif len(own := self._own) > 1 and self._gated.isdisjoint(own):
            raise Refused(
                f"objective: several metrics could be judged ({some(own, 5)}); "
                "name one as `objective`, or set `gate = true` on those that matter"
            )

    def is_exact(self, name: str) -> bool:
        stated = self.rules[name].exact if name in self.rules else None
        return name == INSTRUCTIONS if stated is None else stated

    def min_effect(self, name: str) -> float:
        if self.every_min_effect is not None:
            return self.every_min_effect
        return self.rules[name].min_effect if name in self.rules else self.default_min_effect


def with_direction(metric: Metric) -> Metric:
    if metric.better is None:
        raise Refused(
            f"metrics.{metric.name}.better: is needed to judge {metric_title(metric)}; "
            'set it to "higher" or "lower"'
        )
    return metric


def not_measured(key: str, name: str, metrics: Iterable[Metric]) -> Refused:
    return Refused(
        f"{key}: no item measured {name!r}; {suggestion(name, set(map(metric_title, metrics)))}"
    )
