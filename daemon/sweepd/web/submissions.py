"""The sweep that a submission names or carries."""

import contextlib
import os
from collections.abc import Hashable, Iterator
from pathlib import Path

from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.submit import admit, naming, sent_files
from sweepd.engine.submit.validate import read_sweep
from sweepd.engine.watch.sweeps_dir import SweepsDir, sweep_named
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import toml_text
from sweepd.model.run.definition import Definition
from sweepd.model.run.options import Submission, SweepChoice
from sweepd.web.endpoints import Call, Endpoint, too_large

BODY_BYTES = 32 * 2**20
"""Room for the sweep, and for its files in base64."""


def definition(call: Call, *, claims: bool = True) -> Definition:
    asked = call.body(Submission)
    text, path = text_and_path(call, asked)
    with sent_folder(call, asked, path) as folder:
        prepared = admit.prepare(call.services, text, path, asked, folder)
    return named(call, prepared, claims=claims)


def named(call: Call, prepared: Definition, *, claims: bool = True) -> Definition:
    watched = call.engine.reconciler(SweepsDir).sweeps_beside(prepared.file.own_name)
    return naming.named(call.engine, prepared, watched, claims=claims)


@contextlib.contextmanager
def sent_folder(call: Call, asked: SweepChoice, path: str) -> Iterator[Path | None]:
    """With the submission's files, if it has any. It stays unless the submission is refused."""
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
    """Its repository, or else whether an axis is read from files."""
    try:
        sweep = read_sweep(*text_and_path(call, call.body(body))).sweep
    except Refused:
        return None  # the handler says why, unless it is a repeat that needs no sweep
    axes = [*sweep.matrix.values(), *sweep.candidates.values()]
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
