"""The sweep's tables for adaptive work: `[race]`, `[tune]`, `[compare]` and `[history]`."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.tables import Scalar, Share, Table, Text, TimeLimit
from sweepd.model.base.values import Params, Value, as_text, as_value
from sweepd.model.metrics.rules import Selector

DEFAULT_TUNER = "gaussian-process"
PAIRS_LIMIT = 10_000
_DIGITS = 5


def _number(raw: object) -> int | float:
    if isinstance(raw, bool) or not isinstance(raw, int | float) or not abs(raw) < 1e300:
        raise ValueError("must be a finite number, without quotes")
    return raw if isinstance(raw, int) else float(raw)


Number = Annotated[int | float, BeforeValidator(_number), WithJsonSchema({"type": "number"})]


class Race(Table):
    max_runs: int | None = Field(default=None, ge=1, le=100_000)
    """The most items for each workload. Default: ten for each candidate."""
    max_time: TimeLimit | None = None
    """End with the leader so far once this long has passed since the first item started."""
    until: Literal["winner", "order"] = "winner"
    """With "order", no candidate is dropped, and they run until all are placed, as in `time`."""


def default_turns(repetitions: int) -> int:
    """Return how many items a race with no `max_runs` may run for each candidate."""
    return max(10, 2 * repetitions)


class Interval(Table):
    """A numeric parameter of `[tune.space]`, ends included."""

    min: Number
    """The lowest value. Values are whole numbers if `min`, `max` and `step` are."""
    max: Number
    """The highest value."""
    step: Number | None = None
    """Only `min` plus multiples of this are tried."""
    log: bool = False
    """Search by ratios, not differences."""

    @model_validator(mode="after")
    def _is_searchable(self) -> Self:
        if self.min > self.max:
            raise ValueError("`min` is above `max`; swap them")
        if self.step is not None and self.step <= 0:
            raise ValueError("`step` must be above 0")
        if self.log and self.min <= 0:
            raise ValueError("`log` needs a `min` above 0")
        return self

    @property
    def whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.min, self.max, self.step or 1))

    @property
    def size(self) -> int | None:
        """The number of values, or None if the interval is continuous."""
        if self.min == self.max:
            return 1
        if self.whole:
            return int((self.max - self.min) // (self.step or 1)) + 1
        return math.floor((self.max - self.min) / self.step + 1e-9) + 1 if self.step else None

    def at(self, share: float) -> int | float:
        """The value that lies this share, from 0 to 1, of the way along."""
        low, high = self._span()
        place = low + share * (high - low)
        return self.nearest(math.exp(place) if self.log else place)

    def share(self, value: float) -> float:
        """Return how far along the interval a value lies. This is the inverse of `at`."""
        low, high = self._span()
        place = math.log(value) if self.log else value
        return (place - low) / (high - low) if high > low else 0.5

    def nearest(self, value: float) -> int | float:
        """The closest value that can be tried, without digits that only rounding put there."""
        if self.size is not None:
            steps = round((Fraction(value) - Fraction(self.min)) / Fraction(self.step or 1))
            return self.nth(min(max(steps, 0), self.size - 1))
        scale = min(self.max - self.min, max(value, self.min) if self.log else math.inf)
        rounded = round(float(value), _DIGITS - math.floor(math.log10(scale)))
        return float(min(max(rounded, self.min), self.max))

    def nth(self, steps: int) -> int | float:
        value = Fraction(repr(self.min)) + steps * Fraction(repr(self.step or 1))
        return int(value) if self.whole else float(min(value, self.max))

    def _span(self) -> tuple[float, float]:
        # Half a step beyond each end gives the ends as much room as the values between them.
        margin = (self.step or 1) / 2 if self.size else 0
        if self.log:
            return math.log(max(self.min - margin, self.min / 2)), math.log(self.max + margin)
        return self.min - margin, self.max + margin

    def __contains__(self, value: Value) -> bool:
        if isinstance(value, bool | str) or not self.min <= value <= self.max:
            return False
        if self.size is None:
            return True
        slack = 0 if self.whole else 1e-6 * (self.step or 0) + 1e-15 * abs(value)
        return abs(value - self.nearest(value)) <= slack


def _dimension(raw: object) -> object:
    # Choosing the branch here keeps the other one's complaints out of the error message.
    if isinstance(raw, dict | Interval):
        return Interval.model_validate(raw)
    if not isinstance(raw, list) or not raw:
        raise ValueError("must be a list of values, or a table such as { min = 1, max = 9 }")
    values = [as_value(value) for value in raw]
    if len({as_text(value) for value in values}) < len(values):
        raise ValueError("lists a value twice; remove one")
    return values


Dimension = Annotated[Interval | list[Scalar], BeforeValidator(_dimension)]


class Bounds(Table):
    min: Number | None = None
    """The lowest acceptable value, in base units (seconds, bytes...)."""
    max: Number | None = None
    """The highest acceptable value, in base units (seconds, bytes...)."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`; swap them")
        return self

    def excess(self, value: float) -> float:
        """How far outside the bounds `value` is. Zero or less means inside."""
        below = -math.inf if self.min is None else self.min - value
        above = -math.inf if self.max is None else value - self.max
        return max(below, above)


