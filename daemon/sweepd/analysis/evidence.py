"""Gathering the samples of two builds into pairs, for each metric at each point."""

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
        self._points: dict[str, dict[MetricKey, Contrast]] = {}
        for sample in samples:
            self._add(sample)
        for contrasts in self._points.values():
            for metric in goal.judged([each.metric for each in contrasts.values()], gates=gates):
                contrasts[metric_key(with_direction(metric))].judged = True
        self.contrasts = [each for point in self._points.values() for each in point.values()]
        self.judged = [each for each in self.contrasts if each.judged and each.base and each.head]
        self.lost = [each for each in self.contrasts if each.judged and not each.head]
        """Judged, and given only by the base."""
        self.alpha = ALPHA / max(1, len(self.judged))
        for contrast in self.contrasts:
            name = contrast.metric.name
            contrast.alpha, contrast.exact = self.alpha, goal.is_exact(name)
            contrast.min_effect = goal.min_effect(name)
            contrast.tolerance = goal.tolerance if contrast.judged else None

    def _add(self, sample: Sample) -> None:
        point = point_key(sample.params)
        self.pairs_begun[point] = max(self.pairs_begun.get(point, 0), sample.repetition + 1)
        if sample.phase != "succeeded":
            self.failed.append(sample)
        self.void_pairs += sample.is_void and sample.role == BASE
        self.host.add(sample.measures)
        contrasts = self._points.setdefault(point, {})
        for metric in sample.metrics:
            if (key := metric_key(metric)) not in contrasts:
                contrasts[key] = Contrast(sample.params, metric)
            elif metric.primary:  # in either build, whichever of them happened to run first
                contrasts[key].metric = metric
            side = contrasts[key].base if sample.role == BASE else contrasts[key].head
            side[sample.repetition] = metric.value

    def at(self, params: Params) -> list[Contrast]:
        """The judged metrics that both builds gave at this point."""
        contrasts = self._points.get(point_key(params), {}).values()
        return [each for each in contrasts if each.judged and each.base and each.head]

    def named(self, params: Params, name: str) -> Contrast | None:
        """A metric that has pairs at this point, judged or not."""
        contrasts = self._points[point_key(params)].values()
        return next((each for each in contrasts if each.metric.name == name and each.pairs), None)
