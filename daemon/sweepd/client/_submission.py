"""The bodies of requests that carry a sweep."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepd.model.base.errors import Refused
from sweepd.model.base.files import parse_toml, read_text
from sweepd.model.base.sending import host_env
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
    if is_remote and "sweep" not in body:
        body |= _files(Path("sweep" if isinstance(sweep, Mapping) else sweep), body, given)
    return {"env": {} if is_remote else host_env(os.environ), **given, **body}


def _files(path: Path, body: Json, options: Json) -> Json:
    """An older daemon would refuse the key, so it is left out if there are none."""
    from sweepd.client._files import files_to_send

    keys = parse_toml(body["text"], str(path)) if "text" in body else body["content"]
    try:
        files = files_to_send(keys, path.parent, options)
    except Refused as error:
        raise Refused(f"{body['path']}: {error}") from None
    except OSError as error:
        raise Refused(f"{body['path']}: cannot send {error.filename}: {error.strerror}") from None
    return {"files": files} if files else {}


def _is_file(sweep: str) -> bool:
    return os.path.isfile(sweep) or "/" in sweep or sweep.endswith(".toml")


def _path_to_send(path: Path, is_remote: bool) -> str:
    """Items start in an absolute path's folder, which another host's daemon does not have."""
    if is_remote:
        return path.name
    # Piped text has no folder of its own, and its items must not start in /dev.
    is_piped = re.fullmatch(r"/dev/stdin|/(dev|proc/\w+)/fd/\d+", str(path))
    return str(Path.cwd() / path.name if is_piped else path.absolute())
