"""The sweep that a submission names or carries."""

from collections.abc import Hashable

from sweepd.engine.submit import admit
from sweepd.engine.submit.validate import read_sweep
from sweepd.engine.watch.sweeps_dir import sweep_named
from sweepd.model.base.errors import Refused
from sweepd.model.base.toml_text import toml_text
from sweepd.model.run.submission import Definition, Submission
from sweepd.web.endpoints import Call


def definition(call: Call) -> Definition:
    asked = call.body(Submission)
    return admit.prepare(call.services, *text_and_path(call, asked), asked)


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


def text_and_path(call: Call, asked: Submission) -> tuple[str, str]:
    match asked.sweep, asked.text, asked.content:
        case str(name), None, None:
            file = sweep_named(call.engine, name)
            return file.text, file.path
        case None, str(text), None:
            return text, asked.path
        case None, None, dict(content):
            return toml_text(content, asked.path), asked.path
    raise Refused("the request: give one of `sweep`, `text` and `content`")
