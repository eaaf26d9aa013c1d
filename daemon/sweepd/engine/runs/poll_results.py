"""On a worker: from one poll's observations to reports that are safe to store."""

import dataclasses

from sweepd.engine.loop import Engine
from sweepd.engine.runs.cache_lookup import Keys
from sweepd.engine.runs.collector import Collector
from sweepd.engine.runs.recorder import Report
from sweepd.engine.runs.state import LiveBatch, LiveRun
from sweepd.engine.services.backends import Backend
from sweepd.engine.services.inputs import Inputs
from sweepd.model.base.errors import Refused, SweepdError
from sweepd.model.sweep.cache_key import HALF
from sweepd.plugin import Observation


def remember_secrets(live: LiveBatch, backend: Backend) -> str:
    """Asked at the launch and at the end, since a secret may be rotated in between.

    Returns why outputs cannot be masked, if so.
    """
    try:
        if live.batch.shape.secrets:
            live.secrets.update(backend.executor.secret_values(live.batch.shape))
    except Refused as error:
        return "" if live.secrets else f"its outputs cannot be masked: {error}"
    return ""


def reports_on(
    engine: Engine, run: LiveRun, live: LiveBatch, backend: Backend, seen: list[Observation]
) -> list[Report]:
    unmaskable = remember_secrets(live, backend) if any(s.state == "ended" for s in seen) else ""
    collector, reports = Collector(engine, run, list(live.secrets)), []
    for each in seen:
        if each.state != "ended":
            tidy = dataclasses.replace(each, reason=collector.tidy(each.reason))
            reports.append(Report(tidy, None))
            continue
        if unmaskable and each.outputs:
            each = dataclasses.replace(
                each, outputs=None, outcome="infra_failed", reason=unmaskable
            )
        reports.append(Report(each, collector.collect(live.batch.tasks[each.position], each)))
    if live.claim.stamps:
        _check_inputs_held_still(engine, run, live, reports)
    return reports


def _check_inputs_held_still(
    engine: Engine, run: LiveRun, live: LiveBatch, reports: list[Report]
) -> None:
    """If an input changed after it was hashed, the result is not the one that its key names."""
    keyed = [
        (live.batch.tasks[seen.position], key, result)
        for seen, result in reports
        if result and result.outcome == "succeeded" and (key := live.claim.keys[seen.position])
    ]
    look = Inputs(engine.services.blobs.storage, hashes=True)
    keys = Keys(run.recipe, run.progress.pins, look)
    stamps = run.recipe.stamps([task for task, _, _ in keyed], look)
    for (task, key, result), stamp in zip(keyed, stamps, strict=True):
        try:
            now = keys.second_half(dict(task.values), task.values["build"] or None)
        except SweepdError:
            now = None
        result.is_reusable = stamp == live.claim.stamps[task.position] and now == key[HALF:]
