"""Reads a folder that a running daemon changes. `Path.rglob` raises if a part of it vanishes."""

import contextlib
import fnmatch
import os
from pathlib import Path


def paths_in(folder, pattern="*"):
    """Files and folders at any depth, by their names."""
    return sorted(
        Path(parent, name)
        for parent, folders, files in os.walk(folder)
        for name in fnmatch.filter(folders + files, pattern)
    )


def contents_of(folder):
    found = {}
    for path in filter(Path.is_file, paths_in(folder)):
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.read_bytes()
    return found


def files_holding(folder, text):
    contents = contents_of(folder)
    assert contents, f"there is nothing to search in {folder}"
    return [path for path, content in contents.items() if text.encode() in content]
