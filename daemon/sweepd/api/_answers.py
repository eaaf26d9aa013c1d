"""What the numbers mean: a run's results, and the answers of compare, bisect and tune."""

from typing import Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from sweepd.api._profiles import Profile
from sweepd.model.base.values import Better, Params

Verdict: TypeAlias = Literal["better", "same", "within", "worse", "undecided"]
WhyInTurn: TypeAlias = Literal[
    "blind", "suspected", "printed_time", "not_in_duet", "coarse_clock", "fixed_time"
]


class BuildLabel(TypedDict):
    name: str
    """The branch or tag that was typed, or else a tag of the commit. It may be empty."""
    subject: str
    date: str
    """When it was committed, in UTC. Empty for `WORKTREE`."""


class Statistics(TypedDict):
    samples: int
    median: float | None
    mean: float | None
    low: float | None
    """With `high`, a 95% interval for the median."""
    high: float | None
    stdev: float | None
    min: float | None
    max: float | None


class MetricTitle(TypedDict):
    metric: str
    """The name with its labels."""
    name: str
    labels: dict[str, str]
    unit: str
    better: Better | None


class MetricStatistics(MetricTitle, Statistics):
    pass


class Candidate(Statistics):
    """Its own statistics are the objective's."""

    params: Params
    objective: str | None
    failed: int
    unfinished: int
    cached: int
    rank: int | None
    metrics: list[MetricStatistics]
    build: NotRequired[str | None]
    ratio: NotRequired[float | None]
    """Its objective over the best's, taken within turns. Only for one that is ranked."""
    ratio_low: NotRequired[float | None]
    ratio_high: NotRequired[float | None]
    on_front: NotRequired[bool]
    objectives: NotRequired[list[str | None]]
    """With several objectives: the title of each among its `metrics`."""
    violates: NotRequired[list[str]]
    baseline: NotRequired[bool]
    remeasured: NotRequired[bool]
    """False for a trial that stands in for the leaders. Its figures flatter it."""


class Trial(TypedDict):
    trial: int
    params: Params
    value: float | None
    medians: dict[str, float]
    failed: int
    violates: list[str]
    best_so_far: float | None
    rungs_left: int
    """How many rungs it stopped short of the last. Its figures are from the highest it reached."""


class Constraint(TypedDict):
    name: str
    min: float | None
    max: float | None
    unit: str
    metrics: list[str]
    """Those that it applies to."""


class Gain(TypedDict):
    change: float
    low: float | None
    high: float | None
    is_better: bool
    baseline_violates: list[str]


class Workload(TypedDict):
    params: Params
    objective: str | None
    best: Params | None
    tied: list[Params]
    """Those that the data cannot tell from the best, or whose place on the front is open."""
    front: NotRequired[list[Params]]
    """With several objectives, in place of `best`: those that no other beats on all of them."""
    objectives: NotRequired[list[MetricTitle]]
    candidates: list[Candidate]
    all_tied: NotRequired[bool]
    """Nothing is shown to be behind `best`, which is then merely the one that came first."""
    too_many_candidates: NotRequired[bool]
    """Some were left out, so none is ranked."""
    constraints: NotRequired[list[Constraint]]
    over_baseline: NotRequired[Gain]
    """The change from a tuning's baseline to `best`."""
    trials: NotRequired[int]
    remeasured: NotRequired[bool]
    """False if `best` is only the best trial, as the leaders have not all run."""
    progress: NotRequired[list[Trial]]


class NamedTest(TypedDict):
    index: int
    params: Params
    classname: str
    name: str
    message: str


class Tests(TypedDict):
    failed: list[NamedTest]
    flaky: list[NamedTest]
    """They failed in one attempt, and passed in the last."""
    is_whole: bool
    """False if there were too many to look at."""


class Results(TypedDict):
    objective: str | None
    unit: str | None
    better: Better | None
    workloads: list[Workload]
    omitted_items: int
    """Items of the points beyond `limit`."""
    tests: NotRequired[Tests]
    """If the items' JUnit reports name any that failed."""


