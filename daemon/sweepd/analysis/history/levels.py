"""A series as numbers to search: one level for each build, on a scale where changes are shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweepd.analysis.summary import median
from sweepd.model.history.series import Point

Array = NDArray[np.float64]

NEAR, FAR = 30, 100
"""The builds that give a level, and those that show how far its noise can reach."""

_MAD_TO_SIGMA = 1.4826
_LARGEST_LOG = 709.0


@dataclass(frozen=True)
class Scale:
    """Logarithms, or multiples of `unit` for a series that touches zero."""

    unit: float | None

    @classmethod
    def of(cls, values: Array) -> "Scale":
        if values.min() > 0:
            return cls(None)
        sizes = np.abs(values[values != 0])
        # The second term keeps squares finite, however far apart the values are.
        return cls(max(middle(sizes), sizes.max() * 1e-100) if len(sizes) else 1.0)

    def apply(self, values: Array) -> Array:
        return values / self.unit if self.unit else np.log(np.maximum(values, 5e-324))

    def undo(self, level: float) -> float:
        value = level * self.unit if self.unit else math.exp(min(level, _LARGEST_LOG))
        return float(f"{value:.13g}")  # A round number comes back round.


def medians(points: Sequence[Point]) -> Array:
    return np.array([p.values[0] if len(p.values) == 1 else median(p.values) for p in points])


def middle(values: Array) -> float:
    """The median. numpy's own takes ten times as long on arrays this short."""
    ordered = np.sort(values, axis=None)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def spread(residuals: Array) -> float:
    """The standard deviation of zero-centred noise, unmoved by spikes."""
    sizes = np.abs(residuals)
    # In coarse data most are zero, and the noise shows only in their mean.
    return _MAD_TO_SIGMA * middle(sizes) or float(sizes.mean())


def noise(levels: Array) -> float:
    """From successive differences, so that neither steps nor a steady trend count as noise."""
    steps = levels[1:] - levels[:-1]
    return spread(steps - middle(steps)) / math.sqrt(2)


def sampling_error(points: Sequence[Point], scale: Scale) -> float:
    """How far a build's median strays through its samples alone: the least noise there can be."""
    errors = []
    for point in points[-10:]:
        if len(point.values) > 2:
            samples = scale.apply(np.array(point.values, dtype=float))
            deviation = _MAD_TO_SIGMA * middle(np.abs(samples - middle(samples)))
            errors.append(deviation * math.sqrt(math.pi / 2 / len(samples)))
    return median(errors) if errors else 0.0
