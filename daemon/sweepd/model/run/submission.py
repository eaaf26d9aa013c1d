"""What is asked for when a run is submitted, and what is stored so that it can be resumed."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from sweepd.model.base.tables import Table, Text
from sweepd.model.base.values import Json
from sweepd.model.run.grid import Grid, Space
from sweepd.model.sweep.axes import Axis, Points
from sweepd.model.sweep.file import SweepFile, load_sweep
from sweepd.model.sweep.keys import Sweep

Kind = Literal["grid", "race", "tune", "compare", "bisect"]


class Options(Table):
    build: Text | None = Field(default=None, min_length=1, max_length=200)
    """The version under test. For compare and bisect: the head, or the bad build."""
    base: Text | None = Field(default=None, min_length=1, max_length=200)
    """For compare and bisect: the base, or the good build."""
    mode: Literal["run", "compare", "bisect"] = "run"
    metric: str | None = None
    """For compare and bisect: judge this metric instead of the objective."""
    merge_base: bool = False
    """For compare: use the commit at which `build` left `base`."""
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
    seed: int | None = Field(default=None, ge=0, lt=2**53)
    """For the order of items. Default: a new one."""
    env: dict[str, str] = Field(default_factory=dict)
    """The submitter's PATH, HOME and so on, for local items. Default: the daemon's."""


class Submission(Options):
    sweep: str | None = None
    """A name from `sweeps_dir`. Give this or `text`."""
    text: str | None = None
    """The content of a sweep file."""
    path: Text = "sweep.toml"
    """That file's name. If it is absolute, items start in its folder on the daemon's host."""


@dataclass(frozen=True)
class Definition:
    """A sweep as one run has it: builds resolved, and axes as they were at submission."""

    file: SweepFile
    folder: Path
    options: Options
    matrix: list[Axis]
    candidates: list[Axis]
    commits: list[str] = dataclasses.field(default_factory=list)
    """For bisect: the branch from the good commit to the bad one, both included."""
    retry_of: int | None = None
    reparsed_with: SweepFile | None = None

    @property
    def sweep(self) -> Sweep:
        return self.file.sweep

    @property
    def executor(self) -> str:
        return self.options.executor or self.sweep.executor

    @property
    def seed(self) -> int:
        return self.options.seed or 0

    @property
    def kind(self) -> Kind:
        if self.options.mode != "run":
            return self.options.mode
        return "tune" if self.sweep.tune else "race" if self.sweep.race else "grid"

    @property
    def measures(self) -> bool:
        return self.sweep.measures or self.kind != "grid"

    @property
    def is_cut(self) -> bool:
        return bool(self.options.only or self.options.limit)

    @cached_property
    def variables(self) -> dict[str, str]:
        return self.sweep.vars | self.options.set

    @cached_property
    def space(self) -> Space:
        workloads, candidates = Points(self.matrix), Points(self.candidates)
        return Space(workloads, candidates, self.sweep.exclude, self.options.only)

    def grid(self) -> Grid:
        options = self.options
        return Grid(self.space, self.sweep.repetitions, options.build, self.seed, options.limit)

    def parsed_as(self, other: SweepFile) -> "Definition":
        """The same run, with another file's word on how to read and rank its results."""
        keys = ("parser", "parser_file", "metrics", "objective")
        sweep = self.sweep.model_copy(update={key: getattr(other.sweep, key) for key in keys})
        file = dataclasses.replace(self.file, sweep=sweep)
        return dataclasses.replace(self, file=file, reparsed_with=other)

    def to_json(self) -> Json:
        return {
            "file": _file_json(self.file),
            "reparsed_with": self.reparsed_with and _file_json(self.reparsed_with),
            "folder": str(self.folder),
            "options": self.options.model_dump(),
            "matrix": [vars(axis) for axis in self.matrix],
            "candidates": [vars(axis) for axis in self.candidates],
            "commits": self.commits,
            "retry_of": self.retry_of,
        }

    @classmethod
    def from_json(cls, stored: Json) -> "Definition":
        definition = cls(
            file=load_sweep(**stored["file"]),
            folder=Path(stored["folder"]),
            options=Options.model_validate(stored["options"]),
            matrix=[Axis(**axis) for axis in stored["matrix"]],
            candidates=[Axis(**axis) for axis in stored["candidates"]],
            commits=stored["commits"],
            retry_of=stored["retry_of"],
        )
        other = stored["reparsed_with"]
        return definition.parsed_as(load_sweep(**other)) if other else definition


def _file_json(file: SweepFile) -> Json:
    return {"text": file.text, "path": file.path, "executor_types": list(file.settings)}
