"""Walks a project's own files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

_NOT_SOURCES = {"__pycache__", "node_modules", "site-packages"}


def source_files(top: Path) -> Iterator[Path]:
    """Yield the files at or below a path, less hidden folders, caches and environments."""
    if top.is_file():
        yield top
    for parent, folders, files in os.walk(top):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in _NOT_SOURCES)
        yield from (Path(parent, name) for name in sorted(files))
