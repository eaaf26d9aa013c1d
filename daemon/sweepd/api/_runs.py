"""Runs, their events, items and files."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from sweepd.api._answers import Bisection, BuildLabel, Comparison, Noise, Timing, Tuning
from sweepd.api._profiles import Profile
from sweepd.model.base.values import Better, Json, Outcome, Params, Phase
from sweepd.model.run.kinds import Kind


class Counts(TypedDict):
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    cached: int
    """Part of `succeeded`."""


class Stage(TypedDict):
    name: str
    needs: list[str]
    executor: str | None
    phase: Phase
    reason: str
    counts: Counts


class Budget(TypedDict):
    """How far a run that chooses its own items has got. It may end well short of the limit."""

    spent: int
    limit: int
    unit: str
    share: float
    """Of the limit or of `max_time`, whichever is nearer its end."""
    so_far: str
    """For people: the answer as it stands. It may be empty."""


class Link(TypedDict):
    name: NotRequired[str]
    uri: str


class RunError(TypedDict, total=False):
    code: str
    message: str


class RunResource(TypedDict, total=False):
    index: int
    attempt: int
    external_id: str
    phase: Phase | None
    cache_status: str
    logs: list[Link]


class RunMetadata(TypedDict, total=False):
    generated_name: str
    plugin: str
    instance_class: str
    resource_pools: list[str]
    resources: list[RunResource]


class Run(TypedDict):
    id: int
    sweep: str
    build: str | None
    build_labels: dict[str, BuildLabel]
    """By id, for the commits that it and its answer name."""
    phase: Phase
    phase_version: int
    reason: str
    """While it is under way: what it waits for."""
    counts: Counts
    stages: list[Stage]
    """Each after those that it needs. A sweep without `[stages]` has just `main`."""
    services: list[str]
    """Each is a stage too, for the routes of items and logs. Its items are its starts."""
    budget: Budget | None
    """Only while it is under way."""
    kind: Literal[Kind, "external"]
    executor: str | None
    origin: str
    submitted_by: str | None
    """A token's name, or the socket's Unix user. Null if the daemon started it."""
    cancelled_by: str | None
    parent: int | None
    is_parent: bool
    ranks: bool
    """It has candidates to choose between."""
    is_batch: bool
    """It names no figure to measure, so it is run for what its items do."""
    flaky: int
    """Items that succeeded, but not at their first attempt."""
    only: dict[str, list[str]]
    """Its `--only`, with which items are numbered afresh."""
    warnings: list[str]
    answer: Comparison | Bisection | Profile | Noise | Timing | Tuning | None
    commands: NotRequired[dict[str, str]]
    """With `details=1`: each stage's command or script, as the sweep has it."""
    created_at: str
    updated_at: str
    began_at: str | None
    """Before its steps, where `started_at` and `duration_s` count from its first item."""
    started_at: str | None
    duration_s: float | None
    output_uri: str | None
    output_data: Any
    error: RunError | None
    metadata: RunMetadata | None
    logs: list[Link]
    custom_info: Json
    event_version: int
    key: NotRequired[str]
    """Only an external run has this and the keys below."""
    attempt: NotRequired[int]
    task_type: NotRequired[str | None]
    input_uri: NotRequired[str | None]


class RunEvent(TypedDict):
    sequence: int
    phase: Phase
    phase_version: int
    occurred_at: str
    reason: str
    logs: NotRequired[list[Link]]
    custom_info: NotRequired[Json]
    event_version: NotRequired[int]
    metadata: NotRequired[RunMetadata]
    output_uri: NotRequired[str]
    output_data: NotRequired[Any]
    error: NotRequired[RunError]


class Attempt(TypedDict):
    number: int
    outcome: Outcome | None
    """Null while it is under way."""
    exit_code: int | None
    reason: str
    external_id: str
    host: str
    logs: list[Link]
    log_incomplete: bool
    custom_info: Json
    started_at: str | None
    ended_at: str | None


class Metric(TypedDict):
    name: str
    labels: dict[str, str]
    value: float
    unit: str
    better: Better | None
    primary: bool
    host: NotRequired[str]
    """The node of the pod that printed it, if the item has several pods."""


class Item(TypedDict):
    stage: str
    index: int
    """It counts from 0 in each stage."""
    params: Params
    repetition: int
    build: str | None
    phase: Phase
    reason: str
    cached: bool
    cached_from: int | None
    """The run that did the work."""
    output: Any
    """The content of its `output.json`."""
    attempts: list[Attempt]
    metrics: list[Metric]


class FailedItem(TypedDict):
    index: int
    params: Params
    reason: str
    said: str
    """The line at the end of its log that tells most."""


class Cause(TypedDict):
    """Items that failed alike, numbers and their own parameters aside."""

    stage: str
    count: int
    reason: str
    """That of the first."""
    said: str
    """The first's last words, if the group is told by them."""
    unread: NotRequired[int]
    """How many of their logs could not be read, so that they may have other causes."""
    indexes: str
    """The first few ranges, for people."""
    items: list[FailedItem]
    """The first few."""
    log: list[str]
    """The last lines of the first's log."""


class StoredFile(TypedDict):
    name: str
    size: int
    sha256: str
    executable: bool


class OutputFile(StoredFile):
    stage: str
    index: int
    phase: Phase
    """Its item's. Unless that succeeded, the file may be cut off."""
    base64: NotRequired[str | None]
    """With `content=1`. Null for a file that is large or cannot be read: its own route has it."""


class ItemLog(TypedDict):
    stage: str
    index: int
    base64: str | None
    """Null for a large log, which the item's own route gives."""


class Step(TypedDict):
    number: int
    kind: Literal["build", "setup", "teardown"]
    build: str | None
    params: dict[str, str]
    """The values of `build_for` and `setup_for` that it is run for."""
    reused_from: int | None
    """For a kept build: the run that made it. The attempts and outputs are that run's."""
    attempts: list[Attempt]
    outputs: list[StoredFile]


class Script(TypedDict):
    script: str


class Shell(TypedDict):
    folder: str
    env: dict[str, str]
    lock: str
    """A file to `flock` and then write to. The run ends once it is unlocked."""
    notes: list[str]
    """How this differs from what the item had."""


class PlanCounts(TypedDict):
    total: int
    cached: int
    to_run: int


class PlannedItem(TypedDict):
    stage: str
    index: int
    params: Params
    repetition: int
    cached: bool
    reason: str
    changed: list[str]
    """The parts of its cache key that differ from the last result's."""


class PlannedStage(TypedDict):
    name: str
    needs: list[str]
    executor: str
    counts: PlanCounts


class Plan(TypedDict):
    sweep: str
    build: str | None
    executor: str
    hosts: list[str]
    """Those that may run its first item, if its executor has a list of hosts."""
    counts: PlanCounts
    stages: list[PlannedStage]
    notes: list[str]
    items: list[PlannedItem]


class BackfilledBuild(TypedDict):
    build: str
    run: int | None
    """Null if the history has it already, or it is refused."""
    refusal: str | None
    """Why the sweep cannot be run at this build."""


class Backfill(TypedDict):
    builds: list[BackfilledBuild]
    build_labels: dict[str, BuildLabel]


class Reparsed(TypedDict):
    run: int
    parsed: int
    invalid: int
    changed: int
    reason: str
