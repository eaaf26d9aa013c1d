"""A run's definition: its sweep with builds and axes resolved, stored so that it can resume."""

import dataclasses
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.stored import from_stored, to_stored
from sweepd.model.base.values import Json, Params, Value, as_text, check_keys
from sweepd.model.metrics.measures import INSTRUCTIONS, gives_own_instructions
from sweepd.model.metrics.rules import Selector
from sweepd.model.run.grid import Grid, Patterns, Space
from sweepd.model.run.kinds import TRAITS, Kind, Traits
from sweepd.model.run.options import Options
from sweepd.model.run.sample import Counted, Duet, Method, Timed
from sweepd.model.sweep.axes import Axis, Points
from sweepd.model.sweep.file import SweepFile
from sweepd.model.sweep.keys import MAIN, Sweep
from sweepd.model.sweep.search import Interval
from sweepd.model.sweep.suite import BENCHMARK

STORED_VERSION = 2
"""Raise it when a stored key changes its meaning. Version 1 had no number, and only the text."""


class Variant(NamedTuple):
    """A build, with the values of the parameters that a step is run for."""

    build: str | None
    values: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, build: str | None, params: Mapping[str, Value], names: Iterable[str]) -> "Variant":
        return cls(build, tuple({n: as_text(params[n]) for n in names if n in params}.items()))

    def narrowed(self, names: Iterable[str]) -> "Variant":
        return Variant.of(self.build, dict(self.values), names)


