"""What a run's record leaves out because it takes work: its commands, and its answer so far."""

import shlex
from typing import cast

from sweepd import api
from sweepd.analysis.rounds import void_split_pairs
from sweepd.engine.runs.tasks import item_values
from sweepd.model.base.errors import NotFound, Refused
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_services, plan_stages
from sweepd.model.run.sample import PROFILED
from sweepd.model.sweep.keys import MAIN, Sweep
from sweepd.store import build_labels, items, readings, runs
from sweepd.store.database import Database


def with_details(db: Database, run: api.Run) -> api.Run:
    """Return a run's record with its stages' commands, and with an answer if it has none yet."""
    if not (definition := definition_of(db, run["id"])):
        return run
    record = with_answer_so_far(db, run, definition) | {"commands": commands(definition)}
    return cast(api.Run, record)


def definition_of(db: Database, run: int) -> Definition | None:
    """Return a run's definition, unless it was reported from elsewhere or cannot be read."""
    try:
        return runs.definition(db, run)
    except (NotFound, Refused):
        return None


def commands(definition: Definition) -> dict[str, str]:
    """Return each stage's command or script, with its placeholders as the sweep has them."""
    stages = plan_stages(definition).values()
    return {stage.name: _command(stage.definition.sweep) for stage in stages}


def item_command(db: Database, run: int, item: api.Item) -> str:
    """Return one item's command with its placeholders filled, or else its script."""
    if not (definition := definition_of(db, run)):
        return ""
    stages = plan_stages(definition)
    stage = (stages | plan_services(definition, stages))[item["stage"]].definition
    values = item_values(stage, item["params"], item["build"])
    if (argv := stage.sweep.command) and values.keys() >= set(placeholders(argv)):
        return shlex.join(render(argv, values))
    return _command(stage.sweep)


def _command(sweep: Sweep) -> str:
    if sweep.suite:
        return ""
    return shlex.join(sweep.command) if sweep.command else (sweep.script or "").strip()


def with_answer_so_far(db: Database, run: api.Run, definition: Definition) -> Json:
    """Give a comparison or a bisection that has not concluded the answer that its items allow.

    That answer has `is_partial`, and never a pass or a culprit. It is not stored, so nothing that
    acts on answers can take it for one.
    """
    record: Json = dict(run)
    if run["answer"] or not definition.traits.has_two_builds or not run["counts"]["succeeded"]:
        return record
    from sweepd.analysis.kinds import bisect, compare  # which import numpy

    build, sweep = definition.options.build, definition.sweep
    axes = [readings.get(db, run["id"], MAIN, build, a.key, 0) for a in definition.late_axes]
    if None in axes:
        return record
    definition = definition.with_axes(filter(None, axes))
    samples = (
        sample
        for sample in items.samples(db, run["id"], with_measures=True)
        if sample.phase in ("succeeded", "failed") and sample.role not in PROFILED
    )
    shaping = [sweep.image, definition.file.settings, dict(sweep.resources)]
    shares_jobs = "build" not in set(placeholders(shaping))
    kind = bisect if definition.traits.searches_commits else compare
    found = kind.strategy(definition).so_far(void_split_pairs(samples) if shares_jobs else samples)
    labels = build_labels.of(db, found.builds) | run["build_labels"]
    return record | {"answer": found.answer | {"is_partial": True}, "build_labels": labels}
