"""`reparse`: new parser settings, applied to an ended run's stored logs."""

from sweepd.engine.loop import Engine
from sweepd.engine.runs.execution.collector import OUTPUT_JSON, read_output
from sweepd.engine.runs.reuse import parse_again
from sweepd.engine.services.context import Services
from sweepd.engine.submit.validate import read_sweep
from sweepd.model.base.errors import Conflict, ParseError, Refused
from sweepd.model.base.values import FINAL_PHASES, Json
from sweepd.model.metrics.rules import ParsingRules
from sweepd.model.run.causes import describe_failures, group_failures
from sweepd.model.run.plan import index_of, plan_stages
from sweepd.model.run.sample import PROFILED
from sweepd.store import attempts, files, items, runs
from sweepd.store.database import Row, to_json
from sweepd.store.items import ItemStatus


def reparse_run(engine: Engine, run: int, text: str, path: str) -> Json:
    """All or nothing. The run's phase stays: a record that has ended is never rewritten."""
    db = engine.services.reader()
    old = runs.definition(db, run)
    if runs.get(db, run)["phase"] not in FINAL_PHASES:
        raise Conflict(f"run {run} is still under way; wait for it")
    if old.sweep.suite:
        raise Refused(f"run {run} is of a suite, whose figures are in no log; run it again")
    new = read_sweep(text, path)
    if new.name not in (old.file.name, old.file.own_name):
        raise Refused(f"{path}: is the sweep {new.name!r}, but run {run} is of {old.file.name!r}")
    definition = old.parsed_as(new)
    changes = [
        (row, _judge(engine.services, stage.definition.sweep.parsing, row))
        for stage in plan_stages(definition).values()
        for row in items.each(db, run, ids=stage.ids)
        if _exited_well(engine.services, row)
    ]
    changed = [(row, now) for row, now in changes if now != _status(row)]

    def store() -> None:
        progress = runs.progress(engine.db, run)
        for row, now in changed:
            counts = progress.holding(row["idx"]).counts
            gained = (now.state == "succeeded") - (
                items.get(engine.db, run, row["idx"])["state"] == "succeeded"
            )
            counts.succeeded += gained
            counts.failed -= gained
            counts.cached += gained * now.cached
        items.set_statuses(engine.db, run, [(row["idx"], now) for row, now in changed])
        runs.save_progress(
            engine.db, run, to_json(vars(progress.counts)), progress.model_dump_json()
        )
        runs.save_definition(engine.db, run, definition)
        runs.count_reparse(engine.db, run)
        for reconciler in engine.reconcilers:
            reconciler.results_changed(run)

    engine.call(store)
    invalid = [(index_of(row["idx"]), now.reason) for row, now in changes if now.state == "failed"]
    return {
        "run": run,
        "parsed": len(changes) - len(invalid),
        "invalid": len(invalid),
        "changed": len(changed),
        "reason": describe_failures(group_failures(invalid)),
    }


def _status(row: Row) -> ItemStatus:
    return ItemStatus(*(row[column] for column in ItemStatus._fields))


def _exited_well(services: Services, row: Row) -> bool:
    if row["result_run"] is None or row["role"] in PROFILED:
        return False
    attempt = attempts.get(services.reader(), *items.result_attempt(row))
    return attempt is not None and attempt["outcome"] in ("succeeded", "invalid")


def _judge(services: Services, rules: ParsingRules, row: Row) -> ItemStatus:
    was = _status(row)
    if was.failure == "outputs":
        return was  # no parser setting can fix that
    try:
        metrics = parse_again(services, rules, *items.result_attempt(row))
    except ParseError as error:
        return was._replace(
            state="failed", reason=f"invalid: {error}", metrics=None, failure="metrics"
        )
    file = files.named(services.reader(), *items.result_attempt(row), files.OUTPUTS + OUTPUT_JSON)
    output = was.output or (read_output(b"".join(services.blobs.read(file))) if file else None)
    return was._replace(state="succeeded", reason="", metrics=metrics, output=output, failure=None)
