"""The keys of a sweep file."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Duration, Scalar, Size, Table, Text, as_bytes
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Outcome
from sweepd.model.metrics.rules import MetricRules, OutputFile, ParsingRules
from sweepd.model.sweep.search import Compare, History, Race, Tune

MAIN = "main"
"""The stage that the top-level command is."""

_MIN_MEMORY = 10**6
# A bare number up to this was more likely meant as GiB than as MiB.
_LIKELY_GIB = 64
_BEYOND_ANY_HOST = 2**61


def _cores(raw: object) -> float:
    try:
        if isinstance(raw, str):
            raw = float(raw[:-1]) / 1000 if raw.endswith("m") else float(raw)
        if not isinstance(raw, bool) and isinstance(raw, int | float) and 0 < raw < math.inf:
            return float(raw)
    except (ValueError, OverflowError):
        pass
    raise ValueError('is not a number of CPUs; write it like 2, 0.5 or "500m"')


def _gpus(raw: object) -> int:
    if isinstance(raw, str) and re.fullmatch(r"[0-9]{1,9}", raw):
        raw = int(raw)
    if isinstance(raw, bool) or not isinstance(raw, int) or raw < 0:
        raise ValueError("is not a number of GPUs; write a whole number, from 0 up")
    return raw


_READERS: dict[str, Callable[[object], float]] = {"cpu": _cores, "memory": as_bytes, "gpu": _gpus}
_SCHEMA = WithJsonSchema({"type": ["number", "string"]})


def _or_template(key: str) -> BeforeValidator:
    return BeforeValidator(
        lambda raw: raw if isinstance(raw, str) and any(placeholders(raw)) else _READERS[key](raw)
    )


def memory_slips(size: float | str | None) -> Iterator[str]:
    if isinstance(size, int) and 0 < size < _MIN_MEMORY:
        likely = f"{size}GiB" if size <= _LIKELY_GIB else f"{size}MiB"
        yield f'is {size} bytes, in which nothing can run; did you mean "{likely}"?'


class Resources(Table):
    cpu: Annotated[float | str, _or_template("cpu"), _SCHEMA] | None = None
    """CPUs for each job."""
    memory: Annotated[int | str, _or_template("memory"), _SCHEMA] | None = None
    """Memory for each job."""
    gpu: Annotated[int | str, _or_template("gpu"), _SCHEMA] | None = None
    """GPUs for each job."""

    def amounts(self, values: Mapping[str, str], memory_growth: float) -> dict[str, Any]:
        """By key, with placeholders filled."""
        found = {
            key: _filled(key, each, values) if isinstance(each, str) else each for key, each in self
        }
        if found["memory"] and memory_growth > 1:
            found["memory"] = math.ceil(min(found["memory"] * memory_growth, _BEYOND_ANY_HOST))
        return found


def _filled(key: str, template: str, values: Mapping[str, str]) -> float:
    text = render(template, values)
    try:
        amount = _READERS[key](text)
        if key == "memory" and (slip := next(memory_slips(amount), None)):
            raise ValueError(slip)
    except ValueError as error:
        raise Refused(f"resources.{key}: {template} gives {text[:100]!r}, which {error}") from None
    return amount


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


class AttemptSteps(Table):
    before: str | None = None
    """Runs before each attempt, where it runs, untimed."""
    after: str | None = None
    """Runs after each attempt, where it runs, untimed."""


class Steps(AttemptSteps):
    build: str | None = None
    """Makes files. They are kept, and later runs reuse them."""
    build_for: list[str] = Field(default_factory=list)
    """`build` runs once for each value of these parameters."""
    build_while_measuring: bool = False
    """Let `build` run beside measurements, which it may disturb."""
    setup: str | None = None
    """Runs in every run, once for each build, before its items."""
    setup_for: list[str] = Field(default_factory=list)
    """`setup` and `teardown` run around the items of each value of these parameters."""
    teardown: str | None = None
    """Runs after each `setup`, however the run ends."""
    timeout: Limit | None = None
    """The limit on `build`, on `setup` and on `teardown`."""
    on: Literal["daemon", "executor"] = "daemon"
    """Where `build`, `setup` and `teardown` run: on the daemon's host, or where the items do."""


class Source(Table):
    git: str = Field(min_length=1)
    """A repository's URL or path."""
    branch: str | None = None
    """Default: the repository's HEAD."""
    send: bool = True
    """Whether remote items start in the checkout. If not, they get `inputs` and `$SWEEPD_BUILT`."""


class Suite(Table):
    """A project's own benchmarks, which stand in place of `command`."""

    harness: str = Field(min_length=1)
    """What they are written for: pytest, asv, go, google-benchmark, criterion, or a plugin's."""
    paths: list[str] = Field(default_factory=list)
    """Test paths, packages, programs or bench targets. Default: all that the harness finds."""
    args: list[Text] = Field(default_factory=list)
    """Further arguments for the harness."""
    python: str = Field(default="python3", min_length=1)
    """For pytest and asv: the interpreter. Default: the `python3` on the caller's PATH."""


MAX_OBJECTIVES = 4


