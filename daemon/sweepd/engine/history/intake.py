"""Getting values into a sweep's history, from a run or a file, and putting their builds in order.

The `gather_` functions block, so they are not for a pass. `store_intake` is.
"""

import bisect
import dataclasses
import graphlib
import heapq
import itertools
import json
import logging
import math
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from sweepd.analysis.objective import Goal, MetricKey
from sweepd.analysis.phrases import printable
from sweepd.analysis.results import Tally, point_key
from sweepd.engine.runs.history_limit import max_series
from sweepd.engine.services.context import Services
from sweepd.engine.services.source import Repository
from sweepd.model.base.builds import BuildLabel, is_full_id
from sweepd.model.base.errors import Refused
from sweepd.model.base.tables import Table, Text
from sweepd.model.base.units import usual_direction
from sweepd.model.base.values import Machine, as_text
from sweepd.model.history.importing import is_tool_history, read_history, read_tool_history
from sweepd.model.history.rows import Imported
from sweepd.model.history.series import Measured, Series
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import BUILT_IN_METRICS
from sweepd.model.run.definition import Definition
from sweepd.model.sweep.file import load_sweep
from sweepd.model.sweep.keys import Sweep
from sweepd.store import build_labels, history, items, machines, runs
from sweepd.store.database import Database

log = logging.getLogger(__name__)


class ImportRequest(Table):
    text: str
    """A CSV, github-action-benchmark's data.js, or results of asv."""
    path: str = "history.csv"
    """Its name, for messages."""
    executor: str | None = None
    """Whose series to join. Default: the sweep's."""
    set: dict[str, Text] = Field(default_factory=dict)
    """The `--set` of the series to join."""
    before: bool = False
    """Put new builds before those that are already there."""
    announce: bool = True
    """False lists the changes up to the file's last build without telling reporters of them."""
    as_suite: bool = False
    """For a sweep that the daemon has yet to meet: it is a `[suite]`, whose series asv's join."""
    decimal: Literal[".", ","] | None = None
    """For a file that leaves its decimal mark in doubt."""


@dataclass
class Intake:
    sweep: str
    measured: list[Measured]
    run: int = history.IMPORT
    definition: Definition | None = None
    reference: str | None = None
    before: bool = False
    is_news: bool = True
    may_restate: bool = False
    """It is a CSV, which may be this history's own."""
    commits: dict[str, str] = field(default_factory=dict)
    """The full id for each build that went by another name."""
    printed: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """`Metric.printed`, by the identity of its series."""
    labels: list[BuildLabel] = field(default_factory=list)
    positions: dict[str, int | None] | None = None
    """With a `[source]`: the builds whose place on the branch is new, or has changed."""
    left_out: list[str] = field(default_factory=list)
    """The parts of an imported file that could not be used, each with the reason."""
    withdrawn: list[tuple[str, str]] = field(default_factory=list)
    """The identity of a series and a build, for each imported result that no longer counts."""


def gather_run(services: Services, run: int) -> Intake | None:
    db = services.reader()
    definition = runs.definition(db, run)
    if definition.is_worktree:
        return None
    sweep, name = definition.sweep, definition.file.name
    started = datetime.fromtimestamp(runs.get(db, run)["created"], UTC)
    build = definition.options.build or f"{started:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
    goal, measured, printed = Goal.of(sweep), [], {}
    for tally, metrics, machine in _fresh_tallies(db, run, max_series(definition)):
        judged = {metric.name for metric in goal.judged(metrics)}
        for metric in metrics:
            matters = metric.name in judged or metric.name not in BUILT_IN_METRICS
            series = Series(
                sweep=name,
                executor=definition.executor,
                settings=definition.options.set,
                params=tally.params,
                name=metric.name,
                labels=dict(metric.labels),
                unit=metric.unit,
                better=metric.better,
                judged=metric.name in judged,
                watched=matters and metric.better is not None,
                min_effect=goal.min_effect(metric.name),
            )
            measured.append(Measured(series, build, tally.of(metric), machine))
            if metric.printed:
                printed[series.identity] = metric.printed
    if not measured:
        return None
    intake = Intake(name, measured, run, definition, sweep.history.reference, printed=printed)
    if sweep.source:
        _place_on_branch(
            db, intake, Repository(sweep.source, definition.folder, services.state_dir)
        )
    return intake


