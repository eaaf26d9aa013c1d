"""The sweep's tables for adaptive work: `[race]`, `[tune]`, `[compare]` and `[history]`."""

import graphlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.tables import Scalar, Share, Table, Text, TimeLimit
from sweepd.model.base.values import Params, Value, as_text, as_value
from sweepd.model.metrics.rules import Selector

DEFAULT_TUNER = "gaussian-process"
PAIRS_LIMIT = 10_000
MAX_LEADERS = 100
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


Conditions: TypeAlias = Mapping[str, Mapping[str, Sequence[Value]]]
"""For each conditional parameter, the values that each of its parents may have."""


def parents_first(names: Iterable[str], conditions: Conditions) -> list[str]:
    graph = {name: conditions.get(name, {}) for name in names}
    return list(graphlib.TopologicalSorter(graph).static_order())


def active_part(params: Params, conditions: Conditions) -> Params:
    """Drop each parameter that has a parent which is inactive, or which has another value."""

    def is_active(name: str) -> bool:
        return name in params and all(
            is_active(parent) and as_text(params[parent]) in map(as_text, values)
            for parent, values in conditions.get(name, {}).items()
        )

    return {name: value for name, value in params.items() if is_active(name)}


def _listed(raw: object) -> object:
    return raw if isinstance(raw, list) else [raw]


_Wanted = Annotated[
    list[Scalar], Field(min_length=1), BeforeValidator(_listed, Scalar | list[Scalar])
]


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
    when: dict[str, _Wanted] = Field(default_factory=dict)
    """It is tried only where each of these parameters has the given value, or one of a list."""

    def __hash__(self) -> int:
        return hash((self.min, self.max, self.step, self.log))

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


def _choices(raw: object) -> list[Value]:
    if not isinstance(raw, list) or not raw:
        raise ValueError("must be a list of values, or a table such as { min = 1, max = 9 }")
    values = [as_value(value) for value in raw]
    if len({as_text(value) for value in values}) < len(values):
        raise ValueError("lists a value twice; remove one")
    return values


class Choices(Table):
    """A list of `[tune.space]`, written as a table so that it can have a condition."""

    values: Annotated[list[Scalar], BeforeValidator(_choices)]
    """The values to try."""
    when: dict[str, _Wanted] = Field(default_factory=dict)
    """It is tried only where each of these parameters has the given value, or one of a list."""


def _dimension(raw: object) -> object:
    # Choosing the branch here keeps the others' complaints out of the error message.
    if isinstance(raw, dict) and "values" in raw:
        if extra := sorted(raw.keys() & {"min", "max", "step", "log"}):
            raise ValueError(f"has both `values` and `{extra[0]}`; give a list or a range")
        return Choices.model_validate(raw)
    return Interval.model_validate(raw) if isinstance(raw, dict | Interval) else _choices(raw)


