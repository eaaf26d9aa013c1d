"""Wildcard patterns, matched against this host's files and against names that are on no disk."""

import errno
import fnmatch
import functools
import glob
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_WILDCARD = re.compile(r"[*?\[]")


def has_wildcard(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


def fixed_prefix(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def matches(pattern: str, name: str) -> bool:
    """Whether a name matches a pattern.

    `*`, `?` and `[...]` stay within one part; `**` stands for any number of parts.
    """
    wanted, parts = PurePosixPath(pattern).parts, PurePosixPath(name).parts

    @functools.cache
    def from_here(at: int, part: int) -> bool:
        if at == len(wanted):
            return part == len(parts)
        if wanted[at] == "**":
            return any(from_here(at + 1, later) for later in range(part, len(parts) + 1))
        fits = part < len(parts) and fnmatch.fnmatchcase(parts[part], wanted[at])
        return fits and from_here(at + 1, part + 1)

    return name == pattern or from_here(0, 0)


def covers(pattern: str, name: str) -> bool:
    """Whether the pattern matches the name, or a folder that holds it."""
    return name == pattern or matches(f"{pattern}/**", name)


def matching_paths(folder: Path, pattern: str) -> list[str]:
    """The paths that match. A name that exists is taken as it is, so `a[1].txt` needs no escape."""
    if os.path.exists(folder / pattern):
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))


class FileState(NamedTuple):
    device: int
    inode: int
    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the modification time, it cannot be set back."""

    @classmethod
    def of(cls, it: os.stat_result) -> "FileState":
        return cls(it.st_dev, it.st_ino, it.st_mode, it.st_size, it.st_mtime_ns, it.st_ctime_ns)


def file_state(path: str) -> FileState | None:
    """A file's state, or None if nothing can be found by that name."""
    try:
        return FileState.of(os.stat(path))
    except (OSError, ValueError):
        return None


def walk(folder: Path, names: list[str]) -> Iterator[tuple[str, FileState]]:
    """The regular files under some paths. It follows links, as items do, but not in circles."""
    root = os.path.join(folder, "")
    todo: list[tuple[str, tuple[tuple[int, int], ...]]] = [(name, ()) for name in names]
    while todo:
        name, above = todo.pop()
        path = name if name.startswith("/") else root + name
        try:
            it = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                continue
            raise
        if stat.S_ISREG(it.st_mode):
            yield os.path.normpath(name), FileState.of(it)
        elif stat.S_ISDIR(it.st_mode) and (it.st_dev, it.st_ino) not in above:
            below, prefix = (*above, (it.st_dev, it.st_ino)), os.path.join(name, "")
            todo += [(prefix + child, below) for child in os.listdir(path)]
