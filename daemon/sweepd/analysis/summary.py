"""Describes repeated measurements, without numpy, since every run's results come here."""

import math
import sys
from collections.abc import Sequence

from sweepd.model.base.values import Json

# Student's t at 97.5% for samples too small to have a distribution-free interval, by size.
_T_BY_SIZE = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}
_MAD_TO_SIGMA = 1.4826
_LARGEST, _MAX_LOG = sys.float_info.max, 709.0


def median(values: Sequence[float]) -> float:
    return _middle(sorted(values))


def _middle(ordered: Sequence[float]) -> float:
    low, high = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return low if low == high else low / 2 + high / 2


def mean(values: Sequence[float]) -> float:
    # Working from the first value keeps the mean of equal values exact.
    first, count = values[0], len(values)
    return first + math.fsum(value / count - first / count for value in values)


def deviation(values: Sequence[float]) -> float:
    """Return the sample standard deviation of two or more values."""
    centre = mean(values)
    spread = math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)
    return min(spread, _LARGEST)


def robust_deviation(residuals: Sequence[float]) -> float:
    """Return the standard deviation of zero-centred noise, unmoved by spikes."""
    return _MAD_TO_SIGMA * median([abs(residual) for residual in residuals])


def relative_change(before: float, after: float) -> float | None:
    """Return after/before - 1, signed so that a rise is positive, or None for a move from zero."""
    if before == after:
        return 0.0
    change = (after - before) / abs(before) if before else math.inf
    return change if math.isfinite(change) else None


def summarise(values: Sequence[float]) -> Json:
    """Describe the values. If there are several, `low` to `high` is the median's 95% interval."""
    count = len(values)
    centre = average = least = most = values[0] if count else None
    low = high = spread = None
    if count > 1:
        ordered = sorted(values)
        centre, average, spread = _middle(ordered), mean(ordered), deviation(ordered)
        least, most = ordered[0], ordered[-1]
        if count in _T_BY_SIZE:
            low, high = _t_interval(ordered)
        else:
            outside = _points_outside_interval(count)
            low, high = ordered[outside], ordered[-1 - outside]
    return {
        "samples": count,
        "median": centre,
        "mean": average,
        "low": low,
        "high": high,
        "stdev": spread,
        "min": least,
        "max": most,
    }


def _t_interval(ordered: Sequence[float]) -> tuple[float, float]:
    """Return Student's interval, in logs if all are positive, since a time's noise is relative."""
    in_logs = 0 < ordered[0] < ordered[-1]
    values = [math.log(value) for value in ordered] if in_logs else ordered
    centre = mean(values)
    margin = _T_BY_SIZE[len(values)] * deviation(values) / math.sqrt(len(values))
    if in_logs:
        return math.exp(centre - margin), math.exp(min(centre + margin, _MAX_LOG))
    return max(centre - margin, -_LARGEST), min(centre + margin, _LARGEST)


def _points_outside_interval(count: int) -> int:
    """Return the largest k for which at most k values lie below the median 2.5% of the time."""
    if count > 200:
        return math.floor(count / 2 - 0.98 * math.sqrt(count) - 0.5)
    outside, ways = 0, 1 + count
    while ways <= 0.025 * 2**count:
        outside += 1
        ways += math.comb(count, outside + 1)
    return outside
