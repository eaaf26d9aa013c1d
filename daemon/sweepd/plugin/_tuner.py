"""The tuner hook's types."""

from collections.abc import Callable
from dataclasses import dataclass

from sweepd.model.base.values import Params
from sweepd.model.sweep.search import Interval
from sweepd.model.sweep.study import Study, Trial

__all__ = ["Interval", "Study", "Trial", "TunerType"]


@dataclass(frozen=True, kw_only=True)
class TunerType:
    name: str
    suggest: Callable[[Study], Params]
    """The next point to try, which must lie in the space. Import heavy libraries no sooner.

    Keep no state: after a restart the same study must give the same point. It is never called on
    a space that is used up, and a point that was already tried is replaced by a random new one.
    """
    takes_conditions: bool = False
    """It can work with `Study.when`, under which trials lack their inactive parameters."""
    takes_several_objectives: bool = False
    """It reads all of `Trial.costs`."""
