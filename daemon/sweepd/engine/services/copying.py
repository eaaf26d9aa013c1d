"""Copies folders in the state folder without filling its disk. Calls here block."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sweepd.engine.services.folders import remove_tree
from sweepd.model.base.errors import TryLater
from sweepd.model.base.units import format_quantity


def copy_folders(targets: Mapping[Path, Path], min_free: int) -> None:
    """Copy each folder to its target, or raise `TryLater` and leave no part of any copy."""
    for target in targets.values():
        remove_tree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
    place = next(iter(targets.values())).parent
    size = int(_run("du", "--summarize", "--total", "--block-size=1", *targets).split()[-2])
    has_room = shutil.disk_usage(place).free - size >= min_free
    # A reflink shares the original's blocks, so it fits where a real copy would not.
    reflink = "--reflink=auto" if has_room else "--reflink=always"
    try:
        for source, target in targets.items():
            _run("cp", "--archive", reflink, "--no-target-directory", source, target)
    except TryLater:
        for target in targets.values():
            remove_tree(target)
        if has_room:
            raise
        raise TryLater(
            f"a copy of the build needs {format_quantity(size, 'bytes')} in {place}, besides "
            "retention.min_free; make room, or run `sweepd gc`"
        ) from None


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise TryLater(done.stderr.strip()[-500:])
    return done.stdout