def _fresh_tallies(
    db: Database, run: int, limit: int
) -> list[tuple[Tally, list[Metric], Machine | None]]:
    """Return each point's uncached values, its metrics and the machine that ran most of it."""
    ran_on = machines.of_items(db, run)
    used: dict[str, Counter[Machine | None]] = defaultdict(Counter)
    points: dict[str, tuple[Tally, dict[MetricKey, Metric]]] = {}
    count = 0
    for sample in items.samples(db, run):
        if sample.phase == "succeeded" and not sample.cached:
            key = point_key(sample.params)
            used[key][ran_on.get(sample.index)] += 1
            tally, seen = points.setdefault(key, (Tally(sample.params), {}))
            count -= len(seen)
            tally.add(sample, seen)
            count += len(seen)
            if count > limit:
                log.info("run %d is over history.max_series, so it leaves no history", run)
                return []
    return [
        (tally, list(seen.values()), used[key].most_common(1)[0][0])
        for key, (tally, seen) in points.items()
    ]


def gather_import(
    services: Services, name: str, request: ImportRequest, known: tuple[Sweep, Path] | None
) -> Intake:
    """Read an imported file. `known` is the sweep and its folder, if the daemon has met it."""
    db, sweep = services.reader(), known[0] if known else _blank_sweep(name)
    intake = Intake(name, [], before=request.before, is_news=request.announce)
    if is_tools := is_tool_history(request.text):
        as_suite = sweep.suite is not None if known else request.as_suite
        rows = read_tool_history(
            request.text, request.path, sweep.metrics, as_suite=as_suite, left_out=intake.left_out
        )
    else:
        intake.may_restate = True
        rows = read_history(request.text, request.path, sweep.metrics, request.decimal)
    if (request.executor or request.set) and any(row.origin != rows[0].origin for row in rows):
        raise Refused(f"{request.path}: names several executors or sets; drop --executor and --set")
    stored = list(history.all_series(db, name).values())
    by_unit = {(each.identity, each.unit): each for each in stored}
    existing = {_as_in_csv(each): each for each in stored} | {s.identity: s for s in stored}
    values: dict[tuple[tuple[str, str], str], tuple[list[float], Machine | None]] = {}
    agreed: dict[tuple[str, str], Series] = {}
    goal = Goal.of(sweep)
    for row in rows:
        executor, settings = row.origin or (sweep.executor, {})
        series = Series(
            sweep=name,
            executor=request.executor or executor,
            settings=request.set or settings,
            params=row.params,
            name=row.metric.name,
            labels=dict(row.metric.labels),
            unit="",
            better=None,
            watched=True,
            min_effect=goal.min_effect(row.metric.name),
        )
        old = existing.get(series.identity, series)
        if not row.values:
            intake.withdrawn.append((old.identity, row.build))
            continue
        # Another unit starts another series, except in a CSV, where it is more likely a slip.
        key = (old.identity, row.unit)
        if key in by_unit:
            old = by_unit[key]
        elif not is_tools:
            key = (old.identity, old.unit)
        elif old.unit and row.unit:
            old = series
        agreed[key] = _agreed(agreed.get(key, old), row, request.path)
        values.setdefault((key, row.build), ([], row.machine))[0].extend(row.values)
    for key, each in agreed.items():
        if each.watched and not each.better:
            agreed[key] = dataclasses.replace(each, better=usual_direction(each.unit) or "lower")
    intake.measured = measured = [Measured(agreed[k], b, *each) for (k, b), each in values.items()]
    if known and sweep.source:
        repository = Repository(sweep.source, known[1], services.state_dir)
        repository.fetch(*{each.build for each in measured})
        _place_on_branch(db, intake, repository)
    return intake


