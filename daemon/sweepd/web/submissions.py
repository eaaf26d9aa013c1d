"""Reads the sweep that a submission names or carries, and queues it for several builds."""

import contextlib
import os
from collections.abc import Hashable, Iterator
from pathlib import Path

from sweepd import api
from sweepd.engine.history.tracker import wait_until_current
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.submit import admit, backfill, naming, sent_files
from sweepd.engine.submit.validate import read_sweep
from sweepd.engine.watch.sweeps_dir import SweepsDir, sweep_named
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import toml_text
from sweepd.model.base.values import Json
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Backfill, Submission, SweepChoice
from sweepd.web import submitters
from sweepd.web.endpoints import API, Call, Endpoint, too_large

BODY_BYTES = 32 * 2**20
"""Room for the sweep, and for its files in base64."""


def definition(call: Call, *, claims: bool = True) -> Definition:
    asked = call.body(Submission)
    text, path = text_and_path(call, asked)
    asked = asked.model_copy(update={"env": submitters.environment(call, asked.env, path)})
    with sent_folder(call, asked, path) as folder:
        prepared = admit.prepare(call.services, text, path, asked, folder)
    if prepared.traits.is_one_off and not call.services.backend(prepared.executor).executor.remote:
        submitters.check_folder(call, prepared.folder, prepared.kind)
    submitters.check_programs(call, prepared, asked.env, asked.programs)
    return named(call, prepared, claims=claims, after_folder=asked.named_after_folder)


def named(
    call: Call, prepared: Definition, *, claims: bool = True, after_folder: bool = False
) -> Definition:
    watched = call.engine.reconciler(SweepsDir).sweeps_beside(prepared.file.own_name)
    return naming.named(call.engine, prepared, watched, claims=claims, after_folder=after_folder)


@contextlib.contextmanager
def sent_folder(call: Call, asked: SweepChoice, path: str) -> Iterator[Path | None]:
    """A folder with the submission's files, if any. It stays unless the submission is refused."""
    if not asked.files:
        if len(call.content) > Endpoint.max_bytes:
            raise too_large(Endpoint.max_bytes)
        yield None
        return
    if os.path.isabs(path):
        raise Refused("files: this sweep has a folder on the daemon's host; leave them out")
    in_use = [run.definition.folder for run in call.engine.reconciler(Runs).live()]
    folder = sent_files.unpack(call.services.state_dir, asked.files, in_use)
    try:
        yield folder
    except BaseException:
        sent_files.discard(call.services.state_dir, folder)
        raise


def waits_on(call: Call, body: type[Submission] = Submission) -> Hashable:
    """What a submission may be slow for: its repository, or axes that are read from files."""
    try:
        sweep = read_sweep(*text_and_path(call, call.body(body))).sweep
    except Refused:
        return None  # the handler says why, unless it is a repeat that needs no sweep
    tables = [sweep, *sweep.stages.values()]
    axes = [axis for each in tables for axis in (*each.matrix.values(), *each.candidates.values())]
    if sweep.source:
        return sweep.source.git
    return any(isinstance(axis, dict) and "range" not in axis for axis in axes)


def text_and_path(call: Call, asked: SweepChoice) -> tuple[str, str]:
    match asked.sweep, asked.text, asked.content:
        case str(name), None, None:
            file = sweep_named(call.engine, name)
            return file.text, file.path
        case None, str(text), None:
            return text, asked.path
        case None, None, dict(content):
            return toml_text(content, asked.path), asked.path
    raise Refused("the request: give one of `sweep`, `text` and `content`")


def start_backfill(call: Call) -> Json:
    """Queue a run for each build that the history lacks. A repeat queues none twice."""
    asked, engine = call.body(Backfill), call.engine
    text, path = text_and_path(call, asked)
    asked = asked.model_copy(update={"env": submitters.environment(call, asked.env, path)})
    with sent_folder(call, asked, path) as folder:
        wanted = backfill.prepare(call.services, text, path, asked, folder)
    if first := next((each.definition for each in wanted if each.definition), None):
        submitters.check_programs(call, first, asked.env, asked.programs)
    wait_until_current(engine)
    by_build = {
        w.label.build: named(call, w.definition, after_folder=asked.named_after_folder)
        for w in wanted
        if w.definition
    }
    missing = {at: each for at, each in by_build.items() if not backfill.is_measured(call.db, each)}

    def queue() -> dict[str, int]:
        return {
            build: backfill.run_under_way(engine.db, each)
            or admit.admit(engine, each, "backfill", submitted_by=call.caller.name)
            for build, each in missing.items()
        }

    queued = engine.call(queue)
    return {
        "builds": [
            {
                "build": each.label.build,
                "run": queued.get(each.label.build),
                "refusal": each.refusal or None,
            }
            for each in wanted
        ],
        "build_labels": {each.label.build: each.label.to_json() for each in wanted},
    }


ENDPOINTS = [
    Endpoint(
        "POST",
        f"{API}/backfills",
        start_backfill,
        Backfill,
        access="submit",
        max_bytes=BODY_BYTES,
        reply=api.Backfill,
        waits_on=lambda call: waits_on(call, Backfill),
    )
]