class Tune(Table):
    trials: int = Field(default=30, ge=1, le=2000)
    """Points to try for each workload."""
    max_time: TimeLimit | None = None
    """Stop trials in time to measure the leaders within this long of the first item's start."""
    seed: int = Field(default=0, ge=0)
    """The same seed and the same results give the same trials."""
    tuner: str = DEFAULT_TUNER
    """The tuner plugin that proposes points."""
    space: dict[str, Dimension] = Field(min_length=1)
    """For each parameter, a list of values or `{ min, max, step, log }`."""
    constraints: dict[str, Bounds] = Field(default_factory=dict)
    """For each metric, the bounds that the winner must keep."""
    baseline: dict[str, Scalar] | None = None
    """Today's settings: tried first, and measured afresh beside the leaders."""
    leaders: int = Field(default=3, ge=1, le=100)
    """How many of the best trials are measured afresh."""
    leader_runs: int = Field(default=5, ge=1, le=1000)
    """Fresh items for each leader."""

    @field_validator("constraints")
    @classmethod
    def _name_metrics(cls, constraints: dict[str, Bounds]) -> dict[str, Bounds]:
        try:
            for name in constraints:
                Selector.parse(name)
        except Refused as refusal:
            raise ValueError(str(refusal)) from None
        return constraints

    @model_validator(mode="after")
    def _baseline_is_in_the_space(self) -> Self:
        if self.baseline is None:
            return self
        for name in self.baseline.keys() - self.space.keys():
            raise ValueError(f"baseline.{name} is not in the space; {suggestion(name, self.space)}")
        for name in self.space:
            self._baseline_value(name, self.baseline)
        return self

    def baseline_point(self) -> dict[str, Value] | None:
        """The baseline, with each value spelt as the space spells it."""
        if self.baseline is None:
            return None
        return {name: self._baseline_value(name, self.baseline) for name in self.space}

    def _baseline_value(self, name: str, baseline: dict[str, Value]) -> Value:
        if name not in baseline:
            raise ValueError(f"baseline has no value for {name!r}; add one")
        dimension, text = self.space[name], as_text(baseline[name])
        if isinstance(dimension, list):
            for choice in dimension:
                if as_text(choice) == text:
                    return choice
        elif (number := _parsed(text)) in dimension:
            return number if dimension.size is None else dimension.nearest(number)
        raise ValueError(f"baseline.{name} is outside the space; widen space.{name}")


def _parsed(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


PairCount = Annotated[int, Field(ge=1, le=PAIRS_LIMIT)]


class Compare(Table):
    max_pairs: PairCount = 100
    """`compare` gives up, undecided, after this many pairs for each workload and candidate."""
    max_time: TimeLimit | None = None
    """`compare` and `bisect` end with the answer so far, this long after the first item started."""
    tolerance: Share | None = None
    """`compare` passes a metric that is shown to be no more than this much worse."""
    undecided: Literal["pass", "fail"] = "fail"
    """Whether `compare` passes when its budget runs out with nothing shown to be worse."""
    max_bisect_runs: int = Field(default=400, ge=2, le=100_000)
    """`bisect` gives up, naming no culprit, after this many items beyond its two ends."""
    duet: bool = False
    """Run both builds of a pair at the same moment on one core, and judge `cpu_time`."""
    profile: bool = False
    """When something is worse, profile both builds and name the functions that changed."""
    profile_time: TimeLimit = 30
    """How long to profile for, on top of `max_time`."""


class History(Table):
    confirm: bool | None = None
    """Compare the first build that looks off with the last good one. Default: with `[source]`."""
    bisect: bool = False
    """Also find the commit behind each confirmed change. Implies `confirm`."""
    max_check_time: TimeLimit = 4 * 3600
    """The most that those comparisons and bisects may take in a day."""
    reference: Text | None = None
    """The build against which slow creep is measured. Default: the last accepted, or the first."""
    max_series: int | None = Field(default=None, ge=0, le=1_000_000)
    """A run that would add to more series than this adds to none. 0 turns history off.

    Default: 100,000, or 5,000 for a batch job that asks for no measurement.
    """

    def checks(self, *, has_source: bool) -> bool:
        """Whether changes are measured again before they are reported."""
        return self.bisect or (has_source if self.confirm is None else self.confirm)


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
    """The trials so far, oldest first."""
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
        """Return a point that has not been tried, or None if there is none left."""
        rng = random.Random(f"{self.seed}/{len(self.trials)}")
        draws = (self.point_at([rng.random() for _ in self.space]) for _ in range(_RANDOM_TRIES))
        return next(filter(self.is_new, itertools.chain(draws, self._first_points())), None)

    def _first_points(self) -> Iterator[Params]:
        """Yield enough points of a finite space that one must be new, if any is."""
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