def _objective(raw: object) -> object:
    names = raw if isinstance(raw, list) else [raw]
    if raw is not None and not (names and all(isinstance(name, str) for name in names)):
        raise ValueError('must name a metric, or list some, as in ["accuracy", "size"]')
    if len(set(names)) < len(names):
        raise ValueError("lists a metric twice; remove one")
    if len(names) > MAX_OBJECTIVES:
        raise ValueError(f"takes at most {MAX_OBJECTIVES} metrics; few candidates lose on more")
    return raw


class Service(Table):
    """A server that lives as long as the items that use it, on their executor."""

    command: list[Text] | None = Field(default=None, min_length=1)
    """An argument list, run with no shell. It must stay in the foreground."""
    script: str | None = None
    """Text for `bash -euo pipefail`. It must stay in the foreground."""
    image: str | None = None
    """Default: that of its items."""
    env: dict[str, Text] = Field(default_factory=dict)
    """Environment variables, besides those of its items."""
    resources: Resources = Field(default_factory=Resources)
    for_: list[str] = Field(default_factory=list, alias="for")
    """Each value of these parameters has a server of its own, as each build has."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """Default: a free one, which it finds in $SWEEPD_PORT."""
    ready: str | None = None
    """A script that succeeds once items may start. Default: they wait until the port accepts."""
    ready_timeout: Limit = 120
    """The limit on becoming ready."""
    apart: bool = False
    """Run it on another host than its items."""


class Work(Table):
    """The keys that say what one stage runs, over what, where and how."""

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
    parser: str | None = None
    """A named parser."""
    parser_file: OutputFile | None = None
    """The file in $SWEEPD_OUT that the parser reads, instead of the log."""
    metrics: MetricRules = Field(default_factory=dict)
    """Metrics of your own, or settings for the parser's."""
    objective: Annotated[str | list[str] | None, BeforeValidator(_objective)] = None
    """The metric that ranks, as `name` or `name{label=value}`, or a list of those to trade off."""
    needs: list[str] = Field(default_factory=list)
    """Stages that come first. An item finds their outputs in $SWEEPD_IN."""


class Stage(Work):
    """A table of `[stages]`."""

    steps: AttemptSteps = Field(default_factory=AttemptSteps)


class Sweep(Work):
    """One command and the parameters to run it over, with any stages before and after it."""

    name: str | None = None
    """Default: the file's stem."""
    suite: Suite | None = None
    steps: Steps = Field(default_factory=Steps)
    stages: dict[str, Stage] = Field(default_factory=dict)
    """Further commands, by name, each with its own parameters and executor."""
    services: dict[str, Service] = Field(default_factory=dict)
    """Servers, by name. An item finds one at $SWEEPD_NAME_HOST and $SWEEPD_NAME_PORT."""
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
    def objectives(self) -> list[str]:
        return [self.objective] if isinstance(self.objective, str) else self.objective or []

    @property
    def is_handed_files(self) -> bool:
        """Whether its items find the outputs of other items in $SWEEPD_IN."""
        return bool(self.needs or (self.tune and self.tune.rungs))

    @property
    def ranks(self) -> bool:
        return bool(self.candidates or self.tune)

    @property
    def script_shell(self) -> list[str]:
        """It is given a path, so the `-c` that people add from habit is dropped."""
        return self.shell[:-1] if self.shell[1:][-1:] == ["-c"] else self.shell

    @property
    def measures(self) -> bool:
        return self.ranks or self.repetitions > 1 or self.suite is not None

    @property
    def has_program(self) -> bool:
        """Whether its own keys say what an item runs, and not an executor's settings."""
        return self.command is not None or self.script is not None or self.suite is not None

    @property
    def has_main(self) -> bool:
        """A sweep without stages always has one, since a manifest can stand for the command."""
        return self.has_program or not self.stages

    @property
    def graph(self) -> dict[str, list[str]]:
        """For each stage, those that it needs."""
        stages = {name: stage.needs for name, stage in self.stages.items()}
        return {MAIN: self.needs, **stages} if self.has_main else stages


TRIGGER_TYPE = "pull-requests"
ORIGIN = f"{TRIGGER_TYPE} trigger: "
"""How the `origin` of its runs begins."""


class RequestKeys(Table):
    forge: str
    """One of the config's `[forges.NAME]`."""
    repository: str
    """Its path on the forge, such as `team/engine`."""
    interval: Duration = Field(default=60.0, gt=0)
    """The time between looks at the forge."""
    fork_executor: str | None = None
    """A sandboxed executor. Without one, a fork's code never runs."""
    trust_branches: bool = False
    """A branch's code may run with the daemon's own files in view."""
    skip_drafts: bool = False
    labels: list[str] = Field(default_factory=list)
    """Only requests that have one of these."""
    base_branches: list[str] = Field(default_factory=list)
    """Only requests to a branch that matches one of these patterns."""
    paths: list[str] = Field(default_factory=list)
    """Only requests that change one of these files, folders or patterns."""
    on_request: bool = False
    """Measure only after `/sweepd run`."""
    advisory: bool = False
    """Never fail the status."""
    tell_culprits: bool = True
    """Comment on the request that brought a commit which the history finds to be a culprit."""

    @field_validator("repository")
    @classmethod
    def _is_path(cls, text: str) -> str:
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)+", text, re.A) or {".", ".."} & {*text.split("/")}:
            raise ValueError("must be the repository's path on the forge, such as team/engine")
        return text
