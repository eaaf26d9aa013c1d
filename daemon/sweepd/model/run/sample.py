"""Items as analysis and strategies see them: what to run, and what came of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from sweepd.model.base.values import Json, Params, Phase
from sweepd.model.metrics.measures import Measures
from sweepd.model.metrics.metric import Metric

Failure: TypeAlias = Literal["step", "need", "input", "outputs", "metrics", "attempt"]
"""Why an item has no result. `reason` puts that into words, which decide nothing.

`step`: its build or setup failed. `need`: an item of an earlier stage failed. `input`: a file that
it reads is missing. `outputs` and `metrics`: it exited with 0, but left none that could be used.
`attempt`: its last attempt did not succeed.
"""


class Planned(NamedTuple):
    """An item to be made."""

    offset: int
    """Its index, counted from the round's first. A round uses each of 0..size-1 once."""
    params: Params
    """The workload's parameters, then the candidate's."""
    repetition: int
    build: str | None
    role: str = ""
    """The strategy's own mark, which comes back in `Sample.role`."""
    turn: "Turn | None" = None
    """Its turn, which the engine fills in if the item is ranked and may have an earlier result."""


@dataclass(slots=True, eq=False)
class Turn:
    """The items that are ranked against each other: a workload's candidates, in one repetition."""

    items: list[Planned]
    is_settled: bool = False
    source: int | None = None
    """Once it is settled: the one earlier run that has a result for every item, if there is one."""


@dataclass(frozen=True, slots=True)
class Sample:
    """An item as it stands."""

    index: int
    params: Params
    repetition: int
    build: str | None
    role: str
    round: int
    phase: Phase
    cached: bool
    metrics: Sequence[Metric]
    """The item's metrics, which are empty unless it succeeded."""
    reason: str = ""
    failure: Failure | None = None
    span: tuple[float, float] | None = None
    """For strategies: when it started and ended. None if it was cached, or never ran."""
    measures: Measures = field(default_factory=dict)
    """For strategies: all that the executor measured, such as `cpu_wait` and `steal`."""
    host: str = ""
    """For strategies: where it ran, if the executor says."""
    is_void: bool = False
    """It succeeded, but on another host than the rest of its pair, so it is given no metrics."""


@dataclass(frozen=True, kw_only=True)
class Timed:
    """Each item is timed by itself."""

    name: Literal["timed"] = "timed"
    is_warm: bool = False
    """Earlier rounds have warmed this host up, so local items skip `warmup`."""


@dataclass(frozen=True, kw_only=True)
class Counted:
    """Each item is timed by itself, and has its instructions counted."""

    name: Literal["counted"] = "counted"
    is_warm: bool = False


@dataclass(frozen=True, kw_only=True)
class Duet:
    """Each pair runs at once on one core, and has no `wall_time`. It needs `together = 2`."""

    name: Literal["duet"] = "duet"
    alone: Timed | Counted = Timed()
    """How the items would be measured without duets. What that counts, a duet counts too."""
    is_warm: bool = False


@dataclass(frozen=True, kw_only=True)
class Profiled:
    """Each item runs under the run's profiler, and gives a profile in place of metrics."""

    name: Literal["profiled"] = "profiled"
    is_warm: bool = False


Method: TypeAlias = Timed | Counted | Duet | Profiled
"""How a round's items are measured. `name` tells the types apart where one is stored."""


def counts_instructions(method: Method) -> bool:
    return isinstance(method.alone if isinstance(method, Duet) else method, Counted)


OTHER_WAYS: dict[str, Method] = {"duet": Duet(), "instructions": Counted()}
"""The methods that `noise` tries besides timing each item in turn."""
PROFILED = ("profiled base", "profiled head")
"""The roles of the items of a `Profiled` round, by which they are known once they have ended."""


@dataclass(frozen=True)
class Interim:
    """How much of its budget a strategy has spent before a round, and what it would answer now."""

    spent: int
    budget: int
    noun: str
    """What `spent` and `budget` count."""
    items_each: int = 1
    """How many of the round's items spend one more. 0 if they are outside the budget."""
    time_share: float = 0
    """The share of `max_time` that is spent."""
    so_far: str = ""
    builds: Sequence[str] = ()
    """The builds that `so_far` or the round names."""


@dataclass(frozen=True)
class Round:
    """The items that a strategy wants next. All end before it is asked again.

    Where the kind of run overlaps its rounds, it is asked sooner, and an empty round means: wait.
    """

    size: int
    items: Iterable[Planned]
    """The items, in the order in which they are to run."""
    together: int = 1
    """Each group of this many consecutive items shares a job, where their shapes are equal."""
    method: Method | None = None
    """Default: the run's own, `Definition.method`."""
    interim: Interim | None = None


@dataclass(frozen=True)
class Conclusion:
    """A strategy's last word, once it wants no more items."""

    answer: Json = field(default_factory=dict)
    """The JSON that is kept with the run, and shown as its `answer`."""
    failure: str = ""
    """If set, the run fails with this reason."""
    reason: str = ""
    """The run's reason if it does not fail."""
    uncounted: Sequence[Sample] = ()
    """Items that the sweep's minimum of successes is not about."""
    builds: Sequence[str] = ()
    """The builds that the answer names besides the run's own, so that they can be labelled."""


class Strategy(Protocol):
    """Decides what to run. It keeps no state: the same samples must give the same answer."""

    def next_round(self, number: int, samples: Iterable[Sample]) -> Round | Conclusion:
        """Plan round `number` (from 0), given every item of the rounds before it."""
        ...


@runtime_checkable
class WarmStarter(Protocol):
    """A strategy that can begin with the trials of earlier runs."""

    def as_trial(self, params: Params) -> Planned | None:
        """Return the first item of a trial with these parameters, if this run could have one."""
        ...

    def warm_round(self, earlier: Sequence[Sample]) -> Round:
        """Plan round 0, given the earlier results of such items."""
        ...
