"""What a tuner is shown: the space to search, and the trials so far."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from sweepd.model.base.values import Params, Value, as_text
from sweepd.model.sweep.search import Conditions, Interval, active_part, parents_first

_RANDOM_TRIES = 200


@dataclass(frozen=True)
class Trial:
    params: Params
    """The values of its active parameters."""
    state: Literal["succeeded", "failed", "pending"]
    cost: float | None = None
    """The first objective, negated if higher is better. Set if the trial succeeded."""
    excess: Mapping[str, float] = field(default_factory=dict)
    """For each constraint of a trial that succeeded, how far out of bounds; 0 or less is in."""
    other_costs: Sequence[float] = ()
    """The same as `cost`, for each further objective."""
    later: Sequence["Trial"] = ()
    """How it fared at each later rung that it reached. The other fields describe the first."""

    @property
    def costs(self) -> tuple[float, ...]:
        return () if self.cost is None else (self.cost, *self.other_costs)

    @property
    def latest(self) -> "Trial":
        """The trial at the highest rung that it has reached."""
        return self.later[-1] if self.later else self

    @property
    def is_feasible(self) -> bool:
        return self.state == "succeeded" and all(each <= 0 for each in self.excess.values())


@dataclass(frozen=True)
class Study:
    space: Mapping[str, Interval | Sequence[Value]]
    trials: Sequence[Trial]
    """The trials so far, oldest first."""
    seed: int
    """The same for every trial. Mix in `len(trials)`, or each call draws the same numbers."""
    when: Conditions = field(default_factory=dict)
    """For each conditional parameter, the values of other parameters that make it active."""

    @property
    def size(self) -> float:
        """The most points that the space can have; infinite if a parameter is continuous."""
        sizes = [d.size if isinstance(d, Interval) else len(d) for d in self.space.values()]
        return math.inf if None in sizes else math.prod(size or 0 for size in sizes)

    def active(self, params: Params) -> Params:
        """Return the point without its inactive parameters."""
        return active_part(params, self.when)

    def point_at(self, shares: Sequence[float]) -> Params:
        """The point that lies these shares, from 0 to 1, along the parameters."""
        values = {
            name: dimension.at(share)
            if isinstance(dimension, Interval)
            else dimension[min(int(share * len(dimension)), len(dimension) - 1)]
            for (name, dimension), share in zip(self.space.items(), shares, strict=True)
        }
        return self.active(values)

    def is_new(self, params: Params) -> bool:
        return self._key(params) not in self._tried

    def holds(self, params: Params) -> bool:
        """Whether the point has a value of the space for each active parameter, and no others."""
        wanted = self.active(dict.fromkeys(self.space, "") | params)
        return params.keys() == wanted.keys() <= self.space.keys() and all(
            value in dimension
            if isinstance(dimension := self.space[name], Interval)
            else as_text(value) in map(as_text, dimension)
            for name, value in params.items()
        )

    def random_new_point(self) -> Params | None:
        """Return a point that has not been tried, or None if there is none left."""
        rng = random.Random(f"{self.seed}/{len(self.trials)}")
        draws = (self.point_at([rng.random() for _ in self.space]) for _ in range(_RANDOM_TRIES))
        in_order = self._completions({}, parents_first(self.space, self.when))
        return next(filter(self.is_new, itertools.chain(draws, in_order)), None)

    def _completions(self, begun: Params, names: Sequence[str]) -> Iterator[Params]:
        """Yield each way to give values to the active ones of `names`, or enough of them."""
        if not names:
            yield {name: begun[name] for name in self.space if name in begun}
            return
        name, *rest = names
        if name not in self.active(begun | {name: ""}):
            yield from self._completions(begun, rest)
            return
        each = self.space[name]
        for value in map(each.nth, range(each.size or 1)) if isinstance(each, Interval) else each:
            yield from self._completions(begun | {name: value}, rest)

    @cached_property
    def _tried(self) -> set[tuple[str | None, ...]]:
        return {self._key(trial.params) for trial in self.trials}

    def _key(self, params: Params) -> tuple[str | None, ...]:
        return tuple(as_text(params[name]) if name in params else None for name in self.space)
