"""Makes a tree that has the base's code and the head's benchmark files."""

from __future__ import annotations

import filecmp
import functools
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from sweepd_plugins.harnesses.python.sources import source_files


class Overlay(NamedTuple):
    folder: Path
    edited_data: bool
    """Whether a file that both builds have, and that is not Python, differs between them."""


@functools.cache
def make_overlay(base: Path, head: Path, taken: frozenset[Path], scratch: Path) -> Overlay | None:
    """Return the base with the paths in `taken` from the head, or None if they are the same."""
    ours, theirs = _files(base, taken), _files(head, taken)
    edited = {file for file in ours & theirs if not filecmp.cmp(base / file, head / file, False)}
    # A compiled file was built from its own side's code, so the base keeps its own.
    compiled = {file for file in ours | theirs if file.suffix == ".so"}
    if not (edited | (ours ^ theirs)) - compiled:
        return None
    sources = {file: head / file for file in theirs - compiled}
    sources.update({file: base / file for file in ours & compiled})
    folder = Path(tempfile.mkdtemp(dir=scratch))
    above = {parent for path in taken for parent in path.parents}
    above = {path for path in above if taken.isdisjoint((path, *path.parents))}
    for parent in sorted(above):
        (folder / parent).mkdir(exist_ok=True)
        for entry in (base / parent).glob("*"):
            place = parent / entry.name
            if place not in above and place not in taken and entry.name != "__pycache__":
                (folder / place).symlink_to(entry)
    for file, source in sources.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        # Python files are copied, since they may find the project by resolving their own paths.
        if file.suffix == ".py":
            shutil.copy2(source, folder / file)
        else:
            (folder / file).symlink_to(source)
    return Overlay(folder, any(file.suffix not in (".py", ".so", ".md", ".rst") for file in edited))


def _files(top: Path, paths: frozenset[Path]) -> set[Path]:
    found = (file for path in paths for file in source_files(top / path))
    return {file.relative_to(top) for file in found if file.is_file()}
