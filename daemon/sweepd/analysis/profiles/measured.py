"""Sets a profile beside the change of time that was measured with no profiler."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sweepd.analysis.contrast import Contrast
from sweepd.analysis.summary import median
from sweepd.model.base.values import Json
from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Sample

UNQUEUED_TIME = "wall_time less cpu_wait"


def _value(sample: Sample, name: str) -> float | None:
    values = {metric.name: metric.value for metric in sample.metrics if not metric.labels}
    if name != UNQUEUED_TIME:
        return values.get(name)
    wall, cpu, wait = (
        values.get("wall_time"),
        values.get("cpu_time"),
        sample.measures.get("cpu_wait"),
    )
    # The waits of several threads overlap, so they cannot be taken from the wall time.
    if wall is None or cpu is None or wait is None or cpu + wait > 1.1 * wall:
        return None
    return wall - wait


def elapsed_change(samples: Sequence[Sample], builds: Sequence[str | None]) -> Json:
    """Busy neighbours stretch wall time, and no function could explain their part of it."""
    wall, unqueued = (measured_change(samples, builds, n) for n in ("wall_time", UNQUEUED_TIME))
    return unqueued if unqueued and unqueued["base"] < 0.9 * wall["base"] else wall


def measured_change(samples: Iterable[Sample], builds: Sequence[str | None], name: str) -> Json:
    """Of one metric at one point. `change` and its interval are absolute. Empty with no pairs."""
    by_pair: dict[tuple[int, int], list[tuple[str | None, str, float]]] = defaultdict(list)
    for sample in samples:
        if sample.build in builds and (value := _value(sample, name)) is not None:
            by_pair[sample.round, sample.repetition].append((sample.build, sample.role, value))
    # Where a build is compared with itself, the roles tell the sides apart.
    ordered = (
        sorted(pair, key=lambda side: (builds.index(side[0]), side[1]))
        for _, pair in sorted(by_pair.items())
    )
    pairs = [(pair[0][2], pair[1][2]) for pair in ordered if len(pair) == 2]
    if not pairs:
        return {}
    base = median([pair[0] for pair in pairs])
    bases, heads = (dict(enumerate(side)) for side in zip(*pairs, strict=True))
    estimate = Contrast({}, Metric(name, base, "", None), bases, heads).estimate()
    change, low, high = (None if share is None else share * base for share in estimate)
    return {"metric": name, "base": base, "change": change, "low": low, "high": high}


def is_clear(measured: Json) -> bool:
    return (measured.get("low") or 0) > 0 or (measured.get("high") or 0) < 0


def explained_share(profile: Json, time: Json, cpu_time: Json) -> float | None:
    """How much of the change in `time` the significant functions add up to, from 0 to 1."""
    if not is_clear(time) or not time["change"]:
        return None
    listed: float = sum(each["change"] for each in profile["functions"] if each["significant"])
    if listed and profile["unit"] != "seconds":
        # Whatever was counted is taken to cost the same time in both builds.
        listed *= (cpu_time or time)["base"] / (profile["base_total"] or profile["head_total"])
    return min(max(listed / float(time["change"]), 0.0), 1.0)
