"""Wildcards over `/`-separated names that are not on a disk: object keys and collected outputs."""

import fnmatch
import functools
import re
from pathlib import PurePosixPath

_WILDCARD = re.compile(r"[*?\[]")


def has_wildcard(pattern: str) -> bool:
    return bool(_WILDCARD.search(pattern))


def fixed_prefix(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def matches(pattern: str, name: str) -> bool:
    """`*`, `?` and `[...]` stay within one part; `**` stands for any number of parts."""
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
