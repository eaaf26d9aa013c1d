"""What travels with a submission: part of the submitter's environment, and files up to a limit."""

import contextlib
import os
from collections.abc import Mapping

from sweepd.model.base.errors import Refused

MAX_SENT_BYTES = 16 * 2**20
MAX_SENT_FILES = 10_000


def check_sent(count: int, size: int, where: str) -> None:
    """Refuse too many or too large files. `where` names the key and the file that did it."""
    if count > MAX_SENT_FILES or size > MAX_SENT_BYTES:
        raise Refused(
            f"{where}, the files to send pass the limit of {MAX_SENT_FILES:,} files and "
            f"{MAX_SENT_BYTES // 2**20} MiB; name fewer, or use s3:// inputs or [source]"
        )


INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ")


def host_env(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if (name in INHERITED or (name.startswith("LC_") and name.isidentifier()))
        and "\0" not in value
    }


def programs_on(search: str) -> list[str]:
    """The path that a `PATH` gives this process's user for the name of each program."""
    found: dict[str, str] = {}
    for folder in dict.fromkeys(filter(os.path.isabs, search.split(os.pathsep))):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for each in entries:
                if each.name not in found and os.access(each, os.X_OK) and not each.is_dir():
                    found[each.name] = each.path
    return [path for path in found.values() if path.isprintable()]


def whole_env(environment: Mapping[str, str]) -> dict[str, str]:
    """All the variables of an environment that a process can be given."""
    return {
        name: value
        for name, value in environment.items()
        if name and "=" not in name and "\0" not in name + value
    }
