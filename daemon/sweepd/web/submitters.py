"""Decides how much of a submitter's environment and folder a run can use.

Items run as the daemon's user. Under the service that is not the user who submitted them.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweepd.engine.services.socket_users import OWN_DAEMON, may_write
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.errors import Refused
from sweepd.web.endpoints import Call

_OF_AN_ACCOUNT = re.compile(r"HOME|USER|LOGNAME|XDG_\w+_HOME|XDG_RUNTIME_DIR")


def environment(call: Call, offered: Mapping[str, str], path: str = "") -> dict[str, str]:
    """Return the environment for a run of the sweep at `path`. An empty one means the daemon's."""
    if call.engine.fires_triggers and call.engine.reconciler(SweepsDir).holds(path):
        return {}  # as its trigger has it, so that both feed one history and one cache
    if not offered or _other_user(call) is None:
        return dict(offered)
    # Tools keep their caches in the home folder, and the daemon cannot write to the submitter's.
    theirs = {name: value for name, value in offered.items() if not _OF_AN_ACCOUNT.fullmatch(name)}
    return theirs | {
        name: os.environ[name] for name in filter(_OF_AN_ACCOUNT.fullmatch, os.environ)
    }


def check_folder(call: Call, folder: Path, command: str) -> None:
    """Refuse a `time` or `each` that could not do in its folder what its submitter can."""
    user = _other_user(call)
    if user is None or os.access(folder, os.W_OK) or not may_write(user, folder.stat()):
        return
    raise Refused(
        f"the daemon runs commands as its own user, who cannot write to {folder}; "
        f"{OWN_DAEMON}, or run `sweepd {command}` in a folder that it can write to, such as /tmp"
    )


def hidden_programs(env: Mapping[str, str]) -> Iterator[str]:
    """Yield a notice if part of the `PATH` is closed, since its programs would be passed over."""
    closed = [each for each in env.get("PATH", "").split(os.pathsep) if _is_closed(each)]
    if closed:
        yield (
            f"the daemon's user cannot enter {', '.join(closed)}, so no program is taken from "
            f"there; if one should be, open the folder, or {OWN_DAEMON}"
        )


def _is_closed(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, os.curdir))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _other_user(call: Call) -> int | None:
    return None if call.caller.user == os.geteuid() else call.caller.user
