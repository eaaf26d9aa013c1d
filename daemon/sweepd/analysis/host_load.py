"""Sums up what the host was doing while items ran, as shares of their wall time."""

from collections import defaultdict

from sweepd.analysis.phrases import share
from sweepd.model.base.values import Json
from sweepd.model.metrics.measures import BRIEF_SECONDS, HOST_MEASURES, Measures

_BUSY = 0.2
_MOSTLY_OFF_CPU = 0.5


class HostLoad:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._out_of: dict[str, float] = defaultdict(float)

    def add(self, measures: Measures) -> None:
        if (wall := measures.get("wall_time", 0)) >= BRIEF_SECONDS:
            for name in measures.keys() & {*HOST_MEASURES, "cpu_time"}:
                self._seconds[name] += measures[name]
                self._out_of[name] += wall

    def _share(self, name: str) -> float | None:
        # Several threads can wait at once.
        return min(self._seconds[name] / self._out_of[name], 1) if name in self._out_of else None

    @property
    def may_only_compute(self) -> bool:
        """False if the items are known to have spent most of their time asleep or on I/O."""
        waited, stolen, ran = map(self._share, ("cpu_wait", "steal", "cpu_time"))
        return waited is None or ran is None or ran + waited + (stolen or 0) >= _MOSTLY_OFF_CPU

    def to_json(self) -> Json:
        return {name: self._share(name) for name in HOST_MEASURES}

    def remark(self, *, even_if_calm: bool) -> str:
        waited, stolen, ran = map(self._share, ("cpu_wait", "steal", "cpu_time"))
        if waited is None:
            if ran and ran < _MOSTLY_OFF_CPU:
                return (
                    f"Wall time is {1 / ran:.1f} times CPU time: "
                    "the command waits, or the host is busy."
                )
            return ""
        is_busy = waited + (stolen or 0) >= _BUSY
        if not (is_busy or even_if_calm):
            return ""
        said = f"items waited for a CPU for {share(round(waited, 3))} of their wall time"
        if stolen is not None:
            said += f", and the hypervisor took {share(round(stolen, 3))}"
        return f"The host was {'busy' if is_busy else 'not short of CPU'}: {said}."
