"""A run's statistics, always computed afresh from all its samples."""

import dataclasses
import gzip
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from sweepd.analysis.result_stream import json_pieces, workload_lines
from sweepd.analysis.results import MAX_POINTS, SIDE_IN_TURN, Results
from sweepd.model.base.errors import TryLater
from sweepd.model.base.values import Json
from sweepd.model.run.plan import plan_stages
from sweepd.model.run.sample import PROFILED
from sweepd.store import items, readings, runs
from sweepd.store.database import Database

_MAX_BYTES_IN_MEMORY = 16 * 2**20
_CHUNK = 2**18


def results(db: Database, run: int, max_points: int = MAX_POINTS, stage: str | None = None) -> Json:
    """All in memory, at about 15 kB a point with 20 metrics."""
    return _results(db, run, max_points, stage).to_json()


def encoded_results(
    db: Database,
    run: int,
    max_points: int | None,
    *,
    as_lines: bool = False,
    extra: Json | None = None,
    stage: str | None = None,
) -> Iterator[bytes]:
    """The same as JSON, or as JSON lines, in little memory. Any refusal comes before any text.

    The text starts with what is known only after the last workload, so the workloads wait,
    compressed, in a temporary file.
    """
    found = _results(db, run, max_points, stage)
    count = 0

    def pieces() -> Iterator[str]:
        nonlocal count
        for workload in found.workloads():
            if as_lines:
                yield from workload_lines(workload)
            else:
                yield ", " if count else ""
                yield from json_pieces(workload | {"candidates": iter(workload["candidates"])})
            count += 1

    spool = _spooled(pieces())
    outline = (extra or {}) | found.outline(count if as_lines else [])
    text = json.dumps(outline)
    if as_lines:
        start, end = text + "\n", ""
    else:
        cut = text.rindex("]")  # of the empty list, which only a number follows
        start, end = text[:cut], text[cut:]
    return itertools.chain([start.encode()], _unspooled(spool), [end.encode()])


def _results(db: Database, run: int, max_points: int | None, name: str | None) -> Results:
    planned = plan_stages(runs.definition(db, run))[runs.stage(db, run, name).name]
    definition, ids = readings.with_axis_names(db, run, planned).definition, planned.ids
    sweep, is_grid = definition.sweep, not definition.traits.is_adaptive
    total = runs.progress(db, run).counts_of(planned.name).total
    samples = items.samples(db, run, ids)
    if definition.profiles:
        samples = (sample for sample in samples if sample.role not in PROFILED)
    if definition.traits.has_two_builds:
        samples = (dataclasses.replace(s, role=SIDE_IN_TURN.get(s.role, s.role)) for s in samples)
    return Results(
        samples,
        workload_names=definition.space.all_workloads.names,
        objective=next(iter(sweep.objectives), None),
        other_objectives=sweep.objectives[1:],
        declared=list(sweep.metrics),
        rules=sweep.metrics,
        needs_objective=sweep.ranks,
        tune=sweep.tune,
        max_points=max_points,
        in_order=is_grid,
        count_from=lambda index: max(total - index, 0),  # a live run may have grown since
    )


def _spooled(pieces: Iterable[str]) -> IO[bytes]:
    spool = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115 - returned open
    try:
        with gzip.open(spool, "wt", compresslevel=1, encoding="ascii") as text:
            text.writelines(pieces)
    except OSError as error:
        where = tempfile.gettempdir()
        raise TryLater(f"cannot put the results aside in {where}: {error.strerror}") from None
    spool.seek(0)
    return spool


def _unspooled(spool: IO[bytes]) -> Iterator[bytes]:
    with spool, gzip.open(spool, "rb") as text:
        while chunk := text.read(_CHUNK):
            yield chunk