def _as_in_csv(series: Series) -> str:
    """Return the identity that a series has after a trip through CSV, which has no empty values."""
    texts = {name: as_text(value).split("\n") for name, value in series.params.items()}
    cells = {name: "\n".join(map(printable, lines)).strip() for name, lines in texts.items()}
    return dataclasses.replace(
        series, params={n: cell for n, cell in cells.items() if cell}
    ).identity


def _blank_sweep(name: str) -> Sweep:
    """Make a sweep with default keys, and so refuse a name that no sweep could have."""
    text = f"name = {json.dumps(name, ensure_ascii=False)}\ncommand = ['true']"
    return load_sweep(text, "import", ()).sweep


def _agreed(series: Series, row: Imported, file: str) -> Series:
    """The series with what the row adds to it, unless they contradict each other."""
    for key, has, says in (("unit", series.unit, row.unit), ("better", series.better, row.better)):
        if has and says and has != says:
            raise Refused(
                f"{file}: {row.where}: {key} is {says}, but {series.metric} already has {has}; "
                "fix the row, or use another metric's name; nothing was imported"
            )
    if (row.unit and not series.unit) or (row.better and not series.better):
        unit, better = series.unit or row.unit, series.better or row.better
        return dataclasses.replace(series, unit=unit, better=better)
    return series


def _place_on_branch(db: Database, intake: Intake, repository: Repository) -> None:
    """Place every build anew, since a branch can be rewritten, or take in a tested commit."""
    was = history.positions(db, intake.sweep)
    branch = {commit: at for at, commit in enumerate(_branch(repository, was))}
    new = {each.build for each in intake.measured} | {intake.reference or ""} - {""}
    unsettled = new | {build for build, position in was.items() if position is not None}
    intake.commits = _commits_of(unsettled, sorted(branch), repository)
    if intake.reference:
        intake.reference = intake.commits.get(intake.reference, intake.reference)
    builds = {intake.commits.get(build, build) for build in new | was.keys()}
    intake.labels = repository.labels(builds - build_labels.of(db, builds).keys())
    intake.positions = {
        build: branch.get(build)
        for build in builds
        if build not in was or was[build] != branch.get(build)
    }


def _branch(repository: Repository, was: Mapping[str, int | None]) -> list[str]:
    """List the branch, oldest first. Builds beyond a shallow source are placed by their dates."""
    seen = repository.commits(repository.resolve())
    if seen[0] not in repository.mirror.cut_commits():
        return seen
    placed = {build: at for build, at in was.items() if at is not None and is_full_id(build)}
    unseen = sorted(placed.keys() - set(seen), key=placed.__getitem__)
    dates = {each.build: each.date for each in repository.labels([*unseen, seen[-1]])}
    later = dict.fromkeys(each for each in unseen if dates.get(each, "") > dates[seen[-1]])
    return [*(each for each in unseen if each not in later), *seen, *later]


def _commits_of(
    builds: Iterable[str], ordered: Sequence[str], repository: Repository
) -> dict[str, str]:
    commits = {}
    for build in builds:
        if is_full_id(build):
            continue
        # Asking git costs a process, and a file can hold thousands of short ids.
        at = bisect.bisect_left(ordered, build)
        alike = [commit for commit in ordered[at : at + 2] if commit.startswith(build)]
        if len(build) >= 7 and len(alike) == 1:
            commits[build] = alike[0]
        elif commit := repository.find(build):
            commits[build] = commit
    return commits


