"""Gathering the samples of two builds into pairs, for each metric at each point."""

import dataclasses
from collections.abc import Iterable

from sweepd.analysis.contrast import Contrast
from sweepd.analysis.host_load import HostLoad
from sweepd.analysis.objective import Goal, MetricKey, metric_key, with_direction
from sweepd.analysis.paired import ALPHA
from sweepd.analysis.tally import BASE, point_key
from sweepd.model.base.values import Params
from sweepd.model.run.sample import Sample


class Evidence:
    """What the pairs so far say. The chance of any false verdict is shared among those judged."""

    def __init__(self, samples: Iterable[Sample], goal: Goal, gates: bool) -> None:
        self.failed: list[Sample] = []
        self.void_pairs = 0
        self.host = HostLoad()
        self.pairs_begun: dict[str, int] = {}
        self.points: dict[str, Params] = {}
        self._goal = goal
        self._points: dict[str, dict[MetricKey, Contrast]] = {}
        for sample in samples:
            self._add(sample)
        for contrasts in self._points.values():
            for metric in goal.judged([each.metric for each in contrasts.values()], gates=gates):
                contrasts[metric_key(with_direction(metric))].judged = True
        self.share_risk()

    @property
    def contrasts(self) -> list[Contrast]:
        return [each for point in self._points.values() for each in point.values()]

    @property
    def judged(self) -> list[Contrast]:
        return [each for each in self.contrasts if each.judged and each.base and each.head]

    @property
    def lost(self) -> list[Contrast]:
        """The judged metrics that only the base gave."""
        return [each for each in self.contrasts if each.judged and not each.head]

    def share_risk(self) -> None:
        """Gives each contrast its settings, and its share of the chance of a false verdict."""
        goal, alpha = self._goal, ALPHA / max(1, len(self.judged))
        for contrasts in self._points.values():
            for key, each in contrasts.items():
                contrasts[key] = dataclasses.replace(
                    each,
                    alpha=alpha,
                    exact=goal.is_exact(each.metric.name),
                    min_effect=goal.min_effect(each.metric.name),
                    tolerance=goal.tolerance if each.judged else None,
                )

    def put(self, contrast: Contrast) -> None:
        """Adds a contrast that was measured in other pairs, in place of any of the same metric."""
        self._points[point_key(contrast.params)][metric_key(contrast.metric)] = contrast

    def replace_point(self, params: Params, contrasts: Iterable[Contrast], begun: int) -> None:
        self._points[point_key(params)] = {metric_key(each.metric): each for each in contrasts}
        self.pairs_begun[point_key(params)] = begun

    def add_circumstances(self, samples: Iterable[Sample]) -> None:
        """Notes the samples' failures and their host's load, but not their metrics."""
        for sample in samples:
            if sample.phase != "succeeded":
                self.failed.append(sample)
            self.void_pairs += sample.is_void and sample.role == BASE
            self.host.add(sample.measures)

    def _add(self, sample: Sample) -> None:
        point = point_key(sample.params)
        self.points[point] = sample.params
        self.pairs_begun[point] = max(self.pairs_begun.get(point, 0), sample.repetition + 1)
        self.add_circumstances([sample])
        contrasts = self._points.setdefault(point, {})
        for metric in sample.metrics:
            if (key := metric_key(metric)) not in contrasts:
                contrasts[key] = Contrast(sample.params, metric)
            elif metric.primary:  # in either build, whichever of them happened to run first
                contrasts[key].metric = metric
            side = contrasts[key].base if sample.role == BASE else contrasts[key].head
            side[sample.repetition] = metric.value

    def all_at(self, params: Params) -> list[Contrast]:
        return list(self._points.get(point_key(params), {}).values())

    def at(self, params: Params) -> list[Contrast]:
        """The judged metrics that both builds gave at this point."""
        return [each for each in self.all_at(params) if each.judged and each.base and each.head]

    def named(self, params: Params, name: str) -> Contrast | None:
        """A metric that has pairs at this point, judged or not."""
        contrasts = self._points[point_key(params)].values()
        return next((each for each in contrasts if each.metric.name == name and each.pairs), None)
