"""Builds the request that carries a sweep, with its files if the daemon is on another host.

What only sending files needs is imported late, so that other commands start quickly.
"""

import base64
import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, parse_toml, read_file, read_text
from sweepd.model.base.sending import MAX_SENT_FILES, check_sent, host_env
from sweepd.model.base.values import Json, as_text


def sweep_file(path: Path, *, is_remote: bool) -> Json:
    return {"text": read_text(path), "path": _path_to_send(path, is_remote)}


def submission_body(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    options: Mapping[str, object],
    *,
    is_remote: bool,
) -> Json:
    """The request to run or plan a file, a name from `sweeps_dir`, or a sweep's keys."""
    if isinstance(sweep, Mapping):
        body: Json = {"content": sweep, "path": _path_to_send(Path("sweep"), is_remote)}
    elif isinstance(sweep, str) and not _is_file(sweep):
        body = {"sweep": sweep}
    else:
        body = sweep_file(Path(sweep), is_remote=is_remote)
    given = _given(options)
    if is_remote and "sweep" not in body:
        body["files"] = _files(Path("sweep" if isinstance(sweep, Mapping) else sweep), body, given)
    return {"env": {} if is_remote else host_env(os.environ), **given, **body}


def unwritten_file_body(text: str, path: Path, options: Mapping[str, object]) -> Json:
    """The request to run or plan a text on this host, as if it were the file at `path`."""
    return {"env": host_env(os.environ), **_given(options), "text": text, "path": str(path)}


def _given(options: Mapping[str, object]) -> Json:
    return {name: value for name, value in options.items() if value is not None}


def _files(path: Path, body: Json, options: Json) -> Json:
    keys = parse_toml(body["text"], str(path)) if "text" in body else body["content"]
    try:
        return _files_to_send(keys, path.parent, options)
    except Refused as error:
        raise Refused(f"{body['path']}: {error}") from None
    except OSError as error:
        raise Refused(f"{body['path']}: cannot send {error.filename}: {error.strerror}") from None


def _is_file(sweep: str) -> bool:
    return os.path.isfile(sweep) or "/" in sweep or sweep.endswith(".toml")


def _path_to_send(path: Path, is_remote: bool) -> str:
    """The sweep's path for the daemon. Items start in its folder, which another host lacks."""
    if is_remote:
        return path.name
    # Piped text has no folder of its own, and its items must not start in /dev.
    is_piped = re.fullmatch(r"/dev/stdin|/(dev|proc/\w+)/fd/\d+", str(path))
    return str(Path.cwd() / path.name if is_piped else path.absolute())


def _files_to_send(keys: Mapping[str, Any], folder: Path, options: Mapping[str, Any]) -> Json:
    """The files that a sweep reads, by path. Its faults are left for the daemon to name."""
    from sweepd.model.base.patterns import matching_paths, walk

    found: Json = {}
    size = 0
    for key, pattern in _patterns(keys, folder, options):
        if not _is_here(pattern):
            continue
        for name, state in walk(folder, matching_paths(folder, pattern)):
            if name.startswith("../"):
                raise Refused(f"{key}: {name} is outside the sweep's folder; link to it from there")
            if name not in found:
                size += state.size
                check_sent(len(found) + 1, size, f"{key}: with {name}")
                content = base64.b64encode(read_file(folder / name)).decode()
                found[name] = {"base64": content, "executable": bool(state.mode & 0o100)}
                found[name]["modified"] = max(state.modified_ns, 0) / 1e9
    return found


def _is_here(pattern: str) -> bool:
    """Whether a path is the client's to send. The daemon looks for others on its own host."""
    return bool(pattern) and not (os.path.isabs(pattern) or pattern.startswith("s3://"))


class _AxisFiles:
    """Gives an axis its files, and notes which it asks for."""

    def __init__(self, folder: Path, has_source: bool) -> None:
        self._folder, self._has_source = folder, has_source
        self.asked: list[str] = []

    def glob(self, pattern: str) -> list[str]:
        from sweepd.model.base.patterns import matching_paths

        if self._has_source or not _is_here(pattern):
            return []
        self.asked.append(pattern)
        return matching_paths(self._folder, pattern)

    def read(self, path: str) -> str:
        self.asked.append(path)  # a checkout has its own files, but may lack a list
        return read_text(self._folder / path, MAX_DATA_BYTES, read_file) if _is_here(path) else ""


def _patterns(
    keys: Mapping[str, Any], folder: Path, options: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each path or pattern that the sweep names, with the key that names it."""
    yield from _stage_patterns(keys, folder, options)
    for name, table in _table(keys.get("stages")).items():
        stage = _table(table)
        stage["vars"] = _table(keys.get("vars")) | _table(stage.get("vars"))
        if "source" in keys:
            stage["source"] = keys["source"]
        for key, pattern in _stage_patterns(stage, folder, options):
            yield f"stages.{name}.{key}", pattern


def _stage_patterns(
    keys: Mapping[str, Any], folder: Path, options: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    from sweepd.model.base.templates import placeholders, render
    from sweepd.model.sweep.axes import Axis, Points, resolve_axes

    axes: list[Axis] = []
    for table in ("matrix", "candidates"):
        for name, source in _table(keys.get(table)).items():
            if "after" in _table(source):  # the run itself makes these files
                continue
            files = _AxisFiles(folder, "source" in keys)
            with contextlib.suppress(Refused):
                axes += resolve_axes(table, {name: source}, files, allow_empty=True)
            yield from ((f"{table}.{name}", pattern) for pattern in files.asked)
    if "source" in keys:
        return
    constants = _table(keys.get("vars")) | _table(options.get("set"))
    constants["build"] = options.get("build") or ""
    templates = [("inputs", each) for each in _texts(keys.get("inputs"))]
    templates += [("command", each) for each in _texts(keys.get("command"))[:1] if "/" in each]
    for key, template in templates:
        names = set(placeholders(template))
        points = Points([axis for axis in axes if names.intersection(axis.names)])
        if points.size > MAX_SENT_FILES and _is_here(template):
            check_sent(points.size, 0, f"{key}: with {template}")
        for point in points if _is_here(template) else ():
            with contextlib.suppress(Refused):
                values = {name: as_text(value) for name, value in (constants | point).items()}
                yield key, render(template, values)


def _table(value: object) -> Json:
    return dict(value) if isinstance(value, Mapping) else {}


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
