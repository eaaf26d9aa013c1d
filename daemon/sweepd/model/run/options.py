"""What can be asked for when a run is submitted, besides its sweep file."""

from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import Field

from sweepd.model.base.tables import Share, Table, Text, TimeLimit
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import TRAITS, Kind
from sweepd.model.sweep.search import Compare, PairCount, Race, Tune

T = TypeVar("T", Compare, Race, Tune)


class Overrides(Table):
    """The options that replace the key of the same name in `[compare]`, `[race]` or `[tune]`."""

    max_time: TimeLimit | None = None
    """Instead of `max_time` in `[compare]`, `[race]` or `[tune]`."""
    max_pairs: PairCount | None = None
    """Instead of `compare.max_pairs`."""
    tolerance: Share | None = None
    """Instead of `compare.tolerance`."""
    undecided: Literal["pass", "fail"] | None = None
    """Instead of `compare.undecided`."""
    duet: bool | None = None
    """For compare and bisect: instead of `compare.duet`."""
    profile: bool | None = None
    """For compare and bisect: instead of `compare.profile`."""

    def applied_to(self, table: T) -> T:
        """Return the sweep's table with the options that were given in place of its own keys."""
        names = Overrides.model_fields.keys() & type(table).model_fields.keys()
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return table.model_copy(update=given)


class Options(Overrides):
    build: Text | None = Field(default=None, min_length=1, max_length=200)
    """The version under test. For compare and bisect: the head, or the bad build.

    `WORKTREE` is a local `[source]` as it is on disk, and the default head of a comparison.
    """
    base: Text | None = Field(default=None, min_length=1, max_length=200)
    """For compare and bisect: the base, or the good build."""
    benchmarks_from: Text | None = Field(default=None, min_length=1, max_length=200)
    """For a suite: the build whose benchmarks are run, where the harness can. Default: `build`.

    The default of a backfill is the head of the branch, so that its builds are measured alike.
    """
    mode: Literal["run", "compare", "bisect", "profile", "noise", "time", "each", "doctor"] = "run"
    metric: str | None = None
    """For compare and bisect: judge this metric instead of the objective."""
    merge_base: bool = False
    """For compare: use the commit at which `build` left `base`."""
    min_effect: Share | None = None
    """For compare and bisect: instead of every metric's own."""
    stop_at_worse: bool = True
    """For compare with a tolerance: end a workload at its first worse metric."""
    profiler: str | None = None
    """Instead of the sweep's. For compare and bisect, it implies `profile`."""
    set: dict[str, Text] = Field(default_factory=dict)
    """New values for vars."""
    only: dict[str, list[Text]] = Field(default_factory=dict)
    """Keep the points whose parameters have one of these values."""
    limit: int | None = Field(default=None, ge=1)
    """Keep the first so many items."""
    executor: str | None = None
    """Instead of the sweep's."""
    fresh: bool = False
    """Ignore cached results, and replace them."""
    rebuild: bool = False
    """Run `steps.build` even if a kept build would do. It implies `fresh`."""
    backfill: bool = False
    """Start when no other run of the sweep is under way, and leave its gauges as they are."""
    seed: int | None = Field(default=None, ge=0, lt=2**53)
    """For the order of items. Default: a new one."""
    env: dict[str, str] = Field(default_factory=dict)
    """The submitter's PATH, HOME and so on, for local items. Default: the daemon's.

    `time` and `each` pass on every variable, and other runs only those few.
    """

    @property
    def wants_new_results(self) -> bool:
        """Whether cached results are ignored. Those of an old build say nothing of a new one."""
        return self.fresh or self.rebuild

    def unused_by(self, kind: Kind) -> Iterator[str]:
        """Describe each option that a run of this kind would ignore, though its user expects it."""
        traits = TRAITS[kind]
        if self.max_time and not traits.is_adaptive:
            yield "max_time: a plain run does all its items; add [race] or [tune], or use --limit"
        for name in ("max_pairs", "min_effect"):
            if getattr(self, name) is not None and not traits.has_answer:
                yield f"{name}: is for compare and bisect; leave it out"
        for name in ("tolerance", "undecided"):
            if getattr(self, name) is not None and kind != "compare":
                yield f"{name}: is for compare; leave it out"
        for name in ("profile", "profiler"):
            if getattr(self, name) and not (traits.has_two_builds or kind == "profile"):
                yield f"{name}: is for compare, bisect and profile; leave it out"
        for name in ("duet", "metric", "base"):
            if getattr(self, name) and kind == "noise":
                yield f"{name}: noise tries one build in every way; leave it out"


class SentFile(Table):
    base64: str
    executable: bool = False
    modified: float | None = Field(default=None, ge=0, lt=1e11)
    """Unix time, by which `make` tells a stale file."""


class SweepChoice(Table):
    sweep: str | None = None
    """A name from `sweeps_dir`. Give this, `text` or `content`."""
    text: str | None = None
    """The text of a sweep file."""
    content: Json | None = None
    """The keys of a sweep file, as JSON."""
    path: Text = "sweep.toml"
    """That file's name. If it is absolute, items start in its folder on the daemon's host."""
    files: dict[str, SentFile] = Field(default_factory=dict)
    """By relative path: what items find in their folder, if `path` is not absolute."""
    programs: list[str] | None = None
    """For another user's daemon: the path of each program that the submitter's `PATH` finds."""


class Submission(SweepChoice, Options):
    named_after_folder: bool = False
    """A `sweepd.toml` with no `name` takes its project's, as it always does if it has a suite."""


class Backfill(Submission):
    builds: Text = Field(max_length=50_000)
    """Builds, and ranges of first-parent commits as `A..B`, with commas between them."""
    sample: int | None = Field(default=None, ge=1)
    """Keep so many of them, spread evenly."""
