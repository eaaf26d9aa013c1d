"""A backfill is an ordinary run for each of several builds that the history lacks."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sweepd.engine.services.context import Services
from sweepd.engine.submit import admit, builds
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Params, as_text
from sweepd.model.history.series import Series
from sweepd.model.run.definition import Definition
from sweepd.model.run.grid import Patterns
from sweepd.model.run.options import Backfill
from sweepd.store import history, runs
from sweepd.store.database import Database


@dataclass(frozen=True)
class Wanted:
    label: BuildLabel
    definition: Definition | None = None
    """The definition is None if the sweep cannot be run at this build."""
    refusal: str = ""


def prepare(
    services: Services, text: str, path: str, asked: Backfill, folder: Path | None
) -> list[Wanted]:
    """Makes a run's definition for each build. The call blocks.

    An old commit may lack what the sweep reads, and its refusal must not stop the others.
    """
    if asked.build or asked.base or asked.mode != "run":
        raise Refused("builds: names every build of a plain run; leave out `build` and `mode`")
    draft = admit.draft(services, text, path, asked.model_copy(update={"backfill": True}), folder)
    wanted = []
    for resolved in builds.resolve_several(
        draft.file, draft.folder, services.state_dir, draft.options, asked.builds, asked.sample
    ):
        [label] = resolved.labels or [BuildLabel(resolved.options.build or "")]
        label = label._replace(name=resolved.typed_names.get(label.build, label.name))
        try:
            wanted.append(Wanted(label, admit.complete(services, draft, resolved)))
        except Refused as error:
            wanted.append(Wanted(label, refusal=str(error)))
    if not any(each.definition for each in wanted):
        raise Refused(wanted[-1].refusal)
    return wanted


def is_measured(db: Database, definition: Definition) -> bool:
    """Tells whether the history has all of a run's points, for its build, executor and `--set`."""
    options = definition.options
    if options.wants_new_results or not (options.build and definition.traits.enters_history):
        return False
    series = [
        each
        for each in history.series_at(db, definition.file.name, options.build)
        if (each.executor, each.settings) == (definition.executor, options.set)
    ]
    points = _points(definition)
    if not series or (first := next(points, None)) is None:
        return False
    if definition.late_axes:
        earlier = history.runs_at(db, series, options.build)
        if _lacks_a_named_value(definition, series) or not any(
            _read_as_widely(db, run, definition) for run in earlier
        ):
            return False

    def texts(params: Params) -> tuple[str | None, ...]:
        # An axis that a step makes is not known yet, so only the others are compared.
        return tuple(as_text(params[name]) if name in params else None for name in first)

    known = {texts(each.params) for each in series}
    return all(texts(point) in known for point in itertools.chain([first], points))


def _lacks_a_named_value(definition: Definition, series: list[Series]) -> bool:
    """Tells whether `--only` asks for something new, such as a benchmark that was added since."""
    for name, texts in definition.options.only.items():
        known = {as_text(each.params[name]) for each in series if name in each.params}
        for text in texts if known else ():
            wanted = Patterns([text]) if definition.takes_patterns(name) else [text]
            if not any(value in wanted for value in known):
                return True
    return False


def _read_as_widely(db: Database, run: int, wanted: Definition) -> bool:
    """Tells whether an earlier run took all that is wanted of the axes that a step makes.

    A suite's benchmarks are such an axis. A run of just one of them must not stand for them all.
    """
    try:
        had = runs.definition(db, run).options
    except Refused:  # it was an import, or retention has deleted the run
        return True
    asked = wanted.options
    late = {name for axis in wanted.late_axes for name in axis.names} & had.only.keys()
    is_long_enough = had.limit is None or had.limit >= (asked.limit or math.inf)
    return is_long_enough and all(
        name in asked.only and set(asked.only[name]) <= set(had.only[name]) for name in late
    )


def _points(definition: Definition) -> Iterator[Params]:
    limit = definition.options.limit
    max_points = limit and math.ceil(limit / definition.sweep.repetitions)
    return itertools.islice(definition.sample_points(), max_points)


def run_under_way(db: Database, definition: Definition) -> int | None:
    """Returns the id of an unfinished run that is to measure just the same, if there is one."""

    def essence(each: Definition) -> object:
        return each.file.stored_text, each.options.model_dump(exclude={"seed", "env"})

    for run in runs.under_way_at(db, definition.file.name, definition.options.build):
        if essence(runs.definition(db, run)) == essence(definition):
            return run
    return None
