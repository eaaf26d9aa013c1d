"""What a tuner is shown: the space to search, and the trials so far."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from sweepd.model.base.values import Params, Value, as_text
from sweepd.model.sweep.search import Interval

_RANDOM_TRIES = 200


@dataclass(frozen=True)
class Trial:
    params: Params
    state: Literal["succeeded", "failed", "pending"]
    cost: float | None = None
    """The objective, negated if higher is better. Set if the trial succeeded."""
    excess: Mapping[str, float] = field(default_factory=dict)
    """For each constraint of a trial that succeeded, how far out of bounds; 0 or less is in."""

    @property
    def is_feasible(self) -> bool:
        return self.state == "succeeded" and all(each <= 0 for each in self.excess.values())


@dataclass(frozen=True)
class Study:
    space: Mapping[str, Interval | Sequence[Value]]
    trials: Sequence[Trial]
    """Oldest first."""
    seed: int
    """The same for every trial. Mix in `len(trials)`, or each call draws the same numbers."""

    @property
    def size(self) -> float:
        """How many points the space has; infinite if a parameter is continuous."""
        sizes = [d.size if isinstance(d, Interval) else len(d) for d in self.space.values()]
        return math.inf if None in sizes else math.prod(size or 0 for size in sizes)

    def point_at(self, shares: Sequence[float]) -> Params:
        """The point that lies these shares, from 0 to 1, along the parameters."""
        return {
            name: dimension.at(share)
            if isinstance(dimension, Interval)
            else dimension[min(int(share * len(dimension)), len(dimension) - 1)]
            for (name, dimension), share in zip(self.space.items(), shares, strict=True)
        }

    def is_new(self, params: Params) -> bool:
        return self._key(params) not in self._tried

    def holds(self, params: Params) -> bool:
        return params.keys() == self.space.keys() and all(
            params[name] in dimension
            if isinstance(dimension, Interval)
            else as_text(params[name]) in map(as_text, dimension)
            for name, dimension in self.space.items()
        )

    def random_new_point(self) -> Params | None:
        """None if the space is used up."""
        rng = random.Random(f"{self.seed}/{len(self.trials)}")
        draws = (self.point_at([rng.random() for _ in self.space]) for _ in range(_RANDOM_TRIES))
        return next(filter(self.is_new, itertools.chain(draws, self._first_points())), None)

    def _first_points(self) -> Iterator[Params]:
        """Enough of a finite space that one must be new, if any is."""
        if self.size == math.inf:
            return
        enough = len(self.trials) + 1
        values = [
            [each.nth(n) for n in range(min(each.size or 0, enough))]
            if isinstance(each, Interval)
            else each
            for each in self.space.values()
        ]
        for point in itertools.product(*values):
            yield dict(zip(self.space, point, strict=True))

    @cached_property
    def _tried(self) -> set[tuple[str, ...]]:
        return {self._key(trial.params) for trial in self.trials}

    def _key(self, params: Params) -> tuple[str, ...]:
        return tuple(as_text(params[name]) for name in self.space)
