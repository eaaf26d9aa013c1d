"""Turns the builds that a submission names into commits. Calls here block."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from sweepd.analysis.phrases import some
from sweepd.engine.services.source import Repository
from sweepd.model.base.builds import WORKTREE, BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import validate
from sweepd.model.run.definition import Definition
from sweepd.model.run.kinds import TRAITS
from sweepd.model.run.options import Options
from sweepd.model.sweep.file import SweepFile

MAX_BACKFILL_BUILDS = 500


@dataclass
class Resolved:
    options: Options
    commits: list[str] = field(default_factory=list)
    is_worktree: bool = False
    notices: list[str] = field(default_factory=list)
    labels: list[BuildLabel] = field(default_factory=list)
    typed_names: dict[str, str] = field(default_factory=dict)

    def added_to(self, definition: Definition) -> Definition:
        return dataclasses.replace(
            definition,
            commits=self.commits,
            is_worktree=self.is_worktree,
            notices=self.notices,
            labels=self.labels,
            typed_names=self.typed_names,
        )


def resolve(file: SweepFile, folder: Path, state_dir: Path, options: Options) -> Resolved:
    source = file.sweep.source
    if source and options.mode == "compare" and not options.build:
        options = options.model_copy(update={"build": WORKTREE})
    has_two = options.mode != "run" and TRAITS[options.mode].has_two_builds
    if has_two and not (options.base and options.build):
        fix = "give `base` and `build`"
        if options.base and options.mode == "compare":
            fix = f"name a second one, or add [source] to compare {options.base} with {WORKTREE}"
        raise Refused(f"{options.mode} needs two builds; {fix}")
    if options.benchmarks_from and not (source and file.sweep.suite):
        file.refuse(["benchmarks_from: needs [suite] and [source]; leave it out"])
    if not source:
        if options.mode == "bisect":
            file.refuse(["source: bisect needs it, to know the commits; add [source]"])
        if options.merge_base:
            file.refuse(["source: --merge-base needs it; add [source]"])
        return Resolved(options)
    try:
        return _in_source(Repository(source, folder, state_dir), file, options)
    except Refused as error:
        raise Refused(f"{file.path}: {error}") from None


def _in_source(repository: Repository, file: SweepFile, typed: Options) -> Resolved:
    def commit_of(name: str | None) -> str:
        return repository.snapshot() if name == WORKTREE else repository.resolve(name)

    repository.fetch(typed.build, typed.base, typed.benchmarks_from, file.sweep.history.reference)
    head, base = commit_of(typed.build), commit_of(typed.base) if typed.base else None
    names = {head: typed.build or repository.branch}
    if base and typed.base:
        if typed.merge_base and (fork := repository.merge_base(base, head)) != base:
            base = fork
            names.setdefault(base, f"merge base with {typed.base}")
        names.setdefault(base, typed.base)
    lender = _other_than(head, typed.benchmarks_from and repository.resolve(typed.benchmarks_from))
    resolved = Resolved(
        typed.model_copy(update={"build": head, "base": base, "benchmarks_from": lender}),
        is_worktree=WORKTREE in (typed.build, typed.base),
        notices=list(repository.notices),
        typed_names={at: name for at, name in names.items() if not at.startswith(name.lower())},
    )
    if base and typed.mode == "bisect":
        resolved.commits = _between(repository, base, head, typed)
    elif base and resolved.is_worktree:
        if repository.content_id(base) == repository.content_id(head):
            raise Refused(
                f"{typed.base} and {typed.build} hold the same files, so there is nothing to "
                "compare; edit something, or name another build"
            )
    elif base == head:
        how = "has no commit beyond" if typed.merge_base else "is the same commit as"
        resolved.notices.append(
            f"{typed.build} {how} {typed.base}, so {head[:12]} is compared with itself, "
            "which measures only noise"
        )
    # Whoever gives a full id, as triggers do, means just that commit.
    if typed.build != head and typed.mode != "bisect" and not resolved.is_worktree:
        resolved.notices += _edits_left_out(repository, head, Path(file.path))
    resolved.labels = [
        each._replace(name=WORKTREE, date="") if names.get(each.build) == WORKTREE else each
        for each in repository.labels([*names, *resolved.commits])
    ]
    return resolved


def _other_than(build: str, lender: str | None) -> str | None:
    """A build runs its own benchmarks anyway, so it need not be named for them."""
    return None if lender == build else lender


def _between(repository: Repository, base: str, head: str, typed: Options) -> list[str]:
    later = repository.every_commit(head, since=base)
    if later and repository.find(f"{later[0]}^") == base:
        return [base, *later]
    if not later or repository.merge_base(base, head) != base:
        raise Refused(f"{typed.base} does not come before {typed.build}; swap them")
    raise Refused(f"{typed.base} is on a merged branch; name a commit of the main line")


def _edits_left_out(repository: Repository, head: str, sweep_file: Path) -> list[str]:
    # The sweep itself is read from the disk.
    if not (edited := repository.edits_on_top_of(head, but=sweep_file)):
        return []
    return [f"uncommitted edits to {some(edited)} are left out; the build {WORKTREE} has them"]


def resolve_several(
    file: SweepFile, folder: Path, state_dir: Path, options: Options, text: str, sample: int | None
) -> list[Resolved]:
    """Resolves a comma-separated list of builds and ranges. Each build comes once, in order."""
    parts = [part.strip() for part in text.split(",")]
    if not all(parts) or any("..." in part or part.count("..") > 1 for part in parts):
        raise Refused(f"builds: cannot read {text!r}; write A..B, or A,B,C")
    if WORKTREE in parts:
        raise Refused(f"builds: {WORKTREE} never enters the history; run it with --build")
    labels: dict[str, BuildLabel] = {}
    lender = None
    if source := file.sweep.source:
        try:
            repository = Repository(source, folder, state_dir)
            ends = (end for part in parts for end in part.split(".."))
            repository.fetch(*ends, options.benchmarks_from, file.sweep.history.reference)
            names = _commits_named(repository, parts)
            chosen = _evenly_spaced(list(names), sample)
            labels = {each.build: each for each in repository.labels(chosen)}
            lender = repository.resolve(options.benchmarks_from) if file.sweep.suite else None
        except Refused as error:
            raise Refused(f"{file.path}: {error}") from None
    else:
        if any(".." in part for part in parts):
            file.refuse(["source: a range of builds needs it, to know the commits; add [source]"])
        names, chosen = {}, _evenly_spaced(list(dict.fromkeys(parts)), sample)
    return [
        Resolved(
            validate(
                Options,
                options.model_dump()
                | {"build": build, "benchmarks_from": _other_than(build, lender)},
                "builds",
            ),
            notices=list(dict.fromkeys(repository.notices)) if source and not at else [],
            labels=[labels[build]] if source else [],
            typed_names={build: names[build]} if names.get(build) else {},
        )
        for at, build in enumerate(chosen)
    ]


def _commits_named(repository: Repository, parts: list[str]) -> dict[str, str]:
    """Maps each commit to the name that was typed for it, if any. As in git, A..B leaves A out."""
    names: dict[str, str] = {}
    for part in parts:
        since, is_range, until = part.rpartition("..")
        head = repository.resolve(until)
        if is_range:
            commits = repository.every_commit(head, repository.resolve(since) if since else None)
            if not commits:
                end = until or repository.branch
                raise Refused(
                    f"builds: {end} has no commit that {since} lacks; is it {end}..{since}?"
                )
            names |= {commit: names.get(commit, "") for commit in commits}
        names[head] = names.get(head, "") if head.startswith(until.lower()) else until
    return names


def _evenly_spaced(builds: list[str], sample: int | None) -> list[str]:
    """Picks `sample` of the builds: always the last, and the first too if there are two or more."""
    if sample and sample < len(builds):
        gap = (len(builds) - 1) / max(sample - 1, 1)
        builds = [builds[-1 - round(at * gap)] for at in reversed(range(sample))]
    if len(builds) > MAX_BACKFILL_BUILDS:
        raise Refused(
            f"builds: there are {len(builds):,}, and the limit is {MAX_BACKFILL_BUILDS}; "
            "narrow the range, or use --sample"
        )
    return builds
