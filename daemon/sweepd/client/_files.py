"""Gathers the files that a sweep reads, for a daemon on another host."""

import base64
import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import MAX_DATA_BYTES, read_file, read_text
from sweepd.model.base.patterns import matching_paths, walk
from sweepd.model.base.sending import MAX_SENT_FILES, check_sent
from sweepd.model.base.templates import placeholders, render
from sweepd.model.base.values import Json, as_text
from sweepd.model.sweep.axes import Axis, Points, resolve_axes


def files_to_send(keys: Mapping[str, Any], folder: Path, options: Mapping[str, Any]) -> Json:
    """By path. What is wrong with the sweep is passed over, for the daemon to say."""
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
    """The daemon looks for other paths on its own host."""
    return bool(pattern) and not (os.path.isabs(pattern) or pattern.startswith("s3://"))


class _AxisFiles:
    """Notes what an axis asks for."""

    def __init__(self, folder: Path, has_source: bool) -> None:
        self._folder, self._has_source = folder, has_source
        self.asked: list[str] = []

    def glob(self, pattern: str) -> list[str]:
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
    axes: list[Axis] = []
    for table in ("matrix", "candidates"):
        for name, source in _table(keys.get(table)).items():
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
