"""Removes and copies folders that users' commands have filled. Calls here block."""

import contextlib
import errno
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweepd.model.base.errors import TryLater
from sweepd.model.base.units import format_quantity


def remove_tree(path: Path) -> None:
    """Removes as much of a tree as it can. `shutil.rmtree` fails on deep or read-only folders."""
    if os.path.lexists(path):
        remove = ["rm", "-rf", "--", str(path)]
        if subprocess.run(remove, capture_output=True, check=False).returncode:
            subprocess.run(["chmod", "-R", "u+rwx", "--", path], capture_output=True, check=False)
            subprocess.run(remove, capture_output=True, check=False)


@contextlib.contextmanager
def held_inside(folder: Path, path: Path) -> Iterator[Path]:
    """Gives a name for a regular file in the folder, which no process can swap for a link."""
    descriptor = os.open(path, os.O_PATH)
    try:
        held = Path(f"/proc/self/fd/{descriptor}")
        if not (held.readlink().is_relative_to(folder.resolve()) and held.is_file()):
            raise PermissionError(errno.EACCES, "it leads to no file inside the sandbox", str(path))
        yield held
    finally:
        os.close(descriptor)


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
