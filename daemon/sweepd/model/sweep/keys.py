"""The keys of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from sweepd.model.base.tables import Duration, Scalar, Size, Table, Text
from sweepd.model.base.values import Outcome
from sweepd.model.metrics.rules import MetricRules, OutputFile, ParsingRules
from sweepd.model.sweep.resources import Resources
from sweepd.model.sweep.search import Compare, History, Race, Tune

Count = Annotated[int, Field(ge=0, le=1000)]
Limit = Annotated[Duration, Field(gt=0)]
AxisSource = Annotated[Any, WithJsonSchema({"type": ["array", "object"]})]


class Retry(Table):
    """Extra attempts for each item, counted apart for each outcome."""

    infra_failed: Count = 3
    lost: Count = 3
    failed: Count = 0
    invalid: Count = 0
    timed_out: Count = 0
    out_of_memory: Count = 0
    expired: Count = 0
    exit_codes: list[Annotated[int, Field(ge=1, le=255)]] = Field(default_factory=list)
    """Exit codes that count as `infra_failed`."""
    memory_factor: float = Field(default=1, ge=1, le=100)
    """`resources.memory` is multiplied by this for each retry after `out_of_memory`."""

    def memory_growth(self, spent: Mapping[str, int]) -> float:
        """For an item that has spent these retries."""
        # Far beyond any host's memory, and short of the largest float.
        return float(self.memory_factor ** min(spent.get("out_of_memory", 0), 100))

    def budget(self, outcome: Outcome) -> int:
        return int(getattr(self, outcome, 0))


class Cache(Table):
    version: Text = ""
    """Change it to stop reusing earlier results."""
    max_age: Limit | None = None
    """Older results are misses."""
    across_builds: bool = False
    """Leave the build out of the key, so that `inputs` alone say what changed."""
    ignore: list[str] = Field(default_factory=list)
    """Parts to leave out of the key: resources, executor, image, env or steps."""


def _cache(raw: object) -> object:
    if isinstance(raw, bool):
        return {} if raw else None
    if not isinstance(raw, dict):
        raise ValueError("must be true, false or a table")
    return raw


class Steps(Table):
    build: str | None = None
    """Makes files on the daemon's host. They are kept, and later runs reuse them."""
    build_for: list[str] = Field(default_factory=list)
    """`build` runs once for each value of these parameters."""
    build_while_measuring: bool = False
    """Let `build` run beside local measurements, which it may disturb."""
    setup: str | None = None
    """Runs on the daemon's host in every run, once for each build, before its items."""
    setup_for: list[str] = Field(default_factory=list)
    """`setup` and `teardown` run around the items of each value of these parameters."""
    teardown: str | None = None
    """Runs on the daemon's host after each `setup`, however the run ends."""
    before: str | None = None
    """Runs before each attempt, where it runs, untimed."""
    after: str | None = None
    """Runs after each attempt, where it runs, untimed."""
    timeout: Limit | None = None
    """The limit on `build`, on `setup` and on `teardown`."""


class Source(Table):
    git: str = Field(min_length=1)
    """A repository's URL or path."""
    branch: str | None = None
    """Default: the repository's HEAD."""


