"""The sweep that a submission names or carries."""

import json
from collections.abc import Hashable

from sweepd.engine.submit import admit
from sweepd.engine.submit.validate import read_sweep
from sweepd.engine.watch.sweeps_dir import sweep_named
from sweepd.model.base.errors import Refused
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
            lines = (_pair(key, value, f"{asked.path}: ") for key, value in content.items())
            return "\n".join(lines), asked.path
    raise Refused("the request: give one of `sweep`, `text` and `content`")


# JSON becomes TOML, so that a sweep has one reader and one set of errors. Libraries that write
# TOML move tables after plain values, which would reorder axes; inline tables keep their place.
def _pair(key: str, value: object, under: str) -> str:
    return f"{_inline(key, under)} = {_inline(value, under + key)}"


def _inline(value: object, where: str) -> str:
    if value is None:
        raise Refused(f"{where}: is null, which a sweep cannot hold; leave it out")
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(key, each, f"{where}.") for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_inline(each, f"{where}[{n}]") for n, each in enumerate(value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
