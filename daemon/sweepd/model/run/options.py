"""What can be asked for when a run is submitted, besides its sweep file."""

from typing import Literal

from pydantic import Field

from sweepd.model.base.tables import Share, Table, Text, TimeLimit
from sweepd.model.base.values import Json
from sweepd.model.sweep.search import PairCount


class Options(Table):
    build: Text | None = Field(default=None, min_length=1, max_length=200)
    """The version under test. For compare and bisect: the head, or the bad build.

    `WORKTREE` is a local `[source]` as it is on disk, and the default head of a comparison.
    """
    base: Text | None = Field(default=None, min_length=1, max_length=200)
    """For compare and bisect: the base, or the good build."""
    mode: Literal["run", "compare", "bisect", "profile", "noise", "time", "each", "doctor"] = "run"
    metric: str | None = None
    """For compare and bisect: judge this metric instead of the objective."""
    duet: bool | None = None
    """For compare and bisect: instead of `compare.duet`."""
    merge_base: bool = False
    """For compare: use the commit at which `build` left `base`."""
    max_time: TimeLimit | None = None
    """Instead of `max_time` in `[compare]`, `[race]` or `[tune]`."""
    max_pairs: PairCount | None = None
    """Instead of `compare.max_pairs`."""
    min_effect: Share | None = None
    """For compare and bisect: instead of every metric's own."""
    tolerance: Share | None = None
    """Instead of `compare.tolerance`."""
    undecided: Literal["pass", "fail"] | None = None
    """Instead of `compare.undecided`."""
    profile: bool | None = None
    """For compare and bisect: instead of `compare.profile`."""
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
        """What an old build gave says nothing of the one that is to replace it."""
        return self.fresh or self.rebuild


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


class Submission(SweepChoice, Options):
    pass


class Backfill(Submission):
    builds: Text = Field(max_length=50_000)
    """Builds, and ranges of first-parent commits as `A..B`, with commas between them."""
    sample: int | None = Field(default=None, ge=1)
    """Keep so many of them, spread evenly."""