class Contrast(MetricTitle):
    """One metric at one point, in both builds. Only a judged one has a verdict."""

    params: Params
    base: float | None
    head: float | None
    change: float | None
    low: float | None
    high: float | None
    pairs: int
    verdict: NotRequired[Verdict]
    min_effect: NotRequired[float]
    values: NotRequired[list[list[float]]]


class Uncompared(Contrast):
    """A metric that only one build gave, or a benchmark of a suite that has no verdict."""

    reason: NotRequired[str]
    """For people: why a benchmark has none."""


class HostLoad(TypedDict):
    """Shares of the items' wall time. None where the executor cannot tell."""

    cpu_wait: float | None
    steal: float | None


class PointInTurn(TypedDict):
    """A point at which pairs in turn were judged, and not just the measure that was asked for."""

    params: Params
    why: WhyInTurn


class Comparison(TypedDict):
    verdict: Verdict
    base: str
    head: str
    comparisons: list[Contrast]
    others: list[Contrast]
    added: list[Uncompared]
    missing: list[Uncompared]
    edited: NotRequired[list[Uncompared]]
    """Benchmarks whose own code differs between the builds, and cannot run alike in both."""
    failed: NotRequired[list[Uncompared]]
    """Benchmarks that fail or hang in the head."""
    skipped: NotRequired[list[Uncompared]]
    """Benchmarks that neither build runs, or that give nothing to judge."""
    omitted: NotRequired[int]
    """In a list of runs: how many entries are left out here, and are in the run's own record."""
    failed_items: int
    failed_build: NotRequired[Literal["base", "head"] | None]
    """The build whose failure ended the comparison, if one did."""
    host: NotRequired[HostLoad]
    in_turn: NotRequired[list[PointInTurn]]
    passes: NotRequired[bool]
    """Whether a gate should let the head through."""
    rest_passes: NotRequired[bool]
    """Whether it would pass if the metrics that are worse were set aside."""
    tolerance: NotRequired[float | None]
    notes: NotRequired[list[str]]
    """For people: what needs explaining, and how to get a verdict where there is none."""
    profile: NotRequired[Profile]
    other_profiles: NotRequired[list[Profile]]
    """Those of a suite's other benchmarks that changed."""
    is_partial: NotRequired[bool]
    """The run has not concluded, and this is how its items stand so far."""
    out_of_time: NotRequired[bool]
    """`max_time` ended it, with pairs still wanted."""


class Probe(TypedDict):
    build: str
    position: int
    values: list[float]


class Bisection(TypedDict):
    verdict: Verdict
    culprit: str | None
    change: float | None
    low: float | None
    high: float | None
    metric: str | None
    params: Params | None
    suspects: list[str]
    skipped: list[str]
    probes: list[Probe]
    ends: Comparison
    is_partial: NotRequired[bool]
    """The run has not concluded, and this is how its items stand so far."""
    profile: NotRequired[Profile]


class Tuning(TypedDict):
    trials: int


class NoiseMethod(TypedDict):
    """One way of measuring, at the workload where it is noisiest."""

    method: Literal["wall_time", "cpu_time", "duet", "instructions", "objective"]
    metric: str
    params: Params
    pairs: int
    spread: float
    """The standard deviation of a pair's ratio, spikes aside."""
    detectable: float | None
    """The smallest change that `budget` pairs would show nine times in ten."""
    budget: int


class Noise(TypedDict):
    methods: list[NoiseMethod]
    advice: str
    notes: list[str]
    host: HostLoad


class TimedCommand(TypedDict):
    command: str
    params: Params
    samples: int
    median: float | None
    low: float | None
    high: float | None
    ratio: float | None
    """To the fastest, taken within turns."""
    ratio_low: float | None
    ratio_high: float | None
    verdict: Literal["fastest", "slower", "same", "undecided"]


class Timing(TypedDict):
    metric: str
    unit: str
    min_effect: float
    fastest: str
    """The one that came out ahead. Unless `tied` is empty, that may be luck."""
    tied: list[str]
    commands: list[TimedCommand]
    notes: list[str]
