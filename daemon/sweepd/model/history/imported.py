"""Older results as they are read from a file, whatever its format."""

from collections.abc import Sequence
from typing import NamedTuple

from sweepd.model.base.errors import Refused
from sweepd.model.base.machine import Machine
from sweepd.model.base.values import Better, Params
from sweepd.model.metrics.rules import Selector

MOST_ROWS = 200_000
_LONGEST_BUILD = 200


class Imported(NamedTuple):
    where: str
    """Its place in the file, for messages."""
    build: str
    metric: Selector
    params: Params
    values: Sequence[float]
    unit: str
    """A base unit, or empty if neither the file nor the sweep names one."""
    better: Better | None
    machine: Machine | None = None


def check_names(build: str, metric: str) -> None:
    if len(build) > _LONGEST_BUILD or not build.isprintable():
        raise Refused(f"build must be one line of at most {_LONGEST_BUILD} characters")
    if not metric.isprintable():
        raise Refused("metric must be one line, with no control characters")