def store_intake(db: Database, intake: Intake) -> None:
    sweep = intake.sweep
    if intake.definition:
        history.save_sweep(db, intake.definition, intake.reference)
    build_labels.save(db, intake.labels)
    history.rename_builds(db, sweep, intake.commits)
    _complete_labels(db, intake)
    history.withdraw_imported(
        db, sweep, [(key, intake.commits.get(build, build)) for key, build in intake.withdrawn]
    )
    ids: dict[tuple[str, str], int] = {}
    values: dict[tuple[int, str], tuple[list[float], Machine | None]] = {}
    for series, build, measured, machine in intake.measured:
        if (series.identity, series.unit) not in ids:
            ids[series.identity, series.unit] = history.save_series(db, series)
        key = (ids[series.identity, series.unit], intake.commits.get(build, build))
        values.setdefault(key, ([], machine))[0].extend(measured)
    restated = _restated(db, sweep, values) if intake.may_restate else set()
    rows = [(*key, *each) for key, each in values.items() if key not in restated]
    history.save_values(db, intake.run, rows)
    positions = intake.positions
    if positions is None:
        positions = _in_order_of_arrival(db, sweep, _merged_order(values), intake.before)
    history.save_positions(db, sweep, positions)
    if not intake.is_news:
        history.inherit(db, sweep, values)


def _restated(
    db: Database, sweep: str, values: Mapping[tuple[int, str], tuple[list[float], Machine | None]]
) -> set[tuple[int, str]]:
    """Return the points whose one new value is the median that they have, as `history` writes it.

    Stored, it would replace the samples that were imported, or count as one more beside a run's.
    """
    lone = {key: own[0] for key, (own, _) in values.items() if len(own) == 1}
    return {
        (series, point.build)
        for series in {series for series, _ in lone}
        for point in history.points(db, sweep, series, sys.maxsize)
        if (value := lone.get((series, point.build))) is not None
        and math.isclose(value, statistics.median(point.values), rel_tol=1e-12)
    }


def _complete_labels(db: Database, intake: Intake) -> None:
    """Rename a stored series whose benchmark has gained a scope, such as its package.

    No migration can do this, since only a new measurement tells what the scope is.
    """
    measured = {each.series.identity: each.series for each in intake.measured}
    stored = history.identities(db, intake.sweep)
    unmeasured = stored - measured.keys()
    if not unmeasured or measured.keys() <= stored:
        return
    successors: defaultdict[str, set[str]] = defaultdict(set)
    for identity, series in measured.items():
        for bare in series.with_fewer_labels(intake.printed.get(identity, {})):
            successors[bare.identity].add(identity)
    for old in unmeasured:
        if len(successors[old]) == 1:
            history.rename_series(db, intake.sweep, old, successors[old].pop())


def _merged_order(points: Collection[tuple[int, str]]) -> list[str]:
    """List the builds as they arrived, but with none after one that follows it in some series.

    A file may go series by series, and its first series may lack the oldest builds.
    """
    arrival = {build: at for at, build in enumerate(dict.fromkeys(build for _, build in points))}
    by_series: defaultdict[int, list[int]] = defaultdict(list)
    for series, build in points:
        by_series[series].append(arrival[build])
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(arrival.values(), ()))
    for earlier, later in {two for own in by_series.values() for two in itertools.pairwise(own)}:
        sorter.add(later, earlier)
    builds = list(arrival)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return builds
    order: list[str] = []
    ready: list[int] = []
    while sorter.is_active():
        for each in sorter.get_ready():
            heapq.heappush(ready, each)
        sorter.done(first := heapq.heappop(ready))
        order.append(builds[first])
    return order


def _in_order_of_arrival(
    db: Database, sweep: str, builds: Collection[str], before: bool
) -> dict[str, int | None]:
    placed = {b: at for b, at in history.positions(db, sweep).items() if at is not None}
    new = [build for build in dict.fromkeys(builds) if build not in placed]
    taken = placed.values()
    first = min(taken, default=0) - len(new) if before else max(taken, default=-1) + 1
    return {build: first + at for at, build in enumerate(new)}