Dimension = Annotated[Interval | Choices | list[Scalar], BeforeValidator(_dimension)]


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
    """For each parameter, a list, `{ values, when }` or `{ min, max, step, log, when }`."""
    rungs: dict[str, list[Number]] = Field(default_factory=dict)
    """One parameter that buys precision. Only promising trials go on to its later values."""
    constraints: dict[str, Bounds] = Field(default_factory=dict)
    """For each metric, the bounds that the winner must keep."""
    baseline: dict[str, Scalar] | None = None
    """Today's settings: tried first, and measured afresh beside the leaders."""
    leaders: int = Field(default=3, ge=1, le=MAX_LEADERS)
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
    def _conditions_can_hold(self) -> Self:
        conditions = self.conditions
        try:
            names = parents_first(self.space, conditions)
        except graphlib.CycleError as error:
            circle = error.args[1]
            fault = f"goes round in a circle ({', '.join(circle)}); remove one condition"
            raise ValueError(f"space.{circle[0]}.when {fault}") from None
        # For each parameter, the values that its own and its parents' conditions leave to others.
        left: dict[str, dict[str, set[str]]] = {name: {} for name in names}
        for name in names:
            for parent, values in conditions.get(name, {}).items():
                for other, texts in (left[parent] | {parent: set(map(as_text, values))}).items():
                    left[name][other] = texts & left[name].get(other, texts)
                    if not left[name][other]:
                        fault = f"can never hold, as its conditions disagree about {other}"
                        raise ValueError(f"space.{name}.when {fault}; change one")
        return self

    @model_validator(mode="after")
    def _rungs_rise(self) -> Self:
        if len(self.rungs) > 1:
            raise ValueError("rungs takes one parameter; work the others out from it")
        for name, values in self.rungs.items():
            if name in self.space:
                raise ValueError(f"rungs.{name} is in the space too; remove it from there")
            if len(values) < 2 or any(a >= b for a, b in itertools.pairwise([0, *values])):
                fix = "give two or more in rising order, such as [1, 3, 9]"
                raise ValueError(f"rungs.{name} must rise, from above 0; {fix}")
        return self

    @model_validator(mode="after")
    def _baseline_is_in_the_space(self) -> Self:
        if self.baseline is None:
            return self
        for name in self.baseline.keys() - self.space.keys():
            raise ValueError(f"baseline.{name} is not in the space; {suggestion(name, self.space)}")
        self.baseline_point()
        return self

    @property
    def dimensions(self) -> dict[str, Interval | list[Value]]:
        return {n: d.values if isinstance(d, Choices) else d for n, d in self.space.items()}

    @property
    def conditions(self) -> Conditions:
        """Every `when`, with each value spelt as the space spells it."""
        return {
            name: {p: self._wanted(f"space.{name}.when", p, v) for p, v in dimension.when.items()}
            for name, dimension in self.space.items()
            if not isinstance(dimension, list) and dimension.when
        }

    def _wanted(self, key: str, parent: str, values: list[Value]) -> list[Value]:
        if (dimension := self.dimensions.get(parent)) is None:
            raise ValueError(
                f"{key}.{parent} is not in the space; {suggestion(parent, self.space)}"
            )
        if isinstance(dimension, Interval) and dimension.size is None:
            raise ValueError(
                f"{key}.{parent} is continuous, so no trial would match; give it a step"
            )
        found = []
        for value in values:
            if (spelt := self.spelt(parent, value)) is None:
                text = as_text(value)
                fix = f"widen space.{parent}"
                if isinstance(dimension, list):
                    fix = suggestion(text, list(map(as_text, dimension)))
                raise ValueError(f"{key}.{parent} can never be {text!r}; {fix}")
            found.append(spelt)
        return found

    @property
    def names(self) -> list[str]:
        """The parameters that the tuning sets."""
        return [*self.space, *self.rungs]

    @property
    def ladder(self) -> list[Params]:
        """What each rung adds to a trial's parameters. Without `rungs`, one rung adds nothing."""
        return [{name: value} for name, values in self.rungs.items() for value in values] or [{}]

    def split_rung(self, params: Params) -> tuple[Params, int]:
        """Return an item's parameters without that of its rung, and the rung's number."""
        rung = self.ladder.index({name: params[name] for name in self.rungs})
        return {name: value for name, value in params.items() if name not in self.rungs}, rung

    def baseline_point(self) -> Params | None:
        """The baseline's active parameters, with each value spelt as the space spells it."""
        if self.baseline is None:
            return None
        point: Params = dict.fromkeys(self.space, "")
        for name in parents_first(self.space, self.conditions):
            if name not in active_part(point, self.conditions):
                continue
            if name not in self.baseline:
                raise ValueError(f"baseline has no value for {name!r}; add one")
            if (value := self.spelt(name, self.baseline[name])) is None:
                raise ValueError(f"baseline.{name} is outside the space; widen space.{name}")
            point[name] = value
        return active_part(point, self.conditions)

    def spelt(self, name: str, value: Value) -> Value | None:
        """Return a parameter's value as the space spells it, or None if it is outside."""
        dimension, text = self.dimensions[name], as_text(value)
        if isinstance(dimension, list):
            return next((choice for choice in dimension if as_text(choice) == text), None)
        if (number := _parsed(text)) not in dimension:
            return None
        return number if dimension.size is None else dimension.nearest(number)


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
