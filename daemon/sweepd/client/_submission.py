"""The bodies of requests that carry a sweep."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepd.model.base.files import read_text
from sweepd.model.base.host_env import host_env
from sweepd.model.base.values import Json


def sweep_file(path: Path, *, is_remote: bool) -> Json:
    return {"text": read_text(path), "path": _path_to_send(path, is_remote)}


def submission_body(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    options: Mapping[str, object],
    *,
    is_remote: bool,
) -> Json:
    """To run or plan a file, a name from `sweeps_dir`, or a sweep's keys."""
    if isinstance(sweep, Mapping):
        body: Json = {"content": sweep, "path": _path_to_send(Path("sweep"), is_remote)}
    elif isinstance(sweep, str) and not _is_file(sweep):
        body = {"sweep": sweep}
    else:
        body = sweep_file(Path(sweep), is_remote=is_remote)
    given = {name: value for name, value in options.items() if value is not None}
    return {"env": {} if is_remote else host_env(os.environ), **given, **body}


def _is_file(sweep: str) -> bool:
    return os.path.isfile(sweep) or "/" in sweep or sweep.endswith(".toml")


def _path_to_send(path: Path, is_remote: bool) -> str:
    """Items start in an absolute path's folder, which another host's daemon does not have."""
    return path.name if is_remote else str(path.absolute())