class Sweep(Table):
    """One command, and the parameters to run it over."""

    name: str | None = None
    """Default: the file's stem."""
    command: list[Text] | None = Field(default=None, min_length=1)
    """An argument list, run with no shell."""
    script: str | None = None
    """Text for `bash -euo pipefail`."""
    shell: list[str] = Field(default_factory=list)
    """Another program for `script`. It is given the script's path."""
    executor: str = "local"
    """A name from the config."""
    image: str | None = None
    """For container backends."""
    resources: Resources = Field(default_factory=Resources)
    vars: dict[str, Text] = Field(default_factory=dict)
    """Constants, which `--set` overrides."""
    env: dict[str, Text] = Field(default_factory=dict)
    """Extra environment variables."""
    secrets: dict[str, str] = Field(default_factory=dict)
    """Variables that hold secrets of the executor's, by name."""
    inputs: list[str] = Field(default_factory=list)
    """Files, folders, globs or s3:// objects that an item reads."""
    outputs: list[str] = Field(default_factory=list)
    """Patterns in $SWEEPD_OUT. Each must match."""
    optional_outputs: list[str] = Field(default_factory=list)
    """Patterns in $SWEEPD_OUT that are kept if they match."""
    publish: str | None = None
    """An s3:// prefix to which each successful item's outputs are copied."""
    previous: bool = False
    """Give each item its last successful result in $SWEEPD_PREVIOUS."""
    matrix: dict[str, AxisSource] = Field(default_factory=dict)
    """Axes of workloads, which are reported side by side."""
    candidates: dict[str, AxisSource] = Field(default_factory=dict)
    """Axes of candidates, which are ranked within each workload."""
    exclude: list[dict[str, Scalar]] = Field(default_factory=list)
    """Each table drops the points that match all its keys."""
    allow_empty: bool = False
    """An empty axis gives a run of no items instead of an error."""
    repetitions: int = Field(default=1, ge=1)
    """Measured items for each point."""
    warmup: Count = 0
    """Unmeasured executions just before each item."""
    parallelism: int | None = Field(default=None, ge=1)
    """Most jobs at once. Default: 1 for a sweep that measures, else what the executor takes."""
    pause: Duration = 0
    """The wait between jobs."""
    priority: int = 0
    """Higher goes first."""
    exclusive: bool = False
    """Nothing else runs beside one of its items."""
    locks: list[str] = Field(default_factory=list)
    """Names that an item holds against all others."""
    items_per_job: int = Field(default=1, ge=1)
    """How many items one remote job runs in turn."""
    timeout: Limit | None = None
    """The limit on running."""
    queue_timeout: Limit | None = None
    """The limit on waiting in the backend's queue."""
    idle_timeout: Limit | None = None
    """The limit on silence."""
    grace: Duration = 10
    """The time from TERM to KILL."""
    log_limit: Annotated[Size, Field(gt=0)] = 256 * 2**20
    """The most that is kept of one attempt's log."""
    discard_output: bool = False
    """Send the command's standard output to /dev/null, so that storing it costs no time."""
    min_successes: int | None = Field(default=None, ge=0)
    """Default: all."""
    min_success_ratio: float | None = Field(default=None, ge=0, le=1)
    """The minimum is ceil(ratio x items)."""
    fail_fast: bool = False
    """Cancel the rest once the minimum is out of reach."""
    give_up_after: int | None = Field(default=None, ge=1)
    """Cancel the rest if so many items fail before any succeeds."""
    retry: Retry = Field(default_factory=Retry)
    cache: Annotated[Cache | None, BeforeValidator(_cache, Cache | bool)] = None
    """Reuse the results of items that have not changed."""
    steps: Steps = Field(default_factory=Steps)
    parser: str | None = None
    """A named parser."""
    parser_file: OutputFile | None = None
    """The file in $SWEEPD_OUT that the parser reads, instead of the log."""
    metrics: MetricRules = Field(default_factory=dict)
    """Metrics of your own, or settings for the parser's."""
    objective: str | None = None
    """The metric that ranks, as `name` or `name{label=value}`."""
    profiler: str | None = None
    """For `sweepd profile` and `compare.profile`. Default: the one that suits the command."""
    source: Source | None = None
    triggers: list[dict[str, Any]] = Field(default_factory=list)
    """What starts this sweep when it is in `sweeps_dir`."""
    race: Race | None = None
    tune: Tune | None = None
    compare: Compare = Field(default_factory=Compare)
    history: History = Field(default_factory=History)

    @property
    def parsing(self) -> ParsingRules:
        return ParsingRules(self.parser, self.metrics, self.parser_file)

    @property
    def ranks(self) -> bool:
        return bool(self.candidates or self.tune)

    @property
    def script_shell(self) -> list[str]:
        """It is given a path, so the `-c` that people add from habit is dropped."""
        return self.shell[:-1] if self.shell[1:][-1:] == ["-c"] else self.shell

    @property
    def measures(self) -> bool:
        return self.ranks or self.repetitions > 1