class ShellItem(BaseModel):
    """The item that a shell reproduces."""

    run: int
    stage: str = MAIN
    index: int
    repetition: int
    build: str | None
    params: Params
    ran_on: str
    """Its executor, unless that is a local one."""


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
    is_worktree: bool = False
    """One of its builds is a snapshot of files on disk."""
    notices: list[str] = dataclasses.field(default_factory=list)
    """What the submitter should know about its builds. They become the run's first warnings."""
    labels: list[BuildLabel] = dataclasses.field(default_factory=list)
    """Of each commit that it may run. Like its notices and names, they are stored elsewhere."""
    typed_names: dict[str, str] = dataclasses.field(default_factory=dict)
    """The branch or tag by which a commit was asked for."""
    retry_of: int | None = None
    is_edited: bool = False
    """It is a retry with another file, in which items may have other indexes."""
    reparsed_with: SweepFile | None = None
    stage_axes: dict[str, list[Axis]] = dataclasses.field(default_factory=dict)
    """The axes of each table of `[stages]`."""
    shell: ShellItem | None = None
    is_sandboxed: bool = False
    """Its code is not trusted: it never runs outside a sandbox, and nothing of it is reused."""
    sees_host: bool = False
    """Its sandbox is a branch's, which hides only the daemon's own files, on any executor."""
    works_in_copies: bool = False
    """It has no `[source]` but several builds, so each of them has a copy of the folder."""
    ruled_out: dict[str, str] = dataclasses.field(default_factory=dict)
    """For noise: the ways of measuring that cannot be tried, each with the reason."""
    caller_env: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """For a one-off run. It may hold secrets, so it is never stored with the rest."""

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
        if self.shell:
            return "shell"
        if self.options.mode != "run":
            return self.options.mode
        return "tune" if self.sweep.tune else "race" if self.sweep.race else "grid"

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def measures(self) -> bool:
        return self.sweep.measures or self.traits.is_adaptive

    @property
    def is_batch(self) -> bool:
        sweep = self.sweep
        has_figures = self.measures or sweep.metrics or sweep.parser or sweep.objective
        return not (has_figures or self.shell)

    @property
    def is_duet(self) -> bool:
        if self.options.duet is not None:
            return self.options.duet
        return self.sweep.compare.duet and self.options.mode in ("compare", "bisect")

    @property
    def profiles(self) -> bool:
        options = self.options
        if not self.traits.has_two_builds:
            return self.kind == "profile"
        wanted = self.sweep.compare.profile or bool(options.profiler)
        return wanted if options.profile is None else options.profile

    @property
    def objectives(self) -> list[str]:
        return [self.options.metric] if self.options.metric else self.sweep.objectives

    @cached_property
    def named_metrics(self) -> Set[str]:
        """Those that the run judges, bounds or has settings for."""
        sweep = self.sweep
        bounded = sweep.tune.constraints if sweep.tune else ()
        selectors = [*self.objectives, *bounded]
        return {*sweep.metrics, *(Selector.parse(text).name for text in selectors)}

    @cached_property
    def method(self) -> Method:
        # `noise` counts in rounds of its own, and does without if it cannot.
        is_named = INSTRUCTIONS in self.named_metrics and self.kind != "noise"
        is_counted = is_named and not gives_own_instructions(self.sweep.parsing)
        alone = Counted() if is_counted else Timed()
        return Duet(alone=alone) if self.is_duet else alone

    @cached_property
    def has_several_builds(self) -> bool:
        if self.options.base:
            return True
        names, tuned = self.sweep.steps.build_for, self.sweep.tune.names if self.sweep.tune else []
        if not names or self.sweep.stages or any(name in tuned for name in names):
            return bool(names)
        variants = (Variant.of(None, point, names) for point in self.sample_points())
        first = next(variants, None)
        return any(variant != first for variant in variants)

    @property
    def has_own_folders(self) -> bool:
        """Each build works in a checkout or a copy, and not in the sweep's folder."""
        return bool(self.sweep.source) or self.works_in_copies

    @property
    def builds_in_place(self) -> bool:
        """So that the paths that are baked into the build lead to the files that the user edits."""
        return bool(self.shell and self.options.rebuild)

    @property
    def is_cut(self) -> bool:
        return bool(self.options.only or self.options.limit)

    @cached_property
    def variables(self) -> dict[str, str]:
        return self.sweep.vars | self.options.set

    def takes_patterns(self, name: str) -> bool:
        """Whether the values that `--only` gives for this parameter are patterns."""
        return name == BENCHMARK and self.sweep.suite is not None

    @cached_property
    def _wanted(self) -> dict[str, Container[str]]:
        wanted: dict[str, Container[str]] = dict(self.options.only)
        for axis in self.matrix:
            for name, values in zip(axis.names, axis.columns, strict=False):
                if name in wanted and self.takes_patterns(name):
                    wanted[name] = Patterns(self.options.only[name], values)
        return wanted

    @property
    def benchmarks_from(self) -> str | None:
        """For a suite: the build whose benchmarks all the builds run, where their harness can."""
        return self.options.benchmarks_from or self.options.build

    @cached_property
    def space(self) -> Space:
        workloads, candidates = Points(self.matrix), Points(self.candidates)
        return Space(workloads, candidates, self.sweep.exclude, self._wanted)

    def sample_points(self) -> Iterator[Params]:
        """Every point, with a value for each tuned parameter. Unread axes are left out."""
        axes = (Points([a for a in axes if not a.after]) for axes in (self.matrix, self.candidates))
        known = Space(next(axes), next(axes), self.sweep.exclude, self._wanted)
        first: Params = {}
        if tune := self.sweep.tune:
            first = {
                n: d.min if isinstance(d, Interval) else d[0] for n, d in tune.dimensions.items()
            }
            first |= tune.ladder[0]
        return (point | first for point in known.points())

    def doubtful_rows(self, axes: list[Axis]) -> Iterator[str]:
        """Warnings, but for the rows that `exclude` or `--only` drops."""
        space = Space(Points([]), Points([]), self.sweep.exclude, self._wanted)
        for axis in axes:
            yield from (text for at, text in axis.odd_rows if space.allows(axis.picker()(at)))

    @property
    def late_axes(self) -> list[Axis]:
        return [axis for axis in self.matrix + self.candidates if axis.after]

    def with_axes(self, axes: Iterable[Axis]) -> "Definition":
        """With these axes in place of those that have the same keys."""
        new = {axis.key: axis for axis in axes}
        return dataclasses.replace(
            self,
            matrix=[new.get(axis.key, axis) for axis in self.matrix],
            candidates=[new.get(axis.key, axis) for axis in self.candidates],
        )

    def split_by(self, names: Sequence[str]) -> Iterator["Definition"]:
        """One definition for each combination of these parameters' values."""
        choices = (axis.split_by(names) for axis in self.matrix + self.candidates)
        return map(self.with_axes, itertools.product(*choices))

    @property
    def cache_name(self) -> str:
        """The name that its items' cache keys hold. No sweep's own name has a slash."""
        return self.file.name if self.file.stage == MAIN else f"{self.file.name}/{self.file.stage}"

    def grid(self) -> Grid:
        options = self.options
        return Grid(self.space, self.sweep.repetitions, options.build, self.seed, options.limit)

    def named(self, name: str) -> "Definition":
        return dataclasses.replace(self, file=dataclasses.replace(self.file, name=name))

    def parsed_as(self, other: SweepFile) -> "Definition":
        """The same run, with another file's word on how to read and rank its results."""
        keys = ("parser", "parser_file", "metrics", "objective")
        stages = dict(self.sweep.stages)
        for name in stages.keys() & other.sweep.stages.keys():
            rules = {key: getattr(other.sweep.stages[name], key) for key in keys}
            stages[name] = stages[name].model_copy(update=rules)
        rules = {key: getattr(other.sweep, key) for key in keys}
        sweep = self.sweep.model_copy(update=rules | {"stages": stages})
        file = dataclasses.replace(self.file, sweep=sweep)
        return dataclasses.replace(self, file=file, reparsed_with=other)

    def to_json(self) -> Json:
        return {
            "version": STORED_VERSION,
            "file": self.file.to_json(),
            "reparsed_with": self.reparsed_with and self.reparsed_with.to_json(),
            "folder": str(self.folder),
            "options": to_stored(self.options),
            "matrix": [vars(axis) for axis in self.matrix],
            "candidates": [vars(axis) for axis in self.candidates],
            "stage_axes": {name: list(map(vars, axes)) for name, axes in self.stage_axes.items()},
            "commits": self.commits,
            "is_worktree": self.is_worktree,
            "retry_of": self.retry_of,
            **({"is_edited": True} if self.is_edited else {}),
            **({"shell": self.shell.model_dump()} if self.shell else {}),
            **({"is_sandboxed": True} if self.is_sandboxed else {}),
            **({"sees_host": True} if self.sees_host else {}),
            **({"works_in_copies": True} if self.works_in_copies else {}),
            **({"ruled_out": self.ruled_out} if self.ruled_out else {}),
        }

    @classmethod
    def from_json(cls, stored: Json) -> "Definition":
        """Refuses what a later release stored, and what is damaged."""
        try:
            return cls._from_json(stored)
        except (Refused, ValueError, TypeError, KeyError, AttributeError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise Refused(
                f"the stored sweep cannot be read: {fault}; "
                "use the release of sweepd that stored it, or run the sweep again"
            ) from None

    @classmethod
    def _from_json(cls, stored: Json) -> "Definition":
        version = stored.get("version", 1)
        if version not in range(1, STORED_VERSION + 1):
            raise ValueError(f"its version is {version!r}, and the last known is {STORED_VERSION}")
        check_keys(stored, ["version", *(field.name for field in dataclasses.fields(cls))])
        read_file = SweepFile.from_stored_text if version == 1 else SweepFile.from_json
        definition = cls(
            file=read_file(stored["file"]),
            folder=Path(stored["folder"]),
            options=from_stored(Options, stored["options"], "options"),
            matrix=[Axis.from_json(axis) for axis in stored["matrix"]],
            candidates=[Axis.from_json(axis) for axis in stored["candidates"]],
            stage_axes={
                name: list(map(Axis.from_json, axes))
                for name, axes in stored.get("stage_axes", {}).items()
            },
            commits=from_stored(list[str], stored["commits"], "commits"),
            is_worktree=from_stored(bool, stored.get("is_worktree", False), "is_worktree"),
            retry_of=from_stored(int | None, stored["retry_of"], "retry_of"),
            is_edited=from_stored(bool, stored.get("is_edited", False), "is_edited"),
            shell=ShellItem.model_validate(stored["shell"]) if "shell" in stored else None,
            is_sandboxed=from_stored(bool, stored.get("is_sandboxed", False), "is_sandboxed"),
            sees_host=from_stored(bool, stored.get("sees_host", False), "sees_host"),
            works_in_copies=from_stored(
                bool, stored.get("works_in_copies", False), "works_in_copies"
            ),
            ruled_out=from_stored(dict[str, str], stored.get("ruled_out", {}), "ruled_out"),
        )
        other = stored["reparsed_with"]
        return definition.parsed_as(read_file(other)) if other else definition
