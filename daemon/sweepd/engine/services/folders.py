"""Care with folders that users' commands have filled."""

import contextlib
import errno
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path


def remove_tree(path: Path) -> None:
    """As far as it can. `shutil.rmtree` fails on a deep tree, and on a read-only folder."""
    if os.path.lexists(path):
        remove = ["rm", "-rf", "--", str(path)]
        if subprocess.run(remove, capture_output=True, check=False).returncode:
            subprocess.run(["chmod", "-R", "u+rwx", "--", path], capture_output=True, check=False)
            subprocess.run(remove, capture_output=True, check=False)


@contextlib.contextmanager
def held_inside(folder: Path, path: Path) -> Iterator[Path]:
    """A name for a regular file in the folder, which no process can swap for a link meanwhile."""
    descriptor = os.open(path, os.O_PATH)
    try:
        held = Path(f"/proc/self/fd/{descriptor}")
        if not (held.readlink().is_relative_to(folder.resolve()) and held.is_file()):
            raise PermissionError(errno.EACCES, "it leads to no file inside the sandbox", str(path))
        yield held
    finally:
        os.close(descriptor)
